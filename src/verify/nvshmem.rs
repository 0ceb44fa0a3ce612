//! The `nvshmem` probe. The requested number of PEs put data around a ring from a kernel, and check what arrived.

use std::process::Command;

use super::Probe;
use super::cache::Program;
use super::failure::ProbeResult;
use super::gpu::{self, CudaGpu};
use super::mpi::RING;
use super::ranks::{Job, LauncherKind, is_multi_node, transport};
use super::session::title;
use crate::host::software::Install;
use crate::stack::{Component, Version};

const BOOTSTRAP: &str = "NVSHMEM_BOOTSTRAP";
const DISABLE_NCCL: &str = "NVSHMEM_DISABLE_NCCL";

/// The name and value of each variable that the probe must add, and who needs it. The finding names them, since real
/// jobs need them too. A value that the user has set is never overridden.
fn added_variables(job: &Job, nvshmem: &Install, shares_gpu: bool) -> Vec<[&'static str; 3]> {
    let (variables, mut added) = (job.session.variables, Vec::new());
    // NVSHMEM's own default is PMI, which Open MPI does not speak.
    let has_open_mpi = job.session.install(Component::OPENMPI).is_some();
    let under_open_mpi = job.kind == LauncherKind::OpenMpi || (job.kind == LauncherKind::Slurm && has_open_mpi);
    if under_open_mpi && !variables.keys().any(|name| name.starts_with(BOOTSTRAP)) {
        added.push([BOOTSTRAP, "MPI", "your jobs need too"]);
    }
    // NCCL refuses two ranks on one GPU. From 2.11 on, NVSHMEM detects that case and avoids NCCL by itself.
    if shares_gpu && nvshmem.version < Version::from_fields(&[2, 11]) && !variables.contains_key(DISABLE_NCCL) {
        added.push([DISABLE_NCCL, "1", "this release needs where PEs share a GPU"]);
    }
    added
}

pub fn verify(job: &Job, nvshmem: &Install, program: &Program, nodes: &[Vec<CudaGpu>]) -> ProbeResult {
    let session = job.session;
    let one_a_node = gpu::has_mig(nodes) && session.options.launch.np.is_none();
    let size = if one_a_node { job.nodes() } else { job.ring_size() };
    let added = added_variables(job, nvshmem, size.div_ceil(job.nodes()) > gpu::usable_per_node(nodes));
    let mut command = Command::new(&program.path);
    command.envs(added.iter().map(|[name, value, _]| (name, value)));
    command.envs(transport::NVSHMEM_SETTINGS.into_iter().filter(|_| is_multi_node(session)));
    let ranks = job.run(Probe::Nvshmem, size, command.arg("put"))?;
    ranks.check(&format!("a put with {}", title(nvshmem)))?;

    let said = |word: &str| ranks.results.iter().any(|rank| rank.text.contains(word));
    let mapped = said("mapped").then(|| "P2P".to_owned());
    let remote = said("remote").then(|| transport::of_nvshmem(&ranks.log()));
    let transports = Vec::from_iter(mapped.into_iter().chain(remote));
    let how = match ranks.metrics().get(RING) {
        Some(rate) => format!("{} at {rate:.1} GB/s", transport::over(&transports)),
        None if ranks.hosts().len() > 1 => transport::over(&transports),
        None if ranks.size > 1 => ", sharing a GPU".to_owned(),
        None => ", so no link was tested".to_owned(),
    };
    let notes = added.iter().map(|[name, value, needed_by]| format!("with {name}={value}, which {needed_by}"));
    let mig = one_a_node.then(|| "MIG instances cannot share memory, so it got one a node".to_owned());
    let notes: Vec<String> = notes.chain(mig).collect();
    let note = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    let pes = ranks.rank_list();
    let summary = format!("{} put data around {pes}{}{how}{note}", title(nvshmem), ranks.node_count_text());
    Ok(ranks.passed("", summary, &transports))
}
