//! Offers `install --system` for the faults that it mends.

use crate::host::Facts;
use crate::host::node::Platform;
use crate::stack::{Finding, FindingId, Key, Status};

pub fn offer(findings: &mut [Finding], facts: &Facts) {
    let (os, machine) = (&facts.node.os, facts.machine());
    let has_recipes = machine.get(Key::Ubuntu).or(machine.get(Key::Debian)).is_some()
        || machine.version(Key::Rhel).is_some_and(|release| release.major() >= 8);
    if !has_recipes || os.container || os.platform != Platform::Linux {
        return;
    }
    for finding in findings.iter_mut().filter(|finding| finding.status >= Status::Warn) {
        if let Some(flags) = flags_for(finding, facts) {
            finding.fix.push(format!("or let gpuenv do it: sudo gpuenv install --system {flags}"));
        }
    }
}

fn flags_for(finding: &Finding, facts: &Facts) -> Option<&'static str> {
    let (node, fabric) = (&facts.node, &facts.node.fabric);
    // One id has several causes, and its other fixes tell whether this one lies in the system or in the user's shell.
    let says = |word: &str| finding.fix.iter().any(|fix| fix.contains(word));
    match finding.id {
        FindingId::DriverMissing if says("NVIDIA's repository") => Some("--install-driver"),
        FindingId::DriverFlavour if finding.status == Status::Fail => Some("--install-driver"),
        FindingId::DriverNoModule if node.nvidia.stale_dkms.is_empty() => Some("--install-driver"),
        FindingId::DriverLibraryMismatch if says("to one release") => Some("--install-driver"),
        FindingId::DriverNouveau if says("blacklist") => Some("--install-driver"),
        FindingId::DriverTooOld => Some("--install-driver latest"),
        FindingId::FabricMismatch => Some("--with fabric-manager"),
        FindingId::FabricMissing if !fabric.manager_installed => Some("--with fabric-manager"),
        FindingId::RdmaLibrary if facts.rdma.ofed.is_none() && node.package("rdma-core").is_none() => {
            Some("--rdma-core")
        }
        FindingId::RdmaMemlock if says("limits.d") => Some("--with memlock"),
        FindingId::RdmaGpudirect if facts.rdma.ofed.is_some() && says("modprobe nvidia_peermem") => {
            Some("--with peermem")
        }
        FindingId::NvshmemIbgda if says("NVreg") => Some("--with ibgda"),
        FindingId::GdrcopyDevice if node.has_module("gdrdrv") == Some(false) => Some("--with gdrdrv"),
        _ => None,
    }
}
