//! Explains why no stack fits: lists the broken rules, and finds fixes by relaxing one input at a time.

use std::collections::BTreeSet;

use super::candidate::{StoreCandidate, StoreTask};
use super::planner::{History, Planner};
use super::request::{Request, Sources};
use super::solver::Candidate;
use super::target::Target;
use crate::stack::{Component, Finding, FindingId, Key, Requirement, Stack, Status, Version};

impl Planner<'_> {
    pub(super) fn conflict(&self, task: &StoreTask) -> Vec<Finding> {
        let nearest = task.nearest_miss().unwrap_or_default();
        tracing::debug!("no stack fits; the nearest miss follows");
        task.log(&nearest);
        let mut findings = self.matrix.judge(&self.stack_of(&nearest), &self.target.gpus);
        findings.retain(|finding| finding.status == Status::Fail);
        let unmet = task.unmet_needs(&nearest);
        findings
            .extend(unmet.into_iter().map(|sentence| Finding::new(Status::Fail, FindingId::PlanNoBuild, "", sentence)));
        if let Some(first) = findings.first_mut() {
            let fixes = [self.other_versions(), self.other_driver(), self.other_gcc(), self.other_sources()];
            first.fix.splice(0..0, fixes.into_iter().flatten());
        }
        findings
    }

    pub(super) fn stack_of(&self, solution: &[StoreCandidate]) -> Stack {
        let mut stack = self.target.machine.clone();
        solution.iter().for_each(|candidate| candidate.apply(&mut stack));
        stack
    }

    /// The version of `component` in the best stack that fits, if `wanted` replaces its requirement.
    fn best_with(&self, component: Component, wanted: Requirement) -> Option<Version> {
        let mut request = self.request.clone();
        request.versions.insert(component, wanted);
        let planner = Planner { request: &request, ..*self };
        let solution = planner.solve()?;
        Some(solution.iter().find(|candidate| candidate.component() == Some(component))?.version.clone())
    }

    /// The release nearest to the one asked for with which a stack fits.
    pub fn nearest_fit(&self, component: Component) -> Option<Version> {
        let offered: BTreeSet<&Version> =
            self.all_candidates(self.recipes.get(component)?).iter().map(|one| one.version).collect();
        let asked = self.request.versions.get(&component)?.bounds().next()?;
        self.best_with(component, Requirement::default())?;
        by_distance(offered.into_iter().collect(), asked)
            .find_map(|version| self.best_with(component, Requirement::series(version.clone())))
    }

    fn other_versions(&self) -> Vec<String> {
        let fix = |component: &Component| {
            let nearest = self.nearest_fit(*component)?;
            let (version, series) =
                match self.request.versions.get(component)?.bounds().any(|asked| asked.major() == nearest.major()) {
                    true => (nearest.truncated(2), String::new()),
                    false => {
                        let best = self.best_with(*component, Requirement::series(nearest.truncated(1)))?;
                        (best.truncated(2), format!("{}.x, such as ", best.major()))
                    }
                };
            Some(format!("Use {} {series}{version}: --{component} {version}", component.title()))
        };
        self.request.versions.keys().filter(|_| !self.history.frozen).filter_map(fix).collect()
    }

    fn other_driver(&self) -> Vec<String> {
        // With no driver known, every rule about the driver is skipped. So one solve shows whether any driver can help.
        let can_help = |_: &&Version| self.fits_target(|target| target.machine.set(Key::DRIVER, None));
        let Some(driver) = self.target.machine.version(Key::DRIVER).filter(can_help) else { return Vec::new() };
        let branches = self.matrix.releases(Component::DRIVER).map(|release| &release.version).collect();
        let fitting = by_distance(branches, driver).find(|branch| self.fits_target(|target| target.set_driver(branch)));
        let fix =
            |branch: &Version| format!("{} to driver {branch}", if branch > driver { "Upgrade" } else { "Go back" });
        fitting.map(fix).into_iter().collect()
    }

    fn other_gcc(&self) -> Vec<String> {
        let Some(compiler) = self.target.default_compiler.as_ref().or(self.target.compilers.first()) else {
            return Vec::new();
        };
        if !self.fits_target(|target| target.compilers.clear()) {
            return Vec::new();
        }
        let named =
            self.matrix.rules().iter().flat_map(|rule| rule.need.requirements(Key::Gcc)).flat_map(Requirement::bounds);
        let majors: BTreeSet<Version> = named.map(|version| version.truncated(1)).collect();
        let fitting = by_distance(majors.iter().collect(), &compiler.version)
            .find(|major| self.fits_target(|target| target.set_gcc(major)));
        fitting
            .map(|major| format!("Install GCC {major} (gcc and g++) beside the present one; gpuenv will use it"))
            .into_iter()
            .collect()
    }

    fn other_sources(&self) -> Vec<String> {
        let request = Request { from: Sources::default(), ..self.request.clone() };
        let helps = !self.request.from.is_default() && Planner { request: &request, ..*self }.solve().is_some();
        helps.then(|| "Allow other sources: leave out --from".to_owned()).into_iter().collect()
    }

    /// Whether a stack would fit if every source and file could be had.
    pub fn fits_with_all_sources(&self) -> bool {
        let history = History { closed: Vec::new(), unavailable: Vec::new(), ..self.history.clone() };
        Planner { history: &history, ..*self }.solve().is_some()
    }

    fn fits_target(&self, change: impl FnOnce(&mut Target)) -> bool {
        let mut target = self.target.clone();
        change(&mut target);
        Planner { target: &target, ..*self }.solve().is_some()
    }

    fn solve(&self) -> Option<Vec<StoreCandidate<'_>>> {
        self.task().ok()?.best_fit()
    }
}

/// The sorted `versions`, from the nearest to `from` outwards.
fn by_distance<'v>(versions: Vec<&'v Version>, from: &Version) -> impl Iterator<Item = &'v Version> {
    let at = versions.partition_point(|version| *version < from);
    let mut placed: Vec<(usize, &Version)> = versions.into_iter().enumerate().collect();
    placed.sort_by_key(|(index, _)| (2 * index + 1).abs_diff(2 * at));
    placed.into_iter().map(|(_, version)| version)
}
