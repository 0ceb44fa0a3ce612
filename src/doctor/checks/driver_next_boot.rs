//! Whether the next boot will bring up a working driver.

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{flavour_violation, install_driver, with_build_steps};
use crate::host::Topic;
use crate::host::node::{Kernel, Node};
use crate::matrix::Matrix;
use crate::stack::{Finding, FindingId, Remedy};

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let next = cx.node.boot_kernel().filter(|_| !cx.node.os.container)?;
    let release = || next_boot(cx, next).rests_on(cx.unread(Topic::Kernels)).pass_rests_on(cx.unread(Topic::Boot));
    Some(wrong_flavour_on_disk(cx.node, cx.matrix, next).unwrap_or_else(release))
}

/// Judges the flavour of the module that a reboot would load. The matrix's rules see only the loaded module.
fn wrong_flavour_on_disk(node: &Node, matrix: &Matrix, next: &Kernel) -> Option<Finding> {
    // Debian can install both flavours side by side, and then update-alternatives chooses which one loads.
    if ["nvidia-kernel-dkms", "nvidia-open-kernel-dkms"].iter().all(|name| node.package(name).is_some()) {
        return None;
    }
    let module = next.nvidia.as_ref()?;
    let flavour = module.flavour.filter(|flavour| Some(*flavour) != node.flavour())?;
    let mut finding = flavour_violation(flavour, node, matrix)?;
    finding.summary += &format!(", and the next boot will load the {flavour} ones");
    let finding = finding.evidence(format!("{} is {flavour}", module.path.display()));
    Some(finding.fix(format!("before any reboot: {}", install_driver(node, matrix))).remedy(Remedy::driver()))
}

fn next_boot(cx: &CheckContext, next: &Kernel) -> Finding {
    let (id, node, release) = (FindingId::DriverNextBoot, cx.node, &next.release);
    let Some(module) = &next.nvidia else {
        let is_installed_here = node.setup.runfile.is_some() || node.module_packages().next().is_some();
        // Kubernetes's GPU Operator and stateless images load the module from elsewhere at each boot.
        if !is_installed_here && node.kernels.iter().all(|kernel| kernel.nvidia.is_none()) {
            let summary = "not checked: no kernel has the loaded module on disk, so what loads it is not known";
            return Finding::skip(id, "nvidia", summary);
        }
        let summary = format!("the newest kernel, {release}, has no NVIDIA module: booting it will lose the GPUs");
        return with_build_steps(Finding::warn(id, "nvidia", summary), cx, release, Some(next));
    };
    let Some((on_disk, loaded)) = module.version.as_ref().zip(node.driver.as_ref()).filter(|(a, b)| a != b) else {
        let unread = if module.version.is_none() { ", whose release was not read" } else { "" };
        return Finding::ok(id, "nvidia", format!("the newest kernel, {release}, has an NVIDIA module{unread}"));
    };
    // A module of another release is part of an unfinished upgrade. A kernel with no module needs its own fix.
    Finding::warn(id, "nvidia", format!("the next boot will load driver {on_disk}, and {loaded} is in use"))
        .evidence(format!("{}: {on_disk}", module.path.display()))
        .fix("before rebooting, bring the module and the libraries to one release")
        .may_follow_from([FindingId::DriverRebootNeeded, FindingId::DriverLibraryMismatch])
}
