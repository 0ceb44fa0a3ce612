//! The loaded module against the libraries, and whether a reboot will bring them together.

use std::collections::BTreeMap;

use crate::doctor::unread::rests_on;
use crate::host::Facts;
use crate::host::node::nvml::Outcome;
use crate::host::node::{ModuleFile, Node, Package, driver_libraries};
use crate::stack::{Finding, FindingId, Status, Version};

/// Packages whose version is the driver's release start with one of these.
const DRIVER_PACKAGES: [&str; 10] = [
    "kmod-nvidia",
    "libcuda1",
    "libnvidia-compute",
    "libnvidia-ml",
    "nvidia-dkms",
    "nvidia-driver",
    "nvidia-kernel",
    "nvidia-open",
    "nvidia-smi",
    "nvidia-utils",
];

pub fn finding(facts: &Facts) -> Option<Finding> {
    let node = &facts.node;
    let loaded = node.driver.as_ref()?;
    let about = |status, id, summary| Finding::new(status, id, "nvidia", summary);
    let Some((_, other)) = node.mismatched(&facts.software).next() else {
        let summary = format!("the libraries and the loaded module are both {loaded}");
        let equal = driver_libraries(&facts.software)
            .next()
            .map(|_| about(Status::Ok, FindingId::DriverLibraryMismatch, summary));
        let unread = facts.unread_library(&["libcuda", "libnvidia-ml"]);
        return equal.map(|equal| rests_on(equal, unread)).or_else(|| nameless(facts));
    };
    let mut finding = match driver_after_reboot(facts) {
        Some(new) => about(
            Status::Fail,
            FindingId::DriverRebootNeeded,
            format!("driver {new} is installed, and {loaded} is still loaded"),
        )
        .fix(match node.next_kernel().filter(|kernel| kernel.nvidia.is_none()) {
            Some(next) => format!("give the kernel {} its NVIDIA module first, and then reboot", next.release),
            None => "sudo reboot".to_owned(),
        })
        .fix("hold the driver's packages, so that an automatic upgrade cannot do this again"),
        None => {
            let summary = format!("the driver's libraries ({other}) do not match its module ({loaded})");
            with_remedy(about(Status::Fail, FindingId::DriverLibraryMismatch, summary), facts)
        }
    };
    let libraries =
        driver_libraries(&facts.software).map(|(library, version)| format!("{}: {version}", library.real.display()));
    let modules =
        modules(node).filter_map(|module| Some(format!("{}: {}", module.path.display(), module.version.as_ref()?)));
    let seen = [format!("/proc/driver/nvidia/version: {loaded}")].into_iter().chain(libraries).chain(modules);
    finding.evidence.splice(..0, seen);
    Some(finding)
}

/// Apptainer binds the libraries under their sonames alone. NVML answers only where it fits the module.
fn nameless(facts: &Facts) -> Option<Finding> {
    let library = facts.software.libraries.get("libcuda.so.1").filter(|library| !library.stub && !library.compat)?;
    let summary = format!("not checked: {} does not tell its release", library.real.display());
    let is_unknown = !matches!(facts.node.nvml, Some(Outcome::Answered | Outcome::Mismatch));
    is_unknown.then(|| Finding::new(Status::Skip, FindingId::DriverLibraryMismatch, "nvidia", summary))
}

/// The installed release, where the loaded one differs and a reboot is all that is needed.
pub fn driver_after_reboot(facts: &Facts) -> Option<&Version> {
    let node = &facts.node;
    let (_, installed) = node.mismatched(&facts.software).next()?;
    let libraries_agree = driver_libraries(&facts.software).all(|(_, version)| version == installed);
    // The last is that of the kernel which boots.
    let module_agrees = match modules(node).filter_map(|module| module.version.as_ref()).last() {
        Some(on_disk) => on_disk == installed,
        None => !node.os.container && node.kernels.is_empty() && releases(node).keys().eq([installed]),
    };
    (libraries_agree && module_agrees).then_some(installed)
}

fn modules(node: &Node) -> impl Iterator<Item = &ModuleFile> {
    node.module_file().into_iter().chain(node.next_kernel().and_then(|kernel| kernel.nvidia.as_ref()))
}

/// The driver's packages by their release.
fn releases(node: &Node) -> BTreeMap<Version, Vec<&Package>> {
    let mut releases = BTreeMap::<Version, Vec<&Package>>::new();
    for package in
        node.packages.iter().filter(|package| DRIVER_PACKAGES.iter().any(|start| package.name.starts_with(start)))
    {
        // Helper packages of the same names are numbered by date, or from zero.
        if let Some(release) = package.release().filter(|release| (100..10_000).contains(&release.major())) {
            releases.entry(release).or_default().push(package);
        }
    }
    releases
}

fn with_remedy(mut finding: Finding, facts: &Facts) -> Finding {
    let node = &facts.node;
    let on_search_path = |dir: &std::path::Path| {
        let dirs = facts.variables.get("LD_LIBRARY_PATH").map_or("", String::as_str).split(':');
        !dir.starts_with("/usr/lib") && dirs.map(std::path::Path::new).any(|one| one == dir)
    };
    let stray = node
        .mismatched(&facts.software)
        .filter_map(|(library, _)| library.path.parent())
        .find(|dir| on_search_path(dir));
    if node.os.container {
        return finding.fix(
            "restart the container; if it stays, take the driver's libraries out of the image and check the host",
        );
    }
    finding.summary.push_str(", and a reboot will not mend that");
    if let Some(dir) = stray {
        return finding.fix(format!("take {} off LD_LIBRARY_PATH", dir.display()));
    }
    let releases = releases(node);
    for (release, packages) in releases.iter().filter(|_| releases.len() > 1) {
        let names: Vec<&str> = packages.iter().map(|package| package.name.as_str()).collect();
        finding.evidence.push(format!("packages of {release}: {}", names.join(" ")));
    }
    let unfinished = node.packages.iter().filter(|package| package.unfinished);
    finding.evidence.extend(unfinished.map(|package| format!("{} is only half installed", package.name)));
    finding
        .fix(super::commands::finish_upgrade(&node.os))
        .fix("if a runfile installed either part, install one release again from one source")
}
