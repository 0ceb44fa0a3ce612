//! Whether the driver's device nodes can be opened, and whether nvidia_uvm is available. CUDA needs both to start.

use crate::doctor::context::CheckContext;
use crate::host::Topic;
use crate::host::node::{Access, Node};
use crate::stack::Finding;
use crate::stack::FindingId::{DriverDeviceNodes, DriverUvm};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let nodes = nodes(cx.node).rests_on(cx.unread(Topic::Driver)).pass_rests_on(cx.unread(Topic::Process));
    let uvm = uvm(cx.node).map(|uvm| uvm.rests_on(cx.unread(Topic::Driver).or(cx.unread(Topic::Kernels))));
    [nodes].into_iter().chain(uvm).collect()
}

/// nvidia-modprobe creates missing nodes and loads nvidia_uvm on first use, but cannot do so inside a container.
fn comes_on_demand(node: &Node) -> bool {
    node.nvidia.on_demand && !node.os.container
}

fn nodes(node: &Node) -> Finding {
    let of_gpus = || node.gpus.iter().filter_map(|gpu| Some((format!("/dev/nvidia{}", gpu.minor?), gpu.access?)));
    // A job's cgroup blocks the GPUs that the job was not given. That is no fault as long as one GPU is open.
    let has_one = of_gpus().any(|(_, access)| access == Access::Open);
    let of_gpus = of_gpus().filter(|(_, access)| !(has_one && *access == Access::Blocked));
    let uvm = Some(("/dev/nvidia-uvm".to_owned(), node.nvidia.uvm)).filter(|(_, access)| *access != Access::Missing);
    let all = [("/dev/nvidiactl".to_owned(), node.nvidia.control)].into_iter().chain(of_gpus).chain(uvm);
    let is_fine = |access| access == Access::Open || (access == Access::Missing && comes_on_demand(node));
    let shut: Vec<(String, Access)> = all.filter(|(_, access)| !is_fine(*access)).collect();
    let Some((_, access)) = shut.first() else {
        return Finding::ok(DriverDeviceNodes, "nvidia", "the GPUs' device nodes are open to this user");
    };
    let (fault, fix) = match (access, node.os.container) {
        (Access::Denied, _) => {
            ("not accessible to this user", "join the group that owns them (ls -l /dev/nvidia*), then log in again")
        }
        (Access::Blocked, true) => (
            "blocked by the device cgroup, as happens after `systemctl daemon-reload` on the host",
            "restart the container; on the host, run `nvidia-ctk system create-dev-char-symlinks --create-all` at boot",
        ),
        (Access::Blocked, false) => {
            ("blocked by the device cgroup", "run inside a job that was given GPUs, as with srun --gpus=1")
        }
        (_, true) => ("not in this container", "start the container with --gpus all"),
        (_, false) => {
            ("missing", "run `sudo nvidia-smi` once to make them, and enable nvidia-persistenced to have them at boot")
        }
    };
    let paths: Vec<&str> = shut.iter().filter(|(_, other)| other == access).map(|(path, _)| path.as_str()).collect();
    let summary = format!("the driver's device nodes are {fault}");
    Finding::fail(DriverDeviceNodes, "nvidia", summary).evidence(paths.join(" ")).fix(fix)
}

fn uvm(node: &Node) -> Option<Finding> {
    // A sandbox does not show the host's modules, so trust the list only if it has nvidia.
    let unloaded = node.has_module("nvidia") == Some(true) && node.has_module("nvidia_uvm") == Some(false);
    let fail = |fault| Finding::fail(DriverUvm, "nvidia", format!("{fault}, so nvidia-smi works and CUDA does not"));
    if let Some(kernel) = node.running_kernel().filter(|kernel| unloaded && kernel.lacks_uvm) {
        let seen = format!("/lib/modules/{} has the nvidia module and no nvidia-uvm", kernel.release);
        let fix = "install the driver again with all its modules; with a runfile, leave out --no-unified-memory";
        return Some(fail("nvidia_uvm is not installed").evidence(seen).fix(fix));
    }
    if comes_on_demand(node) || !(unloaded || node.nvidia.uvm == Access::Missing) {
        return None;
    }
    let seen = if unloaded { "nvidia_uvm is not loaded" } else { "/dev/nvidia-uvm is missing" };
    let fix = match node.os.container {
        true => "on the host, run `sudo nvidia-modprobe -u -c=0`; then restart the container",
        false => "sudo modprobe nvidia_uvm, and install nvidia-modprobe, which makes the device node when it is needed",
    };
    Some(fail(seen).evidence("there is no setuid /usr/bin/nvidia-modprobe that could load it on demand").fix(fix))
}
