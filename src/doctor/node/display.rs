//! An old card for the screen, which the driver of the newer GPUs beside it does not support.

use crate::host::Facts;
use crate::host::node::Gpu;
use crate::matrix::Matrix;
use crate::stack::{Finding, FindingId, Status};

/// Its subject is the card's address. Programs run on the other GPUs, so it is no failure.
pub fn unsupported(facts: &Facts, matrix: &Matrix, gpu: &Gpu) -> Option<Finding> {
    let slot = gpu.slot.as_deref()?;
    let device = facts.node.pci_device(slot)?;
    if gpu.lost || device.is_passed_through() || !matrix.is_display_card(&gpu.id(), &facts.node.gpu_ids()) {
        return None;
    }
    let kind = matrix.gpu_kind(&gpu.id());
    let violations = matrix.violations(&facts.machine(), std::slice::from_ref(&kind));
    let refuses_it = |rule: &Finding| {
        rule.status == Status::Fail && [FindingId::DriverGpu, FindingId::DriverFlavour].contains(&&rule.id)
    };
    let rule = violations.iter().map(|violation| violation.finding()).find(refuses_it)?;
    let summary = format!("the driver leaves out the {} at {slot}, so programs see only the other GPUs", kind.name);
    let finding = Finding::new(Status::Warn, FindingId::DriverGpu, slot, summary).evidence(rule.summary);
    let fix = "if programs need that card, use a driver that supports all the GPUs; if not, pass --ignore driver.gpu";
    Some(Finding { rule: rule.rule, cite: rule.cite, ..finding.fix(fix) })
}
