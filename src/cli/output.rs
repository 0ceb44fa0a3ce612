//! Writes results to standard output or to a file, and defines the flags that choose the format and the destination.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use crate::ops::{self, is_failure};
use crate::report::monitoring::{nagios, prometheus};
use crate::stack::lookup::unless_absent;
use crate::stack::{ErrorCode, Report, Result, Status, Timestamp};
use crate::store::write_whole;

/// The values of a command's `--format`. Every command has at least `text` and `json`.
pub trait OutputFormat: clap::ValueEnum + Copy + PartialEq + Send + Sync + 'static {
    const JSON: Self;
    const HELP: &str;
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

impl OutputFormat for TextOrJson {
    const JSON: Self = Self::Json;
    const HELP: &str = "How to print the result";
}

#[derive(clap::Args)]
pub struct Output<F: OutputFormat = TextOrJson> {
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[arg(long, value_enum, ignore_case = true, default_value = "text", help = F::HELP)]
    format: F,
}

impl<F: OutputFormat> Output<F> {
    pub fn format(&self) -> F {
        if self.json { F::JSON } else { self.format }
    }
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.format() == TextOrJson::Json
    }

    pub fn show<T: Serialize>(&self, data: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        print(&if self.is_json() { json(data)? } else { text(data) })
    }

    /// Prints the result, and returns the exit code for its status.
    pub fn finish<T: Serialize>(&self, data: &T, text: impl FnOnce(&T) -> String, status: Status) -> Result<ExitCode> {
        self.show(data, text).map(|()| exit_code(status, false))
    }
}

pub fn json(data: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(data)? + "\n")
}

/// Prints styled text. It is not an error if the reader has closed the pipe.
pub fn print(text: &str) -> Result<()> {
    write_to(anstream::stdout(), text)
}

/// Prints text for a program to read, byte for byte.
pub fn print_raw(text: &str) -> Result<()> {
    write_to(io::stdout(), text)
}

fn write_to(mut stream: impl Write, text: &str) -> Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(ErrorCode::Io.error(format!("could not write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn exit_code(status: Status, strict: bool) -> ExitCode {
    ExitCode::from(u8::from(is_failure(status, strict)))
}

#[derive(clap::Args)]
pub struct Destination {
    /// Write the result to this file, replacing it in one step
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Destination {
    pub fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|file| *file != Path::new("-"))
    }

    pub fn send(&self, text: &str) -> Result<()> {
        let Some(file) = self.file() else { return print_raw(text) };
        let failure = |cause| ErrorCode::Io.error(format!("could not write {}: {cause}", file.display()));
        let hint = "--output needs a file in a directory that exists and that you may write to";
        replace(file, text).map_err(|cause| failure(cause).hint(hint))
    }

    /// Like [`Self::send`], for text with terminal styles. A file gets the text without them.
    pub fn send_styled(&self, text: &str) -> Result<()> {
        match self.file() {
            Some(_) => self.send(&anstream::adapter::strip_str(text).to_string()),
            None => print(text),
        }
    }
}

/// Replaces the file atomically, so that no reader sees it half written.
fn replace(file: &Path, text: &str) -> Result<()> {
    match unless_absent(fs_err::metadata(file))? {
        // A rename would put a plain file in the place of /dev/null or of a pipe.
        Some(old) if !old.is_file() => Ok(fs_err::write(file, text)?),
        Some(_) => write_whole(&fs_err::canonicalize(file)?, text.as_bytes()),
        None => {
            write_whole(file, text.as_bytes())?;
            // A monitoring system's collector runs as another user, and must be able to read the file.
            Ok(fs_err::set_permissions(file, Permissions::from_mode(0o644))?)
        }
    }
}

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

// The output flags of `doctor` and `verify`, which monitoring systems read too.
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
