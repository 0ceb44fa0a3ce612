//! Prints a report's findings as text: as a plain list, or as doctor's overview with its rows of what was found.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::text::{BOLD, DIM, INDENT, count, mark, printable, wrapped};
use crate::stack::{Component, Finding, FindingId, Report, Status};

const LABEL_WIDTH: usize = 10;

pub fn text(report: &Report) -> String {
    format!("{}\n{}\n", list(&report.findings), verdict(&report.findings))
}

/// What was found, what is wrong, and the verdict. Unless `verbose`, passed checks and consequences are summed up.
pub fn overview(report: &Report, verbose: bool) -> String {
    let (found, mut checks): (Vec<&Finding>, Vec<&Finding>) =
        report.findings.iter().partition(|one| one.id == FindingId::HostFound);
    checks.sort_by_key(|finding| std::cmp::Reverse(finding.status));
    let mut text: String = report.host.iter().map(|host| row("host", [host])).collect();
    text.extend(found.iter().map(|found| row(&found.subject, std::iter::once(&found.summary).chain(&found.evidence))));
    text.push('\n');
    // `gpu.rules` already sums up several rules, so it keeps its own line.
    let follows = |finding: &Finding| finding.cause.is_some() && finding.id != FindingId::GpuRules;
    let is_summed = |finding: &&Finding| !verbose && (finding.status == Status::Ok || follows(finding));
    let (summed, shown): (Vec<&Finding>, Vec<&Finding>) = checks.into_iter().partition(is_summed);
    text.extend(shown.iter().copied().map(finding));
    let mut groups = BTreeMap::<Option<FindingId>, BTreeSet<&str>>::new();
    // An id that also warns or fails, for another subject, has not passed.
    let is_raised = |id| shown.iter().any(|one| one.id == id && one.status >= Status::Warn);
    for finding in summed.iter().filter(|one| one.status != Status::Ok || !is_raised(one.id)) {
        groups.entry(finding.cause).or_default().insert(finding.id.as_str());
    }
    text.extend(groups.iter().rev().map(|(cause, ids)| match cause {
        Some(cause) => summed_up(Status::Skip, &format!("not judged because of {}:", printable(cause.as_str())), ids),
        None => summed_up(Status::Ok, &format!("{} passed:", count(ids.len(), "check")), ids),
    }));
    format!("{text}\n{}\n", verdict(&report.findings))
}

fn row<'a>(subject: &str, lines: impl IntoIterator<Item = &'a String>) -> String {
    let components: Vec<Component> = Component::all().filter(|component| component.role() == subject).collect();
    let label = match (subject, components.as_slice()) {
        ("os" | "gpu" | "mpi", _) => subject.to_uppercase(),
        (_, [only]) if let Some(title) = &only.definition().title => printable(title).to_string(),
        _ => subject.chars().take(1).flat_map(char::to_uppercase).chain(subject.chars().skip(1)).collect(),
    };
    let width = LABEL_WIDTH.max(label.chars().count() + 1);
    let labels = std::iter::once(label.as_str()).chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| format!("{BOLD}{label:width$}{BOLD:#}{}\n", printable(line))).collect()
}

fn summed_up(status: Status, heading: &str, ids: &BTreeSet<&str>) -> String {
    wrapped(&format!("{} {heading} {DIM}{}{DIM:#}", mark(status), ids.iter().join(" ")), "", INDENT)
}

pub fn list(findings: &[Finding]) -> String {
    findings.iter().map(finding).collect()
}

pub fn headline(finding: &Finding) -> String {
    format!("{} {} {DIM}({}){DIM:#}", mark(finding.status), printable(&finding.summary), finding.id)
}

pub fn finding(finding: &Finding) -> String {
    let mut text = headline(finding) + "\n";
    if finding.status >= Status::Warn {
        let evidence = finding.evidence.iter().map(|line| format!("{INDENT}{}\n", printable(line)));
        let source = finding.cite.iter().map(|cite| format!("{INDENT}{DIM}source: {}{DIM:#}\n", printable(cite)));
        let fixes = finding.fix.iter().map(|fix| format!("{INDENT}{BOLD}fix:{BOLD:#} {}\n", printable(fix)));
        text.extend(evidence.chain(source).chain(fixes));
    }
    text
}

pub fn verdict(findings: &[Finding]) -> String {
    let number = |status| findings.iter().filter(|finding| finding.status == status).count();
    let status = Report::status_of(findings).into_str().to_uppercase();
    let (failed, warnings, skipped) =
        (number(Status::Fail), count(number(Status::Warn), "warning"), number(Status::Skip));
    format!("{BOLD}Verdict: {status}{BOLD:#} ({failed} failed, {warnings}, {skipped} not checked)")
}
