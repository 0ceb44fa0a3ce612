//! The probes `rdma` and `gpudirect`, the map of ports, and perftest.

pub mod bench;
mod causes;
mod exchange;
pub mod map;
mod probe;
mod serve;

use super::{Probe, Session};
use crate::host::{Facts, Problem, Topic};
use crate::stack::{Error, ErrorCode, Finding, Result};

pub(super) use serve::serve;

/// One finding for each port that passed.
pub(super) fn verify(session: &Session) -> Vec<Finding> {
    probe::run(session, Probe::Rdma)
}

/// Called only where a GPU works and the `rdma` probe has not failed.
pub(super) fn verify_gpudirect(session: &Session) -> Vec<Finding> {
    probe::run(session, Probe::Gpudirect)
}

/// The path that may be why no port is active.
fn hiding_ports(facts: &Facts) -> Option<&Problem> {
    facts.unread(&[Topic::Adapters]).filter(|_| facts.rdma.active_ports().is_empty())
}

/// After an inspection that hung or was shut out, no port may be taken for absent.
fn check_inspected(facts: &Facts) -> Result<()> {
    if let Some(problem) = hiding_ports(facts).filter(|_| facts.rdma.inspected) {
        return Err(problem.error("the RDMA ports are not known"));
    }
    let error = || Error::new(ErrorCode::Hung, "the RDMA devices' files could not be read in time");
    facts.rdma.inspected.then_some(()).ok_or_else(|| error().hint("`gpuenv doctor` names the file that hangs"))
}
