//! Why the driver is not loaded, or will not be after the next boot.

use std::path::Path;

use super::{commands, devices, display, mismatch};
use crate::doctor::unread::rests_on;
use crate::host::loader::LoadError;
use crate::host::node::{Kernel, Node, PciDevice, Platform, driver_libraries};
use crate::host::{Facts, Topic};
use crate::matrix::Matrix;
use crate::process::quote;
use crate::stack::{Component, Finding, FindingId, Status};

const CUDA: &str = "libcuda.so.1";
const NVML: &str = "libnvidia-ml.so.1";

pub fn findings(facts: &Facts, matrix: &Matrix) -> Vec<Finding> {
    let node = &facts.node;
    let mut findings = Vec::from_iter(taken(facts, matrix));
    match node.os.platform {
        Platform::Wsl2 => findings.extend(linux_driver_in_wsl(facts).or_else(|| no_library(facts, matrix))),
        Platform::Jetson => findings.extend(no_library(facts, matrix)),
        Platform::Linux if node.is_driver_loaded() => {
            if let Some(unchecked) = only_for_pods(facts) {
                findings.push(unchecked);
                return findings;
            }
            findings.extend(devices::findings(node));
            findings.extend(no_library(facts, matrix).or_else(|| mismatch::finding(facts)));
            findings.extend(no_nvml(facts));
            findings.extend(wrong_flavour_on_disk(node, matrix).or_else(|| next_boot(node)));
        }
        Platform::Linux => findings.push(not_loaded(facts, matrix, !findings.is_empty())),
    }
    findings
}

fn fail(id: FindingId, summary: impl Into<String>) -> Finding {
    Finding::new(Status::Fail, id, "nvidia", summary)
}

/// GPUs that another kernel driver owns.
fn taken(facts: &Facts, matrix: &Matrix) -> Option<Finding> {
    let node = &facts.node;
    let wanted = node.gpus.iter().filter(|gpu| display::unsupported(facts, matrix, gpu).is_none());
    let devices = wanted.filter_map(|gpu| node.pci_device(gpu.slot.as_ref()?));
    let taken: Vec<&PciDevice> =
        devices.filter(|gpu| gpu.driver.as_ref().is_some_and(|driver| driver != "nvidia")).collect();
    let worst = taken.iter().min_by_key(|gpu| gpu.is_passed_through())?;
    let owner = worst.driver.as_deref()?;
    let mut finding =
        fail(FindingId::DriverNouveau, format!("{owner} owns the GPU, so NVIDIA's driver cannot take it"));
    finding.evidence.extend(
        taken.iter().filter_map(|gpu| Some(format!("{}/driver: {}", gpu.dir().display(), gpu.driver.as_ref()?))),
    );
    Some(if !worst.is_passed_through() {
        let file = quote(&format!("/etc/modprobe.d/blacklist-{owner}.conf"));
        finding
            .fix(format!(
                "echo blacklist {} | sudo tee {file}",
                quote(&owner.to_lowercase().replace("novacore", "nova_core"))
            ))
            .fix(format!("{} && sudo reboot", node.os.initramfs_command()))
    } else if taken.len() < node.gpus.len() {
        Finding {
            status: Status::Info,
            summary: format!("{owner} keeps {} of the GPUs for guests", taken.len()),
            ..finding
        }
    } else {
        finding.fix(format!("unless it is meant for a guest, take its id out of {owner}'s options and reboot"))
    })
}

fn not_loaded(facts: &Facts, matrix: &Matrix, some_are_taken: bool) -> Finding {
    let node = &facts.node;
    let has_libraries = driver_libraries(&facts.software).next().is_some();
    let has_modules = node.kernels.iter().any(|kernel| kernel.nvidia.is_some());
    let not_loaded = fail(FindingId::DriverNotLoaded, "the NVIDIA kernel module is not loaded");
    let is_taken = |device: &PciDevice| device.is_gpu() && device.driver.is_some();
    let all_taken = some_are_taken && node.pci.iter().filter(|device| is_taken(device)).count() >= node.gpus.len();
    if all_taken {
        not_loaded.follows_from(FindingId::DriverNouveau)
    } else if node.gpus.iter().all(|gpu| gpu.lost) {
        not_loaded.follows_from(FindingId::GpuLost)
    } else if node.os.container {
        not_loaded.fix("run gpuenv doctor on the host: a container cannot load it")
    } else if !has_modules && !has_libraries {
        let missing = fail(FindingId::DriverMissing, "there is an NVIDIA GPU and no driver for it")
            .evidence("no kernel has an nvidia module, and the loader finds no libcuda.so.1 of a driver")
            .fix(commands::install_driver(node, matrix));
        rests_on(missing, facts.unread(&[Topic::Driver, Topic::Kernels]).or(facts.unread_library(&[CUDA, NVML])))
    } else if node.module_file().is_none() && !node.kernels.is_empty() {
        let running = node.os.kernel.as_deref().unwrap_or("$(uname -r)");
        let finding = fail(FindingId::DriverNoModule, format!("the running kernel, {running}, has no NVIDIA module"));
        with_build_steps(finding, node, running, node.running_kernel())
    } else if let Some(enforced) = &node.os.signatures_enforced {
        fail(
            FindingId::DriverSecureBoot,
            "the NVIDIA module is not loaded, and the kernel takes only modules signed by an enrolled key",
        )
        .evidence(enforced)
        .fix("confirm it: `sudo modprobe nvidia` says that the key was rejected")
        .fix("enrol the key that signed it (sudo mokutil --import KEY) and reboot; or turn Secure Boot off")
    } else {
        let on_disk = node.module_file().map(|module| format!("{} is there", module.path.display()));
        Finding { evidence: Vec::from_iter(on_disk), ..not_loaded }
            .fix("sudo modprobe nvidia")
            .fix("if that fails, read why: sudo dmesg | grep NVRM")
    }
}

