//! Reports the copies whose version is unknown, since no rule can judge them.

use crate::doctor::context::CheckContext;
use crate::stack::{Component, Finding, FindingId};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    // The benchmarks' files never hold a version, and no rule needs one.
    let is_judged = |component| !matches!(component, Component::PERFTEST | Component::NCCL_TESTS);
    let copies = cx.software.unversioned.iter().filter(|(component, _)| is_judged(*component));
    let findings = copies.map(|(component, prefix)| {
        let summary = format!("not checked: {} in {} does not tell its version", component.title(), prefix.display());
        Finding::skip(FindingId::SoftwareVersion, prefix.to_string_lossy(), summary)
    });
    findings.collect()
}
