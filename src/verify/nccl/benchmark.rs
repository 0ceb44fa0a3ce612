//! `--nccl-tests`: runs nccl-tests' all_reduce_perf after the `nccl` probe, and parses its table into a finding.

use std::collections::BTreeSet;
use std::process::Command;

use super::GpuLayout;
use super::sweep::{ALGORITHM, BUS, LATENCY};
use crate::process::Output;
use crate::stack::{Component, Finding, Status, count};
use crate::verify::failure::{self, ProbeResult};
use crate::verify::{Probe, Session};

pub const SUBJECT: &str = "all_reduce_perf";
const SIZES: [&str; 6] = ["-b", "8", "-e", "128M", "-f", "4"];

pub fn verify(session: &Session, layout: GpuLayout) -> Finding {
    let finding = run(session, layout).map_or_else(|finding| *finding, |output| judge(session, &output, layout.gpus));
    Finding { subject: SUBJECT.to_owned(), ..finding }
}

fn run(session: &Session, layout: GpuLayout) -> ProbeResult<Output> {
    let tool = |name| session.tool(name, session.install(Component::NCCL_TESTS));
    let Some(program) = layout.job.and_then(|_| tool("all_reduce_perf_mpi")).or_else(|| tool(SUBJECT)) else {
        let reason = session.missing_reason(Component::NCCL_TESTS);
        return Err(Probe::Nccl.finding(Status::Skip, "", format!("{SUBJECT} was not run: {reason}")).into());
    };
    if let Some(job) = layout.job {
        return Ok(job.run(Probe::Nccl, layout.gpus, Command::new(program).args(SIZES))?.output);
    }
    failure::run(session, Probe::Nccl, session.command(program).args(SIZES).args(["-g", &layout.gpus.to_string()]))
}

fn judge(session: &Session, output: &Output, gpus: usize) -> Finding {
    let table = PerfTable::read(&output.stdout);
    let failed = |summary: String| failure::with_output(session, Probe::Nccl, summary, output);
    if let Some(wrong) = table.wrong.filter(|wrong| *wrong > 0) {
        return failed(format!("{SUBJECT} found {wrong} wrong values"));
    }
    let ends = table.rows.first().zip(table.rows.last()).filter(|_| output.end.success() && table.wrong.is_some());
    let Some((smallest, largest)) = ends else { return failure::of(session, Probe::Nccl, SUBJECT, output) };
    if table.ranks.len() != gpus {
        let joined = table.ranks.len();
        return failed(format!("{SUBJECT} should have joined {gpus} ranks but joined {joined}: each ran alone"))
            .fix("build nccl-tests with MPI=1, against the MPI of the launcher");
    }
    let rates = match gpus {
        1 => format!(" at {:.1} GB/s; with one GPU no link was tested", largest.algorithm),
        _ => format!(": bus bandwidth {:.1} GB/s, algorithm {:.1}", largest.bus, largest.algorithm),
    };
    let summary = format!("{SUBJECT} found no wrong value on {}{rates}", count(gpus, "GPU"));
    let mut finding = Probe::Nccl.finding(Status::Ok, "", summary);
    finding.measured.insert(ALGORITHM.to_owned(), largest.algorithm);
    if gpus > 1 {
        finding.measured.extend([(BUS.to_owned(), largest.bus), (LATENCY.to_owned(), smallest.time_us)]);
    }
    finding
}

/// The out-of-place results for one message size.
#[derive(Debug, PartialEq)]
struct PerfRow {
    time_us: f64,
    algorithm: f64,
    bus: f64,
}

struct PerfTable {
    ranks: BTreeSet<usize>,
    rows: Vec<PerfRow>,
    /// The number of wrong values, or `None` if the run ended before printing it.
    wrong: Option<u64>,
}

impl PerfTable {
    fn read(text: &str) -> Self {
        let after = |mark| text.lines().filter_map(move |line| line.split_once(mark)?.1.split_whitespace().next());
        Self {
            ranks: after(" Rank ").filter_map(|rank| rank.parse().ok()).collect(),
            rows: text.lines().filter_map(PerfRow::read).collect(),
            wrong: after("Out of bounds values :").filter_map(|count| count.parse().ok()).max(),
        }
    }
}

impl PerfRow {
    /// Skips a launcher's label, which ends in a colon. Columns are counted from the right, because releases differ in
    /// the ones on the left.
    fn read(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.rsplit(':').next()?.split_whitespace().collect();
        let [size, _count, "float", .., time, algorithm, bus, _, _, _, _, _] = words[..] else { return None };
        size.parse::<u64>().ok()?;
        let number = |word: &str| word.parse().ok().filter(|number: &f64| number.is_finite());
        Some(Self { time_us: number(time)?, algorithm: number(algorithm)?, bus: number(bus)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_old_new_and_labelled_rows_among_other_lines() {
        let table = PerfTable::read(
            "#  Rank  0 Group  0 Pid  7 on a device  0 [0x34] NVIDIA H100\n\
             #   Rank  1 Pid  8 on b device  0 [000f:01:00] NVIDIA H100\n\
             #  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
             a:7:7 [0] NCCL INFO Connected all rings\n\
                8   2  float  sum  21.5  0.00  0.00  0e+00  21.0  0.00  0.00  0e+00\n\
             [1,0]<stdout>:  1024  256  float  sum  -1  1e+06  184.20  322.36  N/A  5838.22  183.92  321.85  N/A\n\
             # Out of bounds values : 248 FAILED\n",
        );
        assert_eq!((table.ranks.len(), table.rows.len(), table.wrong), (2, 2, Some(248)));
        assert_eq!(table.rows[0].time_us, 21.5);
        assert_eq!(table.rows[1], PerfRow { time_us: 1e6, algorithm: 184.2, bus: 322.36 });
    }
}