/// The rules judge the loaded module; this is the one that a reboot would bring.
fn wrong_flavour_on_disk(node: &Node, matrix: &Matrix) -> Option<Finding> {
    // Debian installs both flavours side by side, and an alternative chooses.
    if ["nvidia-kernel-dkms", "nvidia-open-kernel-dkms"].iter().all(|name| node.package(name).is_some()) {
        return None;
    }
    let module = node.boot_kernel().filter(|_| !node.os.container)?.nvidia.as_ref()?;
    let flavour = module.flavour.filter(|flavour| Some(*flavour) != node.flavour())?;
    let mut finding = commands::misfit_of(flavour, node, matrix)?;
    finding.summary += &format!(", and the next boot will load the {flavour} ones");
    let finding = finding.evidence(format!("{} is {flavour}", module.path.display()));
    Some(finding.fix(format!("before any reboot: {}", commands::install_driver(node, matrix))))
}

fn next_boot(node: &Node) -> Option<Finding> {
    let next = node.boot_kernel().filter(|_| !node.os.container)?;
    let release = &next.release;
    let is_installed_here = node.setup.runfile.is_some() || node.module_packages().next().is_some();
    let finding = |status, summary| Finding::new(status, FindingId::DriverNextBoot, "nvidia", summary);
    match next.nvidia.as_ref().map(|module| (module, module.version.as_ref().zip(node.driver.as_ref()))) {
        Some((module, Some((on_disk, loaded)))) if on_disk != loaded => Some(
            finding(Status::Warn, format!("the next boot will load driver {on_disk}, and {loaded} is in use"))
                .evidence(format!("{}: {on_disk}", module.path.display()))
                .fix("before rebooting, bring the module and the libraries to one release"),
        ),
        Some((module, _)) => {
            let unread = if module.version.is_none() { ", whose release was not read" } else { "" };
            Some(finding(Status::Ok, format!("the newest kernel, {release}, has an NVIDIA module{unread}")))
        }
        // Kubernetes's GPU Operator and stateless images load it from elsewhere at each boot.
        None if !is_installed_here && node.kernels.iter().all(|kernel| kernel.nvidia.is_none()) => Some(finding(
            Status::Skip,
            "not checked: no kernel has the loaded module on disk, so what loads it is not known".into(),
        )),
        None => {
            let summary = format!("the newest kernel, {release}, has no NVIDIA module: booting it will lose the GPUs");
            Some(with_build_steps(finding(Status::Warn, summary), node, release, Some(next)))
        }
    }
}

fn with_build_steps(mut finding: Finding, node: &Node, release: &str, kernel: Option<&Kernel>) -> Finding {
    finding.evidence.push(format!("/lib/modules/{release}/modules.dep lists no nvidia.ko"));
    let elsewhere = node.kernels.iter().rev().find_map(|kernel| kernel.nvidia.as_ref());
    finding.evidence.extend(elsewhere.map(|module| format!("another kernel has {}", module.path.display())));
    for stale in &node.nvidia.stale_dkms {
        finding.evidence.push(format!("{stale}/source leads nowhere, which stops DKMS"));
        finding.fix.push(format!("sudo rm -r {}", quote(stale)));
    }
    if let Some(package) = prebuilt_module(node, release) {
        return finding.fix(node.os.install_command(&quote(&package), ""));
    }
    finding.fix.extend(
        (!kernel.is_some_and(|kernel| kernel.has_headers)).then(|| commands::install_headers(&node.os, release)),
    );
    let release = quote(release);
    finding
        .fix(format!("sudo dkms autoinstall -k {release}"))
        .fix("if the driver was installed without DKMS, install it again for that kernel")
}

/// Ubuntu's package of modules for the kernel `release`, where another kernel has one and DKMS builds none.
fn prebuilt_module(node: &Node, release: &str) -> Option<String> {
    let mut names = node.packages.iter().map(|package| package.name.as_str());
    let driver = names.clone().find_map(|name| name.strip_prefix("libnvidia-compute-"))?;
    let stem = format!("linux-modules-nvidia-{driver}-");
    let open = if names.find_map(|name| name.strip_prefix(&stem))?.starts_with("open") { "open-" } else { "" };
    node.module_packages().all(|package| !package.name.contains("dkms")).then(|| format!("{stem}{open}{release}"))
}

