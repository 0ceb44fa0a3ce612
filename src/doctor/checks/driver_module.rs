//! Whether NVIDIA's kernel module has the GPUs and, if the module is not loaded, why not.

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{
    LIBCUDA, NVML, install_driver, prebuilt_module, unsupported_display_card, with_build_steps,
};
use crate::host::Topic;
use crate::host::node::{Platform, driver_libraries};
use crate::process::quote;
use crate::stack::{Finding, FindingId, Remedy, Status};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let mut findings = Vec::from_iter(taken(cx));
    if cx.node.os.platform == Platform::Linux && !cx.node.is_driver_loaded() {
        findings.push(not_loaded(cx, !findings.is_empty()).rests_on(cx.unread(Topic::Driver)));
    }
    findings
}

fn fail(id: FindingId, summary: impl Into<String>) -> Finding {
    Finding::fail(id, "nvidia", summary)
}

/// GPUs that another kernel driver owns.
fn taken(cx: &CheckContext) -> Option<Finding> {
    let node = cx.node;
    let wanted = node.gpus.iter().filter(|gpu| unsupported_display_card(cx.facts, cx.matrix, gpu).is_none());
    let devices = wanted.filter_map(|gpu| node.pci_device(gpu.slot.as_ref()?));
    let owned = devices.filter_map(|gpu| Some((gpu, gpu.driver.as_deref()?)));
    let taken: Vec<_> = owned.filter(|(_, owner)| *owner != "nvidia").collect();
    let (worst, owner) = taken.iter().min_by_key(|(gpu, _)| gpu.is_passed_through())?;
    let finding = fail(FindingId::DriverNouveau, format!("{owner} owns the GPU, so NVIDIA's driver cannot take it"))
        .evidence_lines(taken.iter().map(|(gpu, owner)| format!("{}/driver: {owner}", gpu.dir().display())));
    Some(if !worst.is_passed_through() {
        let file = quote(&format!("/etc/modprobe.d/blacklist-{owner}.conf"));
        let module = quote(&owner.to_lowercase().replace("novacore", "nova_core"));
        let finding = finding.fix(format!("echo blacklist {module} | sudo tee {file}"));
        finding.fix(format!("{} && sudo reboot", node.os.initramfs_command())).remedy(Remedy::driver())
    } else if taken.len() < node.gpus.len() {
        let summary = format!("{owner} keeps {} of the GPUs for guests", taken.len());
        Finding { status: Status::Info, summary, ..finding }
    } else {
        finding.fix(format!("unless it is meant for a guest, take its id out of {owner}'s options and reboot"))
    })
}

fn not_loaded(cx: &CheckContext, some_are_taken: bool) -> Finding {
    let (facts, node) = (cx.facts, cx.node);
    let has_libraries = driver_libraries(&facts.software).next().is_some();
    let has_modules = node.kernels.iter().any(|kernel| kernel.nvidia.is_some());
    let not_loaded = fail(FindingId::DriverNotLoaded, "the NVIDIA kernel module is not loaded");
    let bound = node.pci.iter().filter(|device| device.is_gpu() && device.driver.is_some());
    if some_are_taken && bound.count() >= node.gpus.len() {
        not_loaded.fix("take the GPUs from the driver that owns them, then reboot")
    } else if node.gpus.iter().all(|gpu| gpu.lost) {
        not_loaded.fix("power-cycle the node").may_follow_from([FindingId::GpuLost])
    } else if node.os.container {
        not_loaded.fix("run gpuenv doctor on the host: a container cannot load it")
    } else if !has_modules && !has_libraries {
        let missing = fail(FindingId::DriverMissing, "there is an NVIDIA GPU and no driver for it")
            .evidence("no kernel has an nvidia module, and the loader finds no libcuda.so.1 of a driver")
            .fix(install_driver(node, cx.matrix))
            .remedy(Remedy::driver());
        missing.rests_on(facts.unread(&[Topic::Driver, Topic::Kernels]).or(facts.unread_library(&[LIBCUDA, NVML])))
    } else if node.module_file().is_none() && !node.kernels.is_empty() {
        let running = node.os.kernel.as_deref().unwrap_or("$(uname -r)");
        let finding = fail(FindingId::DriverNoModule, format!("the running kernel, {running}, has no NVIDIA module"));
        let mut finding = with_build_steps(finding, cx, running, node.running_kernel());
        // A stale DKMS directory would stop an installation too, and a node with prebuilt modules should keep to them.
        let is_installable = node.nvidia.stale_dkms.is_empty() && prebuilt_module(node, running).is_none();
        finding.remedy = is_installable.then(Remedy::driver);
        finding.rests_on(cx.unread(Topic::Driver).or(cx.unread(Topic::Kernels)))
    } else if let Some(enforced) = &node.os.signatures_enforced {
        let summary = "the NVIDIA module is not loaded, and the kernel takes only modules signed by an enrolled key";
        fail(FindingId::DriverSecureBoot, summary)
            .evidence(enforced)
            .fix("confirm it: `sudo modprobe nvidia` says that the key was rejected")
            .fix("enrol the key that signed it (sudo mokutil --import KEY) and reboot; or turn Secure Boot off")
    } else {
        let on_disk = node.module_file().map(|module| format!("{} is there", module.path.display()));
        let finding = not_loaded.evidence_lines(on_disk).fix("sudo modprobe nvidia");
        finding.fix("if that fails, read why: sudo dmesg | grep NVRM")
    }
}
