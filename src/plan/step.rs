//! From the solver's choices to steps: what each fetches, and what it waits for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::candidate::{Candidate, Origin};
use super::cost::Cost;
use super::solver::Problem;
use super::{Fetch, History, Lock, Pick, Pinning, Plan, Planner, Request};
use crate::host::software::Install;
use crate::matrix::Strength;
use crate::recipe::{Build, Placeholders, Proof, Recipe, Source};
use crate::stack::{
    Component, Error, ErrorCode, Finding, FindingId, GpuKind, Key, Requirement, Result, Stack, Status, Version,
};
use crate::store::Artifact;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Step {
    pub component: Component,
    pub version: Version,
    pub source: Source,
    /// The steps that come before it.
    pub needs: Vec<Component>,
    /// Why this version was chosen.
    pub why: String,
    /// The recipe's build; none for a copy on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// How far that build has been run by gpuenv's makers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<Proof>,
    pub options: Vec<String>,
    /// The GPU architectures that it is compiled for, as nvcc numbers them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cuda_archs: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda_aware: Option<bool>,
    /// What pip or conda is asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub downloads: Vec<Fetch>,
    /// The exact files, where a lock or an earlier install has fixed them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    #[serde(skip)]
    pub host: Option<Install>,
}

impl Step {
    pub fn pick(&self) -> Pick {
        Pick { component: self.component, version: self.version.clone(), build: self.build.clone() }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.component.title(), self.version)
    }
}

