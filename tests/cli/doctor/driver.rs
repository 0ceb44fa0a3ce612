use std::fs;
use std::io::Write;

use super::{DRIVER, NOTHING, field, healthy};
use crate::support::tree::{H100, KERNEL, LIB, RTX_4090, Tree, V100, gpu_slot};

const NEWER_KERNEL: &str = "5.15.0-122-generic";
const OPEN: &str = "Dual MIT/GPL";

fn unloaded() -> Tree {
    let tree = Tree::new();
    tree.gpus(H100, 2).driver_files(DRIVER);
    tree
}

#[test]
fn a_missing_driver_gets_the_flavour_that_the_gpu_needs() {
    let tree = Tree::new();
    assert_eq!(tree.gpus(H100, 1).kernel(KERNEL, None).raised(), ["driver.missing=fail"]);
    assert!(field(&tree, "driver.missing", "fix").contains("install NVIDIA's driver, then reboot"));
    assert!(field(tree.gpus(V100, 1), "driver.missing", "fix").contains("with the proprietary kernel modules"));
}

#[test]
fn a_loaded_module_without_libcuda_is_a_missing_driver() {
    let tree = healthy(1);
    assert_eq!(tree.remove(&format!("{LIB}/libcuda.so.1")).raised(), ["driver.missing=fail"]);
}

#[test]
fn an_unloaded_module_fails_once_and_secure_boot_alone_is_no_fault() {
    let tree = unloaded();
    tree.write("/sys/kernel/security/lockdown", "[none] integrity confidentiality\n");
    assert_eq!(tree.env("CUDA_VISIBLE_DEVICES", "").raised(), ["driver.not-loaded=fail"]);
    let signs: [(&str, &[u8]); 3] = [
        ("/sys/kernel/security/lockdown", b"none [integrity] confidentiality\n"),
        ("/sys/module/module/parameters/sig_enforce", b"Y\n"),
        ("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", b"\x06\0\0\0\x01"),
    ];
    for (path, value) in signs {
        assert_eq!(unloaded().write(path, value).raised(), ["driver.secure-boot=fail"], "{path}");
        assert_eq!(healthy(1).write(path, value).raised(), NOTHING, "{path}");
    }
}

#[test]
fn a_kernel_without_the_module_gets_the_steps_to_build_it() {
    let tree = unloaded();
    tree.kernel(NEWER_KERNEL, None).write("/proc/sys/kernel/osrelease", NEWER_KERNEL);
    tree.link("/var/lib/dkms/nvidia/390.48/source", "/usr/src/nvidia-390.48");
    assert_eq!(tree.raised(), ["driver.no-module=fail"]);
    let fix = field(&tree, "driver.no-module", "fix");
    assert!(fix.contains("rm -r /var/lib/dkms/nvidia/390.48"), "{fix}");
    assert!(fix.contains("linux-headers-5.15.0-122"), "{fix}");
    assert!(field(tree.os("rhel", "9.4"), "driver.no-module", "fix").contains("dnf install kernel-devel-"));
}

#[test]
fn a_driver_older_than_the_kernel_is_mentioned_only_where_the_module_is_missing() {
    let (tree, kernel) = (healthy(1), "7.0.9-1-generic");
    assert_eq!(tree.kernel(kernel, None).raised(), ["driver.next-boot=warn"]);
    assert!(field(&tree, "driver.next-boot", "fix").contains("too old for this kernel"));
    // The distribution has patched it, so it was built and it runs.
    assert_eq!(tree.kernel(kernel, Some((DRIVER, OPEN))).raised(), NOTHING);
    assert_eq!(tree.write("/proc/sys/kernel/osrelease", kernel).raised(), NOTHING);
    let tree = healthy(1);
    assert!(!field(tree.kernel(NEWER_KERNEL, None), "driver.next-boot", "fix").contains("too old"));
}

#[test]
fn only_the_newest_bootable_kernel_needs_the_module() {
    let tree = healthy(1);
    assert_eq!(tree.kernel("5.15.0-99-generic", None).raised(), NOTHING);
    assert_eq!(tree.kernel(NEWER_KERNEL, None).raised(), ["driver.next-boot=warn"]);
    assert_eq!(tree.remove(&format!("/boot/vmlinuz-{NEWER_KERNEL}")).raised(), NOTHING);
    assert_eq!(tree.kernel(NEWER_KERNEL, Some((DRIVER, OPEN))).raised(), NOTHING);
    assert_eq!(tree.kernel(NEWER_KERNEL, Some(("560.35.03", OPEN))).raised(), ["driver.next-boot=warn"]);
}

