//! Asks doctor why RDMA does not work on a host, so that a failed probe or benchmark can name the cause.

use std::cell::OnceCell;

use crate::doctor;
use crate::host::rdma::{Device, PortRef};
use crate::host::{Facts, Problem, Topic};
use crate::matrix::Matrix;
use crate::stack::{Error, ErrorCode, Finding, FindingId, Result, Status};
use crate::verify::failure;

/// The unreadable path that may be the reason why no port appears active.
pub fn hiding_ports(facts: &Facts) -> Option<&Problem> {
    facts.unread(&[Topic::Adapters]).filter(|_| facts.rdma.active_ports().is_empty())
}

/// Fails if reading the ports hung or was denied, so that a port is never wrongly reported as absent.
pub fn check_inspected(facts: &Facts) -> Result<()> {
    if !facts.rdma.inspected {
        let error = Error::new(ErrorCode::Hung, "the RDMA devices' files could not be read in time");
        return Err(error.hint("`gpuenv doctor` names the file that hangs"));
    }
    hiding_ports(facts).map_or(Ok(()), |problem| Err(problem.error("the RDMA ports are not known")))
}

/// Doctor's findings for one host, computed on first use.
pub struct Diagnosis<'a> {
    facts: &'a Facts,
    matrix: &'a Matrix,
    findings: OnceCell<Vec<Finding>>,
}

impl<'a> Diagnosis<'a> {
    pub fn of(facts: &'a Facts, matrix: &'a Matrix) -> Self {
        Self { facts, matrix, findings: OnceCell::new() }
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.get_or_init(|| doctor::diagnose(self.facts, self.matrix, &[]).findings).iter()
    }

    /// The first finding with one of these ids that warns or fails.
    pub fn first(&self, ids: &[FindingId]) -> Option<&Finding> {
        ids.iter().find_map(|id| self.findings().find(|finding| finding.id == *id && finding.status >= Status::Warn))
    }

    /// Why no port is active, or `None` if there is no adapter.
    pub fn without_port(&self) -> Option<&Finding> {
        self.first(&[FindingId::RdmaSubnetManager, FindingId::RdmaPortDown, FindingId::RdmaModules])
    }

    /// Why this port is not active. Doctor groups ports into one finding, so it is shown this port alone.
    pub fn of_port(&self, one: PortRef) -> Option<Finding> {
        let mut facts = self.facts.clone();
        facts.rdma.devices = vec![Device { ports: vec![one.port.clone()], ..one.device.clone() }];
        let mut findings = doctor::diagnose(&facts, self.matrix, &[]).findings.into_iter();
        findings.find(|finding| matches!(finding.id, FindingId::RdmaSubnetManager | FindingId::RdmaPortDown))
    }

    /// Adds the first of these causes to a failure, with its fixes.
    pub fn add_to(&self, mut finding: Finding, ids: &[FindingId]) -> Finding {
        if let Some(cause) = self.first(ids) {
            // Doctor saw the cause on the host, which is better evidence than a guess from the probe's output.
            failure::retract(&mut finding, cause.id);
            finding.evidence.push(format!("{} ({})", cause.summary, cause.id));
            finding.fix.extend(cause.fix.iter().cloned());
        }
        finding
    }
}
