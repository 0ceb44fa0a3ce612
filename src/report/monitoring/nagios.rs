//! Writes a report as a Nagios plugin would: a status line with performance data, then the details.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::{measured, number_of};
use crate::report::text::{count, printable};
use crate::stack::{Finding, Report, Status};

/// The number is the plugin's exit code.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum State {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    Unknown = 3,
}

impl State {
    pub fn of(status: Status, strict: bool) -> Self {
        match status {
            Status::Ok | Status::Info => Self::Ok,
            Status::Warn if !strict => Self::Warning,
            Status::Warn | Status::Fail => Self::Critical,
            Status::Skip => Self::Unknown,
        }
    }
}

pub fn output(report: &Report, state: State) -> String {
    let is_notable = |finding: &&Finding| !matches!(finding.status, Status::Ok | Status::Info);
    let mut notable: Vec<&Finding> = report.findings.iter().filter(is_notable).collect();
    notable.sort_by_key(|finding| Reverse(finding.status));
    let details: String = notable.iter().flat_map(|finding| details(finding)).map(|line| plain(&line) + "\n").collect();
    format!("GPUENV {state} - {} | {}\n{details}", plain(&headline(report, &notable)), performance(report))
}

fn headline(report: &Report, notable: &[&Finding]) -> String {
    let problems = number_of(report, Status::Fail) + number_of(report, Status::Warn);
    match notable.first() {
        _ if report.status == Status::Ok => {
            let passed = count(number_of(report, Status::Ok), "check");
            format!("{passed} passed, {} not checked", number_of(report, Status::Skip))
        }
        Some(worst) if problems > 1 => format!("{}: {} (and {} more)", worst.id, worst.summary, problems - 1),
        Some(worst) => format!("{}: {}", worst.id, worst.summary),
        None => "nothing was checked".to_owned(),
    }
}

fn details(finding: &Finding) -> impl Iterator<Item = String> {
    let first = format!("[{}] {}: {}", finding.status.into_str().to_uppercase(), finding.id, finding.summary);
    std::iter::once(first).chain(finding.fix.iter().map(|fix| format!("  fix: {fix}")))
}

fn performance(report: &Report) -> String {
    let counts = [Status::Fail, Status::Warn, Status::Skip].map(|one| format!("{one}={};;;0", number_of(report, one)));
    let mut figures = BTreeMap::new();
    for (finding, name, value) in measured(report) {
        let label = [finding.id.as_str(), &finding.subject, name].join(" ");
        let words = label.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        figures.insert(words.filter(|word| !word.is_empty()).join("_"), value);
    }
    counts.into_iter().chain(figures.iter().map(|(label, value)| format!("{label}={value};;;0"))).join(" ")
}

/// Whatever follows a `|`, on any line, would be read as performance data.
fn plain(text: &str) -> String {
    printable(text).replace('|', "¦")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::FindingId;

    fn show(findings: Vec<Finding>) -> String {
        let report = Report::new("verify", findings);
        output(&report, State::of(report.status, false))
    }

    #[test]
    fn the_worst_finding_leads_and_only_one_bar_is_printed() {
        let mut slow = Finding::warn(FindingId::VerifyBandwidth, "GPU '0'", "slow");
        slow.measured = [("h2d_gb_s".to_owned(), 11.5), ("d2h_gb_s".to_owned(), f64::NAN)].into();
        let lost = Finding::fail(FindingId::GpuLost, "", "a|b\nc").fix("dmesg | tail");
        assert_eq!(
            show(vec![slow, lost]),
            "GPUENV CRITICAL - gpu.lost: a¦b c (and 1 more) | fail=1;;;0 warn=1;;;0 skip=0;;;0 \
             verify.bandwidth_GPU_0_h2d_gb_s=11.5;;;0\n\
             [FAIL] gpu.lost: a¦b c\n  fix: dmesg ¦ tail\n[WARN] verify.bandwidth: slow\n"
        );
    }

    #[test]
    fn what_was_not_checked_is_never_hidden_behind_ok() {
        let skipped = Finding::skip(FindingId::VerifyRdma, "", "no adapter");
        assert!(show(vec![skipped.clone()]).starts_with("GPUENV UNKNOWN - verify.rdma: no adapter |"));
        let passed = Finding::ok(FindingId::VerifyGpu, "", "ran");
        assert!(show(vec![passed, skipped]).starts_with("GPUENV OK - 1 check passed, 1 not checked |"));
    }
}