#[test]
fn another_driver_on_the_gpu_is_named_and_one_kept_for_a_guest_is_not_a_fault() {
    let tree = unloaded();
    tree.bind(&gpu_slot(0), "nouveau").bind(&gpu_slot(1), "nouveau");
    assert_eq!(tree.raised(), ["driver.nouveau=fail"]);
    assert!(field(&tree, "driver.nouveau", "fix").contains("update-initramfs"));
    assert!(field(tree.os("almalinux", "9.4"), "driver.nouveau", "fix").contains("dracut"));
    let shared = healthy(2);
    shared.remove(&format!("/proc/driver/nvidia/gpus/{}", gpu_slot(1))).bind(&gpu_slot(1), "vfio-pci");
    assert_eq!(shared.raised(), NOTHING);
}

#[test]
fn a_reboot_is_advised_only_where_it_cures() {
    assert_eq!(healthy(1).driver_files("550.107.02").raised(), ["driver.reboot-needed=fail"]);
    let tree = healthy(1);
    tree.driver_libraries("550.90.12")
        .package("nvidia-dkms-550", "550.90.07-1")
        .package("libnvidia-compute-550", "550.90.12-1");
    tree.append(
        "/var/lib/dpkg/status",
        "Package: nvidia-utils-535\nStatus: deinstall ok config-files\nVersion: 535.1-1\n",
    );
    assert_eq!(tree.raised(), ["driver.library-mismatch=fail"]);
    let finding = tree.finding("driver.library-mismatch").to_string();
    assert!(finding.contains("packages of 550.90.07: nvidia-dkms-550"), "{finding}");
    assert!(finding.contains("--fix-broken"), "{finding}");
    assert!(!finding.contains("535"), "{finding}");
    assert!(!finding.contains("sudo reboot"), "{finding}");
    assert_eq!(tree.kernel(NEWER_KERNEL, Some(("550.90.12", OPEN))).raised(), ["driver.reboot-needed=fail"]);
}

#[test]
fn modules_are_read_however_they_are_packed_and_named() {
    type Pack = fn(&[u8]) -> Vec<u8>;
    let gzip: Pack = |bytes| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    };
    let packs: [(&str, Pack); 3] = [
        ("extra/nvidia.ko.xz", |bytes| liblzma::encode_all(bytes, 0).unwrap()),
        ("updates/dkms/nvidia-current-open.ko.zst", |bytes| zstd::encode_all(bytes, 1).unwrap()),
        ("kernel/nvidia.ko.gz", gzip),
    ];
    for (name, pack) in packs {
        let (tree, dir) = (healthy(1), format!("/usr/lib/modules/{KERNEL}"));
        let plain = fs::read(tree.driver_files("550.107.02").path(&format!("{dir}/updates/dkms/nvidia.ko"))).unwrap();
        tree.write(&format!("{dir}/{name}"), pack(&[vec![7; 300_000], plain].concat()));
        tree.write(&format!("{dir}/modules.dep"), format!("extra/nvidia-uvm.ko.xz: {name}\n{name}:\n"));
        assert_eq!(tree.raised(), ["driver.reboot-needed=fail"], "{name}");
    }
}

#[test]
fn the_wrong_flavour_is_the_one_cause_whether_loaded_or_on_disk() {
    let blackwell = Tree::with_gpus(("0x2b85", "NVIDIA GeForce RTX 5090"), 1, "570.144");
    assert_eq!(blackwell.raised(), NOTHING);
    assert_eq!(blackwell.proprietary("570.144").remove("/proc/driver/nvidia/gpus").raised(), ["driver.flavour=fail"]);
    assert!(field(&blackwell, "driver.flavour", "fix").contains("with the open kernel modules"));
    let volta = Tree::new();
    assert_eq!(volta.gpus(V100, 1).driver_files(DRIVER).raised(), ["driver.flavour=fail"]);
    assert_eq!(volta.load_driver(V100, DRIVER).proprietary(DRIVER).raised(), NOTHING);
}