impl<'a> Planner<'a> {
    pub(super) fn plan_of(&self, problem: &Problem, solution: &[Candidate]) -> Result<Plan> {
        let stack = self.stack_of(solution);
        let versions: BTreeMap<Component, Version> =
            solution.iter().filter_map(|one| Some((one.component()?, one.version.clone()))).collect();
        let mut steps = Vec::new();
        for (level, candidate) in solution.iter().enumerate() {
            let Some(recipe) = candidate.recipe() else { continue };
            let step = self.step(recipe, candidate, &stack);
            let why = problem.reason(solution, level, self.history.kept.contains(&step.pick()));
            steps.push(Step { why, ..step });
        }
        steps.sort_by_key(|step| self.recipes.iter().position(|recipe| recipe.component == step.component));
        let mut findings = self.matrix.judge(&stack, &self.target.gpus);
        findings.retain(|finding| finding.status != Status::Ok && self.concerns(finding, &versions));
        findings.extend(
            steps
                .iter()
                .filter(|step| step.cuda_aware == Some(false) && versions.contains_key(&Component::CUDA))
                .map(not_cuda_aware),
        );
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

    /// The steps that fetch a lock's files. Nothing is picked or judged, since they may be for another machine.
    pub fn files_of(&self, lock: &Lock) -> Result<Plan> {
        let mut stack = self.target.machine.clone();
        lock.versions().into_iter().for_each(|(component, version)| stack.set(component, version));
        let mut plan = Plan { stack: lock.versions(), ..Plan::new(self.target, Vec::new()) };
        for locked in lock.fetched() {
            let refusal = |difference| Lock::refusal(&[difference]);
            let build = locked.build_in(self.recipes).map_err(refusal)?;
            let recipe = self.recipes.existing(locked.component)?;
            let candidate =
                Candidate { origin: Origin::Build(recipe, build), version: &locked.version, cost: Cost::ZERO };
            let mut step = Step { why: "locked".to_owned(), ..self.step(recipe, &candidate, &stack) };
            plan.findings.extend(locked.pin_files(&mut step, build, Pinning::Exact).map_err(refusal)?);
            plan.steps.push(step);
        }
        Ok(plan)
    }

    /// What could not be checked of the machine alone is doctor's business, not the plan's.
    fn concerns(&self, finding: &Finding, planned: &BTreeMap<Component, Version>) -> bool {
        let Some(rule) = self.matrix.rule_of(finding) else { return true };
        let mut components = rule.keys().filter_map(Key::component);
        finding.status != Status::Skip || components.any(|component| planned.contains_key(&component))
    }

    fn step(&self, recipe: &Recipe, candidate: &Candidate, stack: &Stack) -> Step {
        let (build, options) = (candidate.build(), self.options_of(candidate));
        let wired = |component: &Component| {
            self.request.needs(recipe).chain(&recipe.uses).any(|role| role.is_filled_by(*component))
        };
        let is_planned =
            |component: &Component| stack.version(*component).is_some() && self.recipes.get(*component).is_some();
        let needs: Vec<Component> = Component::all().filter(wired).filter(is_planned).collect();
        let mut values = Placeholders::new(recipe, build, candidate.version, &options);
        values.set("arch", stack.get(Key::Arch).map_or(std::env::consts::ARCH.to_owned(), ToString::to_string));
        needs
            .iter()
            .filter_map(|need| Some((*need, stack.version(*need)?)))
            .for_each(|(need, version)| values.set_component(need, version, None));
        Step {
            component: recipe.component,
            version: candidate.version.clone(),
            source: candidate.source(),
            needs,
            why: String::new(),
            build: build.map(|build| build.name.clone()),
            ran: build.map(|build| build.ran),
            cuda_archs: if build.is_some_and(Build::is_bound_to_gpus) && stack.version(Key::CUDA).is_some() {
                self.cuda_archs(stack)
            } else {
                Vec::new()
            },
            cuda_aware: candidate.cuda_aware(stack.version(Key::CUDA).is_some()),
            packages: build.map(|build| values.fill_all(build.packages_for(&options))).unwrap_or_default(),
            downloads: build.map(|build| fetches(build, candidate.version, &options, &values)).unwrap_or_default(),
            artifacts: Vec::new(),
            host: match candidate.origin {
                Origin::Host(_, install) => Some(install.clone()),
                _ => None,
            },
            options,
        }
    }

    /// The target's GPUs or, where none is known, every data-centre GPU that this stack serves.
    fn cuda_archs(&self, stack: &Stack) -> Vec<u32> {
        let troubles = |gpus: &[GpuKind]| {
            self.matrix.violations(stack, gpus).iter().filter(|one| one.rule.strength != Strength::Suggested).count()
        };
        let mut archs: Vec<u32> = self.target.gpus.iter().filter_map(GpuKind::sm).collect();
        if archs.is_empty() {
            let served = self
                .matrix
                .data_centre_gpus()
                .into_iter()
                .filter(|gpu| troubles(std::slice::from_ref(gpu)) <= troubles(&[]));
            archs = served.filter_map(|gpu| gpu.sm()).collect();
        }
        archs.sort_unstable();
        archs.dedup();
        archs
    }

    /// A package of each part that a build asks for in `build-with`, unless the plan has it.
    fn tools(&self, solution: &[Candidate]) -> Result<Vec<Step>> {
        let mut wanted: BTreeMap<Component, Vec<&Requirement>> = BTreeMap::new();
        for (component, requirement) in solution.iter().filter_map(Candidate::build).flat_map(|build| &build.build_with)
        {
            wanted.entry(*component).or_default().push(requirement);
        }
        wanted.retain(|component, _| solution.iter().all(|candidate| candidate.component() != Some(*component)));
        // `--from` speaks of the stack, not of what serves its builds.
        let (request, machine) = (Request::default(), &self.target.machine);
        let history = History { closed: Vec::new(), ..self.history.clone() };
        let planner = Planner { request: &request, history: &history, ..*self };
        let tool = |(component, requirements): (Component, Vec<&Requirement>)| {
            let recipe = self.recipes.existing(component)?;
            let mut offers = planner.offers(recipe);
            offers.retain(|offer| offer.build().is_some() && offer.unmet(machine).next().is_none());
            offers.retain(|offer| requirements.iter().all(|requirement| requirement.matches(offer.version)));
            planner.price(recipe, &mut offers, false);
            let best = offers.iter().min_by_key(|offer| (!self.is_available(offer), offer.cost));
            let best = best.ok_or_else(|| {
                Error::new(ErrorCode::NoRecipe, format!("no recipe gives the {} that a build needs", component.title()))
            })?;
            Ok(Step {
                why: "fetched only where the host's is missing or too old".to_owned(),
                ..planner.step(recipe, best, machine)
            })
        };
        wanted.into_iter().map(tool).collect()
    }
}

fn fetches(build: &Build, version: &Version, options: &[String], values: &Placeholders) -> Vec<Fetch> {
    let fill = |text: &str| values.fill(text).ok_or(());
    build.downloads_for(version, options).filter_map(|download| Fetch::of(download, Some(version), fill).ok()).collect()
}

fn not_cuda_aware(step: &Step) -> Finding {
    let summary = format!("{} from {} is not CUDA-aware: it cannot send from GPU memory", step.title(), step.source);
    Finding::new(Status::Info, FindingId::MpiNoCuda, step.component.name(), summary)
        .fix(format!("--from {}=conda,source", step.component))
}
