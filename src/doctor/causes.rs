//! Leaves one `fail` for each cause, by turning every consequence into a `skip` that names its cause.
//!
//! A finding's page lists in `follows-from` the ids that always explain it. Where that depends on the case, the check
//! adds ids with [`Finding::may_follow_from`]. Checks mark no consequences themselves.

use crate::stack::{Finding, FindingId, Status};

/// Makes each finding a consequence of the first of its possible causes that has failed. If that cause is a consequence
/// too, the finding names the failure at the start of the chain. `on_page` is called only if something has failed.
pub fn mark_consequences<'a>(findings: &mut [Finding], on_page: impl Fn(FindingId) -> &'a [FindingId]) {
    let any_failed = findings.iter().any(|finding| finding.status == Status::Fail);
    let mut parents: Vec<Option<usize>> = vec![None; findings.len()];
    let root =
        |parents: &[Option<usize>], at| std::iter::successors(Some(at), |at: &usize| parents[*at]).last().unwrap_or(at);
    for (at, finding) in findings.iter().enumerate() {
        // A page's causes explain faults. A pass, a skip or a note with nothing to fix is no fault.
        let is_fault = finding.status >= Status::Warn || (finding.status == Status::Info && !finding.fix.is_empty());
        let listed = if any_failed && is_fault { on_page(finding.id) } else { &[] };
        // A skip has no verdict to lose, so a warning is enough to explain it.
        let least = if finding.status == Status::Skip { Status::Warn } else { Status::Fail };
        // No finding may follow from itself, even by way of others: a cycle in the pages would leave no failure.
        let is_cause = |id, other: usize| {
            findings[other].id == id && findings[other].status >= least && root(&parents, other) != at
        };
        let mut possible = finding.possible_causes.iter().chain(listed);
        parents[at] = possible.find_map(|id| (0..findings.len()).find(|other| is_cause(*id, *other)));
    }
    for at in 0..findings.len() {
        let Some(parent) = parents[at] else { continue };
        let (id, cause) = (findings[at].id, findings[root(&parents, at)].id);
        tracing::debug!("{id} becomes a consequence of {cause}: its possible cause {} was raised", findings[parent].id);
        findings[at] = findings[at].clone().follows_from(cause);
    }
}

/// Makes `gpu.count` a failure again if the user ignores its cause, since `--require` is still not met.
pub fn uphold_gpu_count(findings: &mut [Finding], is_ignored: impl Fn(FindingId) -> bool) {
    for count in findings.iter_mut().filter(|finding| finding.id == FindingId::GpuCount) {
        if count.cause.take_if(|cause| is_ignored(*cause)).is_some() {
            count.status = Status::Fail;
        }
    }
}
