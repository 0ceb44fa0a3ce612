//! Detects RDMA limitations of the NCCL and NVSHMEM that would load. It looks for strings in the libraries, which works
//! for any release.

use std::path::PathBuf;

use crate::host::Root;
use crate::host::loader::{Elf, Loader};

const NCCL: &str = "libnccl.so.2";
const PEER_MEMORY_USERS: [&str; 3] = [NCCL, "libnvshmem_host.so.3", "nvshmem_transport_ibrc.so.3"];

/// The libraries that look for peer memory only under `memory_peers`.
pub(super) fn needing_memory_peers(root: &Root, loader: &Loader) -> Vec<PathBuf> {
    let blind = |name| with_but_without(root, loader, name, "/memory_peers/", "/sys/module/nvidia_peermem");
    PEER_MEMORY_USERS.into_iter().filter_map(blind).collect()
}

/// The NCCL library, if it uses GID index 0 unless another is configured.
pub(super) fn nccl_without_gid_search(root: &Root, loader: &Loader) -> Option<PathBuf> {
    with_but_without(root, loader, NCCL, "NCCL_IB_GID_INDEX", "NCCL_IB_ROCE_VERSION_NUM")
}

fn with_but_without(root: &Root, loader: &Loader, name: &str, with: &str, without: &str) -> Option<PathBuf> {
    let path = loader.find(name)?.path;
    let library = Elf::open(root, &path).ok()?;
    (!library.contains(".rodata", without) && library.contains(".rodata", with)).then_some(path)
}
