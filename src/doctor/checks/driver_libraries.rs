//! Whether programs can load the driver's libraries, libcuda and NVML.

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{LIBCUDA, NVML, install_driver, missing_dependency, only_for_pods};
use crate::doctor::libraries::put_first;
use crate::host::loader::LoadError;
use crate::host::node::{Platform, driver_libraries};
use crate::stack::{Component, Finding, FindingId, Remedy, Status};

const NOT_FOUND: &str = "is not on LD_LIBRARY_PATH, in /etc/ld.so.cache or in the default directories";

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    match cx.node.os.platform {
        Platform::Wsl2 => Vec::from_iter(linux_driver_in_wsl(cx).or_else(|| no_library(cx))),
        Platform::Jetson => Vec::from_iter(no_library(cx)),
        Platform::Linux if !cx.node.is_driver_loaded() => Vec::new(),
        Platform::Linux if let Some(dir) = only_for_pods(cx.facts) => {
            let summary = "not checked: Kubernetes keeps this node's driver for its pods, so run doctor in one of them";
            let seen = format!("{LIBCUDA} is in {}", dir.display());
            vec![Finding::skip(FindingId::DriverMissing, "nvidia", summary).evidence(seen)]
        }
        Platform::Linux => no_library(cx).into_iter().chain(no_nvml(cx)).collect(),
    }
}

fn missing(summary: &str) -> Finding {
    Finding::fail(FindingId::DriverMissing, "nvidia", summary)
}

fn no_library(cx: &CheckContext) -> Option<Finding> {
    let (facts, node) = (cx.facts, cx.node);
    if let Some(library) = facts.software.libraries.get(LIBCUDA) {
        let damaged = missing("the driver's library is damaged, so no CUDA program can start")
            .evidence(format!("{} is empty, cut short or no library", library.real.display()))
            .fix("remove that file if it is a stray copy; otherwise reinstall the driver and run sudo ldconfig")
            .broken_file(&library.real);
        return library.damaged.then_some(damaged).or_else(|| lacks_dependency(cx));
    }
    let mut remedy = None;
    let fix = match node.os.platform {
        _ if let Some(dir) = &node.nvidia.kept_apart => put_first("LD_LIBRARY_PATH", dir),
        _ if node.os.container => {
            "start the container with --gpus all, and `compute` in NVIDIA_DRIVER_CAPABILITIES".into()
        }
        Platform::Wsl2 => "put /usr/lib/wsl/lib in /etc/ld.so.conf.d/ld.wsl.conf and run sudo ldconfig".to_owned(),
        Platform::Jetson => "reinstall JetPack's driver libraries and run sudo ldconfig".to_owned(),
        Platform::Linux => {
            remedy = Some(Remedy::driver());
            format!("if it is installed, run sudo ldconfig; if not, {}", install_driver(node, cx.matrix))
        }
    };
    let finding = if node.nvidia.is_nixos_driver() {
        let summary = "only programs that Nix built find the driver's library, and wheels do not";
        Finding { status: Status::Warn, ..missing(summary) }
    } else {
        missing("the driver's library is missing, so no CUDA program can start")
    };
    let seen = format!("{LIBCUDA} {NOT_FOUND}");
    Some(Finding { remedy, ..finding }.evidence(seen).fix(fix).rests_on(facts.unread_library(&[LIBCUDA])))
}

fn lacks_dependency(cx: &CheckContext) -> Option<Finding> {
    let (name, error) = missing_dependency(cx.facts)?;
    let finding = missing("the driver's library does not load, so no CUDA program can start")
        .evidence(error.to_string())
        .fix("reinstall the driver's libraries, then run sudo ldconfig");
    Some(finding.rests_on(cx.facts.unread_library(&[&name])))
}

fn no_nvml(cx: &CheckContext) -> Option<Finding> {
    let (facts, software) = (cx.facts, cx.software);
    software.libraries.get(LIBCUDA).filter(|library| !library.stub && !library.damaged)?;
    let status = if software.active(Component::NCCL).is_some() { Status::Fail } else { Status::Warn };
    let fix = match (&facts.node.nvidia.kept_apart, facts.node.os.container) {
        (Some(dir), _) => put_first("LD_LIBRARY_PATH", dir),
        (None, true) => "start the container with `utility` in NVIDIA_DRIVER_CAPABILITIES".to_owned(),
        (None, false) => "reinstall the driver's libraries, then run sudo ldconfig".to_owned(),
    };
    let finding = |state| {
        let summary = format!("NVML is {state}, so nvidia-smi and NCCL do not start");
        Finding::new(status, FindingId::DriverNvml, "nvidia", summary).fix(fix)
    };
    let Some(library) = software.libraries.get(NVML) else {
        let unread = facts.unread_library(&[NVML]);
        return Some(finding("missing").evidence(format!("{NVML} {NOT_FOUND}")).rests_on(unread));
    };
    let error = LoadError::Damaged { path: library.real.clone() };
    library.damaged.then(|| finding("damaged").evidence(error.to_string()).broken_file(&library.real))
}

fn linux_driver_in_wsl(cx: &CheckContext) -> Option<Finding> {
    let (library, version) = driver_libraries(cx.software).find(|(one, _)| !one.real.starts_with("/usr/lib/wsl"))?;
    let summary = format!("a Linux driver's library ({version}) hides the one from Windows");
    let finding = Finding::fail(FindingId::DriverLibraryMismatch, "nvidia", summary)
        .evidence(format!("{} loads instead of the copy in /usr/lib/wsl/lib", library.path.display()));
    Some(finding.fix("remove the Linux driver's packages, then run sudo ldconfig"))
}