fn no_library(facts: &Facts, matrix: &Matrix) -> Option<Finding> {
    let node = &facts.node;
    if let Some(library) = facts.software.libraries.get("libcuda.so.1") {
        let damaged = fail(FindingId::DriverMissing, "the driver's library is damaged, so no CUDA program can start")
            .evidence(format!("{} is empty, cut short or no library", library.real.display()))
            .fix("remove that file if it is a stray copy; otherwise reinstall the driver and run sudo ldconfig");
        return library.damaged.then_some(damaged).or_else(|| lacks_needs(facts));
    }
    let fix = match node.os.platform {
        _ if let Some(dir) = &node.nvidia.kept_apart => search_first(dir),
        _ if node.os.container => {
            "start the container with --gpus all, and `compute` in NVIDIA_DRIVER_CAPABILITIES".to_owned()
        }
        Platform::Wsl2 => "put /usr/lib/wsl/lib in /etc/ld.so.conf.d/ld.wsl.conf and run sudo ldconfig".to_owned(),
        Platform::Jetson => "reinstall JetPack's driver libraries and run sudo ldconfig".to_owned(),
        Platform::Linux => {
            format!("if it is installed, run sudo ldconfig; if not, {}", commands::install_driver(node, matrix))
        }
    };
    let finding = if node.nvidia.is_kept_by_nixos() {
        let summary = "only programs that Nix built find the driver's library, and wheels do not";
        Finding::new(Status::Warn, FindingId::DriverMissing, "nvidia", summary)
    } else {
        fail(FindingId::DriverMissing, "the driver's library is missing, so no CUDA program can start")
    };
    let seen = "libcuda.so.1 is not on LD_LIBRARY_PATH, in /etc/ld.so.cache or in the default directories";
    Some(rests_on(finding.evidence(seen).fix(fix), facts.unread_library(&[CUDA])))
}

/// The library is whole, and one that it needs is nowhere.
fn lacks_needs(facts: &Facts) -> Option<Finding> {
    let error = facts.software.load_error(Component::DRIVER)?;
    let LoadError::NotFound { name, needed_by: Some(file) } = &error else { return None };
    let finding = fail(FindingId::DriverMissing, "the driver's library does not load, so no CUDA program can start")
        .evidence(error.to_string())
        .fix("reinstall the driver's libraries, then run sudo ldconfig");
    (*file == facts.software.libraries.get(CUDA)?.path).then(|| rests_on(finding, facts.unread_library(&[name])))
}

/// Such a host has neither the libraries nor the device nodes for programs of its own.
fn only_for_pods(facts: &Facts) -> Option<Finding> {
    let dir = facts.node.nvidia.kept_for_pods()?;
    let summary = "not checked: Kubernetes keeps this node's driver for its pods, so run doctor in one of them";
    let finding = Finding::new(Status::Skip, FindingId::DriverMissing, "nvidia", summary);
    let is_for_pods = !facts.node.os.container && !facts.software.libraries.contains_key("libcuda.so.1");
    is_for_pods.then(|| finding.evidence(format!("libcuda.so.1 is in {}", dir.display())))
}

fn no_nvml(facts: &Facts) -> Option<Finding> {
    let software = &facts.software;
    software.libraries.get("libcuda.so.1").filter(|library| !library.stub && !library.damaged)?;
    let status = if software.active(Component::NCCL).is_some() { Status::Fail } else { Status::Warn };
    let fix = match (&facts.node.nvidia.kept_apart, facts.node.os.container) {
        (Some(dir), _) => search_first(dir),
        (None, true) => "start the container with `utility` in NVIDIA_DRIVER_CAPABILITIES".to_owned(),
        (None, false) => "reinstall the driver's libraries, then run sudo ldconfig".to_owned(),
    };
    let finding =
        Finding::new(status, FindingId::DriverNvml, "nvidia", "NVML is missing, so nvidia-smi and NCCL do not start");
    let seen = "libnvidia-ml.so.1 is not on LD_LIBRARY_PATH, in /etc/ld.so.cache or in the default directories";
    match software.libraries.get(NVML) {
        None => Some(rests_on(finding.evidence(seen).fix(fix), facts.unread_library(&[NVML]))),
        Some(library) => library.damaged.then(|| {
            Finding { summary: "NVML is damaged, so nvidia-smi and NCCL do not start".to_owned(), ..finding }
                .evidence(LoadError::Damaged { path: library.real.clone() }.to_string())
                .fix(fix)
        }),
    }
}

fn search_first(dir: &Path) -> String {
    format!("export LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}", dir.display())
}

fn linux_driver_in_wsl(facts: &Facts) -> Option<Finding> {
    let is_linuxs = |path: &Path| !path.starts_with("/usr/lib/wsl");
    let (library, version) = driver_libraries(&facts.software).find(|(library, _)| is_linuxs(&library.real))?;
    let finding = fail(
        FindingId::DriverLibraryMismatch,
        format!("a Linux driver's library ({version}) hides the one from Windows"),
    );
    Some(
        finding
            .evidence(format!("{} loads instead of the copy in /usr/lib/wsl/lib", library.path.display()))
            .fix("remove the Linux driver's packages, then run sudo ldconfig"),
    )
}
