//! The `nccl` probe, which checks an all-reduce over all GPUs and needs no compiler. This file is the parent's side,
//! and [`sweep`] is the child's.

pub mod benchmark;
mod sweep;

use std::path::PathBuf;
use std::process::Command;

use super::child::RankEnv;
use super::failure::{self, ProbeResult};
use super::gpu::{self, CudaGpu};
use super::ranks::{Job, JobResult, LauncherKind, transport};
use super::session::file_in;
use super::{Probe, Session, cache, spawn};
use crate::stack::{Component, count};
use sweep::{ALGORITHM, LATENCY, SweepRequest};

pub use sweep::{BUS, serve};

const SONAME: &str = "libnccl.so.2";

/// Where the all-reduce runs.
#[derive(Clone, Copy)]
pub struct GpuLayout<'a> {
    pub gpus: usize,
    /// With a job there is one rank for each GPU. Without a job, one local process drives all the GPUs.
    pub job: Option<&'a Job<'a>>,
    /// Whether MIG limits the all-reduce to one instance on each node.
    mig: bool,
}

impl<'a> GpuLayout<'a> {
    /// Uses every GPU of these nodes, or `--np` of them. NCCL refuses two ranks on one GPU, so `--np` is capped.
    pub fn new(session: &Session, job: Option<&'a Job<'a>>, nodes: &[Vec<CudaGpu>]) -> Self {
        let (all, mig) = (nodes.len() * gpu::usable_per_node(nodes), gpu::has_mig(nodes));
        let gpus = match session.options.launch.np {
            // Slurm may show each task only its own GPU.
            Some(asked) if job.is_some_and(|job| job.kind == LauncherKind::Slurm) && !mig => asked,
            asked => asked.unwrap_or(all).min(all),
        };
        Self { gpus, job, mig }
    }
}

/// The library to load, or the reason why there is none. The bare soname is preferred, so that the loader picks the
/// copy that a user's program would get.
pub fn library(session: &Session) -> Result<PathBuf, String> {
    let install = session.install(Component::NCCL);
    let loads =
        session.facts.software.libraries.contains_key(SONAME) && (install.is_some() || session.environment.is_none());
    let path = if loads { Some(SONAME.into()) } else { install.and_then(|install| file_in(&install.lib, SONAME)) };
    path.ok_or_else(|| session.missing_reason(Component::NCCL))
}

pub fn verify(session: &Session, library: PathBuf, layout: GpuLayout) -> ProbeResult {
    let ranks = run(session, library, layout)?;
    ranks.check("an NCCL all-reduce")?;
    let (figures, transports) = (ranks.metrics(), transport::of_nccl(&ranks.log()));
    let figure = |name| figures.get(name).copied().unwrap_or_default();
    let rates = if layout.gpus == 1 {
        format!(" at {:.1} GB/s; with one GPU no link was tested", figure(ALGORITHM))
    } else {
        let (over, bus, algorithm) = (transport::over(&transports), figure(BUS), figure(ALGORITHM));
        format!("{over}: bus bandwidth {bus:.1} GB/s, algorithm {algorithm:.1}, 8 B in {:.0} µs", figure(LATENCY))
    };
    let (version, gpus) = (ranks.results.first().map_or("", |rank| &rank.text), count(layout.gpus, "GPU"));
    let mig = if layout.mig { " (NCCL cannot join MIG instances, so it got one a node)" } else { "" };
    let summary = format!("NCCL {version} summed 8 B to 128 MiB on {gpus}{}{rates}{mig}", ranks.node_count_text());
    let mut finding = ranks.passed("", summary, &transports);
    finding.details.insert("ranks".to_owned(), layout.gpus.into());
    finding.details.insert("sizes".to_owned(), sweep::sizes_in(&ranks.output, layout.gpus));
    Ok(transport::warn_of_tcp(&ranks, finding, &transports))
}

fn run<'a>(session: &'a Session, library: PathBuf, layout: GpuLayout<'a>) -> ProbeResult<JobResult<'a>> {
    let Some(job) = layout.job else {
        let request = SweepRequest { library, gpus: layout.gpus, rank_env: RankEnv::default(), rendezvous: None };
        let output = spawn::output(session, Probe::Nccl, &request, &transport::NCCL_SETTINGS)?;
        return Ok(JobResult::new(session, Probe::Nccl, output));
    };
    let scratch = failure::started(Probe::Nccl, cache::scratch(session))?;
    let request = SweepRequest { library, gpus: 1, rank_env: job.rank_env(), rendezvous: Some(scratch.path().into()) };
    let (program, arguments) = (cache::self_copy(session, Probe::Nccl)?, spawn::arguments(Probe::Nccl, &request)?);
    job.run(Probe::Nccl, layout.gpus, Command::new(&program.path).args(arguments).envs(transport::NCCL_SETTINGS))
}
