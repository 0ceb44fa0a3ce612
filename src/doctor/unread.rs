//! Keeps what could not be read from counting as missing, or as healthy.
//!
//! A check marks each finding that rests on incomplete facts with the path that could not be read. [`withhold`] then
//! makes that finding a `skip`, and gives its status to the finding about the path, so that an unreadable path never
//! improves the verdict.

use std::path::Path;

use crate::host::{Facts, Problem, ProblemKind};
use crate::stack::{Finding, FindingId, Status};

const ID: FindingId = FindingId::OsUnreadable;
/// The detail that holds the path.
const PATH: &str = "unreadable";

/// Marks a finding as resting on `problem`, if there is one. The first mark stays.
pub fn rests_on(mut finding: Finding, problem: Option<&Problem>) -> Finding {
    if let Some(problem) = problem {
        finding.details.entry(PATH.to_owned()).or_insert_with(|| problem.path.to_string_lossy().into());
    }
    finding
}

/// Like [`rests_on`], for a check that needs complete facts only in order to pass: a fault that it saw stands.
pub fn pass_rests_on(finding: Finding, problem: Option<&Problem>) -> Finding {
    if finding.status == Status::Ok { rests_on(finding, problem) } else { finding }
}

/// A problem at, above or below one of these paths.
pub fn near<'a>(facts: &'a Facts, paths: &[impl AsRef<Path>]) -> Option<&'a Problem> {
    facts.problems.iter().find(|problem| paths.iter().any(|path| problem.touches(path.as_ref())))
}

/// Lets the finding about an unreadable file follow from the failures that already report that file.
pub fn link_broken_files(findings: &mut [Finding]) {
    let failures = findings.iter().filter(|finding| finding.status == Status::Fail);
    let mut files: Vec<_> = failures.filter_map(|failure| Some((failure.id, failure.broken_file.clone()?))).collect();
    files.sort();
    for (id, file) in files {
        let is_about_it = |own: &&mut Finding| own.id == ID && file.starts_with(&own.subject);
        findings.iter_mut().filter(is_about_it).for_each(|own| own.possible_causes.push(id));
    }
}

/// Replaces each marked finding by one that says that it was not checked.
pub fn withhold(findings: &mut [Finding], facts: &Facts) {
    let mut withheld = Vec::new();
    for finding in findings.iter_mut() {
        let Some(problem) = marked(finding, facts) else { continue };
        tracing::debug!("{} ({}) is withheld because {problem}", finding.id, finding.status);
        let summary = match finding.is_required {
            true if finding.id == FindingId::SoftwareRequired => {
                format!("{} is required, and was not checked: {problem}", finding.subject)
            }
            true => format!("what is required was not checked: {problem}"),
            false => format!("this was not checked: {problem}"),
        };
        let mut replaced = rests_on(Finding::fail(finding.id, &finding.subject, summary), Some(problem));
        // A requirement that could not be checked is not met, whatever becomes of the finding about the path.
        if finding.is_required {
            replaced = replaced.evidence(problem.to_string()).fix(problem.advice());
            replaced.fix.extend(finding.fix.first().map(|fix| format!("if that is not the cause: {fix}")));
        } else {
            withheld.push((finding.id, finding.status, problem));
            replaced = replaced.follows_from(if problem.trouble == ProblemKind::Hung { FindingId::OsHang } else { ID });
        }
        *finding = replaced;
    }
    withheld.sort();
    for (id, status, problem) in withheld.into_iter().filter(|(_, status, _)| *status >= Status::Warn) {
        let is_about_it = |own: &&mut Finding| own.id == ID && own.subject == problem.path.to_string_lossy();
        if let Some(own) = findings.iter_mut().find(is_about_it) {
            *own = Finding { status: own.status.max(status), evidence: own.evidence.clone(), ..problem.finding() };
            own.evidence.push(format!("the check {id} cannot pass without it"));
            own.evidence.dedup();
        }
    }
}

fn marked<'a>(finding: &Finding, facts: &'a Facts) -> Option<&'a Problem> {
    let path = finding.details.get(PATH)?.as_str()?;
    facts.problems.iter().find(|problem| problem.path.to_string_lossy() == path)
}
