//! Whether the driver's libraries match the loaded module and, if not, whether a reboot will make them match.

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{LIBCUDA, driver_after_reboot, missing_dependency, modules, releases};
use crate::doctor::unread::rests_on;
use crate::host::Facts;
use crate::host::node::nvml::Outcome;
use crate::host::node::{Family, Os, driver_libraries};
use crate::stack::{Finding, FindingId, Remedy, Status};

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let (facts, node) = (cx.facts, cx.node);
    // The release of a libcuda that does not load makes no difference.
    cx.software.libraries.get(LIBCUDA).filter(|library| !library.damaged && missing_dependency(facts).is_none())?;
    let loaded = node.driver.as_ref()?;
    let about = |status, id, summary| Finding::new(status, id, "nvidia", summary);
    let Some((_, other)) = node.mismatched(&facts.software).next() else {
        let summary = format!("the libraries and the loaded module are both {loaded}");
        let equal = driver_libraries(&facts.software)
            .next()
            .map(|_| about(Status::Ok, FindingId::DriverLibraryMismatch, summary));
        let unread = facts.unread_library(&["libcuda", "libnvidia-ml"]);
        return equal.map(|equal| rests_on(equal, unread)).or_else(|| release_not_known(facts));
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
            with_fixes(about(Status::Fail, FindingId::DriverLibraryMismatch, summary), facts)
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

/// Apptainer binds the libraries under their sonames, which hides their release. If NVML answered or reported a
/// mismatch, `gpu.nvml` has the verdict; otherwise the match is not checked.
fn release_not_known(facts: &Facts) -> Option<Finding> {
    let library = facts.software.libraries.get(LIBCUDA).filter(|library| !library.stub && !library.compat)?;
    let summary = format!("not checked: {} does not tell its release", library.real.display());
    let is_unknown = !matches!(facts.node.nvml, Some(Outcome::Answered | Outcome::Mismatch));
    is_unknown.then(|| Finding::skip(FindingId::DriverLibraryMismatch, "nvidia", summary))
}

fn with_fixes(mut finding: Finding, facts: &Facts) -> Finding {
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
    finding.summary.push_str(", and a reboot will not fix that");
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
        .fix(finish_upgrade(&node.os))
        .fix("if a runfile installed either part, install one release again from one source")
        .remedy(Remedy::driver())
}

fn finish_upgrade(os: &Os) -> String {
    let command = match os.family {
        Family::Debian => ": sudo apt-get install --fix-broken && sudo dkms autoinstall".to_owned(),
        Family::Rhel => format!(": sudo {} distro-sync '*nvidia*'", os.rpm_tool()),
        Family::Suse | Family::Other => String::new(),
    };
    format!("bring all of the driver's packages to one release{command}")
}
