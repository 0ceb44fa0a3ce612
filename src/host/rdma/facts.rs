//! [`Rdma`], the facts about a host's RDMA stack.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Device, Interface, Ofed, Setting, Verbs};
use crate::host::node::{Access, Limit, Node};
use crate::host::{ConfLine, Variables};

const PEER_MEMORY_MODULES: [&str; 3] = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rdma {
    /// False if the inspection hung, in which case a missing value means unknown and not absent.
    pub inspected: bool,
    pub devices: Vec<Device>,
    /// `None` if the interfaces cannot be listed.
    pub interfaces: Option<Vec<Interface>>,
    /// The libibverbs that loads.
    pub verbs: Option<Verbs>,
    pub ofed: Option<Ofed>,
    /// `/dev/infiniband/rdma_cm`.
    pub connection_manager: Access,
    /// The clients under `/sys/kernel/mm/memory_peers`.
    pub memory_peers: Vec<String>,
    /// Libraries that fail to detect the loaded peer-memory module, because that directory is absent.
    pub blind_to_peer_memory: Vec<PathBuf>,
    /// The NCCL that loads, if the host has RoCE and that NCCL does not choose a GID index by itself.
    pub nccl_without_gid_search: Option<PathBuf>,
    /// The locked-memory limit that Slurm's jobs inherit.
    pub slurmd_memlock: Option<Limit>,
    pub nccl_conf: BTreeMap<String, ConfLine>,
}

impl Rdma {
    /// A setting from the environment, or else from an `nccl.conf`.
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
}
