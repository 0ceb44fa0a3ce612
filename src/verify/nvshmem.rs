//! The `nvshmem` probe. The requested number of PEs put data around a ring from a kernel, and check what arrived.

use super::cache::Program;
use super::failure::ProbeResult;
use super::gpu::{self, CudaGpu};
use super::mpi::RING;
use super::ranks::{Job, is_multi_node, transport};
use super::session::title;
use super::{Probe, failure};
use crate::host::software::Install;
use crate::stack::{Component, Version};

const BOOTSTRAP: &str = "NVSHMEM_BOOTSTRAP";
const DISABLE_NCCL: &str = "NVSHMEM_DISABLE_NCCL";

/// A variable that the probe has to set because the user has not. The finding names it, since real jobs need it too.
struct AddedVariable {
    name: &'static str,
    value: &'static str,
    needed_by: &'static str,
}

/// The variables that the probe must add. A value that the user has set is never overridden.
fn settings(job: &Job, nvshmem: &Install, shares_gpu: bool) -> Vec<AddedVariable> {
    let variables = job.session.variables;
    // NVSHMEM's own default is PMI, which Open MPI does not speak.
    let under_open_mpi = job.is_open_mpi() || (job.is_slurm() && job.session.install(Component::OPENMPI).is_some());
    let bootstrap = (under_open_mpi && !variables.keys().any(|name| name.starts_with(BOOTSTRAP)))
        .then_some(AddedVariable { name: BOOTSTRAP, value: "MPI", needed_by: "your jobs need too" });
    // NCCL refuses two ranks on one GPU. From 2.11 on, NVSHMEM detects that case and avoids NCCL by itself.
    let insists_on_nccl = nvshmem.version < Version::from_fields(&[2, 11]);
    let no_nccl = (shares_gpu && insists_on_nccl && !variables.contains_key(DISABLE_NCCL)).then_some(AddedVariable {
        name: DISABLE_NCCL,
        value: "1",
        needed_by: "this release needs where PEs share a GPU",
    });
    bootstrap.into_iter().chain(no_nccl).collect()
}

pub fn verify(job: &Job, nvshmem: &Install, program: &Program, nodes: &[Vec<CudaGpu>]) -> ProbeResult {
    let session = job.session;
    let one_a_node = gpu::has_mig(nodes) && session.options.launch.np.is_none();
    let size = if one_a_node { job.nodes() } else { job.ring_size() };
    let needed = settings(job, nvshmem, size.div_ceil(job.nodes()) > gpu::usable_per_node(nodes));
    let mut settings: Vec<(&str, &str)> = needed.iter().map(|setting| (setting.name, setting.value)).collect();
    settings.extend(transport::NVSHMEM_SETTINGS.iter().filter(|_| is_multi_node(session)));
    let ranks = failure::started(Probe::Nvshmem, job.run(size, &program.path, &["put"], &settings))?;
    ranks.check(Probe::Nvshmem, &format!("a put with {}", title(nvshmem)))?;

    let said = |word: &str| ranks.texts().any(|answer| answer.contains(word));
    let mapped = said("mapped").then(|| "P2P".to_owned());
    let transports =
        Vec::from_iter(mapped.into_iter().chain(said("remote").then(|| transport::of_nvshmem(&ranks.log()))));
    let how = match ranks.metrics().get(RING) {
        Some(rate) => format!("{} at {rate:.1} GB/s", transport::over(&transports)),
        None if ranks.hosts().len() > 1 => transport::over(&transports),
        None if ranks.size > 1 => ", sharing a GPU".to_owned(),
        None => ", so no link was tested".to_owned(),
    };
    let notes =
        needed.iter().map(|AddedVariable { name, value, needed_by }| format!("with {name}={value}, which {needed_by}"));
    let mig = one_a_node.then(|| "MIG instances cannot share memory, so it got one a node".to_owned());
    let notes: Vec<String> = notes.chain(mig).collect();
    let note = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    let pes = ranks.rank_list(Probe::Nvshmem);
    let summary = format!("{} put data around {pes}{}{how}{note}", title(nvshmem), ranks.node_count_text());
    Ok(ranks.passed(Probe::Nvshmem, "", summary, &transports))
}
