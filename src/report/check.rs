//! Formats the verdict of `gpuenv check` as text.

use std::collections::BTreeMap;

use super::findings::verdict;
use super::text::{BOLD, DIM, INDENT, mark, printable};
use crate::matrix::NEEDS;
use crate::stack::{Finding, Key, Report, Status};

pub fn text(report: &Report) -> String {
    let values = Key::all().filter_map(|key| Some(format!("{} {}", key.title(), report.stack.get(key.name())?)));
    let judged: String = report.findings.iter().filter(|finding| missing_key(finding).is_none()).map(finding).collect();
    let verdict = match report.status {
        Status::Skip => {
            format!("{BOLD}Verdict: SKIP{BOLD:#} (nothing failed, but the matrix can't vouch for this stack)")
        }
        _ => verdict(&report.findings),
    };
    let stack = values.collect::<Vec<_>>().join(", ");
    format!("{BOLD}Stack:{BOLD:#} {stack}\n\n{judged}{}\n{verdict}\n", not_checked(&report.findings))
}

fn finding(finding: &Finding) -> String {
    let mut lines =
        vec![format!("{} {} {DIM}({}){DIM:#}", mark(finding.status), printable(&finding.summary), finding.id)];
    if finding.status >= Status::Info {
        lines.extend(finding.evidence.iter().map(|line| format!("here: {}", printable(line))));
        let origin = [("rule", &finding.rule), ("source", &finding.cite)].into_iter();
        lines.extend(
            origin.filter_map(|(name, text)| Some(format!("{DIM}{name}: {}{DIM:#}", printable(text.as_ref()?)))),
        );
    }
    let label = |index| if index == 0 { "fix:" } else { " or:" };
    lines.extend(
        finding.fix.iter().enumerate().map(|(at, fix)| format!("{BOLD}{}{BOLD:#} {}", label(at), printable(fix))),
    );
    lines.join(&format!("\n{INDENT}")) + "\n"
}

/// One line for each flag that would let more be checked.
fn not_checked(findings: &[Finding]) -> String {
    let mut by_key: BTreeMap<Key, Vec<&str>> = BTreeMap::new();
    for (key, finding) in findings.iter().filter_map(|finding| Some((missing_key(finding)?, finding))) {
        by_key.entry(key).or_default().push(finding.id.as_str());
    }
    let line = |(key, ids): (Key, Vec<&str>)| {
        let flag = match key {
            Key::DRIVER | Key::Gpu | Key::Gcc => format!("--{key}"),
            _ => format!("--given {key}=..."),
        };
        format!("{} not checked without {flag} {DIM}({}){DIM:#}\n", mark(Status::Skip), printable(&ids.join(", ")))
    };
    by_key.into_iter().map(line).collect()
}

/// The key whose missing value kept this finding's rule from being checked.
fn missing_key(finding: &Finding) -> Option<Key> {
    finding.details.get(NEEDS)?.as_str()?.parse().ok()
}