#[test]
fn a_driver_that_is_too_old_or_has_dropped_the_gpu_is_named() {
    assert_eq!(Tree::with_gpus(V100, 1, "440.33.01").proprietary("440.33.01").raised(), ["driver.too-old=warn"]);
    assert_eq!(Tree::new().gpus(V100, 1).driver_files("590.48.01").raised(), ["driver.gpu=fail"]);
}

#[test]
fn uvm_must_be_loaded_unless_it_loads_on_demand() {
    let tree = Tree::with_gpus(RTX_4090, 1, DRIVER);
    tree.write("/proc/modules", "")
        .modules(&["nvidia"])
        .remove("/dev/nvidia-uvm")
        .executable("/usr/bin/nvidia-modprobe");
    assert_eq!(tree.raised(), ["driver.uvm=fail"]);
    assert_eq!(tree.mode("/usr/bin/nvidia-modprobe", 0o4755).raised(), NOTHING);
}

#[test]
fn uvm_cannot_load_on_demand_where_it_is_not_on_disk() {
    let (tree, dir) = (healthy(1), format!("/usr/lib/modules/{KERNEL}"));
    assert_eq!(tree.remove(&format!("{dir}/updates/dkms/nvidia-uvm.ko")).raised(), NOTHING, "it is still loaded");
    tree.write("/proc/modules", "").modules(&["nvidia"]).executable("/usr/bin/nvidia-modprobe");
    assert_eq!(tree.mode("/usr/bin/nvidia-modprobe", 0o4755).raised(), ["driver.uvm=fail"]);
    assert!(field(&tree, "driver.uvm", "summary").contains("not installed"));
    let debians = "updates/dkms/nvidia-current-uvm.ko.xz";
    tree.write(&format!("{dir}/modules.dep"), format!("updates/dkms/nvidia.ko:\n{debians}:\n"));
    assert_eq!(tree.write(&format!("{dir}/{debians}"), "").raised(), NOTHING);
}

#[test]
fn device_nodes_must_exist_and_be_open_to_the_user() {
    assert_eq!(healthy(2).remove("/dev/nvidia1").raised(), ["driver.device-nodes=fail"]);
    let tree = healthy(1);
    tree.write("/proc/self/status", "Uid:\t54321\t54321\t54321\t54321\nGid:\t54321\t54321\t54321\t54321\n");
    assert_eq!(tree.mode("/dev/nvidiactl", 0o660).raised(), ["driver.device-nodes=fail"]);
    let group = std::os::unix::fs::MetadataExt::gid(&tree.path("/dev/nvidiactl").metadata().unwrap());
    assert_eq!(tree.append("/proc/self/status", &format!("Groups:\t44 {group}\n")).raised(), NOTHING);
}

#[test]
fn a_reboot_into_the_wrong_flavour_is_never_advised() {
    for on_disk in [DRIVER, "580.95.05"] {
        let tree = Tree::with_gpus(V100, 1, DRIVER);
        assert_eq!(tree.proprietary(DRIVER).driver_files(on_disk).raised(), ["driver.flavour=fail"]);
        assert!(field(&tree, "driver.flavour", "fix").contains("before any reboot"));
    }
}

#[test]
fn a_module_that_has_gone_from_the_disk_will_not_survive_a_reboot() {
    let tree = healthy(1);
    assert_eq!(tree.kernel(KERNEL, None).finding("driver.next-boot")["status"], "skip");
    assert_eq!(tree.package("nvidia-dkms-550-open", "550.90.07-1").raised(), ["driver.next-boot=warn"]);
}

#[test]
fn libraries_that_do_not_tell_their_release_are_not_checked() {
    let tree = healthy(1);
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        let path = format!("/.singularity.d/libs/{name}");
        tree.library(&path, name, "").grow(&path, 2);
    }
    assert_eq!(
        tree.env("LD_LIBRARY_PATH", "/.singularity.d/libs").finding("driver.library-mismatch")["status"],
        "skip"
    );
}

#[test]
fn a_compressed_module_is_read_where_its_package_is_of_another_release() {
    let (tree, module) = (healthy(1), format!("/usr/lib/modules/{KERNEL}/updates/dkms/nvidia.ko"));
    let plain = fs::read(tree.kernel(KERNEL, Some(("580.95.05", OPEN))).path(&module)).unwrap();
    tree.remove(&module).write(&format!("{module}.zst"), zstd::encode_all(&plain[..], 1).unwrap());
    tree.write(&format!("/usr/lib/modules/{KERNEL}/modules.dep"), "updates/dkms/nvidia.ko.zst:\n");
    assert!(field(&tree, "driver.next-boot", "summary").contains("release was not read"));
    assert_eq!(tree.package("nvidia-dkms-580-open", "580.95.05-1").raised(), ["driver.next-boot=warn"]);
}

