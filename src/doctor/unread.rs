//! Keeps what could not be read from counting as missing, or as healthy.
//!
//! A check marks each finding that rests on incomplete facts with the path that could not be read. [`withhold`] then
//! makes that finding a `skip`, and gives its status to the finding about the path, so that an unreadable path never
//! improves the verdict.

use itertools::Itertools;

use crate::host::{Facts, Problem, ProblemKind};
use crate::stack::{Finding, FindingId, Status};

const ID: FindingId = FindingId::OsUnreadable;
/// The detail that holds the path.
const PATH: &str = "unreadable";

impl Finding {
    /// Marks the finding as resting on `problem`, if there is one. The first mark stays.
    pub(super) fn rests_on(mut self, problem: Option<&Problem>) -> Self {
        if let Some(problem) = problem {
            self.details.entry(PATH.to_owned()).or_insert_with(|| problem.path.to_string_lossy().into());
        }
        self
    }

    /// Like [`Self::rests_on`], for a check that needs complete facts only to pass: a fault that it saw stands.
    pub(super) fn pass_rests_on(self, problem: Option<&Problem>) -> Self {
        if self.status == Status::Ok { self.rests_on(problem) } else { self }
    }
}

/// Lets the finding about an unreadable file follow from the failures that already report that file.
pub fn link_broken_files(findings: &mut [Finding]) {
    let failures = findings.iter().filter(|finding| finding.status == Status::Fail);
    let files = failures.filter_map(|failure| Some((failure.id, failure.broken_file.clone()?)));
    for (id, file) in files.sorted() {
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
        let replaced = Finding::fail(finding.id, &finding.subject, summary).rests_on(Some(problem));
        // A requirement that could not be checked is not met, whatever becomes of the finding about the path.
        *finding = if finding.is_required {
            let otherwise = finding.fix.first().map(|fix| format!("if that is not the cause: {fix}"));
            replaced.evidence(problem.to_string()).fix(problem.advice()).fixes(otherwise)
        } else {
            withheld.push((finding.id, finding.status, problem));
            replaced.follows_from(if problem.trouble == ProblemKind::Hung { FindingId::OsHang } else { ID })
        };
    }
    for (id, status, problem) in withheld.into_iter().sorted().filter(|(_, status, _)| *status >= Status::Warn) {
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
