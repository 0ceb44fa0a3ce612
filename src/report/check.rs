//! Formats the verdict of `gpuenv check` as text.

use itertools::Itertools;

use super::findings::{headline, verdict};
use super::text::{BOLD, DIM, INDENT, mark, printable};
use crate::matrix::NEEDS;
use crate::stack::{Finding, Key, Report, Status};

pub fn text(report: &Report) -> String {
    let mut values = Key::all().filter_map(|key| Some(format!("{} {}", key.title(), report.stack.get(key.name())?)));
    let judged: String = report.findings.iter().filter(|finding| missing_key(finding).is_none()).map(finding).collect();
    let unsure = format!("{BOLD}Verdict: SKIP{BOLD:#} (nothing failed, but the matrix can't vouch for this stack)");
    let verdict = if report.status == Status::Skip { unsure } else { verdict(&report.findings) };
    format!("{BOLD}Stack:{BOLD:#} {}\n\n{judged}{}\n{verdict}\n", values.join(", "), not_checked(&report.findings))
}

fn finding(finding: &Finding) -> String {
    let mut lines = vec![headline(finding)];
    if finding.status >= Status::Info {
        lines.extend(finding.evidence.iter().map(|line| format!("here: {}", printable(line))));
        lines.extend(finding.rule.iter().map(|rule| format!("{DIM}rule: {}{DIM:#}", printable(rule))));
        lines.extend(finding.cite.iter().map(|cite| format!("{DIM}source: {}{DIM:#}", printable(cite))));
    }
    let labels = std::iter::once("fix:").chain(std::iter::repeat(" or:"));
    lines.extend(labels.zip(&finding.fix).map(|(label, fix)| format!("{BOLD}{label}{BOLD:#} {}", printable(fix))));
    lines.join(&format!("\n{INDENT}")) + "\n"
}

/// One line for each flag that would let more be checked.
fn not_checked(findings: &[Finding]) -> String {
    let by_key =
        findings.iter().filter_map(|finding| Some((missing_key(finding)?, finding.id.as_str()))).into_group_map();
    let line = |(key, ids): (Key, Vec<&str>)| {
        let flag = match key {
            Key::DRIVER | Key::Gpu | Key::Gcc => format!("--{key}"),
            _ => format!("--given {key}=..."),
        };
        format!("{} not checked without {flag} {DIM}({}){DIM:#}\n", mark(Status::Skip), printable(&ids.join(", ")))
    };
    by_key.into_iter().sorted().map(line).collect()
}

/// The key whose missing value kept this finding's rule from being checked.
fn missing_key(finding: &Finding) -> Option<Key> {
    finding.details.get(NEEDS)?.as_str()?.parse().ok()
}
