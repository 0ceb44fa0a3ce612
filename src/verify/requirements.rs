//! Enforces `--require` and `--min-bandwidth` once the probes have run. A requirement that no probe proved fails.

use itertools::Itertools;

use super::ranks::is_multi_node;
use super::{Probe, Session, bandwidth, gpu, mpi, nccl, python};
use crate::stack::{Component, Demand, Finding, FindingId, Requirement, Status, Version, count};

pub fn enforce(session: &Session, findings: &mut Vec<Finding>) {
    // Go in probe order, so that a missing GPU fails once and its consequences do not fail as well.
    let demands = session.options.require.iter().sorted_by_key(|demand| Probe::proving(demand));
    demands.for_each(|demand| require(session, demand, findings));
    if let Some(least) = session.options.min_bandwidth {
        session.options.held_to_bandwidth().into_iter().for_each(|probe| enforce_bandwidth(least, probe, findings));
    }
}

fn require(session: &Session, demand: &Demand, findings: &mut Vec<Finding>) {
    let probe = Probe::proving(demand);
    if let (Probe::Python, Demand::Version(component, versions)) = (probe, demand) {
        return require_framework(demand, *component, versions, findings);
    }
    let (needed, noun) = match demand {
        Demand::Gpus(count) => (*count, "GPU"),
        Demand::RdmaPorts(count) => (*count, "port"),
        _ => (1, "test"),
    };
    let own = findings.iter().filter(|finding| finding.id == probe.id() && finding.subject != gpu::NODES);
    let passed = own.filter(|finding| is_pass(finding)).count();
    let shortfall = match demand {
        _ if passed == 0 && needed > 0 => return fail_skip(probe, &format!("--require {demand}"), findings),
        _ if passed < needed && !has_failed(probe.id(), findings) => {
            Some(format!("only {} passed", count(passed, noun)))
        }
        Demand::Version(component, versions) => match version_of(session, *component) {
            Some(version) if versions.matches(&version) => would_not_load(session, probe, *component, findings),
            Some(version) => Some(format!("{} is {version}", component.title())),
            None => Some(session.missing_reason(*component)),
        },
        _ => None,
    };
    let failure =
        |why| probe.finding(Status::Fail, demand.to_string(), format!("--require {demand} is not met: {why}"));
    findings.extend(shortfall.map(failure));
}

/// Only the framework's own finding counts, and only if it passed outright: a build without CUDA merely warns.
fn require_framework(demand: &Demand, component: Component, versions: &Requirement, findings: &mut Vec<Finding>) {
    let (id, title) = (Probe::Python.id(), component.title());
    let is_own = |finding: &Finding| finding.id == id && ["", component.name()].contains(&finding.subject.as_str());
    let why = match findings.iter().position(is_own) {
        None => format!("{title} is not installed"),
        Some(at) if findings[at].status == Status::Ok => {
            let version = findings[at].details.get(python::VERSION).and_then(|text| Version::leading(text.as_str()?));
            match version {
                Some(version) if !versions.matches(&version) => format!("{title} is {version}"),
                None if versions.bounds().next().is_some() => format!("{title} does not tell its version"),
                _ => return,
            }
        }
        Some(at) if findings[at].cause.is_some_and(|cause| has_failed(cause, findings)) => return,
        Some(at) => return fail_skip(Probe::Python, &format!("--require {demand}"), &mut findings[at..=at]),
    };
    let summary = format!("--require {demand} is not met: {why}");
    findings.push(Probe::Python.finding(Status::Fail, demand.to_string(), summary));
}

/// Returns the reason why the component's library would not load. A probe can pass without the library, because nvcc
/// links the runtime statically and GPUDirect does not need GDRCopy. The check is left out for ranks on other nodes,
/// which do not use this node's loader.
fn would_not_load(session: &Session, probe: Probe, component: Component, findings: &[Finding]) -> Option<String> {
    let ran_elsewhere = is_multi_node(session) && matches!(probe, Probe::Mpi | Probe::Nccl | Probe::Nvshmem);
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

pub fn has_failed(id: FindingId, findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.id == id && finding.status == Status::Fail)
}

/// Turns the probe's skip into a failure, unless the probe or the cause of the skip has already failed.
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

fn enforce_bandwidth(least: f64, probe: Probe, findings: &mut [Finding]) {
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
        if !slowest.is_some_and(|slowest| slowest >= least) {
            finding.status = Status::Fail;
            finding.summary = format!("{flag} is not met: {}", finding.summary);
        }
        if slowest.is_none() {
            finding.fix.push("no link was measured: add GPUs or --hosts, or name the `bandwidth` probe".to_owned());
        }
    }
}
