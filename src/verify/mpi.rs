//! The `mpi` probe. The ranks pass a checked message around a ring in host memory, and again in GPU memory if the MPI
//! may be CUDA-aware.

use std::process::Command;

use super::cache::{ProbeBuild, Program};
use super::failure::ProbeResult;
use super::ranks::{Job, transport};
use super::session::title;
use super::{Probe, Session};
use crate::stack::{Component, Finding, Status, count};

pub const RANK_HEADER: (&str, &str) = ("rank.h", include_str!("programs/rank.h"));
pub const RING: &str = "ring_gb_s";
pub const GPU_BUFFER: &str = "GPU buffer";

const SOURCES: [(&str, &str); 2] = [("mpi.c", include_str!("programs/mpi.c")), RANK_HEADER];

/// Describes how to build the probe program. The error says why it cannot be built.
pub fn build<'a>(session: &'a Session) -> Result<ProbeBuild<'a>, String> {
    let mpi = session.mpi();
    if let Some(mpi) = mpi.filter(|mpi| !mpi.complete && !mpi.in_store) {
        return Err(session.incomplete_reason(mpi, "lacks the files to build with"));
    }
    // An MPI that gpuenv does not recognise is still tested if it has an mpicc.
    let compiler = session.tool("mpicc", mpi).filter(|_| mpi.is_some() || session.environment.is_none());
    let compiler = compiler.ok_or_else(|| {
        mpi.map_or(session.missing_reason(Component::OPENMPI), |mpi| session.incomplete_reason(mpi, "has no mpicc"))
    })?;
    let arguments = ["mpi.c", "-O1", "-ldl", "-lrt"].map(str::to_owned).into();
    let against = mpi.into_iter().collect();
    Ok(ProbeBuild { name: "mpi", sources: &SOURCES, compiler, needs_cxx: false, arguments, against })
}

pub fn may_be_cuda_aware(session: &Session) -> bool {
    session.mpi().is_some_and(|mpi| mpi.cuda_aware != Some(false))
}

pub fn verify_host_memory(job: &Job, program: &Program) -> ProbeResult {
    let mut finding = ring(job, program, None, "", "message")?;
    if job.session.mpi().is_some_and(|mpi| mpi.cuda_aware == Some(false)) {
        finding.summary += "; it is not CUDA-aware, so no GPU buffer was sent";
    }
    Ok(finding)
}

pub fn verify_gpu_memory(job: &Job, program: &Program) -> Finding {
    let failed = |finding: Box<Finding>| Finding { subject: GPU_BUFFER.to_owned(), ..*finding };
    ring(job, program, Some("gpu"), GPU_BUFFER, GPU_BUFFER).unwrap_or_else(failed)
}

fn ring(job: &Job, program: &Program, mode: Option<&str>, subject: &str, payload: &str) -> ProbeResult {
    let name = job.session.mpi().map_or("MPI".to_owned(), title);
    let mut command = Command::new(&program.path);
    let ranks = job.run(Probe::Mpi, job.ring_size(), command.args(mode).envs(transport::MPI_SETTINGS))?;
    ranks.check(&format!("passing a {payload} with {name}"))?;
    if let Some(rank) = ranks.results.iter().find(|rank| rank.status == Status::Skip) {
        return Ok(Probe::Mpi.finding(Status::Skip, subject, format!("{name} was sent no {payload}: {}", rank.text)));
    }
    let transports = transport::of_mpi(&ranks.log());
    let how = match ranks.metrics().get(RING) {
        Some(rate) => format!("{} at {rate:.1} GB/s", transport::over(&transports)),
        None => ", so no link was tested".to_owned(),
    };
    let summary =
        format!("{name} passed a {payload} around {}{}{how}", count(ranks.size, "rank"), ranks.node_count_text());
    Ok(transport::warn_of_tcp(&ranks, ranks.passed(subject, summary, &transports), &transports))
}
