//! Decides what each end runs.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::Path;

use super::end::{self, End};
use super::side::Side;
use super::{Here, Request, Role, Stop, Stopped, address};
use crate::host::Facts;
use crate::host::rdma::PortRef;
use crate::stack::{Error, ErrorCode, Finding, FindingId, Status};
use crate::verify::rdma::causes::Causes;

const DEFAULT_PORT: u16 = 18515;

/// One end, ready to start.
pub(super) struct Part<'a> {
    pub side: Side<'a>,
    pub end: End,
    pub arguments: Vec<String>,
}

pub(super) struct Plan<'a> {
    pub server: Option<Part<'a>>,
    pub client: Option<Part<'a>>,
    /// Where the client looks for the server.
    pub meeting: Option<String>,
    /// What the far host's gpuenv sees.
    pub far: Option<Facts>,
}

pub(super) struct Planner<'a> {
    request: &'a Request,
    here: &'a Here<'a>,
    causes: &'a Causes<'a>,
    /// The address of the host that `--to` names. ssh may know a name that the resolver does not.
    target: Option<Result<IpAddr, Error>>,
    own: PortRef<'a>,
}

impl<'a> Planner<'a> {
    /// Checks the request, and picks this host's port.
    pub fn new(request: &'a Request, here: &'a Here, causes: &'a Causes) -> Stopped<Self> {
        let target = match &request.role {
            Role::Client { host, ssh: true } => Some(address::resolve(address::host_of(host)?)),
            Role::Client { host, ssh: false } => Some(Ok(address::resolve(address::host_of(host)?)?)),
            _ => None,
        };
        let (address, best) = (target.clone().and_then(Result::ok), here.facts.rdma.recommended_ports());
        let rank = |one: PortRef| (end::distance(here.facts, one, address) != 1, !best.contains(&one));
        let own = end::choose(here.facts, causes, request.device.as_deref(), rank)?;
        Ok(Self { request, here, causes, target, own })
    }

    pub fn plan(&self, program: &'a Path) -> Stopped<Plan<'a>> {
        let side = Side { variables: self.here.variables, program, ssh: None };
        let (own, port) = (self.local(side, self.own)?, self.request.port.unwrap_or(DEFAULT_PORT));
        match &self.request.role {
            Role::Server => {
                let server = Some(with_port(own, port));
                Ok(Plan { server, client: None, meeting: None, far: None })
            }
            Role::Client { ssh: false, .. } => Ok(meet(None, own, self.target()?, port)),
            Role::Client { host, ssh: true } => self.through_ssh(Side { ssh: Some(host), ..side }, own, port),
            Role::Loopback => self.loopback(side, own),
        }
    }

    fn target(&self) -> Stopped<IpAddr> {
        Ok(self.target.clone().unwrap_or(Ok(Ipv4Addr::LOCALHOST.into()))?)
    }

    /// A second port like the first, or the same one where there is no other.
    fn loopback(&self, side: Side<'a>, client: Part<'a>) -> Stopped<Plan<'a>> {
        let (facts, own) = (self.here.facts, self.own);
        let rank = |one: PortRef| {
            (one.port.fabric != own.port.fabric, one == own, end::distance(facts, one, client.end.address))
        };
        let server = self.local(side, end::choose(facts, self.causes, self.request.peer_device.as_deref(), rank)?)?;
        let address = if self.request.test.rdma_cm { rdma_address(&server.end)? } else { self.target()? };
        // A fixed port could lead the client to somebody else's server.
        let free = || Ok::<_, Error>(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port());
        Ok(meet(Some(server), client, address, self.request.port.map_or_else(free, Ok)?))
    }

    fn through_ssh(&self, side: Side<'a>, client: Part<'a>, port: u16) -> Stopped<Plan<'a>> {
        let far = side.facts()?;
        let mut server = match &far {
            Some(facts) => self.far_part(side, facts, &client.end).map_err(|stop| on_host(stop, side.ssh))?,
            None => {
                let end = End::named(&self.request.peer_device.clone().unwrap_or_else(|| self.own.to_string()));
                self.part(side, End { gid_index: self.request.gid_index, ..end }, None)?
            }
        };
        server.end.host = side.ssh.map(str::to_owned);
        let address = match (self.target(), server.end.address) {
            (Ok(address), _) if !self.request.test.rdma_cm => address,
            (_, Some(address)) => address,
            (address, None) => address?,
        };
        Ok(Plan { far, ..meet(Some(server), client, address, port) })
    }

    /// The port that has the address asked for, or else one on the client's rail or of its name.
    fn far_part(&self, side: Side<'a>, facts: &Facts, client: &End) -> Stopped<Part<'a>> {
        let (target, best) = (self.target().ok(), facts.rdma.recommended_ports());
        let rank = |one: PortRef| {
            let (asked, rail) =
                (end::distance(facts, one, target) == 0, end::distance(facts, one, client.address) == 1);
            (
                one.port.fabric != self.own.port.fabric,
                !asked,
                one.device.name != client.device,
                !rail,
                !best.contains(&one),
            )
        };
        let port = end::choose(facts, &Causes::of(facts, self.here.matrix), self.request.peer_device.as_deref(), rank)?;
        self.part(side, End::at(facts, port, self.request.gid_index), Some((facts, port)))
    }

    fn local(&self, side: Side<'a>, port: PortRef) -> Stopped<Part<'a>> {
        if let Some(index) = self.request.gid_index {
            end::check_gid(port, index)?;
        }
        self.part(side, End::at(self.here.facts, port, self.request.gid_index), Some((self.here.facts, port)))
    }

    fn part(&self, side: Side<'a>, end: End, place: Option<(&Facts, PortRef)>) -> Stopped<Part<'a>> {
        let (test, perftest) = (&self.request.test, side.version()?);
        let on_gpu =
            test.gpu.map(|gpu| gpu.arguments(&side.help()?, side.host(), place)).transpose()?.unwrap_or_default();
        let arguments = [end.arguments(test.rdma_cm), test.arguments(), on_gpu].concat();
        Ok(Part { side, end: End { perftest, ..end }, arguments })
    }
}

fn meet<'a>(server: Option<Part<'a>>, client: Part<'a>, address: IpAddr, port: u16) -> Plan<'a> {
    let prepare = |part| {
        let mut part = with_port(part, port);
        part.arguments.extend(address.is_ipv6().then(|| "--ipv6-addr".into()));
        part
    };
    let mut client = prepare(client);
    client.arguments.push(address.to_string());
    Plan {
        server: server.map(prepare),
        client: Some(client),
        meeting: Some(format!("{address} port {port}")),
        far: None,
    }
}

fn with_port(mut part: Part, port: u16) -> Part {
    part.arguments.extend((port != DEFAULT_PORT).then(|| ["-p".into(), port.to_string()]).into_iter().flatten());
    part
}

fn rdma_address(end: &End) -> Stopped<IpAddr> {
    let summary = format!("rdma_cm connects by IP address, and {} has none", end.name());
    let finding = Finding::new(Status::Fail, FindingId::PerftestAddress, end.name(), summary);
    Ok(end.address.ok_or_else(|| finding.fix("give its network interface an address, or leave out --rdma-cm"))?)
}

fn on_host(stop: Stop, host: Option<&str>) -> Stop {
    let placed = |text: &str| format!("on {}: {text}", host.unwrap_or_default());
    match stop {
        Stop::Failed(finding) => Finding { summary: placed(&finding.summary), ..*finding }.into(),
        Stop::Error(error) if error.code == ErrorCode::UnknownDevice => {
            Error { message: placed(&error.message), ..error }.into()
        }
        other => other,
    }
}
