//! Plans a benchmark: which port each end uses, where the two meet, and perftest's arguments on each.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::Path;

use super::endpoint::{self, Endpoint};
use super::error::{BenchError, BenchResult};
use super::host::PerftestHost;
use super::options::{BenchOptions, BenchRole, LocalHost};
use crate::host::Facts;
use crate::host::rdma::PortRef;
use crate::stack::{Error, Finding, FindingId};
use crate::verify::rdma::diagnosis::Diagnosis;

const DEFAULT_PORT: u16 = 18515;

/// The perftest command of the client or the server, ready to start.
pub(super) struct Invocation<'a> {
    pub host: PerftestHost<'a>,
    pub end: Endpoint,
    pub arguments: Vec<String>,
}

#[derive(Default)]
pub(super) struct BenchPlan<'a> {
    pub server: Option<Invocation<'a>>,
    pub client: Option<Invocation<'a>>,
    /// The address and port at which the client connects to the server.
    pub server_address: Option<String>,
    /// The snapshot that gpuenv took on the remote host, if it is installed there.
    pub remote: Option<Facts>,
}

pub(super) struct BenchPlanner<'a> {
    options: &'a BenchOptions,
    local: &'a LocalHost<'a>,
    diagnosis: &'a Diagnosis<'a>,
    /// The address of the `--to` host. An error is kept for later, because ssh may know a name that DNS does not.
    target: Option<Result<IpAddr, Error>>,
    own: PortRef<'a>,
}

impl<'a> BenchPlanner<'a> {
    /// Checks the request, and picks this host's port.
    pub fn new(options: &'a BenchOptions, local: &'a LocalHost, diagnosis: &'a Diagnosis) -> BenchResult<Self> {
        let target = match &options.role {
            BenchRole::Client { host, ssh: true } => Some(endpoint::resolve(endpoint::host_of(host)?)),
            BenchRole::Client { host, ssh: false } => Some(Ok(endpoint::resolve(endpoint::host_of(host)?)?)),
            _ => None,
        };
        let (address, best) = (target.clone().and_then(Result::ok), local.facts.rdma.recommended_ports());
        let rank = |one: PortRef| (endpoint::distance(local.facts, one, address) != 1, !best.contains(&one));
        let own = endpoint::choose(local.facts, diagnosis, options.device.as_deref(), rank)?;
        Ok(Self { options, local, diagnosis, target, own })
    }

    pub fn plan(&self, program: &'a Path) -> BenchResult<BenchPlan<'a>> {
        let host = PerftestHost { variables: self.local.variables, program, ssh: None };
        let (own, port) = (self.local_invocation(host, self.own)?, self.options.port.unwrap_or(DEFAULT_PORT));
        match &self.options.role {
            BenchRole::Server => Ok(BenchPlan { server: Some(with_port(own, port)), ..BenchPlan::default() }),
            BenchRole::Client { ssh: false, .. } => Ok(meet(None, own, self.target()?, port)),
            BenchRole::Client { host: to, .. } => self.through_ssh(PerftestHost { ssh: Some(to), ..host }, own, port),
            BenchRole::Loopback => self.loopback(host, own),
        }
    }

    fn target(&self) -> BenchResult<IpAddr> {
        Ok(self.target.clone().unwrap_or(Ok(Ipv4Addr::LOCALHOST.into()))?)
    }

    /// Puts the server on a second port of the same fabric, or on the client's port if there is no other.
    fn loopback(&self, host: PerftestHost<'a>, client: Invocation<'a>) -> BenchResult<BenchPlan<'a>> {
        let (facts, own) = (self.local.facts, self.own);
        let rank = |one: PortRef| {
            (one.port.fabric != own.port.fabric, one == own, endpoint::distance(facts, one, client.end.address))
        };
        let port = endpoint::choose(facts, self.diagnosis, self.options.peer_device.as_deref(), rank)?;
        let server = self.local_invocation(host, port)?;
        let address = if self.options.test.rdma_cm { rdma_address(&server.end)? } else { self.target()? };
        // A fixed TCP port could connect the client to another user's server.
        let free = || Ok::<_, Error>(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port());
        Ok(meet(Some(server), client, address, self.options.port.map_or_else(free, Ok)?))
    }

