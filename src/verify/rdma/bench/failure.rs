//! What a failed perftest printed, as a finding that names the cause.

use super::End;
use super::pair::STOPPED;
use super::test::Test;
use crate::process::{self, Output};
use crate::stack::{Finding, FindingId, Status};
use crate::verify::rdma::causes::Causes;

/// One end's run.
pub(super) struct Ran<'a> {
    pub end: &'a End,
    /// `None` on a host of which nothing is known.
    pub causes: Option<&'a Causes<'a>>,
    pub output: Output,
}

/// From a cause of one end's own down to what only says that the other end has gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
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

const MESSAGES: [(&str, Kind); 20] = [
    ("not compatible with versions older than", Kind::Version),
    ("Port number", Kind::PortDown),
    ("IB device", Kind::NoDevice),
    ("Did not detect devices", Kind::NoDevice),
    ("Couldn't get context for the device", Kind::NoDevice),
    ("Couldn't allocate MR", Kind::Registration),
    ("Couldn't create CQ", Kind::Registration),
    ("Couldn't listen to port", Kind::PortTaken),
    ("Incompatibility issue with GID types", Kind::Gid),
    ("Unable to Connect the HCA's through the link", Kind::Gid),
    ("Completion with error", Kind::Transfer),
    ("Couldn't connect to", Kind::NoServer),
    ("Unexpected CM event bl blka 8", Kind::NoServer),
    ("Unable to perform rdma_client function", Kind::NoRoute),
    ("Couldn't read remote address", Kind::PeerGone),
    ("Failed to exchange", Kind::PeerGone),
    ("Unable to read from socket", Kind::PeerGone),
    ("Unable to read to socket", Kind::PeerGone),
    ("Unable to write to socket", Kind::PeerGone),
    ("Failed to sync between server and client", Kind::PeerGone),
];

pub(super) fn printed(output: &Output, text: &str) -> bool {
    output.stderr.contains(text) || output.stdout.contains(text)
}

fn kind_of(output: &Output) -> Kind {
    let said = MESSAGES.iter().find(|(text, _)| printed(output, text));
    match (said, output.end) {
        (Some((_, kind)), _) => *kind,
        (None, process::End::TimedOut(_)) => Kind::Hung,
        (None, STOPPED) => Kind::PeerGone,
        _ => Kind::Unknown,
    }
}

pub(super) fn found_no_server(output: &Output) -> bool {
    !output.end.success() && kind_of(output) == Kind::NoServer
}

/// The one cause behind the ends that failed. `server` is where the client looked for the server.
pub(super) fn explain(runs: &[Ran], test: &Test, server: Option<&str>) -> Option<Finding> {
    let failed = runs.iter().filter(|ran| !ran.output.end.success());
    let (kind, ran) = failed.map(|ran| (kind_of(&ran.output), ran)).min_by_key(|(kind, _)| *kind)?;
    let differing = unequal_versions(runs).filter(|_| matches!(kind, Kind::Version | Kind::Hung | Kind::PeerGone));
    let mut finding = differing.unwrap_or_else(|| describe(kind, ran, test, server));
    finding.evidence.extend(last_words(&ran.output));
    Some(Finding { status: Status::Fail, ..finding })
}

/// A warning where both versions are known and differ.
pub(super) fn unequal_versions(runs: &[Ran]) -> Option<Finding> {
    let [one, other] = runs else { return None };
    let versions = one.end.perftest.as_ref().zip(other.end.perftest.as_ref()).filter(|(a, b)| a != b)?;
    let summary =
        format!("perftest is {} for {} and {} for {}", versions.0, one.end.name(), versions.1, other.end.name());
    Some(
        Finding::new(Status::Warn, FindingId::PerftestVersion, "", summary)
            .fix("install the same perftest on both hosts"),
    )
}