#[test]
fn a_gpu_that_is_kept_for_a_guest_makes_no_demand_on_the_driver() {
    let (tree, slot) = (healthy(1), gpu_slot(1));
    assert_eq!(tree.pci(&slot, "0x10de", V100.0, "0x030200").bind(&slot, "vfio-pci").raised(), NOTHING);
}

#[test]
fn a_reboot_is_judged_by_the_kernel_that_will_boot() {
    let tree = healthy(1);
    tree.driver_files("550.107.02").kernel(NEWER_KERNEL, None);
    assert_eq!(tree.raised(), ["driver.next-boot=warn", "driver.reboot-needed=fail"]);
    assert!(!field(&tree, "driver.reboot-needed", "fix").contains("sudo reboot"));
    assert_eq!(tree.kernel(NEWER_KERNEL, Some((DRIVER, OPEN))).raised(), ["driver.library-mismatch=fail"]);
}

#[test]
fn the_module_for_a_new_kernel_comes_as_the_last_one_did() {
    let tree = unloaded();
    tree.kernel(NEWER_KERNEL, None).write("/proc/sys/kernel/osrelease", NEWER_KERNEL);
    tree.package("linux-modules-nvidia-535-5.15.0-99-generic", "5.15.0-99.109");
    tree.package("libnvidia-compute-550-server", "550.90.07-1");
    tree.package(&format!("linux-modules-nvidia-550-server-{KERNEL}"), "5.15.0-119.129");
    let fix = field(&tree, "driver.no-module", "fix");
    assert!(fix.contains(&format!("linux-modules-nvidia-550-server-{NEWER_KERNEL}")), "{fix}");
    assert!(!fix.contains("dkms"), "{fix}");
    tree.remove("/var/lib/dpkg").os("sles", "15.5").write("/proc/sys/kernel/osrelease", "6.4.0-150600.23-default");
    assert!(field(&tree, "driver.no-module", "fix").contains("kernel-default-devel=6.4.0-150600.23"));
}

#[test]
fn without_nvml_only_nccl_and_the_tools_stop() {
    let tree = healthy(1);
    assert_eq!(tree.remove(&format!("{LIB}/libnvidia-ml.so.1")).raised(), ["driver.nvml=warn"]);
    tree.library(&format!("{LIB}/libnccl.so.2.22.3"), "libnccl.so.2", "NCCL version 2.22.3+cuda12.4");
    assert_eq!(tree.raised(), ["driver.nvml=fail"]);
}

#[test]
fn grace_hopper_wants_the_open_modules() {
    let tree = Tree::with_gpus(("0x2342", "NVIDIA GH200 480GB"), 1, DRIVER);
    assert_eq!(tree.write("/proc/sys/kernel/arch", "aarch64").raised(), NOTHING);
    assert_eq!(tree.proprietary(DRIVER).raised(), ["driver.flavour=warn"]);
}

#[test]
fn a_kernel_variant_has_headers_of_its_own() {
    for (kernel, package) in [
        ("5.15.0-206.153.7.el8uek.x86_64", "kernel-uek-devel-5.15.0-206.153.7.el8uek.x86_64"),
        ("5.14.0-427.13.1.el9_4.aarch64+64k", "kernel-64k-devel-5.14.0-427.13.1.el9_4.aarch64"),
    ] {
        let tree = unloaded();
        tree.os("rhel", "9.4").kernel(kernel, None).write("/proc/sys/kernel/osrelease", kernel);
        assert!(field(&tree, "driver.no-module", "fix").contains(package), "{kernel}");
    }
}

#[test]
fn on_nixos_only_foreign_programs_miss_the_library() {
    let tree = healthy(1);
    tree.remove(&format!("{LIB}/libcuda.so.1")).library("/run/opengl-driver/lib/libcuda.so.1", "libcuda.so.1", "");
    assert_eq!(tree.raised(), ["driver.missing=warn"]);
    assert!(field(&tree, "driver.missing", "fix").contains("LD_LIBRARY_PATH=/run/opengl-driver/lib"));
}
