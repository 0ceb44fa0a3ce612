//! The parent's side of the `rdma` and `gpudirect` probes. It chooses the ports to test and diagnoses failures.

use itertools::Itertools;

use super::diagnosis::{DEVICE_CAUSES, Diagnosis, check_inspected, hiding_ports};
use super::serve::PortTarget;
use crate::host::rdma::{Fabric, PortRef, widest_group};
use crate::stack::{Finding, FindingId, Status};
use crate::verify::{Probe, Session, spawn};

/// Returns one finding for each port that passed. `gpudirect` runs only if a GPU works and `rdma` has not failed.
pub fn run(session: &Session, probe: Probe) -> Vec<Finding> {
    let rdma = &session.facts.rdma;
    if let Some(problem) = hiding_ports(session.facts).filter(|_| rdma.inspected) {
        let status = if session.options.probes.contains(&probe) { Status::Fail } else { Status::Skip };
        return vec![probe.finding(status, "", format!("{probe} was not tested: {problem}")).fix(problem.advice())];
    }
    if let Err(error) = check_inspected(session.facts) {
        return vec![probe.finding(Status::Fail, "", error.message)];
    }
    let (active, diagnosis) = (rdma.active_ports(), Diagnosis::of(session.facts, session.matrix));
    if active.is_empty() {
        return vec![without_active_port(session, probe, &diagnosis)];
    }
    let any_open = active.iter().any(|one| one.device.is_open());
    let (mut tested, mut skipped) = (Vec::new(), Vec::new());
    for port in active {
        match skip_reason(port, probe, any_open) {
            Some(why) => skipped.push(probe.finding(Status::Skip, port.to_string(), why)),
            None => tested.push(port),
        }
    }
    let targets: Vec<PortTarget> = tested.iter().map(|port| target(*port)).collect();
    let ran = if targets.is_empty() { Vec::new() } else { spawn::run(session, probe, &targets) };
    let rails: Vec<String> = widest_group(&tested).iter().map(PortRef::to_string).collect();
    let ran = ran.into_iter().map(|finding| skip_spare_port(finding, &rails));
    let findings = merged(ran.chain(skipped));
    let mut findings = findings.into_iter().map(|one| explained(one, probe, &diagnosis)).collect_vec();
    if probe == Probe::Rdma {
        findings.extend(notes(session, &diagnosis, &findings));
    }
    findings
}

/// An adapter with no active port fails the probe only if the user named that probe.
fn without_active_port(session: &Session, probe: Probe, diagnosis: &Diagnosis) -> Finding {
    let Some(cause) = diagnosis.without_port() else {
        return probe.finding(Status::Skip, "", "there is no RDMA adapter");
    };
    let status = match probe {
        _ if session.options.probes.contains(&probe) => Status::Fail,
        Probe::Rdma => cause.status.max(Status::Warn),
        _ => Status::Skip,
    };
    let summary = format!("no RDMA port is active: {}", cause.summary);
    Finding { evidence: cause.evidence.clone(), fix: cause.fix.clone(), ..probe.finding(status, "", summary) }
}

fn skip_reason(one: PortRef, probe: Probe, any_open: bool) -> Option<&'static str> {
    match one.port.fabric {
        Fabric::Efa => Some("not tested: EFA has no reliable connections; try libfabric's fi_pingpong"),
        Fabric::Iwarp | Fabric::Other => Some("not tested: this probe connects only InfiniBand and RoCE ports"),
        _ if any_open && !one.device.is_open() => Some("not tested: the device is not open to this user"),
        _ if probe == Probe::Gpudirect && one.device.is_software() => {
            Some("not tested: a software RDMA device can't reach GPU memory")
        }
        _ => None,
    }
}

fn target(one: PortRef) -> PortTarget {
    PortTarget {
        device: one.device.name.clone(),
        port: one.port.number,
        gid_index: one.port.best_gid().and_then(|gid| gid.index.try_into().ok()).unwrap_or(0),
        gpu: one.device.nearest_gpu.as_ref().map(|gpu| gpu.slot.clone()),
    }
}

/// Skips a spare port, such as an on-board one, that has no libibverbs provider, because no job can select it.
fn skip_spare_port(finding: Finding, rails: &[String]) -> Finding {
    match finding.cause {
        Some(FindingId::RdmaProvider) if !rails.contains(&finding.subject) => {
            let summary = format!("not tested: {}", finding.summary);
            Finding { status: Status::Skip, summary, cause: None, ..finding }
        }
        _ => finding,
    }
}

/// Ports that did not pass for the same reason share one finding.
fn merged(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        match merged.iter_mut().find(|other| other.status != Status::Ok && other.summary == finding.summary) {
            Some(other) => other.subject += &format!(", {}", finding.subject),
            None => merged.push(finding),
        }
    }
    merged
}

/// Puts the ports' names in the summary, and adds doctor's diagnosis.
fn explained(mut finding: Finding, probe: Probe, diagnosis: &Diagnosis) -> Finding {
    if finding.status == Status::Ok || finding.subject.is_empty() {
        return finding;
    }
    finding.summary = format!("{}: {}", finding.subject, finding.summary);
    let ids: &[FindingId] = match finding.cause.take() {
        _ if finding.status != Status::Fail => &[],
        Some(FindingId::RdmaMemlock) => &[FindingId::RdmaMemlock],
        Some(_) => &DEVICE_CAUSES,
        None if probe == Probe::Gpudirect => &[FindingId::RdmaGpudirect, FindingId::PcieAcs, FindingId::PcieIommu],
        None => &[FindingId::RdmaGid],
    };
    diagnosis.add_to(finding, ids)
}

/// Reports what a pass does not cover: inactive ports, and a locked-memory limit that only a real job would hit.
fn notes(session: &Session, diagnosis: &Diagnosis, findings: &[Finding]) -> Vec<Finding> {
    let idle = session.facts.rdma.ports().filter(|one| !one.port.is_active() && !one.device.manages_nvswitch);
    let state = |one: PortRef| format!("not tested: the port is {}", one.port.state.as_deref().unwrap_or("unreadable"));
    let idle = merged(idle.map(|one| Probe::Rdma.finding(Status::Skip, one.to_string(), state(one))));
    let passed = findings.iter().all(|finding| finding.status != Status::Fail);
    let limit = diagnosis.first(&[FindingId::RdmaMemlock]).filter(|_| passed);
    let limit = limit.map(|cause| Finding { status: Status::Warn, ..cause.clone() });
    let idle = idle.into_iter().map(|note| Finding { status: Status::Info, ..explained(note, Probe::Rdma, diagnosis) });
    idle.chain(limit).collect()
}
