//! The parent's side of a probe. It runs `gpuenv probe NAME REQUEST` as a child process under a deadline, so that a
//! driver that hangs or crashes becomes a finding.

use std::io;
use std::process::Command;

use serde::Serialize;

use super::child::{FINDING, marked};
use super::{Probe, Session, failure};
use crate::process;
use crate::stack::{Finding, Status};

/// Returns the child's findings, plus a failure if it hung, crashed or reported nothing.
pub fn run(session: &Session, probe: Probe, request: &impl Serialize) -> Vec<Finding> {
    let output =
        command(session, probe, request).and_then(|mut child| process::run(&mut child, session.options.timeout));
    let output = match output {
        Ok(output) => output,
        Err(error) => return vec![failure::not_started(probe, &error)],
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

pub fn command(session: &Session, probe: Probe, request: &impl Serialize) -> io::Result<Command> {
    let mut command = session.command(std::env::current_exe()?);
    command.args(arguments(probe, request)?);
    Ok(command)
}

pub fn arguments(probe: Probe, request: &impl Serialize) -> io::Result<Vec<String>> {
    Ok(vec!["probe".to_owned(), probe.to_string(), serde_json::to_string(request)?])
}
