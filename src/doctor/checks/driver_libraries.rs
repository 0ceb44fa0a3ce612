//! Whether programs can load the driver's libraries, libcuda and NVML.

use std::path::Path;

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{LIBCUDA, NVML, install_driver, missing_dependency, only_for_pods};
use crate::doctor::libraries::put_first;
use crate::doctor::unread::rests_on;
use crate::host::Facts;
use crate::host::loader::LoadError;
use crate::host::node::{Platform, driver_libraries};
use crate::matrix::Matrix;
use crate::stack::{Component, Finding, FindingId, Remedy, Status};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let (facts, libcuda) = (cx.facts, || no_library(cx.facts, cx.matrix));
    match cx.node.os.platform {
        Platform::Wsl2 => Vec::from_iter(linux_driver_in_wsl(facts).or_else(libcuda)),
        Platform::Jetson => Vec::from_iter(libcuda()),
        Platform::Linux if !cx.node.is_driver_loaded() => Vec::new(),
        Platform::Linux if let Some(dir) = only_for_pods(facts) => {
            let summary = "not checked: Kubernetes keeps this node's driver for its pods, so run doctor in one of them";
            vec![
                Finding { status: Status::Skip, ..missing(summary) }
                    .evidence(format!("{LIBCUDA} is in {}", dir.display())),
            ]
        }
        Platform::Linux => libcuda().into_iter().chain(no_nvml(facts)).collect(),
    }
}

fn missing(summary: &str) -> Finding {
    Finding::fail(FindingId::DriverMissing, "nvidia", summary)
}

fn no_library(facts: &Facts, matrix: &Matrix) -> Option<Finding> {
    let node = &facts.node;
    if let Some(library) = facts.software.libraries.get(LIBCUDA) {
        let damaged = missing("the driver's library is damaged, so no CUDA program can start")
            .evidence(format!("{} is empty, cut short or no library", library.real.display()))
            .fix("remove that file if it is a stray copy; otherwise reinstall the driver and run sudo ldconfig")
            .broken_file(&library.real);
        return library.damaged.then_some(damaged).or_else(|| lacks_dependency(facts));
    }
    let mut remedy = None;
    let fix = match node.os.platform {
        _ if let Some(dir) = &node.nvidia.kept_apart => put_first("LD_LIBRARY_PATH", dir),
        _ if node.os.container => {
            "start the container with --gpus all, and `compute` in NVIDIA_DRIVER_CAPABILITIES".to_owned()
        }
        Platform::Wsl2 => "put /usr/lib/wsl/lib in /etc/ld.so.conf.d/ld.wsl.conf and run sudo ldconfig".to_owned(),
        Platform::Jetson => "reinstall JetPack's driver libraries and run sudo ldconfig".to_owned(),
        Platform::Linux => {
            remedy = Some(Remedy::driver());
            format!("if it is installed, run sudo ldconfig; if not, {}", install_driver(node, matrix))
        }
    };
    let finding = if node.nvidia.is_nixos_driver() {
        let summary = "only programs that Nix built find the driver's library, and wheels do not";
        Finding { status: Status::Warn, ..missing(summary) }
    } else {
        missing("the driver's library is missing, so no CUDA program can start")
    };
    let seen = "libcuda.so.1 is not on LD_LIBRARY_PATH, in /etc/ld.so.cache or in the default directories";
    Some(rests_on(Finding { remedy, ..finding }.evidence(seen).fix(fix), facts.unread_library(&[LIBCUDA])))
}

fn lacks_dependency(facts: &Facts) -> Option<Finding> {
    let (name, error) = missing_dependency(facts)?;
    let finding = missing("the driver's library does not load, so no CUDA program can start")
        .evidence(error.to_string())
        .fix("reinstall the driver's libraries, then run sudo ldconfig");
    Some(rests_on(finding, facts.unread_library(&[&name])))
}

fn no_nvml(facts: &Facts) -> Option<Finding> {
    let software = &facts.software;
    software.libraries.get(LIBCUDA).filter(|library| !library.stub && !library.damaged)?;
    let status = if software.active(Component::NCCL).is_some() { Status::Fail } else { Status::Warn };
    let fix = match (&facts.node.nvidia.kept_apart, facts.node.os.container) {
        (Some(dir), _) => put_first("LD_LIBRARY_PATH", dir),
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
                .broken_file(&library.real)
        }),
    }
}

fn linux_driver_in_wsl(facts: &Facts) -> Option<Finding> {
    let is_from_linux = |path: &Path| !path.starts_with("/usr/lib/wsl");
    let (library, version) = driver_libraries(&facts.software).find(|(library, _)| is_from_linux(&library.real))?;
    let finding = Finding::fail(
        FindingId::DriverLibraryMismatch,
        "nvidia",
        format!("a Linux driver's library ({version}) hides the one from Windows"),
    );
    Some(
        finding
            .evidence(format!("{} loads instead of the copy in /usr/lib/wsl/lib", library.path.display()))
            .fix("remove the Linux driver's packages, then run sudo ldconfig"),
    )
}
