//! Whether the next boot will bring up a working driver.

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{flavour_violation, install_driver};
use crate::doctor::kernel_module::with_build_steps;
use crate::doctor::unread::{pass_rests_on, rests_on};
use crate::host::Topic;
use crate::host::node::Node;
use crate::matrix::Matrix;
use crate::stack::{Finding, FindingId, Remedy, Status};

pub fn check(cx: &CheckContext) -> Option<Finding> {
    wrong_flavour_on_disk(cx.node, cx.matrix).or_else(|| {
        let mut finding = rests_on(next_boot(cx.node)?, cx.facts.unread(&[Topic::Kernels]));
        // A module of another release is part of an unfinished upgrade. A kernel with no module needs its own fix.
        if finding.status == Status::Warn && cx.node.boot_kernel().is_some_and(|kernel| kernel.nvidia.is_some()) {
            finding = finding.may_follow_from([FindingId::DriverRebootNeeded, FindingId::DriverLibraryMismatch]);
        }
        Some(pass_rests_on(finding, cx.facts.unread(&[Topic::Boot])))
    })
}

/// Judges the flavour of the module that a reboot would load. The matrix's rules see only the loaded module.
fn wrong_flavour_on_disk(node: &Node, matrix: &Matrix) -> Option<Finding> {
    // Debian can install both flavours side by side, and then update-alternatives chooses which one loads.
    if ["nvidia-kernel-dkms", "nvidia-open-kernel-dkms"].iter().all(|name| node.package(name).is_some()) {
        return None;
    }
    let module = node.boot_kernel().filter(|_| !node.os.container)?.nvidia.as_ref()?;
    let flavour = module.flavour.filter(|flavour| Some(*flavour) != node.flavour())?;
    let mut finding = flavour_violation(flavour, node, matrix)?;
    finding.summary += &format!(", and the next boot will load the {flavour} ones");
    let finding = finding.evidence(format!("{} is {flavour}", module.path.display()));
    Some(finding.fix(format!("before any reboot: {}", install_driver(node, matrix))).remedy(Remedy::driver()))
}

fn next_boot(node: &Node) -> Option<Finding> {
    let next = node.boot_kernel().filter(|_| !node.os.container)?;
    let release = &next.release;
    let is_installed_here = node.setup.runfile.is_some() || node.module_packages().next().is_some();
    let finding = |status, summary| Finding::new(status, FindingId::DriverNextBoot, "nvidia", summary);
    match next.nvidia.as_ref().map(|module| (module, module.version.as_ref().zip(node.driver.as_ref()))) {
        Some((module, Some((on_disk, loaded)))) if on_disk != loaded => Some(
            finding(Status::Warn, format!("the next boot will load driver {on_disk}, and {loaded} is in use"))
                .evidence(format!("{}: {on_disk}", module.path.display()))
                .fix("before rebooting, bring the module and the libraries to one release"),
        ),
        Some((module, _)) => {
            let unread = if module.version.is_none() { ", whose release was not read" } else { "" };
            Some(finding(Status::Ok, format!("the newest kernel, {release}, has an NVIDIA module{unread}")))
        }
        // Kubernetes's GPU Operator and stateless images load the module from elsewhere at each boot.
        None if !is_installed_here && node.kernels.iter().all(|kernel| kernel.nvidia.is_none()) => Some(finding(
            Status::Skip,
            "not checked: no kernel has the loaded module on disk, so what loads it is not known".into(),
        )),
        None => {
            let summary = format!("the newest kernel, {release}, has no NVIDIA module: booting it will lose the GPUs");
            Some(with_build_steps(finding(Status::Warn, summary), node, release, Some(next)))
        }
    }
}