fn describe(kind: Kind, ran: &Ran, test: &Test, server: Option<&str>) -> Finding {
    let (name, program) = (ran.end.name(), test.program());
    let fail = |id, summary: String| Finding::new(Status::Fail, id, &name, summary);
    let diagnosed = |ids: &[FindingId]| {
        let cause = ran.causes?.first(ids)?;
        Some(Finding {
            summary: format!("{program} failed on {name}: {}", cause.summary),
            subject: name.clone(),
            ..cause.clone()
        })
    };
    match kind {
        Kind::Version => fail(FindingId::PerftestVersion, "the other end's perftest is too old for this one".into())
            .fix(format!("install the same perftest on both hosts; `{program} --version` shows it")),
        Kind::PortDown => fail(FindingId::RdmaPortDown, format!("{name} is not active"))
            .fix("`gpuenv rdma` there shows the active ports"),
        Kind::NoDevice => diagnosed(&[
            FindingId::RdmaModules,
            FindingId::RdmaDeviceNodes,
            FindingId::RdmaLibrary,
            FindingId::RdmaProvider,
        ])
        .unwrap_or_else(|| {
            fail(FindingId::PerftestDevice, format!("perftest can't open {name}"))
                .fix("name that host's port with --device or --peer-device")
        }),
        Kind::Registration if test.gpu.is_some() => diagnosed(&[FindingId::RdmaMemlock, FindingId::RdmaGpudirect])
            .unwrap_or_else(|| {
                fail(FindingId::RdmaGpudirect, format!("{name} can't register GPU memory"))
                    .fix("`gpuenv verify gpudirect` there says why")
            }),
        Kind::Registration => diagnosed(&[FindingId::RdmaMemlock]).unwrap_or_else(|| {
            fail(
                FindingId::RdmaMemlock,
                format!("{name} can't register its buffer, which a limit on locked memory usually causes"),
            )
            .fix("raise `ulimit -l` there to unlimited, or choose a smaller --size")
        }),
        Kind::PortTaken => fail(FindingId::PerftestFailed, format!("the TCP port of the server on {name} is taken"))
            .fix("choose another with --port, on both ends"),
        Kind::Gid => fail(FindingId::RdmaGid, format!("{name} can't address the other end")).fix(
            "both ports must be of one fabric, and on RoCE use one IP version; compare `gpuenv rdma` on both hosts",
        ),
        Kind::NoRoute => fail(
            FindingId::PerftestAddress,
            format!("rdma_cm finds no RDMA path to {}", server.unwrap_or("the server")),
        )
        .fix("with --rdma-cm, give the address of the other end's RDMA port, which `gpuenv rdma` there shows"),
        Kind::Transfer => fail(
            FindingId::RdmaUnreachable,
            format!("the two ends met, but the data from {name} did not arrive"),
        )
        .fix(
            "choose ports on one rail with --device, and compare the GID index and MTU in `gpuenv rdma` on both hosts",
        ),
        Kind::NoServer => fail(
            FindingId::PerftestServer,
            format!("no perftest server answers at {}", server.unwrap_or("the other end")),
        )
        .fix("start `gpuenv rdma bench --server` there with the same options, or add --ssh")
        .fix("if it is running, let that port through the firewall"),
        Kind::Hung if server.is_none() => {
            fail(FindingId::PerftestServer, format!("the server on {name} {}", ran.output.end)).fix(
                "start `gpuenv rdma bench --to THIS_HOST` on the other host with the same options, or raise --timeout",
            )
        }
        Kind::Hung => fail(FindingId::PerftestFailed, format!("{program} on {name} {}", ran.output.end))
            .fix("give both ends the same options and check that their ports reach each other, or raise --timeout"),
        Kind::PeerGone => {
            fail(FindingId::PerftestFailed, "the other end stopped before the test was done".into()).fix(format!(
                "read its output for the cause; both ends need the same options and the same `{program} --version`"
            ))
        }
        Kind::Unknown => fail(FindingId::PerftestFailed, format!("{program} on {name} {}", ran.output.end)),
    }
}

/// Through a terminal, as with ssh, errors come on standard output.
pub(super) fn last_words(output: &Output) -> Vec<String> {
    let text = if output.stderr.trim().is_empty() { &output.stdout } else { &output.stderr };
    let lines = text.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic));
    let mut last: Vec<String> = lines.rev().take(4).map(|line| format!("perftest: {line}")).collect();
    last.reverse();
    last
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::End::{Exited, TimedOut};

    const GONE: &str = "ethernet_read_keys: Couldn't read remote address";

    /// The id and summary for a server on `far` and a client on `near`, each with its version, end and words.
    fn cause(runs: [(&str, process::End, &str); 2]) -> Option<String> {
        let named = |name, version: &str| End { perftest: Some(version.into()), ..End::named(name) };
        let ends = [named("far", runs[0].0), named("near", runs[1].0)];
        let output = |(_, end, words): (&str, _, &str)| Output { end, stdout: String::new(), stderr: words.into() };
        let runs: Vec<Ran> =
            ends.iter().zip(runs).map(|(end, run)| Ran { end, causes: None, output: output(run) }).collect();
        explain(&runs, &Test::default(), Some("node2")).map(|finding| format!("{}: {}", finding.id, finding.summary))
    }

    #[test]
    fn the_end_with_a_cause_of_its_own_is_the_one_named() {
        let (gone, no_memory) = (("6", Exited(1), GONE), ("6", Exited(1), "Couldn't allocate MR"));
        assert!(cause([gone, no_memory]).unwrap().starts_with("rdma.memlock: near:1 can't register"));
        assert!(cause([no_memory, gone]).unwrap().starts_with("rdma.memlock: far:1 can't register"));
        let (down, refused) =
            (("6", Exited(1), " Port number 1 state is Down"), ("6", Exited(1), "Couldn't connect to a:1"));
        assert_eq!(cause([down, refused]).unwrap(), "rdma.port-down: far:1 is not active");
        assert!(cause([("6", STOPPED, ""), refused]).unwrap().starts_with(FindingId::PerftestServer.as_str()));
        assert!(
            cause([gone, ("6", Exited(1), " Completion with error at client")])
                .unwrap()
                .starts_with(FindingId::RdmaUnreachable.as_str())
        );
        assert_eq!(cause([("6", Exited(0), ""), ("6", Exited(0), "")]), None);
    }

    #[test]
    fn unequal_versions_are_blamed_only_where_nothing_else_is_known() {
        let hung = TimedOut(std::time::Duration::from_secs(9));
        assert_eq!(
            cause([("5.6", STOPPED, ""), ("6.2", hung, "")]).unwrap(),
            "perftest.version: perftest is 5.6 for far:1 and 6.2 for near:1"
        );
        assert!(cause([("6.2", STOPPED, ""), ("6.2", hung, "")]).unwrap().ends_with("did not finish within 9s"));
        assert!(
            cause([("5.6", Exited(1), GONE), ("6.2", Exited(1), "Couldn't allocate MR")])
                .unwrap()
                .starts_with(FindingId::RdmaMemlock.as_str())
        );
        let refusal = "Current implementation is not compatible with versions older than 5.70";
        assert!(
            cause([("6", Exited(1), GONE), ("6", Exited(1), refusal)])
                .unwrap()
                .starts_with(FindingId::PerftestVersion.as_str())
        );
    }
}
