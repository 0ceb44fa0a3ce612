//! The `nccl` probe, which checks an all-reduce over all GPUs and needs no compiler. This file is the parent's side,
//! and [`sweep`] is the child's.

pub mod benchmark;
mod sweep;

use std::io;
use std::path::PathBuf;

use super::failure::ProbeResult;
use super::gpu::{self, CudaGpu};
use super::ranks::{Job, JobResult, RankEnv, transport};
use super::session::file_in;
use super::{Probe, Session, cache, failure, spawn};
use crate::process;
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
            Some(asked) if job.is_some_and(Job::is_slurm) && !mig => asked,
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
    let ranks = failure::started(Probe::Nccl, run(session, library, layout))?;
    ranks.check(Probe::Nccl, "an NCCL all-reduce")?;
    let (figures, transports) = (ranks.metrics(), transport::of_nccl(&ranks.log()));
    let figure = |name| figures.get(name).copied().unwrap_or_default();
    let rates = if layout.gpus == 1 {
        format!(" at {:.1} GB/s; with one GPU no link was tested", figure(ALGORITHM))
    } else {
        let (over, bus, algorithm) = (transport::over(&transports), figure(BUS), figure(ALGORITHM));
        format!("{over}: bus bandwidth {bus:.1} GB/s, algorithm {algorithm:.1}, 8 B in {:.0} µs", figure(LATENCY))
    };
    let (version, gpus) = (ranks.texts().next().unwrap_or_default(), count(layout.gpus, "GPU"));
    let mig = if layout.mig { " (NCCL cannot join MIG instances, so it got one a node)" } else { "" };
    let summary = format!("NCCL {version} summed 8 B to 128 MiB on {gpus}{}{rates}{mig}", ranks.node_count_text());
    let mut finding = ranks.passed(Probe::Nccl, "", summary, &transports);
    finding.details.insert("ranks".to_owned(), layout.gpus.into());
    finding.details.insert("sizes".to_owned(), sweep::sizes_in(&ranks.output, layout.gpus));
    if ranks.hosts().len() > 1 {
        transport::warn_of_tcp(session, &mut finding, &transports, &ranks.log());
    }
    Ok(finding)
}

fn run<'a>(session: &'a Session, library: PathBuf, layout: GpuLayout<'a>) -> io::Result<JobResult<'a>> {
    let Some(job) = layout.job else {
        let request = SweepRequest { library, gpus: layout.gpus, rank_env: RankEnv::default(), rendezvous: None };
        let mut command = spawn::command(session, Probe::Nccl, &request)?;
        let output = process::run(command.envs(transport::NCCL_SETTINGS), session.options.timeout)?;
        return Ok(JobResult::new(session, output, 1, 1));
    };
    let rendezvous = cache::scratch(session)?;
    let request =
        SweepRequest { library, gpus: 1, rank_env: job.rank_env(), rendezvous: Some(rendezvous.path().to_owned()) };
    job.run_self(Probe::Nccl, layout.gpus, &request, &transport::NCCL_SETTINGS)
}
