//! What `--system` refuses.

use super::{assert_in_order, bare, commands, order, plan, step};
use crate::support::tree::{H100, Tree};
use crate::support::users::ALICE;
use crate::support::{Ran, Sandbox};

/// `install --system` on this machine, never as root and never with `--yes`.
fn unprivileged(flags: &str) -> Ran {
    Sandbox::new().run_as(ALICE, &format!("install --system {flags}"))
}

#[test]
fn install_needs_root_and_this_machine() {
    unprivileged("--install-driver 535 --json").exits(2).stdout_has("needs-root");
    unprivileged("--install-driver 535 --root .").exits(2).stderr_has("neither --root nor --snapshot");
    unprivileged("--install-driver 535 --snapshot node.json").exits(2).stderr_has("neither --root nor --snapshot");
}

#[test]
fn bad_requests_name_their_cause() {
    let tree = bare(H100);
    tree.run(&["plan", "--install-driver", "535"]).exits(2).stderr_has("--system");
    for (flags, cause) in [
        ("--driver 535", "only describe a machine"),
        ("--install-driver 999", "the nearest"),
        ("--install-driver banana", "is not a version"),
        ("--install-ofed 24.10 --rdma-core", "its own rdma-core"),
        ("--with memlok", "the options are"),
        ("--with ibgda", "--install-driver"),
        ("--install-driver --patch missing.patch", "missing.patch"),
    ] {
        plan(&tree, flags).exits(2).stdout_has(cause);
    }
    tree.os("sles", "15.5");
    plan(&tree, "--install-driver").exits(2).stdout_has("no system recipes");
}

#[test]
fn a_driver_in_use_is_not_unloaded() {
    let tree = Tree::with_gpus(H100, 2, "535.104.05");
    let modules =
        |uvm: u32, main: u32| format!("nvidia_uvm 1 {uvm} - Live 0x0\nnvidia 1 {main} nvidia_uvm, Live 0x0\n");
    tree.write("/proc/modules", modules(0, 9));
    assert_eq!(plan(&tree, "--install-driver 570").exits(1).ids("fail"), ["system.driver-in-use"]);

    tree.write("/proc/700/comm", "nvidia-persiste").link("/proc/700/fd/3", "/dev/nvidia0");
    let parts =
        ["--download-only", "systemctl stop nvidia-persistenced\nrmmod nvidia_uvm\nrmmod nvidia\n", "apt-get install"];
    assert_in_order(&commands(&plan(&tree, "--install-driver 570").exits(0), "driver"), &parts);

    tree.write("/proc/modules", modules(2, 9));
    plan(&tree, "--install-driver 570").exits(1).stdout_has("nvidia_uvm has 2 users");
    tree.write("/proc/modules", modules(0, 9))
        .write("/proc/4242/comm", "python3")
        .link("/proc/4242/fd/7", "/dev/nvidiactl");
    plan(&tree, "--install-driver 570").exits(1).stdout_has("process 4242 (python3)").stdout_has("Drain the node");
    plan(&tree, "--install-driver 535 --cuda 12.2").exits(0);
}

#[test]
fn a_runfile_and_packages_are_not_mixed() {
    let packaged = Tree::with_gpus(H100, 1, "535.104.05");
    packaged.package("nvidia-driver-535", "535.104.05-0ubuntu1").package("nvidia-container-toolkit", "1.17.8-1");
    for source in ["vendor", "source"] {
        let ran = plan(&packaged, &format!("--install-driver 570 --from driver={source}")).exits(1);
        assert_eq!(ran.stdout_has("packages nvidia-driver-535`").ids("fail"), ["system.mixed-driver"]);
    }
    let by_runfile = Tree::with_gpus(H100, 1, "535.104.05");
    by_runfile.executable("/usr/bin/nvidia-uninstall");
    plan(&by_runfile, "--install-driver 570 --from distro").exits(1).stdout_has("sudo nvidia-uninstall");
    assert_eq!(order(&plan(&by_runfile, "--install-driver 570").exits(0)), "driver=vendor");
}

#[test]
fn secure_boot_takes_only_modules_that_it_will_load() {
    let tree = bare(H100);
    tree.write("/sys/kernel/security/lockdown", "none [integrity] confidentiality");
    let refused = plan(&tree, "--install-driver 580")
        .exits(1)
        .stdout_has("--signed")
        .stdout_has("mokutil --import /var/lib/shim-signed");
    assert_eq!(refused.ids("fail"), ["driver.secure-boot"]);
    let signed = commands(&plan(&tree, "--install-driver 580 --signed").exits(0), "driver");
    assert!(signed.contains("linux-modules-nvidia-580-server-open-5.15"), "{signed}");
    assert!(!signed.contains("nvidia-dkms"), "{signed}");
    plan(&tree, "--cuda 12.2").exits(0);

    tree.write("/var/lib/shim-signed/mok/MOK.der", "the key")
        .write("/sys/firmware/efi/mok-variables/MokListRT", "another");
    plan(&tree, "--install-driver 535").exits(1);
    tree.write("/sys/firmware/efi/mok-variables/MokListRT", "another, the key");
    plan(&tree, "--install-driver 535").exits(0);
    plan(&tree, "--install-driver 535 --from vendor").exits(1).stdout_has("--from driver=distro");
}

#[test]
fn only_a_runfile_must_wait_for_nouveau_to_go() {
    let tree = bare(H100);
    tree.modules(&["nouveau"]);
    assert_eq!(step(&plan(&tree, "--install-driver 535").exits(0), "driver")["after_reboot"], false);
    let ran = plan(&tree, "--install-driver 535 --from vendor").exits(0);
    assert_eq!(
        (order(&ran).as_str(), &step(&ran, "driver")["after_reboot"]),
        ("nouveau=distro driver=vendor", &true.into())
    );
}

#[test]
fn wsl_takes_a_toolkit_and_no_driver_and_a_container_is_warned() {
    let tree = bare(H100);
    tree.write("/.dockerenv", "");
    assert_eq!(plan(&tree, "--install-driver 535").exits(0).ids("warn"), ["system.machine"]);
    tree.remove("/.dockerenv").device("/dev/dxg");
    assert_eq!(plan(&tree, "--install-driver 535").exits(1).ids("fail"), ["system.machine"]);
    plan(&tree, "--cuda 12.2").exits(0);
}

#[test]
fn a_new_driver_without_its_fabric_manager_is_warned_of() {
    let tree = bare(H100);
    let is_warned = |flags| plan(&tree, flags).exits(0).ids("warn").contains(&"fabric.missing".to_owned());
    assert!(!is_warned("--install-driver 580 --without fabric-manager"));
    for (file, value) in [("vendor", "0x10de"), ("device", "0x22a3"), ("class", "0x068000")] {
        tree.write(&format!("/sys/bus/pci/devices/0000:05:00.0/{file}"), value);
    }
    assert!(is_warned("--install-driver 580 --without fabric-manager"));
    assert!(!is_warned("--install-driver 580"));
}
