//! doctor on what lies between a program and an adapter: libraries, device files, limits, OFED and GPUDirect.

use super::node::{DRIVER, QUIET, infiniband, slot, with_verbs};
use crate::support::tree::{LIB, Tree, gpu_slot};

#[test]
fn a_missing_libibverbs_is_named_as_the_distribution_does() {
    let tree = infiniband();
    tree.remove(&format!("{LIB}/libibverbs.so.1")).rdma_raises("rdma.library=fail", "libibverbs1 ibverbs-providers");
    tree.os("rocky", "9.4").rdma_raises("rdma.library=fail", "dnf install libibverbs");
}

#[test]
fn the_provider_must_be_there_be_listed_and_be_of_the_same_release() {
    infiniband().remove(&format!("{LIB}/libibverbs")).rdma_raises("rdma.provider=fail", "libmlx5-rdmav34.so");
    let unlisted = infiniband();
    unlisted.remove("/etc/libibverbs.d").rdma_raises("rdma.provider=fail", "driver mlx5");
    assert_eq!(unlisted.env("RDMAV_DRIVERS", "mlx5").raised(), QUIET);
    let mixed = infiniband();
    assert_eq!(mixed.library("/opt/new/libmlx5.so.1.25.57.0", "libmlx5.so.1", "IBVERBS_PRIVATE_57").raised(), QUIET);
    mixed.env("LD_LIBRARY_PATH", "/opt/new").rdma_raises("rdma.provider=fail", "needs IBVERBS_PRIVATE_57");
}

#[test]
fn a_driver_file_for_absent_hardware_is_no_fault() {
    assert_eq!(infiniband().write("/etc/libibverbs.d/vmw_pvrdma.driver", "driver vmw_pvrdma\n").raised(), QUIET);
}

#[test]
fn a_container_needs_the_files_of_the_adapters_that_it_uses() {
    let tree = infiniband();
    tree.remove("/dev/infiniband/uverbs1").rdma_raises("rdma.device-nodes=fail", "udevadm");
    assert_eq!(tree.write("/.dockerenv", "").raised(), QUIET);
    assert_eq!(tree.rdma_required("rdma-ports=2"), ["rdma.device-nodes"]);
    tree.env("NCCL_IB_HCA", "mlx5_1").rdma_raises("rdma.device-nodes=fail", "uverbs1 is missing");
    tree.env("NCCL_IB_HCA", "").remove("/dev/infiniband").memlock("65536");
    tree.rdma_raises("rdma.device-nodes=fail", "--device /dev/infiniband");
}

#[test]
fn locked_memory_must_hold_a_jobs_buffers() {
    let tree = infiniband();
    tree.memlock("65536").rdma_raises("rdma.memlock=fail", "64 KiB");
    tree.memlock("8388608").rdma_raises("rdma.memlock=fail", "LimitMEMLOCK");
    assert_eq!(tree.memlock("67582492672").raised(), QUIET);
    tree.write("/proc/self/limits", "Max locked memory  65536  unlimited  bytes\n");
    tree.rdma_raises("rdma.memlock=fail", "ulimit -l hard");
    assert_eq!(tree.write("/proc/self/status", "Uid:\t0\t0\t0\t0\nCapEff:\t000001ffffffffff\n").raised(), QUIET);
}

#[test]
fn slurmd_passes_its_limit_on() {
    let tree = infiniband();
    tree.write("/proc/812/comm", "slurmd\n")
        .write("/proc/812/limits", "Max locked memory  unlimited  unlimited  bytes\n");
    assert_eq!(tree.raised(), QUIET);
    tree.write("/proc/812/limits", "Max locked memory  65536  65536  bytes\n")
        .rdma_raises("rdma.memlock=warn", "slurmd");
}

fn with_ofed(name: &str) -> Tree {
    let tree = infiniband();
    tree.write(
        "/usr/bin/ofed_info",
        format!("#!/bin/bash\nif [ \"X$1\" == \"X-s\" ]; then echo {name}:; exit 0; fi\n"),
    );
    tree
}

#[test]
fn ofed_needs_its_own_kernel_driver() {
    let tree = with_ofed("MLNX_OFED_LINUX-24.10-1.1.4.0");
    tree.rdma_raises("ofed.mismatch=warn", "the distribution's");
    tree.write("/sys/module/mlx5_core/version", "5.0-0\n").rdma_raises("ofed.mismatch=warn", "the distribution's");
    tree.write("/sys/module/mlx5_core/version", "23.10-0.5.5\n").rdma_raises("ofed.mismatch=warn", "reboot");
    assert_eq!(tree.write("/sys/module/mlx5_core/version", "24.10-1.1.4\n").raised(), QUIET);
    assert_eq!(tree.doctor().json()["stack"]["ofed"], "24.10-1.1.4.0");
    assert_eq!(with_ofed("MLNX_OFED_LINUX-24.10-1.1.4.0").write("/.dockerenv", "").raised(), QUIET);
}

