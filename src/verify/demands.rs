//! `--require` and `--min-bandwidth`: what was demanded and not shown is a failure.

use super::ranks::is_spread;
use super::{Probe, Session, bandwidth, count, gpu, mpi, nccl};
use crate::stack::{Component, Demand, Finding, FindingId, Requirement, Status, Version};

pub fn enforce(session: &Session, findings: &mut Vec<Finding>) {
    let mut demands: Vec<&Demand> = session.options.require.iter().collect();
    // In the order of the probes, so that a missing GPU is the one failure and not each of its consequences.
    demands.sort_by_key(|demand| Probe::proving(demand));
    demands.into_iter().for_each(|demand| require(session, demand, findings));
    if let Some(least) = session.options.min_bandwidth {
        session.options.held_to_bandwidth().into_iter().for_each(|probe| hold_to(least, probe, findings));
    }
}

fn require(session: &Session, demand: &Demand, findings: &mut Vec<Finding>) {
    let probe = Probe::proving(demand);
    let (needed, noun) = match demand {
        Demand::Gpus(count) => (*count, "GPU"),
        Demand::RdmaPorts(count) => (*count, "port"),
        _ => (1, "test"),
    };
    let passed = findings
        .iter()
        .filter(|finding| finding.id == probe.id() && is_pass(finding) && finding.subject != gpu::NODES)
        .count();
    let shortfall = match demand {
        _ if passed == 0 && needed > 0 => return fail_skip(probe, &format!("--require {demand}"), findings),
        _ if passed < needed && !has_failed(probe.id(), findings) => {
            Some(format!("only {} passed", count(passed, noun)))
        }
        Demand::Version(component, versions) => match version_of(session, *component) {
            Some(version) if versions.matches(&version) => would_not_load(session, *component, findings),
            Some(version) => Some(format!("{} is {version}", component.title())),
            None => Some(session.lacks(*component)),
        },
        _ => None,
    };
    let failure =
        |why| probe.finding(Status::Fail, demand.to_string(), format!("--require {demand} is not met: {why}"));
    findings.extend(shortfall.map(failure));
}

/// A probe can pass without the library: nvcc links the runtime in, and GPUDirect needs no GDRCopy. Ranks on other
/// nodes load what is there, so this node's loader says nothing of them.
fn would_not_load(session: &Session, component: Component, findings: &[Finding]) -> Option<String> {
    let probe = Probe::proving(&Demand::Version(component, Requirement::default()));
    let ran_elsewhere = is_spread(session) && matches!(probe, Probe::Mpi | Probe::Nccl | Probe::Nvshmem);
    let error =
        session.facts.software.load_error(component).filter(|_| !ran_elsewhere && !has_failed(probe.id(), findings))?;
    Some(session.facts.unread_cause(&error).map_or_else(|| error.to_string(), ToString::to_string))
}

fn version_of(session: &Session, component: Component) -> Option<Version> {
    match session.facts.software.active(component) {
        Some(_) => session.install(component).map(|install| install.version.clone()),
        None => session.facts.stack().version(component).cloned(),
    }
}

fn is_pass(finding: &Finding) -> bool {
    matches!(finding.status, Status::Ok | Status::Warn)
}

fn has_failed(id: FindingId, findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.id == id && finding.status == Status::Fail)
}

/// Makes a failure of the probe's skip, unless the probe or the cause of its skip has failed already.
fn fail_skip(probe: Probe, flag: &str, findings: &mut [Finding]) {
    let id = probe.id();
    let causes = findings.iter().filter(|finding| finding.id == id).filter_map(|finding| finding.cause);
    if causes.chain([id]).any(|cause| has_failed(cause, findings)) {
        return;
    }
    if let Some(skip) = findings.iter_mut().find(|finding| finding.id == id) {
        skip.status = Status::Fail;
        skip.cause = None;
        skip.summary = format!("{flag} is not met: {}", skip.summary);
    }
}

fn hold_to(least: f64, probe: Probe, findings: &mut [Finding]) {
    let figures: &[&str] = match probe {
        Probe::Bandwidth => &[bandwidth::TO_DEVICE, bandwidth::TO_HOST],
        Probe::Nccl => &[nccl::BUS],
        _ => &[mpi::RING],
    };
    let flag = format!("--min-bandwidth {least}");
    let mut passes = findings.iter_mut().filter(|finding| finding.id == probe.id() && is_pass(finding)).peekable();
    if passes.peek().is_none() {
        return fail_skip(probe, &flag, findings);
    }
    for finding in passes {
        let slowest = figures.iter().filter_map(|name| finding.measured.get(*name).copied()).reduce(f64::min);
        if slowest.is_some_and(|slowest| slowest >= least) {
            continue;
        }
        finding.status = Status::Fail;
        finding.summary = format!("{flag} is not met: {}", finding.summary);
        if slowest.is_none() {
            finding
                .fix
                .push("no link was measured: add GPUs or --hosts, or hold the `bandwidth` probe to it".to_owned());
        }
    }
}