    fn through_ssh(&self, host: PerftestHost<'a>, client: Invocation<'a>, port: u16) -> BenchResult<BenchPlan<'a>> {
        let remote = host.facts()?;
        let chosen = remote.as_ref().map(|facts| self.remote_port(facts, &client.end)).transpose();
        let chosen = chosen.map_err(|error| on_host(error, host.name()))?;
        let mut server = self.invocation(host, remote.as_ref().zip(chosen))?;
        server.end.host = host.ssh.map(str::to_owned);
        let address = match (self.target(), server.end.address) {
            (Ok(address), _) if !self.options.test.rdma_cm => address,
            (_, Some(address)) => address,
            (address, None) => address?,
        };
        Ok(BenchPlan { remote, ..meet(Some(server), client, address, port) })
    }

    /// Chooses the remote port: the one with the requested address, or else one with the client's name or on its rail.
    fn remote_port<'f>(&self, facts: &'f Facts, client: &Endpoint) -> BenchResult<PortRef<'f>> {
        let (target, best) = (self.target().ok(), facts.rdma.recommended_ports());
        let rank = |one: PortRef| {
            let is_asked = endpoint::distance(facts, one, target) == 0;
            let is_on_rail = endpoint::distance(facts, one, client.address) == 1;
            let other_fabric = one.port.fabric != self.own.port.fabric;
            (other_fabric, !is_asked, one.device.name != client.device, !is_on_rail, !best.contains(&one))
        };
        endpoint::choose(facts, &Diagnosis::of(facts, self.local.matrix), self.options.peer_device.as_deref(), rank)
    }

    fn local_invocation(&self, host: PerftestHost<'a>, port: PortRef) -> BenchResult<Invocation<'a>> {
        if let Some(index) = self.options.gid_index {
            endpoint::check_gid(port, index)?;
        }
        self.invocation(host, Some((self.local.facts, port)))
    }

    /// `location` is `None` for a remote host that has no gpuenv to inspect it.
    fn invocation(&self, host: PerftestHost<'a>, location: Option<(&Facts, PortRef)>) -> BenchResult<Invocation<'a>> {
        let (test, gid_index, perftest) = (&self.options.test, self.options.gid_index, host.version()?);
        let name = self.options.peer_device.clone().unwrap_or_else(|| self.own.to_string());
        let end = match location {
            Some((facts, port)) => Endpoint::at(facts, port, gid_index),
            None => Endpoint { gid_index, ..Endpoint::named(&name) },
        };
        let on_gpu = test.gpu.map(|gpu| gpu.arguments(&host.help()?, host.name(), location)).transpose()?;
        let arguments = [end.arguments(test.rdma_cm), test.arguments(), on_gpu.unwrap_or_default()].concat();
        Ok(Invocation { host, end: Endpoint { perftest, ..end }, arguments })
    }
}

fn meet<'a>(server: Option<Invocation<'a>>, client: Invocation<'a>, address: IpAddr, port: u16) -> BenchPlan<'a> {
    let prepare = |invocation| {
        let mut invocation = with_port(invocation, port);
        invocation.arguments.extend(address.is_ipv6().then(|| "--ipv6-addr".into()));
        invocation
    };
    let mut client = prepare(client);
    client.arguments.push(address.to_string());
    let server_address = Some(format!("{address} port {port}"));
    BenchPlan { server: server.map(prepare), client: Some(client), server_address, remote: None }
}

fn with_port(mut invocation: Invocation, port: u16) -> Invocation {
    invocation.arguments.extend((port != DEFAULT_PORT).then(|| ["-p".into(), port.to_string()]).into_iter().flatten());
    invocation
}

fn rdma_address(end: &Endpoint) -> BenchResult<IpAddr> {
    let summary = format!("rdma_cm connects by IP address, and {} has none", end.name());
    let finding = Finding::fail(FindingId::PerftestAddress, end.name(), summary);
    Ok(end.address.ok_or_else(|| finding.fix("give its network interface an address, or leave out --rdma-cm"))?)
}

/// Names the remote host in an error from choosing its port.
fn on_host(error: BenchError, host: &str) -> BenchError {
    match error {
        BenchError::Failed(finding) => {
            Finding { summary: format!("on {host}: {}", finding.summary), ..*finding }.into()
        }
        BenchError::Error(error) => Error { message: format!("on {host}: {}", error.message), ..error }.into(),
    }
}
