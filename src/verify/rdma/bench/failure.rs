//! Turns the output of a failed perftest run into one finding that names the cause.

use itertools::Itertools;

use super::{Endpoint, Test};
use crate::process::{self, Output};
use crate::stack::{Finding, FindingId, Status};
use crate::verify::rdma::diagnosis::{DEVICE_CAUSES, Diagnosis};

/// The exit status given to an end that gpuenv stopped because the other end had exited.
pub const STOPPED: process::End = process::End::Signalled(libc::SIGTERM);

/// The output of the client or the server.
pub(super) struct EndpointRun<'a> {
    pub end: &'a Endpoint,
    /// `None` for a remote host that has no gpuenv to inspect it.
    pub diagnosis: Option<&'a Diagnosis<'a>>,
    pub output: Output,
}

/// Root causes sort first, and errors that only say that the other end has gone sort last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FailureKind {
    Version,
    PortDown,
    NoDevice,
    Registration,
    PortTaken,
    Gid,
    NoRoute,
    Transfer,
    Unknown,
    Hung,
    NoServer,
    PeerGone,
}

const MESSAGES: [(&str, FailureKind); 20] = [
    ("not compatible with versions older than", FailureKind::Version),
    ("Port number", FailureKind::PortDown),
    ("IB device", FailureKind::NoDevice),
    ("Did not detect devices", FailureKind::NoDevice),
    ("Couldn't get context for the device", FailureKind::NoDevice),
    ("Couldn't allocate MR", FailureKind::Registration),
    ("Couldn't create CQ", FailureKind::Registration),
    ("Couldn't listen to port", FailureKind::PortTaken),
    ("Incompatibility issue with GID types", FailureKind::Gid),
    ("Unable to Connect the HCA's through the link", FailureKind::Gid),
    ("Completion with error", FailureKind::Transfer),
    ("Couldn't connect to", FailureKind::NoServer),
    ("Unexpected CM event bl blka 8", FailureKind::NoServer),
    ("Unable to perform rdma_client function", FailureKind::NoRoute),
    ("Couldn't read remote address", FailureKind::PeerGone),
    ("Failed to exchange", FailureKind::PeerGone),
    ("Unable to read from socket", FailureKind::PeerGone),
    ("Unable to read to socket", FailureKind::PeerGone),
    ("Unable to write to socket", FailureKind::PeerGone),
    ("Failed to sync between server and client", FailureKind::PeerGone),
];

pub(super) fn printed(output: &Output, text: &str) -> bool {
    output.stderr.contains(text) || output.stdout.contains(text)
}

fn kind_of(output: &Output) -> FailureKind {
    let said = MESSAGES.iter().find(|(text, _)| printed(output, text));
    match (said, output.end) {
        (Some((_, kind)), _) => *kind,
        (None, process::End::TimedOut(_)) => FailureKind::Hung,
        (None, STOPPED) => FailureKind::PeerGone,
        _ => FailureKind::Unknown,
    }
}

pub(super) fn found_no_server(output: &Output) -> bool {
    !output.end.success() && kind_of(output) == FailureKind::NoServer
}

/// Finds the single cause behind the ends that failed. `server` is the address that the client tried.
pub(super) fn explain(runs: &[EndpointRun], test: &Test, server: Option<&str>) -> Option<Finding> {
    let failed = runs.iter().filter(|run| !run.output.end.success());
    let (kind, run) = failed.map(|run| (kind_of(&run.output), run)).min_by_key(|(kind, _)| *kind)?;
    let differing = unequal_versions(runs)
        .filter(|_| matches!(kind, FailureKind::Version | FailureKind::Hung | FailureKind::PeerGone));
    let mut finding = differing.unwrap_or_else(|| describe(kind, run, test, server));
    finding.evidence.extend(last_errors(&run.output));
    Some(Finding { status: Status::Fail, ..finding })
}

/// Warns if both perftest versions are known and differ.
pub(super) fn unequal_versions(runs: &[EndpointRun]) -> Option<Finding> {
    let [one, other] = runs else { return None };
    let (first, second) = one.end.perftest.as_ref().zip(other.end.perftest.as_ref()).filter(|(a, b)| a != b)?;
    let summary = format!("perftest is {first} for {} and {second} for {}", one.end.name(), other.end.name());
    Some(Finding::warn(FindingId::PerftestVersion, "", summary).fix("install the same perftest on both hosts"))
}

