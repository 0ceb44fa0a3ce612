//! Turns a child process that hung, crashed or failed into a finding. The finding quotes the child's output and adds
//! the cause that `explain` recognises in it.

use std::process::Command;

use super::child::{STEP, marked};
use super::{Probe, Session};
use crate::process::{self, End, Output};
use crate::stack::{Finding, FindingId, Status};

/// The key in a finding's details that holds the id of the cause that [`explain`] added.
const EXPLAINED_AS: &str = "explained_as";

/// The error is a finding that ends the probe.
pub type ProbeResult<T = Finding> = Result<T, Box<Finding>>;

pub const DRIVER_LIBRARY: &str = "libcuda.so.1";
const QUOTED_LINES: usize = 8;
const QUOTED_CHARACTERS: usize = 300;

/// Marks of the debug lines that the probe itself turned on to learn the transport. They are not quoted.
const DEBUG_MARKS: [&str; 4] = [" INFO ", "] select: ", "] mca: ", "] check:select: "];
/// Standard output is mostly debug lines, but NCCL and UCX also write errors there. These words mark the errors.
const ERROR_MARKS: [&str; 4] = ["WARN", "ERROR", "error", "failure"];

/// The finding for a process, described by `what`, that failed or exited without a result.
pub fn of(session: &Session, probe: Probe, what: &str, output: &Output) -> Finding {
    let end = if output.end.success() { "ended without a result".to_owned() } else { output.end.to_string() };
    let step = marked(output, STEP).next_back().map(|step| format!(" while {step}")).unwrap_or_default();
    with_output(session, probe, format!("{what} {end}{step}"), output)
}

/// A failure with this summary, and with the child's output as evidence.
pub fn with_output(session: &Session, probe: Probe, summary: String, output: &Output) -> Finding {
    let log = format!("{}\n{}", output.stdout, output.stderr);
    let mut finding = probe.finding(Status::Fail, "", summary);
    finding.evidence = quoted(output).into_iter().filter(|line| !finding.summary.contains(line)).collect();
    // At this point the evidence holds only the child's own words.
    let misses_driver = finding.evidence.iter().chain([&finding.summary]).any(|line| line.contains(DRIVER_LIBRARY));
    finding.possible_causes.extend(misses_driver.then_some(FindingId::DriverMissing));
    explain(session, &mut finding, &log);
    if matches!(output.end, End::TimedOut(_)) && finding.fix.is_empty() {
        finding.fix.push("if the machine is merely slow or busy, allow more time with --timeout".to_owned());
    }
    finding
}

/// Runs one of the probe's commands under the session's deadline.
pub fn run(session: &Session, probe: Probe, command: &mut Command) -> ProbeResult<Output> {
    started(probe, process::run(command, session.options.timeout))
}

/// Passes on the result of preparing or starting a process, with an error turned into the probe's failure.
pub fn started<T>(probe: Probe, result: Result<T, impl std::fmt::Display>) -> ProbeResult<T> {
    result.map_err(|error| probe.finding(Status::Fail, "", format!("the {probe} probe did not start: {error}")).into())
}

/// Adds the cause that `explain` finds in the log or in the error that the summary quotes.
pub fn explain(session: &Session, finding: &mut Finding, log: &str) {
    let causes = (session.explain)(&format!("{log}\n{}\n", finding.summary));
    let with_status = |status| causes.iter().find(|cause| cause.status == status);
    if let Some(cause) = with_status(Status::Fail).or_else(|| with_status(Status::Warn)) {
        finding.evidence.push(format!("likely cause: {} ({})", cause.summary, cause.id));
        finding.fix.extend(cause.fix.iter().cloned());
        finding.details.insert(EXPLAINED_AS.to_owned(), cause.id.as_str().into());
    }
}

/// Removes what [`explain`] added, if the cause that it found is `id`. Its line must still be the last evidence.
pub fn retract(finding: &mut Finding, id: FindingId) {
    if finding.details.get(EXPLAINED_AS).is_some_and(|explained| explained == id.as_str()) {
        finding.evidence.pop();
        finding.fix.clear();
    }
}

/// The lines to quote. A long log keeps its start, which has the first error, and its end, which has the outcome.
fn quoted(output: &Output) -> Vec<String> {
    let has = |line: &str, marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
    let errors = output.stdout.lines().filter(|line| has(line, &ERROR_MARKS) && !line.starts_with("gpuenv-"));
    let is_relevant = |line: &&str| line.contains(char::is_alphanumeric) && !has(line, &DEBUG_MARKS);
    let shortened = |line: &str| line.trim().chars().take(QUOTED_CHARACTERS).collect();
    let mut lines: Vec<String> = errors.chain(output.stderr.lines()).filter(is_relevant).map(shortened).collect();
    if lines.len() > QUOTED_LINES + 1 {
        let left_out = QUOTED_LINES / 2..lines.len() - QUOTED_LINES / 2;
        let note = format!("({} more lines)", left_out.len());
        lines.splice(left_out, [note]);
    }
    lines
}
