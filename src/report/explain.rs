//! Formats the output of `gpuenv explain`: the verdict on a log, and the pages that describe finding ids.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::findings;
use super::text::{BOLD, DIM, INDENT, mark, printable, wrapped};
use crate::explain::{UNKNOWN, UNREADABLE};
use crate::matrix::Page;
use crate::stack::document::Format;
use crate::stack::{Finding, Report, Status};

const MAX_NAMES: usize = 12;

/// What `explain ID` and `explain --list` print.
#[derive(Serialize, JsonSchema)]
pub struct PageList {
    format: Format,
    kind: &'static str,
    pub pages: Vec<Page>,
}

impl PageList {
    pub fn of<'a>(pages: impl IntoIterator<Item = &'a Page>) -> Self {
        Self { format: Format, kind: "finding-pages", pages: pages.into_iter().cloned().collect() }
    }
}

pub fn text(report: &Report) -> String {
    let findings: String = report.findings.iter().map(finding).collect();
    let first = report.findings.iter().find(|finding| finding.status == report.status);
    let verdict = match first.map(|finding| (finding.status, printable(finding.id.as_str()))) {
        Some((Status::Fail, id)) => format!("FAIL{BOLD:#} (`gpuenv explain {id}` says more)"),
        Some((Status::Warn, id)) => format!("WARN{BOLD:#} (`gpuenv explain {id}` says more)"),
        _ => format!("NO KNOWN CAUSE{BOLD:#} (this does not show that the job was healthy)"),
    };
    format!("{findings}\n{BOLD}Verdict: {verdict}\n")
}

fn finding(finding: &Finding) -> String {
    if [UNKNOWN, UNREADABLE].contains(&finding.id) {
        let evidence = finding.evidence.iter().map(|line| format!("{INDENT}{}\n", printable(line)));
        let steps = finding.fix.iter().map(|step| format!("{INDENT}{BOLD}next:{BOLD:#} {}\n", printable(step)));
        return findings::finding(finding) + &evidence.chain(steps).collect::<String>();
    }
    if let Some(cause) = finding.cause.as_ref().filter(|_| finding.status == Status::Skip) {
        let location = format!("{}:{}", finding.subject, finding.details.get("line").unwrap_or(&Value::Null));
        let note = format!("{location} may be only a consequence of {cause}: {} ({})", finding.summary, finding.id);
        return format!("{} {DIM}{}{DIM:#}\n", mark(Status::Skip), printable(&note));
    }
    let mut shown = finding.clone();
    shown.evidence.extend(affected(finding).into_iter().chain(alternatives(finding)).chain(here(finding)));
    findings::finding(&shown)
}

fn items<'a>(finding: &'a Finding, detail: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    finding.details.get(detail).and_then(Value::as_array).into_iter().flatten()
}

fn names(finding: &Finding, detail: &str) -> Vec<String> {
    items(finding, detail).filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Says where the cause appeared, as in `ranks 0-7, 12; host gpu02; 9 lines`.
fn affected(finding: &Finding) -> Option<String> {
    let ranks: Vec<u64> = items(finding, "ranks").filter_map(Value::as_u64).collect();
    let runs = ranks.chunk_by(|rank, next| rank + 1 == *next).filter_map(|run| match run {
        [first, .., last] => Some(format!("{first}-{last}")),
        _ => run.first().map(u64::to_string),
    });
    let (hosts, files) = (names(finding, "hosts"), names(finding, "files"));
    let count = finding.details.get("count").and_then(Value::as_u64).filter(|count| *count > 1);
    let parts = [
        listed("rank", ranks.len(), &runs.collect::<Vec<_>>()),
        listed("host", hosts.len(), &hosts),
        listed("file", files.len(), &files).filter(|_| files.len() > 1),
        count.map(|count| format!("{count} such lines")),
    ];
    let parts = parts.into_iter().flatten().join("; ");
    (!parts.is_empty()).then(|| format!("affected: {parts}"))
}

fn listed(noun: &str, total: usize, names: &[String]) -> Option<String> {
    let shown = names.iter().take(MAX_NAMES).join(", ");
    match total {
        0 => None,
        1 => Some(format!("{noun} {shown}")),
        _ if names.len() > MAX_NAMES => Some(format!("{noun}s {shown}, … ({total} in all)")),
        _ => Some(format!("{noun}s {shown}")),
    }
}

fn alternatives(finding: &Finding) -> Option<String> {
    let ids = names(finding, "alternatives");
    let advice = if finding.details.contains_key("here") { "" } else { "; --here on the node tells them apart" };
    (!ids.is_empty()).then(|| format!("could also be: {}{advice}", ids.join(", ")))
}

fn here(finding: &Finding) -> Option<String> {
    Some(match finding.details.get("here")?.as_str()? {
        "confirmed" => "confirmed on this host".to_owned(),
        "refined" => format!("this host shows a more exact cause than {}", finding.details.get("guess")?.as_str()?),
        "not-seen" => "not seen on this host: the job may have run on another, or in another environment".to_owned(),
        "host-only" => "found on this host; nothing in the log points to it".to_owned(),
        _ => "not checked on this host: doctor can't see it".to_owned(),
    })
}

fn sections(page: &Page) -> [(&str, &str); 3] {
    [("What it means", &page.meaning), ("How it is detected", &page.detected), ("What to do", &page.fix)]
}

pub fn page(page: &Page) -> String {
    let section = |(heading, body)| format!("\n{BOLD}{heading}{BOLD:#}\n{}", wrapped(&printable(body), "  ", "  "));
    let body = sections(page).map(section).concat();
    format!("{BOLD}{}{BOLD:#}: {}\n{body}", printable(&page.id), printable(&page.title))
}

pub fn index(pages: &[Page]) -> String {
    let rows: Vec<_> = pages.iter().map(|page| vec![page.id.clone(), page.title.clone()]).collect();
    super::text::table(&["Finding", "Meaning"], &rows)
}

/// All pages, as docs/findings.md holds them.
pub fn manual(pages: &[Page]) -> String {
    let entry = |page: &Page| {
        let body = sections(page).map(|(heading, body)| format!("- **{heading}.** {body}\n")).concat();
        format!("\n## {}\n\n{}.\n\n{body}", page.id, page.title)
    };
    let head = "# Findings\n\n`gpuenv explain ID` prints any of these pages. Their text is in `matrix/findings/`; after changing it, run\n\
                `gpuenv explain --list --markdown > docs/findings.md`.\n";
    head.to_owned() + &pages.iter().map(entry).collect::<String>()
}
