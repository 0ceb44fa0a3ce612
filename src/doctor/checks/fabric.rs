//! Whether Fabric Manager is running. Without it, CUDA does not start on a board with NVSwitch.

use crate::doctor::context::CheckContext;
use crate::doctor::driver::driver_after_reboot;
use crate::doctor::unread::{pass_rests_on, rests_on};
use crate::host::node::{FabricState, Gpu, Node};
use crate::host::{Facts, Topic};
use crate::matrix::Matrix;
use crate::stack::{Finding, FindingId, Remedy, Status};

const START: &str = "sudo systemctl enable --now nvidia-fabricmanager";

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let finding = judge(cx.facts, cx.matrix)?;
    let unread = |topic| cx.facts.unread(&[topic]).filter(|_| finding.id == FindingId::FabricMissing);
    let (manager, switches) = (unread(Topic::Fabric), unread(Topic::Bus));
    Some(pass_rests_on(rests_on(finding, manager), switches))
}

fn judge(facts: &Facts, matrix: &Matrix) -> Option<Finding> {
    let node = &facts.node;
    let fabric = &node.fabric;
    let bridged = is_bridged_board(node, matrix);
    let states: Vec<FabricState> = node.gpus.iter().filter_map(|gpu| gpu.fabric).collect();
    let joined = (!states.is_empty()).then(|| states.iter().all(|state| *state == FabricState::Joined));
    if fabric.switches == 0 && !bridged {
        return (joined == Some(false)).then(|| not_joined(node));
    }
    if joined == Some(true) {
        let is_sound = about(Status::Ok, FindingId::FabricMissing, "the GPUs have joined the NVSwitch fabric");
        let until_restart = mismatch(facts).filter(|_| fabric.manager_version.as_ref() != driver_after_reboot(facts));
        return Some(until_restart.map_or(is_sound, |finding| Finding { status: Status::Warn, ..finding }));
    }
    let running = fabric.manager_running.filter(|running| *running || !node.os.container);
    let mismatch = mismatch(facts).filter(|_| !node.os.container);
    Some(match (mismatch, running) {
        (Some(mismatch), _) => mismatch,
        _ if !node.os.container && !fabric.manager_installed && running != Some(true) => not_installed(facts, bridged),
        (_, Some(false)) => not_running(node, bridged),
        _ if fabric.switches == 0 && is_own_manager(node) && lacking(node, bridged).next().is_some() => {
            cannot_route(node)
        }
        _ if joined == Some(false) => not_joined(node),
        (_, Some(true)) => about(Status::Ok, FindingId::FabricMissing, "Fabric Manager is running"),
        (_, None) => about(
            Status::Skip,
            FindingId::FabricMissing,
            "not checked: Fabric Manager's process cannot be seen from here",
        ),
    })
}

fn about(status: Status, id: FindingId, summary: impl Into<String>) -> Finding {
    Finding::new(status, id, "nvidia-fabricmanager", summary)
}

/// Whether this node manages its NVSwitches through an adapter. A guest that has only some of a board's GPUs leaves the
/// switches to its host.
fn is_bridged_board(node: &Node, matrix: &Matrix) -> bool {
    let by_name = || matrix.are_bridged(node.gpus.iter().map(Gpu::id));
    !node.fabric.management_slots.is_empty()
        || (by_name() && (!node.os.virtual_machine || node.fabric.manager_installed))
}

fn mismatch(facts: &Facts) -> Option<Finding> {
    let node = &facts.node;
    let (manager, loaded) = (node.fabric.manager_version.as_ref()?, node.driver.as_ref()?);
    let after_reboot = driver_after_reboot(facts);
    let wanted = after_reboot.unwrap_or(loaded);
    let finding = about(
        Status::Fail,
        FindingId::FabricMismatch,
        format!("Fabric Manager {manager} does not start with driver {wanted}"),
    )
    .evidence(format!("Fabric Manager: {manager}"))
    .evidence(format!("/proc/driver/nvidia/version: {loaded}"));
    if manager != wanted {
        // A manager that matches the loaded module works until the reboot, so that is only a warning.
        let status = if manager == loaded { Status::Warn } else { Status::Fail };
        return Some(
            Finding { status, ..finding }
                .fix(format!("install Fabric Manager {wanted}"))
                .fix("hold its package together with the driver's, then reboot")
                .remedy(Remedy::FabricManager(wanted.clone())),
        );
    }
    let summary = format!("Fabric Manager {manager} waits for its driver to be loaded");
    after_reboot
        .map(|_| Finding { summary, ..finding }.fix("sudo reboot").may_follow_from([FindingId::DriverRebootNeeded]))
}

