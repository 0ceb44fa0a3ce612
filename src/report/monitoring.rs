//! A report in the forms that monitoring systems read.

pub mod nagios;
pub mod prometheus;

use crate::stack::{Finding, FindingId, Report, Status};

/// doctor also lists what it found, which is no check.
fn checks(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| finding.id != FindingId::HostFound)
}

fn number_of(report: &Report, status: Status) -> usize {
    checks(report).filter(|finding| finding.status == status).count()
}
