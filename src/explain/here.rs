//! `gpuenv explain --here`: checks the causes that a log suggests against what `doctor` finds on a host.

use serde_json::{Value, json};

use super::UNKNOWN;
use crate::matrix::Pages;
use crate::stack::{Finding, FindingId, Status};

/// Adds a `here` detail to each warning and failure: `confirmed`, `refined`, `not-seen` or `not-checked`. If the log
/// shows no known cause, the host's own failures are added as warnings.
pub fn check_here(findings: &mut Vec<Finding>, host: &[Finding], pages: &Pages) {
    for guess in findings.iter_mut().filter(|finding| finding.status >= Status::Warn) {
        let outcome = check(guess, host, pages);
        guess.details.insert("here".to_owned(), json!(outcome));
    }
    if findings.iter().any(|finding| finding.id == UNKNOWN) {
        for fault in host.iter().filter(|fault| fault.status == Status::Fail) {
            if findings.iter().all(|finding| finding.id != fault.id) {
                let mut fault = Finding { status: Status::Warn, ..fault.clone() };
                fault.details.insert("here".to_owned(), json!("host-only"));
                findings.push(fault);
            }
        }
    }
}

fn check(guess: &mut Finding, host: &[Finding], pages: &Pages) -> &'static str {
    let raised = |id: FindingId| {
        host.iter().filter(|one| one.id == id && one.status >= Status::Warn).max_by_key(|one| one.status)
    };
    let own: Vec<&Finding> = host.iter().filter(|one| one.id == guess.id).collect();
    if let Some(same) = raised(guess.id).or(own.iter().copied().find(|one| is_noted(one))) {
        adopt(guess, same);
        return "confirmed";
    }
    let alternatives = guess.details.get("alternatives").and_then(Value::as_array).into_iter().flatten();
    let alternatives = alternatives.filter_map(Value::as_str).map(FindingId::from);
    if let Some(exact) = own.iter().filter_map(|one| one.cause).chain(alternatives).find_map(raised) {
        guess.details.insert("guess".to_owned(), json!(guess.id));
        (guess.id, guess.summary) = (exact.id, exact.summary.clone());
        adopt(guess, exact);
        return "refined";
    }
    if let Some(skipped) = own.iter().find(|one| one.status == Status::Skip) {
        guess.evidence.push(format!("here: {}", skipped.summary));
        return "not-checked";
    }
    if pages.get(guess.id.as_str()).is_none_or(|page| page.log_only) { "not-checked" } else { "not-seen" }
}

/// An `info` finding with a fix is a gap that only some jobs hit, such as an MPI without CUDA. The log shows that this
/// job did.
fn is_noted(finding: &Finding) -> bool {
    finding.status == Status::Info && finding.cause.is_none() && !finding.fix.is_empty()
}

/// Adds the host's evidence. The host's fix replaces the general one, because it fits the distribution and paths.
fn adopt(guess: &mut Finding, seen: &Finding) {
    let summary = Some(&seen.summary).filter(|summary| **summary != guess.summary);
    guess.evidence.extend(summary.into_iter().chain(&seen.evidence).map(|line| format!("here: {line}")));
    guess.details.insert("alternatives".to_owned(), json!([]));
    if !seen.fix.is_empty() {
        guess.fix.clone_from(&seen.fix);
    }
}
