//! Runs the solver and turns its picks into steps: what each step fetches, and which steps it waits for.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::lock::Lock;
use super::model::{Fetch, Plan, Step};
use super::pinning::Pinning;
use super::planner::{History, Origin, Planner, StoreCandidate, StoreTask};
use super::request::Request;
use super::solver::{Candidate, Cost};
use crate::matrix::Strength;
use crate::recipe::{Build, Placeholders, Recipe};
use crate::stack::{Component, ErrorCode, Finding, FindingId, GpuKind, Key, Result, Stack, Status, Version};

impl Planner<'_> {
    /// The best stack. If none fits, the plan has no steps, and its findings say what could be changed.
    pub fn plan(&self) -> Result<Plan> {
        let task = self.task()?;
        match task.best_fit() {
            Some(solution) => self.plan_of(&task, &solution),
            None => Ok(Plan::new(self.target, self.conflict(&task))),
        }
    }

    fn plan_of(&self, task: &StoreTask, solution: &[StoreCandidate]) -> Result<Plan> {
        task.log(solution);
        let stack = self.stack_of(solution);
        let versions: BTreeMap<Component, Version> =
            solution.iter().filter_map(|one| Some((one.component()?, one.version.clone()))).collect();
        let mut steps = Vec::new();
        for (level, candidate) in solution.iter().enumerate() {
            let Some(recipe) = candidate.recipe() else { continue };
            let step = self.step(recipe, candidate, &stack);
            let why = task.reason(solution, level, self.history.kept.contains(&step.pick()));
            steps.push(Step { why, ..step });
        }
        steps.sort_by_key(|step| self.recipes.iter().position(|recipe| recipe.component == step.component));
        let mut findings = self.matrix.judge(&stack, &self.target.gpus);
        findings.retain(|finding| finding.status != Status::Ok && self.concerns(finding, &versions));
        let is_unaware = |step: &&Step| step.cuda_aware == Some(false) && versions.contains_key(&Component::CUDA);
        findings.extend(steps.iter().filter(is_unaware).map(not_cuda_aware));
        let compiler = solution.iter().find_map(|candidate| match candidate.origin {
            Origin::Compiler(compiler) => Some(compiler.clone()),
            _ => None,
        });
        Ok(Plan {
            stack: versions,
            switches_compiler: compiler.is_some() && compiler != self.target.default_compiler,
            compiler,
            tools: self.tools(solution)?,
            steps,
            ..Plan::new(self.target, findings)
        })
    }

    /// The steps that fetch a lock's files. Nothing is picked or judged, since the lock may be for another machine.
    pub fn files_of(&self, lock: &Lock) -> Result<Plan> {
        let mut stack = self.target.machine.clone();
        lock.versions().into_iter().for_each(|(component, version)| stack.set(component, version));
        let mut plan = Plan { stack: lock.versions(), ..Plan::new(self.target, Vec::new()) };
        for locked in lock.fetched() {
            let refusal = |difference| Lock::refusal(&[difference]);
            let build = locked.build_in(self.recipes).map_err(refusal)?;
            let recipe = self.recipes.existing(locked.component)?;
            let candidate =
                StoreCandidate { origin: Origin::Build(recipe, build), version: &locked.version, cost: Cost::ZERO };
            let mut step = Step { why: "locked".to_owned(), ..self.step(recipe, &candidate, &stack) };
            plan.findings.extend(locked.pin_files(&mut step, build, Pinning::Exact).map_err(refusal)?);
            plan.steps.push(step);
        }
        Ok(plan)
    }

    /// A skipped rule that names no planned component is about the machine alone, and is left to doctor.
    fn concerns(&self, finding: &Finding, planned: &BTreeMap<Component, Version>) -> bool {
        let Some(rule) = self.matrix.rule_of(finding) else { return true };
        let mut components = rule.keys().filter_map(Key::component);
        finding.status != Status::Skip || components.any(|component| planned.contains_key(&component))
    }

    fn step(&self, recipe: &Recipe, candidate: &StoreCandidate, stack: &Stack) -> Step {
        let (build, options) = (candidate.build(), self.options_of(candidate));
        let roles = || self.request.needs(recipe).chain(&recipe.uses);
        let planned = Component::all().filter(|one| stack.version(*one).is_some() && self.recipes.get(*one).is_some());
        let needs = planned.filter(|one| roles().any(|role| role.is_filled_by(*one))).collect_vec();
        let mut values = Placeholders::new(recipe, build, candidate.version, &options);
        values.set("arch", stack.get(Key::Arch).map_or(std::env::consts::ARCH.to_owned(), ToString::to_string));
        for need in &needs {
            stack.version(*need).into_iter().for_each(|version| values.set_component(*need, version, None));
        }
        let has_cuda = stack.version(Key::CUDA).is_some();
        let is_for_gpus = has_cuda && build.is_some_and(Build::is_bound_to_gpus);
        let downloads = build.into_iter().flat_map(|build| build.downloads_for(candidate.version, &options));
        Step {
            component: recipe.component,
            version: candidate.version.clone(),
            source: candidate.source(),
            needs,
            why: String::new(),
            build: build.map(|build| build.name.clone()),
            ran: build.map(|build| build.ran),
            cuda_archs: if is_for_gpus { self.cuda_archs(stack) } else { Vec::new() },
            cuda_aware: candidate.cuda_aware(has_cuda),
            packages: build.map(|build| values.fill_all(build.packages_for(&options))).unwrap_or_default(),
            downloads: downloads.filter_map(|one| Fetch::of(one, Some(candidate.version), &values).ok()).collect(),
            artifacts: Vec::new(),
            host: candidate.host_copy().cloned(),
            options,
        }
    }

    /// The target's GPUs or, where none is known, every data-centre GPU that this stack serves.
    fn cuda_archs(&self, stack: &Stack) -> Vec<u32> {
        let broken_rules = |gpus: &[GpuKind]| {
            self.matrix.violations(stack, gpus).iter().filter(|one| one.rule.strength != Strength::Suggested).count()
        };
        let archs = |gpus: &[GpuKind]| gpus.iter().filter_map(GpuKind::sm).sorted().dedup().collect_vec();
        let own = archs(&self.target.gpus);
        if !own.is_empty() {
            return own;
        }
        let mut served = self.matrix.data_centre_gpus();
        served.retain(|gpu| broken_rules(std::slice::from_ref(gpu)) <= broken_rules(&[]));
        archs(&served)
    }

    /// A step for each component that a build names in `build-with`, unless the plan already has that component.
    fn tools(&self, solution: &[StoreCandidate]) -> Result<Vec<Step>> {
        let needed = solution.iter().filter_map(|one| one.build()).flat_map(|build| &build.build_with);
        let mut wanted = needed.into_group_map();
        wanted.retain(|component, _| solution.iter().all(|candidate| candidate.component() != Some(**component)));
        // `--from` applies to the stack, and not to its build tools.
        let (request, machine) = (Request::default(), &self.target.machine);
        let history = History { closed: Vec::new(), ..self.history.clone() };
        let planner = Planner { request: &request, history: &history, ..*self };
        let mut steps = Vec::new();
        for (&component, requirements) in wanted.into_iter().sorted_by_key(|(component, _)| *component) {
            let recipe = self.recipes.existing(component)?;
            let mut candidates = planner.all_candidates(recipe);
            candidates.retain(|one| one.build().is_some() && one.unmet(machine).next().is_none());
            candidates.retain(|one| requirements.iter().all(|requirement| requirement.matches(one.version)));
            planner.price(recipe, &mut candidates, false);
            let best = candidates.iter().min_by_key(|one| (!self.is_available(one), one.cost));
            let missing = || format!("no recipe gives the {} that a build needs", component.title());
            let best = best.ok_or_else(|| ErrorCode::NoRecipe.error(missing()))?;
            let why = "fetched only where the host's is missing or too old".to_owned();
            steps.push(Step { why, ..planner.step(recipe, best, machine) });
        }
        Ok(steps)
    }
}

fn not_cuda_aware(step: &Step) -> Finding {
    let summary = format!("{} from {} is not CUDA-aware: it cannot send from GPU memory", step.title(), step.source);
    Finding::info(FindingId::MpiNoCuda, step.component.name(), summary)
        .fix(format!("--from {}=conda,source", step.component))
}
