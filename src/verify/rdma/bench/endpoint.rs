//! Chooses the port and GID for the client or the server of a benchmark.

use std::net::IpAddr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use tracing::debug;

use super::error::{BenchError, BenchResult};
use crate::host::Facts;
use crate::host::rdma::{Fabric, PortRef};
use crate::stack::{Error, ErrorCode, Finding, FindingId, Status};
use crate::verify::rdma::diagnosis::Diagnosis;
use crate::verify::rdma::map::gid_index;

/// Addresses that differ only in this many low bits are assumed to be on the same rail.
const RAIL_BITS: u32 = 8;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Endpoint {
    /// `None` for this host.
    pub host: Option<String>,
    pub device: String,
    pub port: u8,
    pub gid_index: Option<u32>,
    pub address: Option<IpAddr>,
    /// The port's rate. A software device has none.
    pub line_rate_gbit_s: Option<f64>,
    /// The version that perftest's `--version` prints on this host.
    pub perftest: Option<String>,
}

impl Endpoint {
    pub(super) fn at(facts: &Facts, one: PortRef, wanted_gid: Option<u32>) -> Self {
        Self {
            device: one.device.name.clone(),
            port: one.port.number,
            gid_index: wanted_gid.or_else(|| gid_index(one)),
            address: facts.rdma.address_of(one.port),
            line_rate_gbit_s: one.port.rate_gbit_s.filter(|_| !one.device.is_software()),
            ..Self::default()
        }
    }

    /// Parses `mlx5_0` or `mlx5_0:2`, for a host of which nothing else is known.
    pub(super) fn named(name: &str) -> Self {
        let (device, port) = name.split_once(':').unwrap_or((name, "1"));
        Self { device: device.to_owned(), port: port.parse().unwrap_or(1), ..Self::default() }
    }

    pub fn name(&self) -> String {
        let host = self.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        format!("{}:{}{host}", self.device, self.port)
    }

    /// perftest's arguments for this port. With rdma_cm the GID index is left out, because the address implies it.
    pub(super) fn arguments(&self, rdma_cm: bool) -> Vec<String> {
        let port = ["-d".into(), self.device.clone(), "-i".into(), self.port.to_string()];
        let gid = self.gid_index.filter(|_| !rdma_cm).map(|index| ["-x".into(), index.to_string()]);
        port.into_iter().chain(gid.into_iter().flatten()).collect()
    }
}

/// Chooses the port called `name`. Without a name, it chooses the usable port that `rank` sorts first, and prefers a
/// recommended port in a tie.
pub(super) fn choose<'a, K: Ord>(
    facts: &'a Facts,
    diagnosis: &Diagnosis,
    name: Option<&str>,
    rank: impl Fn(PortRef) -> K,
) -> BenchResult<PortRef<'a>> {
    let (rdma, best) = (&facts.rdma, facts.rdma.recommended_ports());
    let candidates = match name {
        Some(name) => rdma.ports().filter(|one| is_called(facts, *one, name)).collect(),
        None => rdma.active_ports(),
    };
    let order = |one: &PortRef| (!one.port.is_active(), !one.is_usable(), rank(*one), !best.contains(one));
    match (candidates.into_iter().min_by_key(order), name) {
        (Some(one), _) if one.port.is_active() => {
            debug!("chose the RDMA port {one}");
            Ok(one)
        }
        (Some(one), _) => Err(down(diagnosis.of_port(one).as_ref(), &one.to_string(), &format!("{one} is not active"))),
        (None, Some(name)) if rdma.ports().next().is_some() => Err(unknown(facts, name).into()),
        (None, _) => {
            let none = Finding::fail(FindingId::RdmaNone, "", "there is no RDMA adapter");
            let cause = diagnosis.without_port().map(|cause| down(Some(cause), "", "no RDMA port is active"));
            Err(cause.unwrap_or_else(|| none.evidence("/sys/class/infiniband is empty").into()))
        }
    }
}

fn is_called(facts: &Facts, one: PortRef, name: &str) -> bool {
    let address = facts.rdma.address_of(one.port).map(|address| address.to_string());
    let names = [Some(one.device.name.clone()), Some(one.to_string()), one.port.netdev.clone(), address];
    names.iter().flatten().any(|own| own.eq_ignore_ascii_case(name.trim()))
}

fn down(cause: Option<&Finding>, subject: &str, summary: &str) -> BenchError {
    let Some(cause) = cause else { return Finding::fail(FindingId::RdmaPortDown, subject, summary).into() };
    let why = if cause.id == FindingId::RdmaPortDown { "the link is down" } else { &cause.summary };
    let summary = format!("{summary}: {why}");
    Finding { summary, status: Status::Fail, subject: subject.into(), ..cause.clone() }.into()
}

fn unknown(facts: &Facts, name: &str) -> Error {
    let spelled = |one: PortRef| one.port.netdev.as_ref().map_or(one.to_string(), |netdev| format!("{one} ({netdev})"));
    let ports = facts.rdma.ports().map(spelled).join(", ");
    ErrorCode::UnknownDevice.error(format!("no RDMA port is called {name}")).hint(format!("the ports are {ports}"))
}

/// Returns 0 if the port has this address, 1 if it appears to be on the same rail, and 2 otherwise.
pub(super) fn distance(facts: &Facts, one: PortRef, address: Option<IpAddr>) -> u8 {
    let differing = match (facts.rdma.address_of(one.port), address) {
        (Some(IpAddr::V4(own)), Some(IpAddr::V4(other))) => u128::from(own.to_bits() ^ other.to_bits()),
        (Some(IpAddr::V6(own)), Some(IpAddr::V6(other))) => own.to_bits() ^ other.to_bits(),
        _ => u128::MAX,
    };
    u8::from(differing != 0) + u8::from(differing >> RAIL_BITS != 0)
}

/// Refuses an empty GID entry. perftest accepts one silently, and later fails with a message about IP versions.
pub(super) fn check_gid(one: PortRef, index: u32) -> BenchResult<()> {
    if one.port.gid(index).is_some() || crate::host::rdma::live_gid(one, index).is_some() {
        return Ok(());
    }
    let right = gid_index(one).filter(|_| one.port.fabric == Fabric::Roce).unwrap_or(0);
    let finding = Finding::fail(FindingId::RdmaGid, one.to_string(), format!("GID index {index} is empty on {one}"));
    Err(finding.fix(format!("leave out --gid-index, so that {right} is used")).into())
}
