//! Whether the driver's libraries match the loaded module and, if not, whether a reboot will make them match.

use std::path::Path;

use crate::doctor::context::CheckContext;
use crate::doctor::driver::{LIBCUDA, driver_after_reboot, missing_dependency, modules, releases};
use crate::host::Facts;
use crate::host::node::nvml::Outcome;
use crate::host::node::{Family, driver_libraries};
use crate::stack::{Finding, FindingId, Remedy};

const MISMATCH: FindingId = FindingId::DriverLibraryMismatch;

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let (facts, node) = (cx.facts, cx.node);
    // The release of a libcuda that does not load makes no difference.
    cx.software.libraries.get(LIBCUDA).filter(|library| !library.damaged && missing_dependency(facts).is_none())?;
    let loaded = node.driver.as_ref()?;
    let libraries = Vec::from_iter(driver_libraries(cx.software));
    let Some((_, other)) = node.mismatched(cx.software).next() else {
        if libraries.is_empty() {
            return release_not_known(facts);
        }
        let equal = Finding::ok(MISMATCH, "nvidia", format!("the libraries and the loaded module are both {loaded}"));
        return Some(equal.rests_on(facts.unread_library(&["libcuda", "libnvidia-ml"])));
    };
    let summary = format!("the driver's libraries ({other}) do not match its module ({loaded})");
    let module_files = modules(node).filter_map(|module| Some((&module.path, module.version.as_ref()?)));
    let files = libraries.iter().map(|(library, version)| (&library.real, *version)).chain(module_files);
    let finding = Finding::fail(MISMATCH, "nvidia", summary)
        .evidence(format!("/proc/driver/nvidia/version: {loaded}"))
        .evidence_lines(files.map(|(path, version)| format!("{}: {version}", path.display())));
    let Some(new) = driver_after_reboot(facts) else { return Some(with_fixes(finding, cx)) };
    let reboot = match node.next_kernel().filter(|kernel| kernel.nvidia.is_none()) {
        Some(next) => format!("give the kernel {} its NVIDIA module first, and then reboot", next.release),
        None => "sudo reboot".to_owned(),
    };
    let summary = format!("driver {new} is installed, and {loaded} is still loaded");
    let finding = Finding { id: FindingId::DriverRebootNeeded, summary, ..finding }.fix(reboot);
    Some(finding.fix("hold the driver's packages, so that an automatic upgrade cannot do this again"))
}

/// Apptainer binds the libraries under their sonames, which hides their release. If NVML answered or reported a
/// mismatch, `gpu.nvml` has the verdict; otherwise the match is not checked.
fn release_not_known(facts: &Facts) -> Option<Finding> {
    let library = facts.software.libraries.get(LIBCUDA).filter(|library| !library.stub && !library.compat)?;
    let summary = format!("not checked: {} does not tell its release", library.real.display());
    let is_unknown = !matches!(facts.node.nvml, Some(Outcome::Answered | Outcome::Mismatch));
    is_unknown.then(|| Finding::skip(MISMATCH, "nvidia", summary))
}

fn with_fixes(mut finding: Finding, cx: &CheckContext) -> Finding {
    let node = cx.node;
    if node.os.container {
        let fix = "restart the container; if it stays, take the driver's libraries out of the image and check the host";
        return finding.fix(fix);
    }
    finding.summary.push_str(", and a reboot will not fix that");
    let searched: Vec<&Path> = cx.variable("LD_LIBRARY_PATH").unwrap_or_default().split(':').map(Path::new).collect();
    let mut dirs = node.mismatched(cx.software).filter_map(|(library, _)| library.path.parent());
    if let Some(dir) = dirs.find(|dir| !dir.starts_with("/usr/lib") && searched.contains(dir)) {
        return finding.fix(format!("take {} off LD_LIBRARY_PATH", dir.display()));
    }
    let releases = releases(node);
    for (release, packages) in releases.iter().filter(|_| releases.len() > 1) {
        let names: Vec<&str> = packages.iter().map(|package| package.name.as_str()).collect();
        finding.evidence.push(format!("packages of {release}: {}", names.join(" ")));
    }
    let unfinished = node.packages.iter().filter(|package| package.unfinished);
    let command = match node.os.family {
        Family::Debian => ": sudo apt-get install --fix-broken && sudo dkms autoinstall".to_owned(),
        Family::Rhel => format!(": sudo {} distro-sync '*nvidia*'", node.os.rpm_tool()),
        Family::Suse | Family::Other => String::new(),
    };
    finding
        .evidence_lines(unfinished.map(|package| format!("{} is only half installed", package.name)))
        .fix(format!("bring all of the driver's packages to one release{command}"))
        .fix("if a runfile installed either part, install one release again from one source")
        .remedy(Remedy::driver())
}
