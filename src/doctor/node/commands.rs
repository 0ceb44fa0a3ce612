//! Commands that install or mend the driver. Package names are those of NVIDIA's driver installation guide.

use crate::host::Facts;
use crate::host::node::{Family, Flavour, Node, Os, Package};
use crate::matrix::Matrix;
use crate::process::quote_all;
use crate::recipe::system::HeaderNames;
use crate::stack::{Finding, FindingId, Key, Stack, Status, Version};

/// Adds this distribution's command to a rule's finding that has none.
pub fn with_command(finding: Finding, facts: &Facts, matrix: &Matrix) -> Finding {
    let mended_by_installing = [FindingId::DriverFlavour, FindingId::DriverTooOld].contains(&finding.id);
    match mended_by_installing && finding.status >= Status::Warn && finding.fix.is_empty() {
        true => finding.fix(install_driver(&facts.node, matrix)),
        false => finding,
    }
}

/// The rule that modules of this flavour would break with the node's GPUs.
pub fn misfit_of(flavour: Flavour, node: &Node, matrix: &Matrix) -> Option<Finding> {
    let mut stack = Stack::default();
    stack.set_word(Key::Module, flavour.into_str());
    let violations = matrix.violations(&stack, &matrix.gpu_kinds(&node.gpu_ids()));
    Some(violations.iter().find(|violation| violation.rule.finding == FindingId::DriverFlavour)?.finding())
}

pub fn install_driver(node: &Node, matrix: &Matrix) -> String {
    let open = misfit_of(Flavour::Open, node, matrix).is_none();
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
