//! Whether adapters can reach GPU memory, by a peer-memory module or by DMA-BUF.

use super::{Scene, change, failed, spelled};
use crate::host::rdma::Fabric;
use crate::matrix::Matrix;
use crate::stack::{Demand, Finding, FindingId, Key, Status};

const ID: FindingId = FindingId::RdmaGpudirect;
/// The providers that are known to take a DMA-BUF.
const TAKE_DMA_BUF: [&str; 2] = ["mlx5", "efa"];

/// A setting of NCCL's, and the values with which it turns a way to GPU memory off.
type Switch = (&'static str, &'static [&'static str]);
const NEVER: Switch = ("NCCL_NET_GDR_LEVEL", &["0", "LOC"]);
const NO_DMA_BUF: Switch = ("NCCL_DMABUF_ENABLE", &["0"]);

pub(super) fn findings(scene: &Scene, matrix: &Matrix, demands: &[Demand], found: &[Finding]) -> Option<Finding> {
    let required = demands.contains(&Demand::Gpudirect);
    let finding = match obstacle(scene) {
        Some(_) if !required => return None,
        Some(why) => Finding::new(Status::Skip, ID, "", format!("no GPUDirect RDMA: {why}")),
        None => match by_peer_memory(scene, matrix) {
            Some(finding) => unless_switched_off(scene, finding, &[NEVER]),
            None => unless_switched_off(scene, by_dma_buf(scene, matrix), &[NEVER, NO_DMA_BUF]),
        },
    };
    let causes = [FindingId::RdmaModules, FindingId::RdmaNone, FindingId::RdmaPortDown, FindingId::RdmaSubnetManager];
    let no_verbs = || failed(found, &[FindingId::RdmaLibrary]).filter(|_| finding.status == Status::Skip);
    Some(match failed(found, &causes).filter(|_| scene.rails.is_empty()).or_else(no_verbs) {
        Some(cause) => finding.follows_from(cause),
        None if required && finding.status != Status::Ok => Finding { status: Status::Fail, ..finding },
        None => finding,
    })
}

fn unless_switched_off(scene: &Scene, finding: Finding, switches: &[Switch]) -> Finding {
    let is_off = |(name, values): &Switch| {
        scene.setting(name).filter(|setting| values.iter().any(|off| off.eq_ignore_ascii_case(setting.value.trim())))
    };
    let Some(setting) = switches.iter().find_map(is_off).filter(|_| finding.status == Status::Ok) else {
        return finding;
    };
    let summary =
        format!("{} keeps NCCL from {}, so its traffic goes through host memory", setting.name, finding.summary);
    Finding::new(Status::Warn, ID, setting.name, summary).evidence(spelled(setting)).fix(change(setting, None))
}

fn obstacle(scene: &Scene) -> Option<&'static str> {
    let node = &scene.facts.node;
    let obstacles = [
        (scene.rails.is_empty(), "there is no active RDMA port"),
        (node.gpus.is_empty(), "there is no GPU"),
        (node.driver.is_none(), "the GPU driver is not loaded"),
        (scene.rails.iter().all(|rail| rail.device.is_software()), "a software RDMA device can't reach GPU memory"),
    ];
    obstacles.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// What the matrix says of this way to GPU memory, the most pressing first.
fn verdicts(scene: &Scene, matrix: &Matrix, way: &str) -> Vec<Finding> {
    let mut stack = scene.facts.stack();
    stack.set_word(Key::Gpudirect, way);
    let mut verdicts = matrix.judge(&stack, &matrix.gpu_kinds(&scene.facts.node.gpu_ids()));
    verdicts.retain(|verdict| verdict.id == ID && !matches!(verdict.status, Status::Ok | Status::Info));
    verdicts
}

fn by_peer_memory(scene: &Scene, matrix: &Matrix) -> Option<Finding> {
    let module = scene.rdma.peer_memory(&scene.facts.node)?;
    if let Some(verdict) = verdicts(scene, matrix, "peermem").into_iter().find(|verdict| verdict.status >= Status::Warn)
    {
        return Some(Finding { subject: String::new(), ..verdict });
    }
    let Some(library) = scene.rdma.blind_to_peer_memory.first() else {
        return Some(Finding::new(Status::Ok, ID, "", format!("GPUDirect RDMA by peer memory ({module})")));
    };
    let has_dma_buf = verdicts(scene, matrix, "dmabuf").is_empty();
    let (status, result) = if has_dma_buf { (Status::Info, ", and needs DMA-BUF") } else { (Status::Warn, "") };
    let summary = format!("{module} is loaded, but {} can't see it{result}", library.display());
    let finding = Finding::new(status, ID, "", summary)
        .evidence("it looks only under /sys/kernel/mm/memory_peers, which this kernel lacks")
        .fix("use a newer release of that library, which also looks at /sys/module/nvidia_peermem");
    Some(finding)
}

fn by_dma_buf(scene: &Scene, matrix: &Matrix) -> Finding {
    let verdicts = verdicts(scene, matrix, "dmabuf");
    let unknown = |why: &str| Finding::new(Status::Skip, ID, "", format!("GPUDirect RDMA {why}"));
    let Some(first) = verdicts.first() else {
        let mut providers = scene.rails.iter().filter_map(|rail| rail.device.provider());
        return match providers.find(|provider| !TAKE_DMA_BUF.contains(provider)) {
            Some(other) => {
                unknown(&format!("not checked: {other} may lack DMA-BUF; `gpuenv verify gpudirect` tries it"))
            }
            None => Finding::new(Status::Ok, ID, "", "GPUDirect RDMA by DMA-BUF"),
        };
    };
    if first.status == Status::Skip {
        return unknown(&first.summary);
    }
    if scene.facts.node.modules.is_none() {
        return unknown("not checked: the list of loaded kernel modules can't be read");
    }
    if scene.rails.iter().all(|rail| rail.port.fabric == Fabric::Efa) {
        return unknown("not checked: EFA's driver may reach GPU memory by itself; `gpuenv verify gpudirect` tries it");
    }
    let summary =
        "no GPUDirect RDMA: neither peer memory nor DMA-BUF is available, so traffic goes through host memory";
    let mut finding = Finding::new(Status::Warn, ID, "", summary).evidence("nvidia_peermem is not in /proc/modules");
    finding
        .evidence
        .extend(verdicts.iter().map(|verdict| format!("{} ({})", verdict.summary, verdict.evidence.join("; "))));
    with_peer_memory_fixes(scene, Finding { cite: first.cite.clone(), ..finding })
}

fn with_peer_memory_fixes(scene: &Scene, finding: Finding) -> Finding {
    let build = scene.rdma.ofed.as_ref().and_then(|ofed| ofed.default_build.as_ref());
    let kernel = scene.facts.node.os.kernel.as_deref();
    let is_stale = |name: &str, kernel: &str| name.starts_with(char::is_numeric) && name != kernel;
    let stale = build
        .zip(kernel)
        .filter(|(build, kernel)| build.file_name().is_some_and(|name| is_stale(&name.to_string_lossy(), kernel)));
    let finding = match stale {
        Some((build, kernel)) => finding
            .evidence(format!("/usr/src/ofa_kernel/default points to {}, but the kernel is {kernel}", build.display()))
            .fix("build OFED for the running kernel, point that link at it, then rebuild the GPU driver's modules"),
        None => finding,
    };
    let finding = finding
        .fix("sudo modprobe nvidia_peermem && echo nvidia_peermem | sudo tee /etc/modules-load.d/nvidia-peermem.conf");
    match scene.rdma.ofed {
        Some(_) => finding,
        None => finding.fix("if that says `Invalid argument`, install DOCA-OFED and rebuild the GPU driver's modules"),
    }
}