#[test]
fn secure_boot_that_keeps_out_ofed_too_fails_once() {
    let tree = with_ofed("MLNX_OFED_LINUX-24.10-1.1.4.0");
    tree.write("/proc/modules", "").remove("/proc/driver").remove("/sys/module").remove("/sys/class/infiniband");
    (0..2).for_each(|index| _ = tree.remove(&format!("/sys/bus/pci/devices/{}/driver", gpu_slot(index))));
    tree.write("/sys/module/module/parameters/sig_enforce", "Y");
    assert_eq!(tree.doctor().ids("fail"), ["driver.secure-boot"]);
    assert_eq!(tree.remove("/usr/bin/ofed_info").doctor().ids("fail"), ["driver.secure-boot", "rdma.modules"]);
}

#[test]
fn doca_is_known_by_its_package() {
    let tree = with_ofed("OFED-internal-25.07-0.9.7");
    tree.package("doca-ofed", "3.1.0-091000").write("/sys/module/mlx5_core/version", "25.07-0.9.7\n");
    assert_eq!(tree.raised(), QUIET);
    assert_eq!(tree.doctor().json()["stack"]["doca-ofed"], "3.1.0");
}

#[test]
fn gpudirect_needs_peer_memory_or_dma_buf() {
    let tree = infiniband();
    assert_eq!(tree.finding("rdma.gpudirect")["summary"], "GPUDirect RDMA by DMA-BUF");
    assert_eq!(tree.rdma_required("gpudirect"), QUIET);
    tree.proprietary(DRIVER).rdma_raises("rdma.gpudirect=warn", "modprobe nvidia_peermem");
    assert_eq!(tree.rdma_required("gpudirect"), ["rdma.gpudirect"]);
    assert_eq!(tree.modules(&["nvidia_peermem"]).raised(), QUIET);
    assert_eq!(tree.rdma_required("gpudirect"), QUIET);
}

#[test]
fn an_ofed_built_for_another_kernel_is_why_peer_memory_does_not_load() {
    let tree = with_ofed("MLNX_OFED_LINUX-24.10-1.1.4.0");
    tree.write("/sys/module/mlx5_core/version", "24.10-1.1.4\n").proprietary(DRIVER);
    tree.link("/usr/src/ofa_kernel/default", "x86_64/5.15.0-100-generic")
        .rdma_raises("rdma.gpudirect=warn", "5.15.0-100");
    tree.link("/usr/src/ofa_kernel/default", "/etc/alternatives/ofa_kernel_headers")
        .link("/etc/alternatives/ofa_kernel_headers", "/usr/src/ofa_kernel/x86_64/5.15.0-101-generic")
        .rdma_raises("rdma.gpudirect=warn", "5.15.0-101");
}

#[test]
fn dma_buf_needs_a_library_and_an_adapter_that_take_it() {
    let (tree, old) = (infiniband(), format!("{LIB}/libibverbs.so.1.8.28.0"));
    tree.remove(&format!("{LIB}/libibverbs.so.1.14.44.0")).remove(&format!("{LIB}/libibverbs.so.1"));
    assert_eq!(tree.rdma_required("gpudirect"), ["rdma.library"]);
    tree.library(&old, "libibverbs.so.1", "").rdma_raises("rdma.gpudirect=warn", "rdma-core 34");
    let connectx_3 = with_verbs();
    connectx_3.rdma_infiniband(0, "mlx4_0").bind(&slot(0), "mlx4_core");
    assert_eq!(connectx_3.finding("rdma.gpudirect")["status"], "skip");
}

#[test]
fn an_old_library_misses_peer_memory_without_its_directory() {
    let tree = infiniband();
    let (nccl, old) =
        (format!("{LIB}/libnccl.so.2"), "NCCL version 2.21.5+cuda12.4\\0/sys/kernel/mm/memory_peers/nv_mem/version");
    tree.proprietary(DRIVER).modules(&["nvidia_peermem"]);
    assert_eq!(
        tree.library(&nccl, "libnccl.so.2", &format!("{old}\\0/sys/module/nvidia_peermem/version")).raised(),
        QUIET
    );
    tree.library(&nccl, "libnccl.so.2", old).rdma_raises("rdma.gpudirect=warn", "can't see it");
    assert_eq!(tree.write("/sys/kernel/mm/memory_peers/nv_mem/version", DRIVER).raised(), QUIET);
}

#[test]
fn nccl_can_be_told_not_to_use_gpudirect() {
    let tree = infiniband();
    tree.env("NCCL_DMABUF_ENABLE", "0").rdma_raises("rdma.gpudirect=warn", "unset NCCL_DMABUF_ENABLE");
    assert_eq!(tree.rdma_required("gpudirect"), ["rdma.gpudirect"]);
    assert_eq!(tree.modules(&["nvidia_peermem"]).env("NCCL_NET_GDR_LEVEL", "PHB").raised(), QUIET);
    tree.env("NCCL_NET_GDR_LEVEL", "LOC").rdma_raises("rdma.gpudirect=warn", "unset NCCL_NET_GDR_LEVEL");
    tree.env("NCCL_NET_GDR_LEVEL", "loc").rdma_raises("setting.value=warn", "export NCCL_NET_GDR_LEVEL=LOC");
}
