//! Whether adapters can reach GPU memory, by a peer-memory module or by DMA-BUF.

use crate::doctor::context::CheckContext;
use crate::doctor::settings::{assignment, change};
use crate::host::Topic;
use crate::host::rdma::Fabric;
use crate::stack::{Demand, Finding, FindingId, Key, Remedy, Status};

const ID: FindingId = FindingId::RdmaGpudirect;
/// The providers that are known to take a DMA-BUF.
const TAKE_DMA_BUF: [&str; 2] = ["mlx5", "efa"];

/// An NCCL setting, and the values with which it turns off a method of reaching GPU memory.
type OffSwitch = (&'static str, &'static [&'static str]);
const NEVER: OffSwitch = ("NCCL_NET_GDR_LEVEL", &["0", "LOC"]);
const NO_DMA_BUF: OffSwitch = ("NCCL_DMABUF_ENABLE", &["0"]);

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let required = cx.demands.contains(&Demand::Gpudirect);
    let finding = match why_impossible(cx) {
        Some(_) if !required => return None,
        Some(why) => Finding::skip(ID, "", format!("no GPUDirect RDMA: {why}")),
        None => match by_peer_memory(cx) {
            Some(finding) => unless_switched_off(cx, finding, &[NEVER]),
            None => unless_switched_off(cx, by_dma_buf(cx), &[NEVER, NO_DMA_BUF]),
        },
    };
    let no_port = [FindingId::RdmaModules, FindingId::RdmaNone, FindingId::RdmaPortDown, FindingId::RdmaSubnetManager];
    let no_verbs = (finding.status == Status::Skip).then_some(FindingId::RdmaLibrary);
    let mut finding =
        finding.may_follow_from(no_port.into_iter().filter(|_| cx.ports.rails.is_empty()).chain(no_verbs));
    if required && finding.status != Status::Ok {
        // Without a port, the finding about the ports stands for the requirement.
        finding = Finding { status: Status::Fail, is_required: !cx.ports.rails.is_empty(), ..finding };
    }
    Some(finding.rests_on(cx.unread(Topic::Adapters)))
}

fn unless_switched_off(cx: &CheckContext, finding: Finding, switches: &[OffSwitch]) -> Finding {
    let is_off = |(name, values): &OffSwitch| cx.setting(name).filter(|setting| values.contains(&setting.value.trim()));
    let setting = switches.iter().find_map(is_off).filter(|_| finding.status == Status::Ok);
    let Some(setting) = setting else { return finding };
    let summary =
        format!("{} keeps NCCL from {}, so its traffic goes through host memory", setting.name, finding.summary);
    Finding::warn(ID, setting.name, summary).evidence(assignment(setting)).fix(change(setting, None))
}

fn why_impossible(cx: &CheckContext) -> Option<&'static str> {
    let reasons = [
        (cx.ports.rails.is_empty(), "there is no active RDMA port"),
        (cx.node.gpus.is_empty(), "there is no GPU"),
        (cx.node.driver.is_none(), "the GPU driver is not loaded"),
        (cx.ports.rails.iter().all(|rail| rail.device.is_software()), "a software RDMA device can't reach GPU memory"),
    ];
    reasons.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// The matrix's objections to `peermem` or `dmabuf` on this node, the most pressing first.
fn verdicts(cx: &CheckContext, method: &str) -> Vec<Finding> {
    let mut stack = cx.facts.stack();
    stack.set_word(Key::Gpudirect, method);
    let mut verdicts = cx.matrix.judge(&stack, &cx.gpus);
    verdicts.retain(|verdict| verdict.id == ID && !matches!(verdict.status, Status::Ok | Status::Info));
    verdicts
}

fn by_peer_memory(cx: &CheckContext) -> Option<Finding> {
    let module = cx.rdma.peer_memory(cx.node)?;
    if let Some(verdict) = verdicts(cx, "peermem").into_iter().find(|verdict| verdict.status >= Status::Warn) {
        return Some(Finding { subject: String::new(), ..verdict });
    }
    let Some(library) = cx.rdma.blind_to_peer_memory.first() else {
        return Some(Finding::ok(ID, "", format!("GPUDirect RDMA by peer memory ({module})")));
    };
    let has_dma_buf = verdicts(cx, "dmabuf").is_empty();
    let (status, result) = if has_dma_buf { (Status::Info, ", and needs DMA-BUF") } else { (Status::Warn, "") };
    let summary = format!("{module} is loaded, but {} can't see it{result}", library.display());
    let seen = "it looks only under /sys/kernel/mm/memory_peers, which this kernel lacks";
    let fix = "use a newer release of that library, which also looks at /sys/module/nvidia_peermem";
    Some(Finding::new(status, ID, "", summary).evidence(seen).fix(fix))
}

fn by_dma_buf(cx: &CheckContext) -> Finding {
    let verdicts = verdicts(cx, "dmabuf");
    let unknown = |why: &str| Finding::skip(ID, "", format!("GPUDirect RDMA {why}"));
    let Some(first) = verdicts.first() else {
        let mut providers = cx.ports.rails.iter().filter_map(|rail| rail.device.provider());
        return match providers.find(|provider| !TAKE_DMA_BUF.contains(provider)) {
            Some(name) => unknown(&format!("not checked: {name} may lack DMA-BUF; `gpuenv verify gpudirect` tries it")),
            None => Finding::ok(ID, "", "GPUDirect RDMA by DMA-BUF"),
        };
    };
    if first.status == Status::Skip {
        return unknown(&first.summary);
    }
    if cx.node.modules.is_none() {
        return unknown("not checked: the list of loaded kernel modules can't be read");
    }
    if cx.ports.rails.iter().all(|rail| rail.port.fabric == Fabric::Efa) {
        return unknown("not checked: EFA's driver may reach GPU memory by itself; `gpuenv verify gpudirect` tries it");
    }
    let summary =
        "no GPUDirect RDMA: neither peer memory nor DMA-BUF is available, so traffic goes through host memory";
    let finding = Finding::warn(ID, "", summary).evidence("nvidia_peermem is not in /proc/modules");
    let reasons = verdicts.iter().map(|verdict| format!("{} ({})", verdict.summary, verdict.evidence.join("; ")));
    with_peer_memory_fixes(cx, Finding { cite: first.cite.clone(), ..finding.evidence_lines(reasons) })
}

fn with_peer_memory_fixes(cx: &CheckContext, mut finding: Finding) -> Finding {
    if let Some(build) = cx.rdma.ofed.as_ref().and_then(|ofed| ofed.default_build.as_ref())
        && let Some(kernel) = cx.node.os.kernel.as_deref()
        && build.file_name().is_some_and(|name| name.to_string_lossy().starts_with(char::is_numeric) && name != kernel)
    {
        finding = finding
            .evidence(format!("/usr/src/ofa_kernel/default points to {}, but the kernel is {kernel}", build.display()))
            .fix("build OFED for the running kernel, point that link at it, then rebuild the GPU driver's modules");
    }
    let finding = finding
        .fix("sudo modprobe nvidia_peermem && echo nvidia_peermem | sudo tee /etc/modules-load.d/nvidia-peermem.conf");
    match cx.rdma.ofed {
        Some(_) => finding.remedy(Remedy::Peermem),
        None => finding.fix("if that says `Invalid argument`, install DOCA-OFED and rebuild the GPU driver's modules"),
    }
}
