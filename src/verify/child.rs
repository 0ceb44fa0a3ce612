//! A probe in a child process, `gpuenv probe NAME REQUEST`, so that a driver that hangs or crashes is a finding.
//!
//! The child prints marked lines as it goes, so what it found before a hang is kept.

use std::io::{self, Write};
use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Probe, Session, failure};
use crate::process::{self, Output};
use crate::stack::{Finding, Status};

const FINDING: &str = "gpuenv-finding ";
pub(super) const STEP: &str = "gpuenv-step ";

/// Why a probe could not go on.
pub type Fault = Box<dyn std::error::Error>;

/// In the child: hands a finding to the parent.
pub fn report(finding: &Finding) {
    say(FINDING, &serde_json::to_string(finding).unwrap_or_default());
}

/// In the child: names what it does next, such as "registering memory on mlx5_0", in case that never ends.
pub fn step(what: &str) {
    say(STEP, what);
}

/// In the child: reads what the parent passed to [`run`].
pub fn request<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    Ok(serde_json::from_str(text)?)
}

pub(super) fn say(mark: &str, text: &str) {
    // A library may have left a line unfinished. If the parent is gone, nobody is left to tell.
    let _ = io::stdout().write_all(format!("\n{mark}{text}\n").as_bytes());
}

/// In the parent: the child's findings, and one more that fails if it hung, crashed or reported nothing.
pub fn run(session: &Session, probe: Probe, request: &impl Serialize) -> Vec<Finding> {
    let output =
        command(session, probe, request).and_then(|mut child| process::run(&mut child, session.options.timeout));
    let output = match output {
        Ok(output) => output,
        Err(error) => return vec![failure::to_start(probe, &error)],
    };
    let mut findings: Vec<Finding> =
        marked(&output, FINDING).filter_map(|line| serde_json::from_str(line).ok()).collect();
    if !output.end.success() || findings.is_empty() {
        findings.push(failure::of(session, probe, &format!("the {probe} probe"), &output));
    } else {
        let failed = findings.iter_mut().filter(|finding| finding.status == Status::Fail);
        failed.for_each(|finding| failure::explain(session, finding, &output.stderr));
    }
    findings
}

pub(super) fn command(session: &Session, probe: Probe, request: &impl Serialize) -> io::Result<Command> {
    let mut command = session.command(std::env::current_exe()?);
    command.args(arguments(probe, request)?);
    Ok(command)
}

pub(super) fn arguments(probe: Probe, request: &impl Serialize) -> io::Result<Vec<String>> {
    Ok(vec!["probe".to_owned(), probe.into_str().to_owned(), serde_json::to_string(request)?])
}

/// What follows the mark on each line that has it. A launcher may put a label in front.
pub(super) fn marked<'a>(output: &'a Output, mark: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
    output.stdout.lines().filter_map(move |line| Some(line.split_once(mark)?.1.trim_end()))
}
