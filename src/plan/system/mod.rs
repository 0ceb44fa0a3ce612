//! Plans the parts of a node that need root: which release, by which method, and the exact commands. It does no I/O.
//!
//! The shared solver picks OFED, the driver, CUDA and NCCL (`solve`). Fabric Manager, small modules and settings follow
//! from those picks (`extras`). Each pick becomes a step with its script, unless a guard refuses the change.

mod candidates;
mod extras;
mod guard;
mod placeholders;
mod planner;
mod request;
mod script;
mod selection;
mod solve;
mod step;

use super::{Plan, Request, Target};
use crate::host::software::may_hide;
use crate::host::{Facts, Problem, ProblemKind, Topic};
use crate::matrix::Matrix;
use crate::recipe::system::{SystemPart, SystemRecipes};
use crate::stack::{Component, ErrorCode, Requirement, Result};

pub use placeholders::CACHE;
pub use planner::SystemPlanner;
pub use script::{Operation, SystemDownload, SystemFile, VersionQuery};
pub use step::{SystemPlan, SystemStep};

/// The plan that `install --system` would make for one part, as asked for by [`SystemPart::flag`].
///
/// A driver that is in use fails the plan but keeps its steps, so their packages and commands can still be read.
pub fn plan_part(
    facts: &Facts,
    matrix: &Matrix,
    recipes: &SystemRecipes,
    part: SystemPart,
    wanted: Requirement,
) -> Result<SystemPlan> {
    let mut request = Request::default();
    request.versions.extend(part.released_with().map(|component| (component, wanted)));
    request.with.extend(SystemPart::OPTIONAL.contains(&part).then(|| part.to_string()));
    request.system.jobs = 1;
    SystemPlanner { matrix, recipes, facts, target: &Target::of(facts, matrix), request: &request }.plan()
}

impl SystemPlanner<'_> {
    pub fn plan(&self) -> Result<SystemPlan> {
        self.require_known_node()?;
        let mut plan = Plan::new(self.target, Vec::from_iter(self.wrong_machine()));
        let is_relevant = |problem: &&Problem| problem.hides_any(&[Topic::Boot, Topic::System, Topic::Libraries]);
        plan.add_findings(self.facts.problems.iter().filter(is_relevant).map(Problem::finding));
        if !plan.fits() {
            return Ok(plan);
        }
        let (mut selection, findings) = self.select()?;
        plan.add_findings(findings);
        if plan.fits() {
            self.add_extras(&mut selection)?;
            plan.add_findings(self.judge_gdrdrv(&selection).into_iter().chain(self.refusals(&selection)));
        }
        if plan.fits() {
            plan.steps = self.steps(&selection)?;
            plan.stack =
                plan.steps.iter().filter_map(|step| Some((step.component.clone(), step.version.clone()?))).collect();
            plan.reboot_required = self.is_reboot_due() || plan.steps.iter().any(|step| step.reboot);
            // The steps stay in the plan, so that they can be reviewed while the node drains.
            plan.add_findings(self.in_use(&selection).into_iter().chain(self.cautions(&selection, &plan.steps)));
        }
        Ok(plan)
    }

    /// Whether an unreadable path may hide something that the plan would then reinstall or overlook.
    fn depends_on(&self, problem: &Problem) -> bool {
        let node = &self.facts.node;
        let asked = self.request.parts().filter_map(SystemPart::component);
        // A system plan manages only copies in the system's own directories.
        let is_in_system = ["/usr", "/lib", "/lib64", "/etc"].iter().any(|top| problem.touches(top.as_ref()));
        let hides_part = |component| is_in_system && may_hide(problem, component);
        problem.hides_any(&[Topic::Bus, Topic::Driver, Topic::Kernels, Topic::Packages, Topic::Setup])
            || (problem.hides_any(&[Topic::System]) && (node.os.id.is_none() || node.os.kernel.is_none()))
            || asked.chain([Component::DRIVER]).any(hides_part)
    }

    /// Refuses to plan for a node that could not be read, since a part that seems absent may be there.
    fn require_known_node(&self) -> Result<()> {
        let hung = self.facts.problems.iter().any(|problem| problem.trouble == ProblemKind::Hung);
        if hung || !self.facts.node.inspected {
            let message = "the node could not be read whole, so no change to it is planned";
            return Err(ErrorCode::Hang.error(message).hint("`gpuenv doctor` names what does not answer"));
        }
        if let Some(problem) = self.facts.problems.iter().find(|problem| self.depends_on(problem)) {
            return Err(problem.error("what the node has is not known, and no change to it is planned"));
        }
        if !self.machine_placeholders(&self.base_stack()).has("install") {
            let name = self.facts.node.os.name.as_deref().unwrap_or("a system with no /etc/os-release");
            let hint =
                "they cover Debian, Ubuntu and the RHEL family from 8; without --system, gpuenv installs on any Linux";
            return Err(ErrorCode::NoRecipe.error(format!("there are no system recipes for {name}")).hint(hint));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Root, Scope, inspect};
    use crate::recipe::Recipes;

    #[test]
    fn one_parts_plan_has_its_packages_and_the_command_that_installs_them() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [("etc/os-release", "ID=debian\nVERSION_ID=12\n"), ("proc/sys/kernel/osrelease", "6.1.0")] {
            let path = root.path().join(file);
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(path, text).unwrap();
        }
        let (facts, matrix) = (inspect(&Root::at(root.path()), &Scope::default()), Matrix::load(&[]).unwrap());
        let recipes = SystemRecipes::load(&[], &Recipes::load(&[]).unwrap()).unwrap();
        let step = |part| {
            let plan = plan_part(&facts, &matrix, &recipes, part, Requirement::default()).unwrap();
            plan.part(part).unwrap().clone()
        };
        let driver = step(SystemPart::Driver);
        assert_eq!(driver.packages, ["nvidia-kernel-dkms", "libcuda1", "libnvidia-nvvm4", "nvidia-smi"]);
        assert!(driver.commands.concat().contains(&"nvidia-kernel-dkms=535.*".to_owned()));
        assert_eq!(step(SystemPart::Memlock).packages, [""; 0]);
    }
}
