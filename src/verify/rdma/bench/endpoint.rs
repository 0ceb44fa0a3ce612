//! Chooses the port and GID for the client or the server of a benchmark, and resolves the host that `--to` names.

use std::net::{IpAddr, ToSocketAddrs};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use tracing::debug;

use super::error::{BenchError, BenchResult};
use crate::host::Facts;
use crate::host::rdma::{Fabric, PortRef};
use crate::stack::{Error, ErrorCode, Finding, FindingId, Result, Status};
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

/// Strips ssh's `user@` from the host. A LID, GID or GUID is refused, because perftest cannot connect to one.
pub fn host_of(typed: &str) -> Result<&str> {
    let host = typed.rsplit('@').next().unwrap_or(typed).trim_matches(['[', ']']);
    if let Some(kind) = fabric_address(host) {
        let message =
            format!("{host} is a {kind}, but perftest's control connection needs an IP address or a host name");
        return Err(ErrorCode::PerftestAddress.error(message).hint(
            "give the other host's name or any of its IP addresses: the two ends exchange their LIDs and GIDs over that \
             connection, and only the measured data crosses the fabric",
        ));
    }
    if host.is_empty() || typed.starts_with('-') || typed.contains(char::is_whitespace) {
        let error = ErrorCode::PerftestAddress.error(format!("`{typed}` is not a host"));
        return Err(error.hint("give a host name or an IP address"));
    }
    Ok(host)
}

fn fabric_address(host: &str) -> Option<&'static str> {
    let is_hex = |digits: &str| !digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit());
    let groups = |count, width| {
        host.split(':').count() == count && host.split(':').all(|group| group.len() == width && is_hex(group))
    };
    let prefixed = host.strip_prefix("0x").or_else(|| host.strip_prefix("0X")).filter(|digits| is_hex(digits));
    if groups(4, 4) || groups(8, 2) || groups(1, 16) || prefixed.is_some_and(|digits| digits.len() > 4) {
        Some("GUID")
    } else if prefixed.is_some() || host.parse::<u16>().is_ok() {
        Some("LID")
    } else {
        host.parse::<std::net::Ipv6Addr>().is_ok_and(|address| address.is_unicast_link_local()).then_some("GID")
    }
}

/// Prefers an IPv4 address, because perftest listens on IPv4 by default.
pub fn resolve(host: &str) -> Result<IpAddr> {
    let addresses = (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip().to_canonical());
    addresses.min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        let error = ErrorCode::PerftestAddress.error(format!("no IP address is known for {host}"));
        error.hint("check the name, or give an address: `gpuenv rdma` on that host shows those of its ports")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_addresses_of_the_fabric_from_hosts() {
        for guid in ["0002:c903:00a1:b2c3", "0x0002C90300A1B2C3", "0002c90300a1b2c3", "00:02:c9:03:00:a1:b2:c3"] {
            assert_eq!(fabric_address(guid), Some("GUID"), "{guid}");
        }
        assert_eq!(["12", "0x1f"].map(fabric_address), [Some("LID"); 2]);
        assert_eq!(fabric_address("fe80:0000:0000:0000:0002:c903:00a1:b2c3"), Some("GID"));
        for host in ["node12", "cafe", "192.0.2.2", "2001:db8::2", "0000:0000:0000:0000:0000:ffff:c000:0201"] {
            assert_eq!(fabric_address(host), None, "{host}");
        }
    }

    #[test]
    fn a_host_is_never_an_option() {
        assert_eq!(host_of("me@node2").unwrap(), "node2");
        assert!(host_of("-oProxyCommand=x@node2").is_err());
        assert!(host_of("me@").is_err());
    }
}
