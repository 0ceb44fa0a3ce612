//! Writes a report in the formats that monitoring systems read.

pub mod nagios;
pub mod prometheus;

use crate::stack::{Finding, FindingId, Report, Status};

/// The findings that are checks. doctor's `host.found` only lists what is installed.
fn checks(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.id != FindingId::HostFound)
}

fn number_of(report: &Report, status: Status) -> usize {
    checks(report).filter(|finding| finding.status == status).count()
}