fn missing(node: &Node, fault: &str) -> Finding {
    about(Status::Fail, FindingId::FabricMissing, format!("{fault}, so CUDA fails with error 802")).evidence(match node
        .fabric
        .switches
    {
        0 => "this board's GPUs are joined by NVSwitch".to_owned(),
        count => format!("NVSwitch functions in /sys/bus/pci/devices: {count}"),
    })
}

fn not_installed(facts: &Facts, bridged: bool) -> Finding {
    let (node, wanted) = (&facts.node, driver_after_reboot(facts).or(facts.node.driver.as_ref()));
    let release = wanted.map(|release| format!(", {release}")).unwrap_or_default();
    let mut finding = missing(node, "Fabric Manager is not installed")
        .fix(format!("install the Fabric Manager of exactly the driver's release{release}"));
    finding.fix.extend(lacking(node, bridged).map(|(_, fix)| fix.to_owned()));
    Finding { remedy: wanted.cloned().map(Remedy::FabricManager), ..finding.fix(START) }
}

fn not_running(node: &Node, bridged: bool) -> Finding {
    let mut finding = missing(node, "Fabric Manager is not running");
    for (seen, fix) in lacking(node, bridged) {
        finding = finding.evidence(seen).fix(fix);
    }
    let finding = finding
        .fix("read why it stopped: journalctl -u nvidia-fabricmanager")
        .fix(format!("{START}; if it has run since boot, reboot instead, or NVLink SHARP breaks"));
    // Fabric Manager gives up when a GPU of its board does not answer.
    finding.may_follow_from(node.gpus.iter().any(|gpu| gpu.lost).then_some(FindingId::GpuLost))
}

/// Whether Fabric Manager is installed on this host. One that runs in a container brings its own subnet manager.
fn is_own_manager(node: &Node) -> bool {
    node.fabric.manager_installed && !node.os.container
}

fn cannot_route(node: &Node) -> Finding {
    let finding = missing(node, "Fabric Manager has no working NVLink subnet manager");
    lacking(node, true).fold(finding, |finding, (seen, fix)| finding.evidence(seen).fix(fix)).fix("sudo reboot")
}

/// The evidence and the fix for each missing prerequisite of a board that is managed through an adapter.
fn lacking(node: &Node, bridged: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    let nvlsm = ("/opt/nvidia/nvlsm/sbin/nvlsm is missing", "install nvlsm, the NVLink subnet manager");
    let load = "sudo modprobe ib_umad && echo ib_umad | sudo tee /etc/modules-load.d/ib_umad.conf";
    let umad = ("/sys/class/infiniband_mad/abi_version is missing: ib_umad is not loaded", load);
    [(node.fabric.nvlsm, nvlsm), (node.fabric.umad, umad)]
        .into_iter()
        .filter(move |(has, _)| bridged && !has)
        .map(|(_, need)| need)
}

fn not_joined(node: &Node) -> Finding {
    let outside = node.gpus.iter().filter(|gpu| gpu.fabric.is_some_and(|state| state != FabricState::Joined));
    let slots: Vec<&str> = outside.filter_map(|gpu| gpu.slot.as_deref()).collect();
    about(Status::Fail, FindingId::FabricMissing, "GPUs have not joined their NVSwitch fabric, so CUDA fails with error 802")
        .evidence(format!("NVML's fabric state is not a success on {}", slots.join(" ")))
        .fix("just after boot, wait a minute; otherwise, on the machine that runs Fabric Manager: journalctl -u nvidia-fabricmanager")
}
