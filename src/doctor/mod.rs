//! [`Facts`] to findings. No I/O.

mod causes;
mod found;
mod inventory;
mod node;
mod rdma;
mod software;
mod system;
mod unread;

use crate::host::Facts;
use crate::matrix::Matrix;
use crate::stack::{Demand, Finding, FindingId, Key, Report, Stack, Status};

pub use causes::uphold_gpu_count;

pub fn diagnose(facts: &Facts, matrix: &Matrix, demands: &[Demand]) -> Report {
    let mut findings = node::unread(facts);
    if facts.node.inspected {
        findings.extend(node::findings(facts, matrix, demands));
        findings.extend(software::findings(facts, matrix, demands));
        findings.extend(rdma::findings(facts, matrix, demands));
        causes::merge(&mut findings, by_rules(facts, matrix));
        causes::keep_first_causes(&mut findings, facts);
        unread::withhold(&mut findings, facts);
        system::offer(&mut findings, facts);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
        findings.extend(found::findings(facts, matrix));
    }
    Report {
        host: facts.node.hostname.clone(),
        time: facts.time,
        stack: inventory::stack(facts, matrix),
        inventory: inventory::of(facts, matrix),
        ..Report::new("doctor", findings)
    }
}

/// Adds what a cuda-compat offers: by its release or, where the matrix lacks that, by its directory or the toolkit.
fn stack_of(facts: &Facts, matrix: &Matrix) -> Stack {
    let mut stack = facts.stack();
    if let Some(compat) = facts.software.compat_over(stack.version(Key::DRIVER)) {
        let by_release = compat.version.as_ref().and_then(|release| matrix.cuda_ceiling(release));
        let toolkit = || Some(stack.version(Key::CUDA)?.truncated(2));
        let offered = by_release.or(compat.built_for.as_ref()).cloned().or_else(toolkit);
        stack.set(Key::CudaCompat, offered);
    }
    stack
}

fn by_rules(facts: &Facts, matrix: &Matrix) -> Vec<Finding> {
    let mut stack = stack_of(facts, matrix);
    // What the pending reboot will cure is no fault of its own.
    if let Some(installed) = node::driver_after_reboot(facts) {
        stack.set(Key::DRIVER, installed.clone());
        if let Some(flavour) = facts.node.boot_kernel().and_then(|kernel| kernel.nvidia.as_ref()?.flavour) {
            stack.set_word(Key::Module, flavour.into_str());
        }
    }
    let gpus = matrix.gpu_kinds(&facts.node.gpu_ids());
    let with_advice = |mut finding: Finding| {
        if finding.status == Status::Fail && finding.id != FindingId::DriverFlavour {
            finding.fix.splice(..0, matrix.advice_for(&finding, &stack, &gpus));
        }
        finding
    };
    let standing = matrix.judge(&stack, &gpus).into_iter().filter(|finding| !software::overrules(facts, finding));
    standing.map(|finding| with_advice(node::with_command(finding, facts, matrix))).collect()
}
