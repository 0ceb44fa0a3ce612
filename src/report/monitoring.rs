//! Writes a report in the formats that monitoring systems read.

pub mod nagios;
pub mod prometheus;

use crate::stack::{Finding, FindingId, Report, Status};

/// The findings that are checks. doctor's `host.found` only lists what is installed.
fn checks(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.id != FindingId::HostFound)
}

/// Each measured figure that is a number, with its finding and its name.
fn measured(report: &Report) -> impl Iterator<Item = (&Finding, &str, f64)> {
    let all =
        report.findings.iter().flat_map(|one| one.measured.iter().map(move |(name, value)| (one, &**name, *value)));
    all.filter(|(.., value)| value.is_finite())
}

fn number_of(report: &Report, status: Status) -> usize {
    checks(report).filter(|finding| finding.status == status).count()
}
