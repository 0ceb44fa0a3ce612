//! The output flags of `doctor` and `verify`, which monitoring systems read too.

use std::process::ExitCode;

use super::output::{Destination, Output, OutputFormat, exit_code, json};
use crate::ops;
use crate::report::monitoring::{nagios, prometheus};
use crate::stack::{Report, Result, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum MonitoringFormat {
    Text,
    Json,
    Nagios,
    Prometheus,
}

impl OutputFormat for MonitoringFormat {
    const JSON: Self = Self::Json;
    const HELP: &str = "How to print the result; nagios also exits with Nagios's codes";
}

#[derive(clap::Args)]
pub struct MonitoredOutput {
    /// Show this finding as info, so that it cannot warn or fail
    #[arg(long, value_name = "ID")]
    pub ignore: Vec<String>,
    /// Exit 1 on a warning too, or if nothing could be checked
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output<MonitoringFormat>,
    #[command(flatten)]
    destination: Destination,
}

impl MonitoredOutput {
    /// Applies `--ignore`, prints the report, and returns the exit code.
    pub fn finish(&self, mut report: Report, text: impl FnOnce(&Report) -> String) -> Result<ExitCode> {
        ops::ignore(&mut report.findings, &self.ignore);
        report.status = Report::status_of(&report.findings);
        // A report on a snapshot keeps the snapshot's time.
        let time = *report.time.get_or_insert_with(Timestamp::now);
        match self.output.format() {
            MonitoringFormat::Text => self.destination.send_styled(&text(&report))?,
            MonitoringFormat::Json => self.destination.send(&json(&report)?)?,
            MonitoringFormat::Prometheus => self.destination.send(&prometheus::metrics(&report, time))?,
            MonitoringFormat::Nagios => {
                let state = nagios::State::of(report.status, self.strict);
                self.destination.send(&nagios::output(&report, state))?;
                return Ok(ExitCode::from(state as u8));
            }
        }
        Ok(exit_code(report.status, self.strict))
    }
}