fn describe(kind: FailureKind, run: &EndpointRun, test: &Test, server: Option<&str>) -> Finding {
    use FindingId::*;
    let (name, program, end) = (run.end.name(), test.program(), run.output.end);
    let suspects: &[FindingId] = match kind {
        FailureKind::NoDevice => &DEVICE_CAUSES,
        FailureKind::Registration if test.gpu.is_some() => &[RdmaMemlock, RdmaGpudirect],
        FailureKind::Registration => &[RdmaMemlock],
        _ => &[],
    };
    if let Some(cause) = run.diagnosis.and_then(|diagnosis| diagnosis.first(suspects)) {
        let summary = format!("{program} failed on {name}: {}", cause.summary);
        return Finding { summary, subject: name, ..cause.clone() };
    }
    let fail = |id, summary: String| Finding::fail(id, &name, summary);
    let address = server.unwrap_or("the other end");
    match kind {
        FailureKind::Version => fail(PerftestVersion, "the other end's perftest is too old for this one".into())
            .fix(format!("install the same perftest on both hosts; `{program} --version` shows it")),
        FailureKind::PortDown => {
            fail(RdmaPortDown, format!("{name} is not active")).fix("`gpuenv rdma` there shows the active ports")
        }
        FailureKind::NoDevice => fail(PerftestDevice, format!("perftest can't open {name}"))
            .fix("name that host's port with --device or --peer-device"),
        FailureKind::Registration if test.gpu.is_some() => {
            fail(RdmaGpudirect, format!("{name} can't register GPU memory"))
                .fix("`gpuenv verify gpudirect` there says why")
        }
        FailureKind::Registration => {
            let summary = format!("{name} can't register its buffer, usually because of the limit on locked memory");
            fail(RdmaMemlock, summary).fix("raise `ulimit -l` there to unlimited, or choose a smaller --size")
        }
        FailureKind::PortTaken => fail(PerftestFailed, format!("the TCP port of the server on {name} is taken"))
            .fix("choose another with --port, on both ends"),
        FailureKind::Gid => fail(RdmaGid, format!("{name} can't address the other end"))
            .fix("use ports of one fabric, and on RoCE one IP version; compare `gpuenv rdma` on both hosts"),
        FailureKind::NoRoute => fail(PerftestAddress, format!("rdma_cm finds no RDMA path to {address}"))
            .fix("with --rdma-cm, give the address of the other end's RDMA port, which `gpuenv rdma` there shows"),
        FailureKind::Transfer => fail(RdmaUnreachable, format!("both ends connected, but no data from {name} arrived"))
            .fix("choose ports on one rail with --device; compare both hosts' GID index and MTU in `gpuenv rdma`"),
        FailureKind::NoServer => fail(PerftestServer, format!("no perftest server answers at {address}"))
            .fix("start `gpuenv rdma bench --server` there with the same options, or add --ssh")
            .fix("if it is running, let that port through the firewall"),
        FailureKind::Hung if server.is_none() => fail(PerftestServer, format!("the server on {name} {end}"))
            .fix("run `gpuenv rdma bench --to THIS_HOST` on the other host with the same options, or raise --timeout"),
        FailureKind::Hung => fail(PerftestFailed, format!("{program} on {name} {end}"))
            .fix("give both ends the same options and check that their ports reach each other, or raise --timeout"),
        FailureKind::PeerGone => fail(PerftestFailed, "the other end stopped before the test was done".into())
            .fix(format!("read its output for the cause; both ends need the same options and `{program} --version`")),
        FailureKind::Unknown => fail(PerftestFailed, format!("{program} on {name} {end}")),
    }
}

/// Quotes the last lines of errors. Through a terminal, as with ssh, errors arrive on standard output.
pub(super) fn last_errors(output: &Output) -> Vec<String> {
    let text = if output.stderr.trim().is_empty() { &output.stdout } else { &output.stderr };
    let lines = text.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic));
    lines.tail(4).map(|line| format!("perftest: {line}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::End::{Exited, TimedOut};

    const GONE: &str = "ethernet_read_keys: Couldn't read remote address";

    /// The id and summary for a server on `far` and a client on `near`, given each one's version, exit and output.
    fn cause(runs: [(&str, process::End, &str); 2]) -> Option<String> {
        let named = |name, version: &str| Endpoint { perftest: Some(version.into()), ..Endpoint::named(name) };
        let ends = [named("far", runs[0].0), named("near", runs[1].0)];
        let output = |(_, end, words): (&str, _, &str)| Output { end, stdout: String::new(), stderr: words.into() };
        let runs: Vec<EndpointRun> =
            ends.iter().zip(runs).map(|(end, run)| EndpointRun { end, diagnosis: None, output: output(run) }).collect();
        explain(&runs, &Test::default(), Some("node2")).map(|finding| format!("{}: {}", finding.id, finding.summary))
    }

    #[test]
    fn the_end_with_a_cause_of_its_own_is_the_one_named() {
        let (gone, no_memory) = (("6", Exited(1), GONE), ("6", Exited(1), "Couldn't allocate MR"));
        assert!(cause([gone, no_memory]).unwrap().starts_with("rdma.memlock: near:1 can't register"));
        assert!(cause([no_memory, gone]).unwrap().starts_with("rdma.memlock: far:1 can't register"));
        let down = ("6", Exited(1), " Port number 1 state is Down");
        let refused = ("6", Exited(1), "Couldn't connect to a:1");
        assert_eq!(cause([down, refused]).unwrap(), "rdma.port-down: far:1 is not active");
        assert!(cause([("6", STOPPED, ""), refused]).unwrap().starts_with(FindingId::PerftestServer.as_str()));
        let found = cause([gone, ("6", Exited(1), " Completion with error at client")]).unwrap();
        assert!(found.starts_with(FindingId::RdmaUnreachable.as_str()), "{found}");
        assert_eq!(cause([("6", Exited(0), ""), ("6", Exited(0), "")]), None);
    }

    #[test]
    fn unequal_versions_are_blamed_only_where_nothing_else_is_known() {
        let hung = TimedOut(std::time::Duration::from_secs(9));
        let found = cause([("5.6", STOPPED, ""), ("6.2", hung, "")]).unwrap();
        assert_eq!(found, "perftest.version: perftest is 5.6 for far:1 and 6.2 for near:1");
        assert!(cause([("6.2", STOPPED, ""), ("6.2", hung, "")]).unwrap().ends_with("did not finish within 9s"));
        let found = cause([("5.6", Exited(1), GONE), ("6.2", Exited(1), "Couldn't allocate MR")]).unwrap();
        assert!(found.starts_with(FindingId::RdmaMemlock.as_str()), "{found}");
        let refusal = "Current implementation is not compatible with versions older than 5.70";
        let found = cause([("6", Exited(1), GONE), ("6", Exited(1), refusal)]).unwrap();
        assert!(found.starts_with(FindingId::PerftestVersion.as_str()), "{found}");
    }
}
