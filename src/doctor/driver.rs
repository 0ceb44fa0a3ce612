//! What several checks need to know of the driver: its pending upgrade, its packages, which GPUs it supports, and how
//! to give a kernel its missing module.

use std::collections::BTreeMap;
use std::path::Path;

use super::context::CheckContext;
use crate::host::Facts;
use crate::host::loader::LoadError;
use crate::host::node::{Family, Flavour, Gpu, Kernel, ModuleFile, Node, Os, Package, driver_libraries};
use crate::matrix::{Matrix, Violation};
use crate::process::{quote, quote_all};
use crate::recipe::system::HeaderNames;
use crate::stack::{Component, Finding, FindingId, Key, Stack, Status, Version};

pub const LIBCUDA: &str = "libcuda.so.1";
pub const NVML: &str = "libnvidia-ml.so.1";

/// The packages whose version is the driver's release have names that start with one of these.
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

/// The installed release, if it differs from the loaded one and a reboot alone would load it.
pub fn driver_after_reboot(facts: &Facts) -> Option<&Version> {
    let node = &facts.node;
    let (_, installed) = node.mismatched(&facts.software).next()?;
    let libraries_agree = driver_libraries(&facts.software).all(|(_, version)| version == installed);
    // The last module belongs to the kernel that boots next.
    let module_agrees = match modules(node).filter_map(|module| module.version.as_ref()).last() {
        Some(on_disk) => on_disk == installed,
        None => !node.os.container && node.kernels.is_empty() && releases(node).keys().eq([installed]),
    };
    (libraries_agree && module_agrees).then_some(installed)
}

pub fn modules(node: &Node) -> impl Iterator<Item = &ModuleFile> {
    node.module_file().into_iter().chain(node.next_kernel().and_then(|kernel| kernel.nvidia.as_ref()))
}

/// The driver's packages by their release.
pub fn releases(node: &Node) -> BTreeMap<Version, Vec<&Package>> {
    let mut releases = BTreeMap::<Version, Vec<&Package>>::new();
    let is_of_driver = |package: &&Package| DRIVER_PACKAGES.iter().any(|start| package.name.starts_with(start));
    for package in node.packages.iter().filter(is_of_driver) {
        // Some helper packages have such names too, but are numbered by date or from zero.
        if let Some(release) = package.release().filter(|release| (100..10_000).contains(&release.major())) {
            releases.entry(release).or_default().push(package);
        }
    }
    releases
}

/// The rule that modules of this flavour would break with the node's GPUs.
pub fn flavour_violation(flavour: Flavour, node: &Node, matrix: &Matrix) -> Option<Finding> {
    let mut stack = Stack::default();
    stack.set_word(Key::Module, flavour.into_str());
    let violations = matrix.violations(&stack, &matrix.gpu_kinds(&node.gpu_ids()));
    Some(violations.iter().find(|violation| violation.rule.finding == FindingId::DriverFlavour)?.finding())
}

/// The flavour of kernel modules that the node's GPUs need, unless they work with both.
pub fn required_flavour(node: &Node, matrix: &Matrix) -> Option<Flavour> {
    let rules_out = |flavour, other| flavour_violation(flavour, node, matrix).map(|_| other);
    rules_out(Flavour::Open, Flavour::Proprietary).or_else(|| rules_out(Flavour::Proprietary, Flavour::Open))
}

/// Says which driver to install, as far as the GPUs decide that. The rest is the planner's choice.
pub fn install_driver(node: &Node, matrix: &Matrix) -> String {
    let kind = match required_flavour(node, matrix) {
        Some(Flavour::Open) => " with the open kernel modules",
        Some(Flavour::Proprietary) => " with the proprietary kernel modules, in a branch that still supports this GPU",
        None => "",
    };
    format!("install NVIDIA's driver{kind}, then reboot")
}

/// The directory where Kubernetes keeps the driver for its pods, on a host that has no driver libraries of its own.
pub fn only_for_pods(facts: &Facts) -> Option<&Path> {
    let is_for_pods = !facts.node.os.container && !facts.software.libraries.contains_key(LIBCUDA);
    facts.node.nvidia.pod_driver_dir().filter(|_| is_for_pods)
}

/// A library that libcuda itself needs and the loader does not find.
pub fn missing_dependency(facts: &Facts) -> Option<(String, LoadError)> {
    let error = facts.software.load_error(Component::DRIVER)?;
    let LoadError::NotFound { name, needed_by: Some(file) } = &error else { return None };
    (*file == facts.software.libraries.get(LIBCUDA)?.path).then(|| (name.clone(), error.clone()))
}

/// A warning about an old display card that the driver of the newer GPUs beside it does not support. Programs still run
/// on the other GPUs, so this is no failure.
pub fn unsupported_display_card(facts: &Facts, matrix: &Matrix, gpu: &Gpu) -> Option<Finding> {
    let slot = gpu.slot.as_deref()?;
    let device = facts.node.pci_device(slot)?;
    if gpu.lost || device.is_passed_through() || !matrix.is_display_card(&gpu.id(), &facts.node.gpu_ids()) {
        return None;
    }
    let kind = matrix.gpu_kind(&gpu.id());
    let violations = matrix.violations(&facts.machine(), std::slice::from_ref(&kind));
    let mut failed = violations.iter().map(Violation::finding).filter(|rule| rule.status == Status::Fail);
    let rule = failed.find(|rule| matches!(rule.id, FindingId::DriverGpu | FindingId::DriverFlavour))?;
    let summary = format!("the driver leaves out the {} at {slot}, so programs see only the other GPUs", kind.name);
    let finding = Finding::warn(FindingId::DriverGpu, slot, summary).evidence(rule.summary);
    let fix = "if programs need that card, use a driver that supports all the GPUs; if not, pass --ignore driver.gpu";
    Some(Finding { rule: rule.rule, cite: rule.cite, ..finding.fix(fix) })
}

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
pub fn with_build_steps(mut finding: Finding, cx: &CheckContext, release: &str, kernel: Option<&Kernel>) -> Finding {
    let node = cx.node;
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
    let headers = (!kernel.is_some_and(|kernel| kernel.has_headers)).then(|| install_headers(&node.os, release));
    let finding = finding.fixes(headers).fix(format!("sudo dkms autoinstall -k {}", quote(release)));
    let finding = finding.fix("if the driver was installed without DKMS, install it again for that kernel");
    let driver = elsewhere.and_then(|module| module.version.as_ref()).or(node.driver.as_ref());
    finding.fixes(driver.and_then(|driver| too_old_to_build(cx, driver, release)))
}

/// The advice for a driver that is older than the kernel. It is conditional, as the distribution may have patched it.
fn too_old_to_build(cx: &CheckContext, driver: &Version, release: &str) -> Option<String> {
    let mut stack = cx.stack.clone();
    stack.set(Key::DRIVER, driver.clone());
    stack.set(Key::Kernel, Version::leading(release));
    stack.set_word(Key::DriverSource, "stock");
    let broken = cx.violations(&stack, FindingId::DriverKernel).into_iter().next()?;
    let advice = cx.matrix.advice_for(&broken, &stack, &cx.gpus).into_iter().next();
    let advice = advice.unwrap_or_else(|| "Stay on an older kernel".to_owned());
    Some(format!("if the build fails: driver {driver} is too old for this kernel, unless it was patched. {advice}"))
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
