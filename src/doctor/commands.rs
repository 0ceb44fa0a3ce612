//! Commands that install or repair the driver. Package names are those of NVIDIA's driver installation guide.

use super::driver::flavour_violation;
use crate::host::node::{Family, Flavour, Kernel, Node, Os, Package};
use crate::matrix::Matrix;
use crate::process::{quote, quote_all};
use crate::recipe::system::HeaderNames;
use crate::stack::{Finding, Version};

pub fn install_driver(node: &Node, matrix: &Matrix) -> String {
    let open = flavour_violation(Flavour::Open, node, matrix).is_none();
    let (package, stream) = if open { ("nvidia-open", "open-dkms") } else { ("cuda-drivers", "latest-dkms") };
    let has_streams = node.os.release.as_ref().is_some_and(|release| matches!(release.major(), 8 | 9 | 2023));
    let install = match node.os.family {
        Family::Rhel if has_streams => {
            format!("sudo dnf module switch-to nvidia-driver:{stream} --allowerasing && sudo dnf install {package}")
        }
        _ => node.os.install_command(package, package),
    };
    let branch = if open { "" } else { ", in a branch that still supports this GPU" };
    format!("{install} (from NVIDIA's repository{branch}), then reboot")
}

pub fn install_fabric_manager(node: &Node, driver: Option<&Version>) -> String {
    let Some(driver) = driver else { return "install nvidia-fabricmanager of exactly the driver's release".to_owned() };
    // NVIDIA's packages lost the branch in their names with 580. Ubuntu's own, known by their revision, did not.
    let is_ubuntus =
        |package: &Package| package.name.starts_with("libnvidia-compute") && package.version.contains("ubuntu0");
    let (debian, rhel) = match driver.major() {
        580.. if !node.packages.iter().any(is_ubuntus) => ("nvidia-fabricmanager".to_owned(), "nvidia-fabricmanager"),
        branch => (format!("nvidia-fabricmanager-{branch}"), "nvidia-fabric-manager"),
    };
    node.os.install_command(&format!("'{debian}={driver}-*'"), &format!("{rhel}-{driver}"))
}

pub fn install_headers(os: &Os, kernel: &str) -> String {
    let names = HeaderNames::built_in();
    let arguments = |usual| quote_all(names.arguments(usual, kernel));
    let rpm = match kernel.rsplit_once('-').filter(|_| os.family == Family::Suse) {
        Some((release, variant)) => quote_all([format!("kernel-{variant}-devel={release}")]),
        None => arguments("kernel-devel-"),
    };
    os.install_command(&arguments("linux-headers-"), &rpm)
}

pub fn finish_upgrade(os: &Os) -> String {
    let command = match os.family {
        Family::Debian => "sudo apt-get install --fix-broken && sudo dkms autoinstall".to_owned(),
        Family::Rhel => format!("sudo {} distro-sync '*nvidia*'", os.rpm_tool()),
        Family::Suse | Family::Other => return "bring all of the driver's packages to one release".to_owned(),
    };
    format!("bring all of the driver's packages to one release: {command}")
}

/// Adds the evidence that the kernel `release` has no NVIDIA module, and the steps that give it one.
pub fn with_build_steps(mut finding: Finding, node: &Node, release: &str, kernel: Option<&Kernel>) -> Finding {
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
    finding.fix.extend((!kernel.is_some_and(|kernel| kernel.has_headers)).then(|| install_headers(&node.os, release)));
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
