//! Explains why no stack fits: lists the broken rules, and finds fixes by relaxing one input at a time.

use itertools::Itertools;

use super::planner::{History, Planner, StoreCandidate, StoreTask, releases};
use super::request::{Request, Sources};
use super::solver::Candidate;
use super::target::Target;
use crate::stack::{Component, Finding, FindingId, Key, Requirement, Stack, Status, Version};

impl<'a> Planner<'a> {
    pub(super) fn conflict(&self, task: &StoreTask) -> Vec<Finding> {
        let nearest = task.nearest_miss().unwrap_or_default();
        tracing::debug!("no stack fits; the nearest miss follows");
        task.log(&nearest);
        let mut findings = self.matrix.judge(&self.stack_of(&nearest), &self.target.gpus);
        findings.retain(|finding| finding.status == Status::Fail);
        let no_build = |summary| Finding::fail(FindingId::PlanNoBuild, "", summary);
        findings.extend(task.unmet_needs(&nearest).into_iter().map(no_build));
        if let Some(first) = findings.first_mut() {
            let versions = self.request.versions.keys().filter_map(|component| self.other_version(*component));
            let others = [self.other_driver(), self.other_gcc(), self.other_sources()];
            first.fix.splice(0..0, versions.chain(others.into_iter().flatten()));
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
        let solution = Planner { request: &request, ..*self }.solve()?;
        Some(solution.iter().find(|candidate| candidate.component() == Some(component))?.version.clone())
    }

    /// The release nearest to the one asked for with which a stack fits.
    pub fn nearest_fit(&self, component: Component) -> Option<Version> {
        let offered = releases(&self.all_candidates(self.recipes.get(component)?));
        let asked = self.request.versions.get(&component)?.bounds().next()?;
        self.best_with(component, Requirement::default())?;
        by_distance(offered, asked).find_map(|version| self.best_with(component, Requirement::series(version.clone())))
    }

    fn other_version(&self, component: Component) -> Option<String> {
        let wanted = self.request.versions.get(&component).filter(|_| !self.history.frozen)?;
        let (mut best, mut series) = (self.nearest_fit(component)?, String::new());
        if wanted.bounds().all(|asked| asked.major() != best.major()) {
            best = self.best_with(component, Requirement::series(best.truncated(1)))?;
            series = format!("{}.x, such as ", best.major());
        }
        let version = best.truncated(2);
        Some(format!("Use {} {series}{version}: --{component} {version}", component.title()))
    }

    fn other_driver(&self) -> Option<String> {
        // With no driver known, every rule about the driver is skipped. So one solve shows whether any driver can help.
        let can_help = |_: &&Version| self.fits_target(|target| target.machine.set(Key::DRIVER, None));
        let driver = self.target.machine.version(Key::DRIVER).filter(can_help)?;
        let branches = self.matrix.releases(Component::DRIVER).map(|release| &release.version).collect();
        let branch =
            by_distance(branches, driver).find(|branch| self.fits_target(|target| target.set_driver(branch)))?;
        Some(format!("{} to driver {branch}", if branch > driver { "Upgrade" } else { "Go back" }))
    }

    fn other_gcc(&self) -> Option<String> {
        let can_help = |_: &_| self.fits_target(|target| target.compilers.clear());
        let compiler = self.target.default_compiler.as_ref().or(self.target.compilers.first()).filter(can_help)?;
        let required = self.matrix.rules().iter().flat_map(|rule| rule.need.requirements(Key::Gcc));
        let majors = required.flat_map(Requirement::bounds).map(|one| one.truncated(1)).sorted().dedup().collect_vec();
        let mut nearest = by_distance(majors.iter().collect(), &compiler.version);
        let major = nearest.find(|major| self.fits_target(|target| target.set_gcc(major)))?;
        Some(format!("Install GCC {major} (gcc and g++) beside the present one; gpuenv will use it"))
    }

    fn other_sources(&self) -> Option<String> {
        let request = Request { from: Sources::default(), ..self.request.clone() };
        let helps = !self.request.from.is_default() && Planner { request: &request, ..*self }.solve().is_some();
        helps.then(|| "Allow other sources: leave out --from".to_owned())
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

    fn solve(&self) -> Option<Vec<StoreCandidate<'a>>> {
        self.task().ok()?.best_fit()
    }
}

/// The sorted `versions`, from the nearest to `from` outwards.
fn by_distance<'v>(versions: Vec<&'v Version>, from: &Version) -> impl Iterator<Item = &'v Version> {
    let at = versions.partition_point(|version| *version < from);
    let distance = |(index, _): &(usize, _)| (2 * index + 1).abs_diff(2 * at);
    versions.into_iter().enumerate().sorted_by_key(distance).map(|(_, version)| version)
}
