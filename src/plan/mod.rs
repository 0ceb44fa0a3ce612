//! Picks a stack that fits a machine and orders its steps. The solver does no I/O.

mod candidate;
mod conflict;
mod constraint;
mod cost;
mod fetch;
mod lock;
mod manifest;
mod mismatch;
mod pinning;
mod reason;
mod request;
mod search;
mod solver;
mod step;
pub mod system;
mod target;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

use crate::matrix::Matrix;
use crate::recipe::{Recipes, Source};
use crate::stack::document::Format;
use crate::stack::{Component, Finding, GpuKind, Report, Result, Status, Version};
use crate::store::HostCompiler;

pub use fetch::Fetch;
pub use lock::{LOCK_FILE, Lock};
pub use manifest::{MANIFEST_FILE, Manifest};
pub use pinning::Pinning;
pub use request::{Request, Sources};
pub use step::Step;
pub use target::{Target, TargetSpec};

/// The steps that make a stack, as plain data.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Plan {
    pub format: Format,
    pub kind: &'static str,
    pub gpuenv: &'static str,
    /// `fail` where no stack fits; the findings then say why.
    pub status: Status,
    /// The machine that it is for.
    pub target: TargetSpec,
    pub stack: BTreeMap<Component, Version>,
    /// The host compiler that it was planned with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compiler: Option<HostCompiler>,
    /// Whether that is another than the host's default.
    pub switches_compiler: bool,
    /// In build order.
    pub steps: Vec<Step>,
    /// What builds need besides; each is fetched only where the host's is missing or too old.
    pub tools: Vec<Step>,
    pub findings: Vec<Finding>,
}

impl Plan {
    fn new(target: &Target, findings: Vec<Finding>) -> Self {
        Self {
            format: Format,
            kind: "plan",
            gpuenv: env!("CARGO_PKG_VERSION"),
            status: Report::status_of(&findings).max(Status::Ok),
            target: target.spec(),
            stack: BTreeMap::new(),
            compiler: None,
            switches_compiler: false,
            steps: Vec::new(),
            tools: Vec::new(),
            findings,
        }
    }

    pub fn fits(&self) -> bool {
        self.status != Status::Fail
    }

    /// The architectures of the target's GPUs, as nvcc numbers them.
    pub fn target_archs(&self) -> Vec<u32> {
        Vec::from_iter(self.target.gpus.iter().filter_map(GpuKind::sm_of).collect::<BTreeSet<_>>())
    }

    /// What to compile programs for: the target's GPUs or, where none is known, one architecture that the plan's
    /// builds have code for.
    pub fn cuda_archs(&self) -> Vec<u32> {
        let target = self.target_archs();
        if !target.is_empty() {
            return target;
        }
        let compiled = self.steps.iter().flat_map(|step| &step.cuda_archs);
        Vec::from_iter(compiled.min_by_key(|arch| arch.abs_diff(GpuKind::COMMON_SM)).copied())
    }

    pub fn step(&self, component: Component) -> Option<&Step> {
        self.steps.iter().find(|step| step.component == component)
    }
}

/// One release of a component, from one of its recipe's builds or (with none) from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pick {
    pub component: Component,
    pub version: Version,
    pub build: Option<String>,
}

/// What earlier runs and this machine's tools add to a request.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The environment's or the lock's earlier picks, which are kept while they fit.
    pub kept: Vec<Pick>,
    /// Only the kept picks may be chosen.
    pub frozen: bool,
    /// What the store has, which costs nothing to use.
    pub stored: Vec<Pick>,
    /// Sources whose client is missing or can't reach its index.
    pub closed: Vec<Source>,
    /// Picks whose files can't be had.
    pub unavailable: Vec<Pick>,
    /// The programs among the builds' `tools` that this machine lacks.
    pub missing_tools: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub matrix: &'a Matrix,
    pub recipes: &'a Recipes,
    pub target: &'a Target,
    pub request: &'a Request,
    pub history: &'a History,
}

impl Planner<'_> {
    /// The best stack or, where none fits, a plan with no steps whose findings give the ways out.
    pub fn plan(&self) -> Result<Plan> {
        let problem = self.problem()?;
        match problem.best_fit() {
            Some(solution) => self.plan_of(&problem, &solution),
            None => Ok(Plan::new(self.target, self.conflict(&problem))),
        }
    }
}
