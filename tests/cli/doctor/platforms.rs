//! Containers, sandboxes, WSL2 and Jetson, which lack much of what a plain host has.

use super::{DRIVER, NOTHING, field, healthy};
use crate::support::tree::{LIB, Tree, gpu_slot};

fn container(gpus: usize) -> Tree {
    let tree = healthy(gpus);
    tree.write("/.dockerenv", "").remove("/usr/lib/modules").remove("/boot");
    tree
}

#[test]
fn a_container_is_judged_by_the_gpus_that_it_was_given() {
    let tree = container(4);
    tree.remove("/dev/nvidia0").remove("/dev/nvidia3").remove(&format!("/proc/driver/nvidia/gpus/{}", gpu_slot(3)));
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.doctor().json()["inventory"]["gpus"], "2");
    assert_eq!(tree.remove("/sys/bus/pci").raised(), NOTHING);
    tree.run(&["doctor", "--require", "gpus=3"]).exits(1);
}

#[test]
fn a_container_started_without_gpus_fails_once() {
    let tree = container(2);
    assert_eq!(tree.remove("/dev").remove(LIB).raised(), ["driver.device-nodes=fail"]);
    assert!(field(&tree, "driver.device-nodes", "fix").contains("--gpus"));
}

#[test]
fn driver_libraries_in_an_image_are_not_cured_by_a_reboot() {
    let tree = container(1);
    tree.driver_libraries("535.104.05").package("libnvidia-compute-535", "535.104.05-1");
    assert_eq!(tree.raised(), ["driver.library-mismatch=fail"]);
}

#[test]
fn a_sandbox_shows_its_gpus_only_as_device_nodes() {
    let tree = Tree::new();
    tree.write("/proc/sys/kernel/osrelease", "4.4.0").remove("/sys").driver_libraries(DRIVER);
    tree.device("/dev/nvidiactl").device("/dev/nvidia-uvm").device("/dev/nvidia5");
    assert_eq!(tree.raised(), NOTHING);
    tree.run(&["doctor", "--require", "gpu"]).exits(0);
}

#[test]
fn wsl2_needs_no_module_and_must_not_have_a_linux_driver() {
    let tree = Tree::new();
    tree.write("/proc/sys/kernel/osrelease", "5.15.90.1-microsoft-standard-WSL2").device("/dev/dxg");
    assert_eq!(tree.raised(), ["gpu.none=warn"]);
    tree.library("/usr/lib/wsl/lib/libcuda.so.1", "libcuda.so.1", "").env("LD_LIBRARY_PATH", "/usr/lib/wsl/lib");
    assert_eq!(tree.env("CUDA_VISIBLE_DEVICES", "1").raised(), NOTHING);
    assert_eq!(tree.driver_libraries(DRIVER).env("LD_LIBRARY_PATH", "").raised(), ["driver.library-mismatch=fail"]);
}

#[test]
fn jetson_has_a_gpu_and_numbers_of_its_own() {
    let tree = Tree::new();
    tree.write("/proc/sys/kernel/osrelease", "5.15.148-tegra").write("/etc/nv_tegra_release", "# R36 (release)");
    tree.write("/proc/device-tree/model", "NVIDIA Jetson AGX Orin Developer Kit\0").modules(&["nvgpu", "nvidia"]);
    tree.write(
        "/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  540.4.0  Release",
    );
    tree.library(&format!("{LIB}/libcuda.so.1.1"), "libcuda.so.1", "").grow(&format!("{LIB}/libcuda.so.1.1"), 40);
    tree.library(&format!("{LIB}/nvidia/libnvidia-ml.so.1"), "libnvidia-ml.so.1", "");
    super::add_toolkit(tree.env("LD_LIBRARY_PATH", &format!("{LIB}/nvidia")), "12.6", 12060);
    assert_eq!(tree.raised(), NOTHING);
    tree.run(&["doctor", "--require", "gpu"]).exits(0).stdout_has("Orin Developer Kit, sm_87");
}

#[test]
fn what_ended_jobs_left_in_shared_memory_counts_against_it() {
    let tree = super::healthy(1);
    assert_eq!(tree.write("/proc/self/mounts", "tmpfs /dev/shm tmpfs rw,size=1048576k 0 0\n").raised(), NOTHING);
    assert_eq!(tree.write("/dev/shm/nccl-WU88OE", "").grow("/dev/shm/nccl-WU88OE", 1000).raised(), ["os.shm=warn"]);
}

#[test]
fn a_node_that_boots_a_containers_image_is_no_container() {
    let tree = healthy(2);
    tree.dir("/.singularity.d").write("/proc/2/comm", "kthreadd\n");
    assert_eq!(tree.remove(&format!("/proc/driver/nvidia/gpus/{}", gpu_slot(1))).raised(), ["gpu.lost=fail"]);
    // Apptainer sees the kernel's threads too.
    assert_eq!(tree.append("/proc/self/mounts", "/dev/sda1 /etc/hosts ext4 rw 0 0\n").raised(), NOTHING);
}

fn move_driver(tree: &Tree, dir: &str) {
    std::fs::rename(tree.path(LIB), tree.dir(dir).path(dir)).unwrap();
}

#[test]
fn a_host_whose_driver_serves_only_pods_is_not_checked() {
    let tree = healthy(1);
    move_driver(tree.remove("/dev"), "/run/nvidia/driver/usr/lib64");
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.finding("driver.missing")["status"], "skip");
    tree.run(&["doctor", "--require", "gpu"]).exits(0);
    tree.run(&["doctor", "--require", "gpus=2"]).exits(1);
}

#[test]
fn a_pod_is_told_where_its_driver_is_and_never_offered_a_stub() {
    let tree = container(1);
    move_driver(&tree, "/usr/local/nvidia/lib64");
    super::add_toolkit(tree.library("/usr/local/cuda-12.4/lib64/stubs/libcuda.so", "libcuda.so.1", ""), "12.4", 12040);
    assert_eq!(tree.raised(), ["driver.missing=fail"]);
    assert!(field(&tree, "driver.missing", "fix").contains("LD_LIBRARY_PATH=/usr/local/nvidia/lib64"));
    tree.run(&["why", "libcuda.so.1"]).stdout_has("such as /usr/local/nvidia/lib64/libcuda.so.1");
    tree.remove("/usr/local/nvidia").run(&["why", "libcuda.so.1"]).stdout_has("no usable copy");
}
