//! Plans the root-level parts of a node: which release by which way, and the exact commands. It does no I/O.

mod choose;
mod extras;
mod gdrdrv;
mod guard;
mod offer;
mod present;
mod script;
mod step;
mod words;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Sources, Target, TargetSpec};
use crate::host::node::Flavour;
use crate::host::software::may_hide;
use crate::host::{Facts, Problem, Topic, Trouble};
use crate::matrix::Matrix;
use crate::recipe::system::{Part, Repository, SystemRecipes};
use crate::stack::document::Format;
use crate::stack::{Error, ErrorCode, Finding, Report, Requirement, Result, Status, Version};

pub use script::{Deed, Offers, SystemDownload, SystemFile};
pub use step::SystemStep;

/// Where downloads are put for the commands.
pub const CACHE: &str = "/var/cache/gpuenv";

/// What the user asked of the system.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub versions: BTreeMap<Part, Requirement>,
    /// The optional parts that were asked for (true) or refused.
    pub with: BTreeMap<Part, bool>,
    pub from: Sources,
    pub repository: Option<Repository>,
    pub flavour: Option<Flavour>,
    /// Take the modules that the distribution builds and signs.
    pub signed: bool,
    /// For the open modules' source, each with its sha256.
    pub patches: Vec<(PathBuf, String)>,
    pub jobs: usize,
    /// The release that the package manager has for the driver's branch, once it was asked.
    pub settled: Option<Version>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SystemPlan {
    pub format: Format,
    pub kind: &'static str,
    pub gpuenv: &'static str,
    /// `fail` where no stack fits or a step is refused; the findings then say why.
    pub status: Status,
    pub target: TargetSpec,
    pub stack: BTreeMap<String, Version>,
    pub steps: Vec<SystemStep>,
    /// A reboot is due, or will be once the steps have run.
    pub reboot_required: bool,
    pub findings: Vec<Finding>,
}

impl SystemPlan {
    pub fn fits(&self) -> bool {
        self.status != Status::Fail
    }

    /// The steps that have something to do before the next reboot.
    pub fn due(&self) -> impl Iterator<Item = &SystemStep> {
        self.steps.iter().filter(|step| !step.deeds.is_empty() && !step.after_reboot)
    }

    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if self.findings.iter().all(|one| (&one.id, &one.summary) != (&finding.id, &finding.summary)) {
                self.findings.push(finding);
            }
        }
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
        self.status = Report::status_of(&self.findings).max(Status::Ok);
    }
}

#[derive(Clone, Copy)]
pub struct SystemPlanner<'a> {
    pub matrix: &'a Matrix,
    pub recipes: &'a SystemRecipes,
    pub facts: &'a Facts,
    pub target: &'a Target,
    pub wishes: &'a Wishes,
}

impl SystemPlanner<'_> {
    pub fn plan(&self) -> Result<SystemPlan> {
        self.check_known()?;
        let mut plan = SystemPlan {
            format: Format,
            kind: "plan",
            gpuenv: env!("CARGO_PKG_VERSION"),
            status: Status::Ok,
            target: self.target.spec(),
            stack: BTreeMap::new(),
            steps: Vec::new(),
            reboot_required: false,
            findings: Vec::new(),
        };
        plan.add_findings(self.wrong_machine());
        let unread = self
            .facts
            .problems
            .iter()
            .filter(|problem| problem.hides_any(&[Topic::Boot, Topic::System, Topic::Libraries]));
        plan.add_findings(unread.map(Problem::finding));
        if !plan.fits() {
            return Ok(plan);
        }
        let mut chosen = self.choose()?;
        plan.add_findings(self.judge(&chosen));
        if plan.fits() {
            self.add_extras(&mut chosen)?;
            plan.add_findings(self.judge_gdrdrv(&chosen).into_iter().chain(self.refusals(&chosen)));
        }
        if plan.fits() {
            plan.steps = self.steps(&chosen)?;
            plan.stack =
                plan.steps.iter().filter_map(|step| Some((step.component.clone(), step.version.clone()?))).collect();
            plan.reboot_required = self.is_reboot_due() || plan.steps.iter().any(|step| step.reboot);
            // The steps stay in the plan, so that they can be reviewed while the node drains.
            plan.add_findings(self.in_use(&chosen).into_iter().chain(self.cautions(&chosen, &plan.steps)));
        }
        Ok(plan)
    }

    /// Whether the path may hide a part that the plan would install again, or would fail to respect.
    fn depends_on(&self, problem: &Problem) -> bool {
        let node = &self.facts.node;
        let asked = self.wishes.versions.keys().filter_map(|part| part.component());
        // The parts that a system plan looks after are all in the system's own directories.
        let is_systems = ["/usr", "/lib", "/lib64", "/etc"].iter().any(|top| problem.touches(top.as_ref()));
        let hides_part = |component| is_systems && may_hide(problem, component);
        problem.hides_any(&[Topic::Bus, Topic::Driver, Topic::Kernels, Topic::Packages, Topic::Setup])
            || (problem.hides_any(&[Topic::System]) && (node.os.id.is_none() || node.os.kernel.is_none()))
            || asked.chain([crate::stack::Component::DRIVER]).any(hides_part)
    }

    /// Nothing may be taken for absent on a node that could not be read.
    fn check_known(&self) -> Result<()> {
        let hung = self.facts.problems.iter().any(|problem| problem.trouble == Trouble::Hung);
        if hung || !self.facts.node.inspected {
            return Err(Error::new(ErrorCode::Hang, "the node could not be read whole, so no change to it is planned")
                .hint("`gpuenv doctor` names what does not answer"));
        }
        if let Some(problem) = self.facts.problems.iter().find(|problem| self.depends_on(problem)) {
            return Err(problem.error("what the node has is not known, and no change to it is planned"));
        }
        if !self.machine_words(&self.base_stack()).has("install") {
            let name = self.facts.node.os.name.as_deref().unwrap_or("a system with no /etc/os-release");
            return Err(Error::new(ErrorCode::NoRecipe, format!("there are no system recipes for {name}")).hint(
                "they cover Debian, Ubuntu and the RHEL family from 8; without --system, gpuenv installs on any Linux",
            ));
        }
        Ok(())
    }
}
