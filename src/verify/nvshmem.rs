//! The probe `nvshmem`: as many PEs as were asked for put checked data around a ring, from a kernel.

use super::cache::Program;
use super::gpu::{self, Gpu};
use super::mpi::RING;
use super::ranks::{Job, is_spread, transport};
use super::session::title;
use super::{Probe, failure};
use crate::host::software::Install;
use crate::stack::{Component, Finding, Version};

const BOOTSTRAP: &str = "NVSHMEM_BOOTSTRAP";
const DISABLE_NCCL: &str = "NVSHMEM_DISABLE_NCCL";

/// A variable that the probe sets because the user has not. Its finding names it, since jobs need it as well.
struct Setting {
    name: &'static str,
    value: &'static str,
    needed_by: &'static str,
}

/// A choice of the user's is tested as it is.
fn settings(job: &Job, nvshmem: &Install, shares_gpu: bool) -> Vec<Setting> {
    let variables = job.session.variables;
    // NVSHMEM's own default is PMI, which Open MPI does not speak.
    let under_open_mpi = job.is_open_mpi() || (job.is_slurm() && job.session.install(Component::OPENMPI).is_some());
    let bootstrap = (under_open_mpi && !variables.keys().any(|name| name.starts_with(BOOTSTRAP))).then_some(Setting {
        name: BOOTSTRAP,
        value: "MPI",
        needed_by: "your jobs need too",
    });
    // NCCL refuses two ranks on one GPU. From 2.11, NVSHMEM sees that by itself and does without NCCL.
    let insists_on_nccl = nvshmem.version < Version::from_fields(&[2, 11]);
    let no_nccl = (shares_gpu && insists_on_nccl && !variables.contains_key(DISABLE_NCCL)).then_some(Setting {
        name: DISABLE_NCCL,
        value: "1",
        needed_by: "this release needs where PEs share a GPU",
    });
    bootstrap.into_iter().chain(no_nccl).collect()
}

pub fn verify(job: &Job, nvshmem: &Install, program: &Program, nodes: &[Vec<Gpu>]) -> Result<Finding, Box<Finding>> {
    let session = job.session;
    let one_a_node = gpu::has_mig(nodes) && session.options.launch.np.is_none();
    let size = if one_a_node { job.nodes() } else { job.ring_size() };
    let needed = settings(job, nvshmem, size.div_ceil(job.nodes()) > gpu::joinable(nodes));
    let mut settings: Vec<(&str, &str)> = needed.iter().map(|setting| (setting.name, setting.value)).collect();
    settings.extend(transport::NVSHMEM_SETTINGS.iter().filter(|_| is_spread(session)));
    let ranks =
        job.run(size, &program.path, &["put"], &settings).map_err(|error| failure::to_start(Probe::Nvshmem, &error))?;
    ranks.check(Probe::Nvshmem, &format!("a put with {}", title(nvshmem)))?;

    let said = |word: &str| ranks.answers().any(|answer| answer.contains(word));
    let mapped = said("mapped").then(|| "P2P".to_owned());
    let transports =
        Vec::from_iter(mapped.into_iter().chain(said("remote").then(|| transport::of_nvshmem(&ranks.log()))));
    let how = match ranks.figures().get(RING) {
        Some(rate) => format!("{} at {rate:.1} GB/s", transport::over(&transports)),
        None if ranks.hosts().len() > 1 => transport::over(&transports),
        None if ranks.size > 1 => ", sharing a GPU".to_owned(),
        None => ", so no link was tested".to_owned(),
    };
    let notes =
        needed.iter().map(|Setting { name, value, needed_by }| format!("with {name}={value}, which {needed_by}"));
    let mig = one_a_node.then(|| "MIG instances cannot share memory, so it got one a node".to_owned());
    let notes: Vec<String> = notes.chain(mig).collect();
    let note = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    let pes = ranks.roll(Probe::Nvshmem);
    let summary = format!("{} put data around {pes}{}{how}{note}", title(nvshmem), ranks.spread());
    Ok(ranks.passed(Probe::Nvshmem, "", summary, &transports))
}
