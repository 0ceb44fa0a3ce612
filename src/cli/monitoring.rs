//! The output flags of `doctor` and `verify`, which monitoring systems read too.

use std::process::ExitCode;

use super::destination::Destination;
use super::output::{Forms, Output, exit_code, json};
use crate::report::monitoring::{nagios, prometheus};
use crate::stack::{Finding, FindingId, Report, Result, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Nagios,
    Prometheus,
}

impl Forms for Format {
    const JSON: Self = Self::Json;
    const HELP: &str = "How to print the result; nagios also exits with Nagios's codes";
}

#[derive(clap::Args)]
pub struct MonitoredOutput {
    /// Show this finding as info, so that it cannot warn or fail
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,
    /// Exit 1 on a warning too, or if nothing could be checked
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output<Format>,
    #[command(flatten)]
    destination: Destination,
}

impl MonitoredOutput {
    pub fn ignores(&self, id: FindingId) -> bool {
        Finding::is_listed(id, &self.ignore)
    }

    pub fn finish(&self, mut report: Report, text: impl FnOnce(&Report) -> String) -> Result<ExitCode> {
        report.findings.iter_mut().filter(|finding| self.ignores(finding.id)).for_each(Finding::ignore);
        report.status = Report::status_of(&report.findings);
        // A report on a snapshot keeps the snapshot's time.
        let time = *report.time.get_or_insert_with(Timestamp::now);
        match self.output.form() {
            Format::Text => self.destination.send_styled(&text(&report))?,
            Format::Json => self.destination.send(&json(&report)?)?,
            Format::Prometheus => self.destination.send(&prometheus::metrics(&report, time))?,
            Format::Nagios => {
                let state = nagios::State::of(report.status, self.strict);
                self.destination.send(&nagios::output(&report, state))?;
                return Ok(ExitCode::from(state as u8));
            }
        }
        Ok(exit_code(report.status, self.strict))
    }
}
