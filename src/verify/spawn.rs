//! The parent's side of a probe. It runs `gpuenv probe NAME REQUEST` as a child process under a deadline, so that a
//! driver that hangs or crashes becomes a finding.

use serde::Serialize;

use super::child::{FINDING, marked};
use super::failure::{self, ProbeResult, started};
use super::{Probe, Session};
use crate::process::Output;
use crate::stack::{Finding, Status};

/// Returns the child's findings, plus a failure if it hung, crashed or reported nothing.
pub fn run(session: &Session, probe: Probe, request: &impl Serialize) -> Vec<Finding> {
    let output = match output(session, probe, request, &[]) {
        Ok(output) => output,
        Err(failure) => return vec![*failure],
    };
    let parse = |line| serde_json::from_str::<Finding>(line).ok();
    let mut findings = Vec::from_iter(marked(&output, FINDING).filter_map(parse));
    if !output.end.success() || findings.is_empty() {
        findings.push(failure::of(session, probe, &format!("the {probe} probe"), &output));
    } else {
        let failed = findings.iter_mut().filter(|finding| finding.status == Status::Fail);
        failed.for_each(|finding| failure::explain(session, finding, &output.stderr));
    }
    findings
}

/// Environment variables that a probe sets for its child.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn output(session: &Session, probe: Probe, request: &impl Serialize, settings: Settings) -> ProbeResult<Output> {
    let mut command = session.command(started(probe, std::env::current_exe())?);
    failure::run(session, probe, command.args(arguments(probe, request)?).envs(settings.iter().copied()))
}

pub fn arguments(probe: Probe, request: &impl Serialize) -> ProbeResult<[String; 3]> {
    Ok(["probe".to_owned(), probe.to_string(), started(probe, serde_json::to_string(request))?])
}
