//! What doctor knows of why RDMA does not work here.

use std::cell::OnceCell;

use crate::doctor;
use crate::host::Facts;
use crate::host::rdma::PortRef;
use crate::matrix::Matrix;
use crate::stack::{Finding, FindingId, Status};

pub struct Causes<'a> {
    facts: &'a Facts,
    matrix: &'a Matrix,
    findings: OnceCell<Vec<Finding>>,
}

impl<'a> Causes<'a> {
    pub fn of(facts: &'a Facts, matrix: &'a Matrix) -> Self {
        Self { facts, matrix, findings: OnceCell::new() }
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.get_or_init(|| doctor::diagnose(self.facts, self.matrix, &[]).findings).iter()
    }

    /// The first of these ids that warns or fails.
    pub fn first(&self, ids: &[FindingId]) -> Option<&Finding> {
        ids.iter().find_map(|id| self.findings().find(|finding| finding.id == *id && finding.status >= Status::Warn))
    }

    /// Why no port is active; `None` where there is no adapter.
    pub fn without_port(&self) -> Option<&Finding> {
        self.first(&[FindingId::RdmaSubnetManager, FindingId::RdmaPortDown, FindingId::RdmaModules])
    }

    /// Why this port is not active.
    pub fn of_port(&self, port: PortRef) -> Option<&Finding> {
        let (name, ids) = (port.to_string(), [FindingId::RdmaSubnetManager, FindingId::RdmaPortDown]);
        self.findings().find(|finding| ids.contains(&finding.id) && finding.subject.split(", ").any(|one| one == name))
    }

    /// Adds the first of these causes to a failure, with its fixes.
    pub fn add_to(&self, mut finding: Finding, ids: &[FindingId]) -> Finding {
        if let Some(cause) = self.first(ids) {
            // What the host shows replaces a guess at the same cause from the probe's output.
            let mark = format!("({})", cause.id);
            if finding.evidence.extract_if(.., |line| line.ends_with(&mark)).count() > 0 {
                finding.fix.clear();
            }
            finding.evidence.push(format!("{} {mark}", cause.summary));
            finding.fix.extend(cause.fix.iter().cloned());
        }
        finding
    }
}
