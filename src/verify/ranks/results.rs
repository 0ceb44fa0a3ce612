//! Parses the result line that each rank printed, and decides whether the job passed.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::process::Output;
use crate::stack::{Finding, Status, count};
use crate::verify::child::{FIGURE, RANK, marked};
use crate::verify::failure::{self, ProbeResult};
use crate::verify::{Probe, Session};

/// More ranks than this are counted instead of listed.
const LISTED: usize = 8;

pub struct RankResult {
    rank: usize,
    size: usize,
    pub host: String,
    pub status: Status,
    pub text: String,
}

impl RankResult {
    fn read(line: &str) -> Option<Self> {
        let mut words = line.splitn(5, ' ');
        Some(Self {
            rank: words.next()?.parse().ok()?,
            size: words.next()?.parse().ok()?,
            host: words.next()?.to_owned(),
            status: words.next()?.parse().ok()?,
            text: words.next().unwrap_or_default().to_owned(),
        })
    }
}

pub struct JobResult<'a> {
    pub(super) session: &'a Session<'a>,
    pub(super) probe: Probe,
    pub output: Output,
    /// The number of ranks that were requested.
    pub size: usize,
    pub(super) nodes: usize,
    /// The launcher's command line.
    pub(super) command: Option<String>,
    /// In the order of the ranks.
    pub results: Vec<RankResult>,
}

impl<'a> JobResult<'a> {
    /// The result of a single process that ran without a launcher.
    pub fn new(session: &'a Session<'a>, probe: Probe, output: Output) -> Self {
        let results = marked(&output, RANK).filter_map(RankResult::read).sorted_by_key(|result| result.rank).collect();
        Self { session, probe, output, size: 1, nodes: 1, command: None, results }
    }

    /// The job passes only if every requested rank reported once, saw the right job size, and found no error.
    pub fn check(&self, what: &str) -> ProbeResult<()> {
        let Some(mut finding) = self.find_failure(what) else { return Ok(()) };
        let is_silent = |rank: &usize| self.results.iter().all(|result| result.rank != *rank);
        let silent: Vec<String> = (0..self.size).filter(is_silent).map(|rank| rank.to_string()).collect();
        if let Some(command) = &self.command {
            finding.evidence.extend((!silent.is_empty()).then(|| format!("no answer from rank {}", listed(&silent))));
            finding.evidence.push(format!("command: {command}"));
        }
        Err(finding.into())
    }

    fn find_failure(&self, what: &str) -> Option<Finding> {
        let probe = self.probe;
        let failed = |summary: String| failure::with_output(self.session, probe, summary, &self.output);
        if let Some(RankResult { rank, host, text, .. }) = self.results.iter().find(|one| one.status == Status::Fail) {
            let location = self.command.as_ref().map(|_| format!(" in {} {rank} on {host}", noun(probe)));
            return Some(failed(format!("{what} failed{}: {text}", location.unwrap_or_default())));
        }
        if self.results.iter().any(|result| result.size != self.size) {
            let (asked, got) = (count(self.size, noun(probe)), self.rank_list());
            let fix = if probe == Probe::Nvshmem {
                "set NVSHMEM_BOOTSTRAP to what the launcher speaks: MPI under Open MPI, PMI under MPICH"
            } else {
                "use the mpirun of the MPI that mpicc links; for srun, set SLURM_MPI_TYPE to a PMI that this MPI has"
            };
            let summary = format!("{what} asked for {asked} and got {got}: they did not find each other");
            return Some(failed(summary).fix(fix));
        }
        if !self.output.end.success() || !self.results.iter().map(|result| result.rank).eq(0..self.size) {
            return Some(failure::of(self.session, probe, what, &self.output));
        }
        (self.hosts().len() < self.nodes).then(|| {
            let hosts = listed(&self.hosts().into_iter().collect::<Vec<_>>());
            probe.finding(Status::Fail, "", format!("{what} needed {} nodes, but ran on {hosts}", self.nodes))
        })
    }

    /// Lists the ranks that reported, as in `PE 0 of 2, PE 1 of 2`.
    pub fn rank_list(&self) -> String {
        let describe = |result: &RankResult| format!("{} {} of {}", noun(self.probe), result.rank, result.size);
        listed(&self.results.iter().map(describe).collect_vec())
    }

    pub fn hosts(&self) -> BTreeSet<&str> {
        self.results.iter().map(|result| result.host.as_str()).collect()
    }

    /// Text such as ` on 4 nodes`, which is empty for a single node.
    pub fn node_count_text(&self) -> String {
        let nodes = self.hosts().len();
        if nodes > 1 { format!(" on {nodes} nodes") } else { String::new() }
    }

    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let figure = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok().filter(|value: &f64| value.is_finite())?))
        };
        marked(&self.output, FIGURE).filter_map(figure).collect()
    }

    pub fn log(&self) -> String {
        format!("{}\n{}", self.output.stdout, self.output.stderr)
    }

    /// The finding for a job that passed, with its measurements and the host of each rank.
    pub fn passed(&self, subject: &str, summary: String, transports: &[String]) -> Finding {
        let probe = self.probe;
        let describe = |one: &RankResult| format!("{} {} of {} on {}", noun(probe), one.rank, one.size, one.host);
        let mut finding = Finding { measured: self.metrics(), ..probe.finding(Status::Ok, subject, summary) };
        if let Some(command) = &self.command {
            finding.evidence.extend(self.results.iter().map(describe).chain([format!("command: {command}")]));
        }
        finding.details.insert("ranks".to_owned(), self.size.into());
        finding.details.insert("nodes".to_owned(), self.hosts().len().into());
        finding.details.insert("transports".to_owned(), transports.into());
        finding
    }
}

fn noun(probe: Probe) -> &'static str {
    if probe == Probe::Nvshmem { "PE" } else { "rank" }
}

fn listed<T: std::borrow::Borrow<str>>(items: &[T]) -> String {
    match items.split_at_checked(LISTED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
