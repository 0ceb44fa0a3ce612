//! Judges the node's stack by the matrix's rules, and merges the result with the findings of the checks.

use super::context::CheckContext;
use super::driver::{driver_after_reboot, install_driver};
use super::loadable;
use super::settings::listed;
use crate::host::Topic;
use crate::host::node::Platform;
use crate::matrix::NEEDS;
use crate::stack::{Component, Finding, FindingId, Key, Remedy, Stack, Status};

/// Adds the rules' findings, except where a check has reported the same id: a check has the better evidence.
pub fn add(findings: &mut Vec<Finding>, cx: &CheckContext) {
    let mut by_rules = judge(cx);
    let outweighs = |one: &Finding, other: &Finding| {
        // A finding about one program or package says nothing about the node's own stack.
        let is_of_node = [one, other].iter().all(|finding| !finding.details.contains_key(loadable::PATH));
        is_of_node && one.id == other.id && one.status >= other.status
    };
    by_rules.retain(|rule| rule.status == Status::Info || !findings.iter().any(|own| outweighs(own, rule)));
    findings.retain(|own| own.status != Status::Ok || !by_rules.iter().any(|rule| outweighs(rule, own)));
    let unjudged = without_driver(&mut by_rules, cx);
    findings.extend(by_rules.into_iter().chain(unjudged));
}

fn judge(cx: &CheckContext) -> Vec<Finding> {
    let mut stack = cx.stack.clone();
    // Judge the driver that a pending reboot will load, since what that reboot fixes is no fault of its own.
    if let Some(installed) = driver_after_reboot(cx.facts) {
        stack.set(Key::DRIVER, installed.clone());
        if let Some(flavour) = cx.node.boot_kernel().and_then(|kernel| kernel.nvidia.as_ref()?.flavour) {
            stack.set_word(Key::Module, flavour.into_str());
        }
    }
    // The rules don't know whether there is an nvcc, or which compilers it accepts. The CUDA checks do.
    let is_left_to_checks =
        |id| id == FindingId::CudaCompiler || (id == FindingId::CudaPtx && cx.software.cuda.nvcc.is_none());
    let findings = cx.matrix.judge(&stack, &cx.gpus).into_iter().filter(|finding| !is_left_to_checks(finding.id));
    findings.map(|one| if one.status >= Status::Warn { broken(one, &stack, cx) } else { unbroken(one, cx) }).collect()
}

/// Adds this node's fixes and possible causes to the finding of a broken rule.
fn broken(mut finding: Finding, stack: &Stack, cx: &CheckContext) -> Finding {
    tracing::debug!("rule {} reports {} as {}", finding.rule.as_deref().unwrap_or("?"), finding.id, finding.status);
    if matches!(finding.id, FindingId::DriverFlavour | FindingId::DriverTooOld) && finding.fix.is_empty() {
        finding.fix.push(install_driver(cx.node, cx.matrix));
    }
    if finding.status == Status::Fail && finding.id != FindingId::DriverFlavour {
        finding.fix.splice(..0, cx.matrix.advice_for(&finding, stack, &cx.gpus));
    }
    match finding.id {
        FindingId::DriverFlavour if finding.status == Status::Fail => finding.remedy(Remedy::driver()),
        FindingId::DriverTooOld => {
            finding.remedy(Remedy::Install(Component::DRIVER, "latest".parse().unwrap_or_default()))
        }
        // If two wheels own one file, the wheel for the wrong CUDA may be the one that wrote it.
        FindingId::NcclCuda if is_nccl_from_wheel(cx) => finding.may_follow_from([FindingId::NcclWheels]),
        _ => finding,
    }
}

fn is_nccl_from_wheel(cx: &CheckContext) -> bool {
    let (file, in_use) = (cx.software.python.nccl_wheel_library.as_ref(), cx.software.active(Component::NCCL));
    file.zip(in_use).is_some_and(|(file, in_use)| file.real.starts_with(&in_use.prefix))
}

/// A rule about the GPU passes only if every GPU was seen, and a rule about a library only if the variables that
/// choose the library's copy were read.
fn unbroken(finding: Finding, cx: &CheckContext) -> Finding {
    let mut rules = cx.matrix.rules().iter().filter(|rule| rule.finding == finding.id);
    let is_of_library = finding.id == FindingId::DriverCompat
        || Component::installable().any(|component| [component.name(), component.role()].contains(&finding.id.area()));
    let bus = cx.unread(Topic::Bus).filter(|_| rules.any(|rule| rule.keys().any(|key| key == Key::Gpu)));
    finding.pass_rests_on(bus.or(cx.unread(Topic::Variables).filter(|_| is_of_library)))
}

/// Without a GPU or a loaded driver, replaces the skips of the rules that need them by a single `gpu.rules`.
fn without_driver(findings: &mut Vec<Finding>, cx: &CheckContext) -> Option<Finding> {
    use FindingId::*;
    if !cx.node.gpus.is_empty() && (cx.node.is_driver_loaded() || cx.node.os.platform != Platform::Linux) {
        return None;
    }
    let keys = [Key::DRIVER, Key::Gpu, Key::GpuClass, Key::Module];
    let is_of_driver = |needs: &serde_json::Value| keys.iter().any(|key| needs == key.name());
    let unjudged = findings.extract_if(.., |finding| finding.details.get(NEEDS).is_some_and(is_of_driver));
    let ids = listed(unjudged.map(|finding| finding.id));
    let skip = Finding::skip(GpuRules, "", "not checked: the rules about the GPU and its driver");
    let causes = [GpuNone, DriverMissing, DriverNoModule, DriverSecureBoot, DriverNotLoaded];
    (!ids.is_empty()).then(|| skip.evidence(ids).may_follow_from(causes))
}
