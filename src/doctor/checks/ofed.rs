//! Whether the loaded mlx5 kernel driver belongs to the OFED release that is installed.

use crate::doctor::context::CheckContext;
use crate::stack::{Component, Finding, FindingId, Status};

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let (ofed, node) = (cx.rdma.ofed.as_ref()?, cx.node);
    let (id, installed) = (FindingId::OfedMismatch, ofed.version.as_ref()?);
    let title = if ofed.is_doca { Component::DOCA_OFED } else { Component::OFED }.title();
    let release = ofed.doca.as_ref().map_or(installed.to_string(), |doca| format!("{doca} ({installed})"));
    let finding = |status, what: String| Finding::new(status, id, "mlx5_core", format!("{title} {release} {what}"));
    // A container image brings its own user space whatever the host runs, so there a difference is only a note.
    let status = if node.os.container { Status::Info } else { Status::Warn };
    let finding = match &ofed.module {
        Some(module) if module.truncated(2) == installed.truncated(2) => {
            return Some(finding(Status::Ok, "with its own kernel driver".into()));
        }
        Some(module) => finding(status, format!("is installed, but the loaded kernel driver is of {module}"))
            .evidence(format!("/sys/module/mlx5_core/version is {module}"))
            .fix("reboot, so that the installed driver loads"),
        None if node.has_module("mlx5_core") != Some(true) => return None,
        None => finding(status, "is installed, but the loaded kernel driver is the distribution's".into())
            .evidence("/sys/module/mlx5_core/version holds no OFED version")
            .fix(match ofed.is_doca {
                true => "build DOCA's modules for this kernel (sudo dkms autoinstall), then reboot",
                false => "sudo ./mlnxofedinstall --add-kernel-support   # in MLNX_OFED's directory; then reboot",
            }),
    };
    Some(finding.evidence(format!("/usr/bin/ofed_info says {installed}")))
}
