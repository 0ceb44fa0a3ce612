//! RDMA adapters and their ports, network interfaces, and the verbs user space.

mod device;
mod gid;
mod interfaces;
mod libraries;
mod names;
mod nccl_conf;
mod ofed;
mod ports;
mod topology;
mod verbs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::loader::Loader;
use super::node::{Access, Limit, Node};
use super::{Inspection, Root, Topic, Variables};
use crate::stack::{Key, Stack};

pub use device::{Device, Fabric, NearGpu, Port};
pub use gid::Gid;
pub use interfaces::Interface;
pub use names::{Entry, NameList};
pub use nccl_conf::Setting;
pub use ofed::Ofed;
pub use ports::{PortRef, widest_group};
pub use verbs::{Provider, Verbs};

const PEER_MEMORY_MODULES: [&str; 3] = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"];

pub const GID_SETTINGS: [&str; 3] = ["NCCL_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX", "UCX_IB_GID_INDEX"];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rdma {
    /// False where the inspection hung, so that nothing here may be taken for absent.
    pub inspected: bool,
    pub devices: Vec<Device>,
    /// `None` where they can't be listed.
    pub interfaces: Option<Vec<Interface>>,
    /// The libibverbs that loads.
    pub verbs: Option<Verbs>,
    pub ofed: Option<Ofed>,
    /// `/dev/infiniband/rdma_cm`.
    pub connection_manager: Access,
    /// The clients under `/sys/kernel/mm/memory_peers`.
    pub memory_peers: Vec<String>,
    /// Libraries that miss the loaded peer-memory module, since that directory is absent.
    pub blind_to_peer_memory: Vec<PathBuf>,
    /// The NCCL that loads, where there is RoCE and it does not look for a GID index itself.
    pub nccl_without_gid_search: Option<PathBuf>,
    /// The locked-memory limit that Slurm's jobs inherit.
    pub slurmd_memlock: Option<Limit>,
    pub nccl_conf: BTreeMap<String, nccl_conf::ConfLine>,
}

impl Rdma {
    /// A variable, or for NCCL's its line in an `nccl.conf`.
    pub fn setting<'a>(&'a self, variables: &'a Variables, name: &'a str) -> Option<Setting<'a>> {
        let from_environment = variables.get(name).map(|value| Setting { name, value, file: None });
        let from_file =
            || self.nccl_conf.get(name).map(|line| Setting { name, value: &line.value, file: Some(&line.file) });
        from_environment.or_else(from_file)
    }

    /// The loaded module through which adapters reach GPU memory.
    pub fn peer_memory(&self, node: &Node) -> Option<&str> {
        let loaded = PEER_MEMORY_MODULES.into_iter().find(|module| node.has_module(module) == Some(true));
        loaded.or_else(|| Some(self.memory_peers.iter().find(|peer| peer.starts_with("nv"))?))
    }

    /// Sets the key `ofed` or `doca-ofed`.
    pub(super) fn describe_machine(&self, stack: &mut Stack) {
        match &self.ofed {
            Some(ofed) if ofed.is_doca => stack.set(Key::DOCA_OFED, ofed.doca.clone()),
            Some(ofed) => stack.set(Key::OFED, ofed.version.clone()),
            None => {}
        }
    }

    /// Sets the key `rdma-core`.
    pub(super) fn describe_active(&self, stack: &mut Stack) {
        if let Some(version) = self.verbs.as_ref().and_then(|verbs| verbs.version.clone()) {
            stack.set(Key::RDMA_CORE, version);
        }
    }
}

pub(super) fn inspect(&Inspection { root, scope, variables, node }: &Inspection) -> Rdma {
    let loader = Loader::of_process(root, variables, scope.pid);
    let mut rdma = Rdma {
        inspected: true,
        interfaces: interfaces::read(&root.about(Topic::Interfaces), scope.pid),
        ofed: ofed::read(&root.about(Topic::Setup), node),
        connection_manager: node.process.access(root, "/dev/infiniband/rdma_cm"),
        memory_peers: root.list("/sys/kernel/mm/memory_peers"),
        nccl_conf: nccl_conf::read(&root.about(Topic::NcclSettings), variables),
        ..Rdma::default()
    };
    let wanted_gids = GID_SETTINGS.iter().filter_map(|name| rdma.setting(variables, name)?.value.trim().parse().ok());
    rdma.devices = device::read_all(root, node, &wanted_gids.collect());
    interfaces::attach(&root.about(Topic::Interfaces), &mut rdma.devices);
    for device in &mut rdma.devices {
        device.nearest_gpu = topology::nearest_gpu(node, device);
    }
    rdma.verbs = verbs::read(&root.about(Topic::Libraries), &loader, &rdma.devices, variables);
    if !rdma.active_ports().is_empty() {
        rdma.slurmd_memlock = slurmd_memlock(&root.about(Topic::System));
        if rdma.memory_peers.is_empty() && node.has_module("nvidia_peermem") == Some(true) {
            rdma.blind_to_peer_memory = libraries::needing_memory_peers(&root.about(Topic::Libraries), &loader);
        }
    }
    if rdma.active_ports().iter().any(|one| one.port.fabric == Fabric::Roce) {
        rdma.nccl_without_gid_search = libraries::nccl_without_gid_search(&root.about(Topic::Libraries), &loader);
    }
    rdma
}

/// One entry of a live port's table, which [`Port::gids`] may have stopped short of.
pub fn live_gid(port: PortRef, index: u32) -> Option<Gid> {
    gid::read(&Root::live(), Path::new(&port.file("")), index)
}

/// A live node has thousands of processes, so there only the service's own are looked at.
fn slurmd_memlock(root: &Root) -> Option<Limit> {
    let lists = ["/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs", "/run/slurmd.pid", "/run/slurm/slurmd.pid"];
    let pids = match lists.iter().find_map(|list| root.text(list)) {
        Some(list) => list.lines().map(str::to_owned).collect(),
        None if root.is_running() => Vec::new(),
        None => root.list("/proc"),
    };
    let pid = pids.iter().find(|pid| root.text(format!("/proc/{pid}/comm")).as_deref() == Some("slurmd"))?;
    Limit::of_locked_memory(&root.text(format!("/proc/{pid}/limits"))?)
}
