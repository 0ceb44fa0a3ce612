//! The steps that give a kernel its missing NVIDIA module.

use crate::host::node::{Family, Kernel, Node, Os};
use crate::process::{quote, quote_all};
use crate::recipe::system::HeaderNames;
use crate::stack::Finding;

fn install_headers(os: &Os, kernel: &str) -> String {
    let names = HeaderNames::built_in();
    let arguments = |usual| quote_all(names.arguments(usual, kernel));
    let rpm = match kernel.rsplit_once('-').filter(|_| os.family == Family::Suse) {
        Some((release, variant)) => quote_all([format!("kernel-{variant}-devel={release}")]),
        None => arguments("kernel-devel-"),
    };
    os.install_command(&arguments("linux-headers-"), &rpm)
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

/// Ubuntu's package of prebuilt modules for the kernel `release`, if the node uses such packages and no DKMS. The name
/// is derived from those of the installed packages, so it always belongs to the installed driver.
pub fn prebuilt_module(node: &Node, release: &str) -> Option<String> {
    let mut names = node.packages.iter().map(|package| package.name.as_str());
    let driver = names.clone().find_map(|name| name.strip_prefix("libnvidia-compute-"))?;
    let stem = format!("linux-modules-nvidia-{driver}-");
    let open = if names.find_map(|name| name.strip_prefix(&stem))?.starts_with("open") { "open-" } else { "" };
    node.module_packages().all(|package| !package.name.contains("dkms")).then(|| format!("{stem}{open}{release}"))
}
