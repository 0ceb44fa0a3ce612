//! Kernel modules that do not build must leave the node with those that it had.

use super::chroot::Chroot;
use super::{assert_in_order, bare, commands, plan};
use crate::support::Ran;
use crate::support::tree::{H100, KERNEL, Tree};

const TOO_NEW: &str = "this kernel is too new";

#[test]
fn every_route_builds_for_each_kernel_before_it_unloads_the_driver() {
    let next = "5.15.0-130-generic";
    for (id, release, flags, build) in [
        ("ubuntu", "22.04", "--install-driver 580", "trial-build.sh /var/cache/gpuenv/trial "),
        ("ubuntu", "22.04", "--install-driver 550 --modules proprietary", "trial-build.sh /var/cache/gpuenv/trial "),
        ("debian", "12", "--install-driver 535", "trial-build.sh /var/cache/gpuenv/trial "),
        ("rocky", "9.4", "--install-driver 580", "trial-build.sh /var/cache/gpuenv/trial "),
        ("ubuntu", "22.04", "--install-driver 580 --from driver=vendor", " modules KERNEL_UNAME="),
    ] {
        let tree = Tree::with_gpus(H100, 1, "550.90.07");
        tree.os(id, release).kernel(next, None);
        let parts = [&format!("{build}{KERNEL}"), &format!("{build}{next}"), "rmmod nvidia"];
        assert_in_order(&commands(&plan(&tree, flags).exits(0), "driver"), &parts);
    }
}

#[test]
fn there_is_no_trial_with_nothing_to_lose_or_nothing_to_build() {
    assert!(!commands(&plan(&bare(H100), "--install-driver 580").exits(0), "driver").contains("trial"));
    let signed = plan(&Tree::with_gpus(H100, 1, "550.90.07"), "--install-driver 580 --signed").exits(0);
    assert!(!commands(&signed, "driver").contains("trial"));
}

#[test]
fn ofed_peermem_and_gdrdrv_are_tried_first_too() {
    let tree = Tree::with_gpus(H100, 1, "550.90.07");
    tree.write("/usr/bin/ofed_info", "echo MLNX_OFED_LINUX-23.10-5.1.4.0").dir("/var/lib/dkms/nvidia/550.90.07");
    let ran = plan(&tree, "--install-ofed 24.10 --with gdrdrv").exits(0);
    assert_in_order(&commands(&ran, "ofed"), &["trial-build.sh", "/mlnxofedinstall "]);
    assert_in_order(&commands(&ran, "peermem"), &["dkms build --dkmstree", "dkms build --force"]);
    assert_in_order(&commands(&ran, "gdrdrv"), &["dkms build --dkmstree", "dkms install"]);
}

/// The build fails, no stand-in is called, and a later plan for the same driver has nothing to do.
#[track_caller]
fn keeps_its_driver(chroot: &Chroot, release: &str, flags: &str) {
    chroot.boot(release);
    chroot.write("/fail-build", "").calls();
    let kept = format!("The node still has driver {release}, and driver {release} is loaded.");
    chroot.install(&format!("{flags} --yes")).exits(3).stdout_has(TOO_NEW).stdout_has(&kept);
    assert_eq!(chroot.calls(), "");
    assert_eq!(chroot.doctor().exits(0).json()["stack"]["driver"], release);
    assert_eq!(chroot.install(&format!("--install-driver {release}")).exits(0).json()["changed"], false);
    chroot.output("rm /fail-build");
}

fn driver(ran: Ran) -> String {
    ran.exits(0).json()["stack"]["driver"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn apt_keeps_the_old_branch_and_says_when_it_could_not() {
    let chroot = Chroot::posing_as("ubuntu", "22.04", "apt.sh");
    let old = driver(chroot.install("--install-driver 580 --yes"));
    keeps_its_driver(&chroot, &old, "--install-driver 595");
    chroot.sh("cat /etc/apt/preferences.d/gpuenv-driver").stdout_has(&old);

    chroot.write("/fail-second-build", "");
    let way_back = format!("--install-driver {old} --modules open --from driver=distro --repository distribution");
    chroot.install("--install-driver 595 --yes").exits(3).stdout_has("Do not reboot").stdout_has(&way_back);
    chroot.output("rm /fail-second-build");
    assert_eq!(driver(chroot.install(&format!("{way_back} --yes"))), old);
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn dnf_keeps_the_old_release_and_its_stream() {
    let chroot = Chroot::posing_as("rocky", "9.4", "dnf.sh");
    let old = driver(chroot.install("--install-driver 535.230.02 --yes"));
    let stream = "/etc/dnf/modules.d/nvidia-driver.module";
    chroot.output(&format!("sed -i s/^state=.*/state=disabled/ {stream}"));
    keeps_its_driver(&chroot, &old, "--install-driver 535.261.03");
    chroot.sh(&format!("cat {stream}")).stdout_has("state=disabled");
    assert_eq!(driver(chroot.install("--install-driver 535.261.03 --yes")), "535.261.03");
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn a_runfile_keeps_the_old_driver_and_loads_it_again_if_its_installer_stops() {
    let chroot = Chroot::posing_as("ubuntu", "22.04", "apt.sh");
    let flags = |release: &str| {
        let checksum = chroot.checksum(&format!("NVIDIA-Linux-x86_64-{release}.run"));
        format!("--install-driver {release} --from vendor {checksum}")
    };
    let old = driver(chroot.install(&format!("{} --yes", flags("535.261.03"))));
    keeps_its_driver(&chroot, &old, &flags("580.196.07"));

    let upgrade = format!("{} --yes", flags("580.196.07"));
    chroot.write("/fail-installer", "").install(&upgrade).exits(3).stdout_has("The node still has driver 535.261.03");
    assert_in_order(&chroot.calls(), &["rmmod nvidia\n", "modprobe nvidia\n", "modprobe nvidia_uvm\n"]);
    chroot.output("rm /fail-installer");
    assert_eq!(driver(chroot.install(&upgrade)), "580.196.07");
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn dkms_keeps_the_driver_that_peermem_builds_again_and_forgets_a_gdrdrv_that_does_not_build() {
    let chroot = Chroot::posing_as("ubuntu", "22.04", "apt.sh");
    let (release, kernel) = ("580.82.07", &chroot.kernel);
    chroot.output(&format!(
        "sh /stand-ins/payload.sh libraries {release} && sh /stand-ins/payload.sh source /usr/src/nvidia-{release} nvidia {release} &&
         dkms install nvidia/{release} -k {kernel} && touch /fail-build /usr/bin/nvidia-uninstall &&
         echo MLNX_OFED_LINUX-24.10-4.1.4.0 >/usr/bin/ofed_info"
    ));
    chroot.write("/var/lib/gpuenv/unfinished/peermem", "");
    let kept = format!("The node still has driver {release}");
    chroot.install("--with peermem --yes").exits(3).stdout_has(&kept);
    let gdrcopy = format!("--gdrcopy 2.5.0 --from gdrcopy=source --yes {}", chroot.checksum("gdrcopy-2.5.tar.gz"));
    chroot.install(&gdrcopy).exits(3).stdout_has("gdrdrv/2.5");
    assert_eq!(chroot.output("dkms status"), format!("nvidia/{release}, {kernel}, x86_64: installed\n"));
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn ofed_stays_where_the_next_does_not_build() {
    for (present, flags, kept) in [
        ("echo MLNX_OFED_LINUX-23.10-5.1.4.0 >/usr/bin/ofed_info", "24.10 --trust-unverified", "MLNX_OFED 23.10"),
        ("", "3.3.0", "DOCA-OFED 3.2.1"),
    ] {
        let chroot = Chroot::posing_as("ubuntu", "22.04", "apt.sh");
        match present {
            "" => drop(chroot.install("--install-ofed 3.2.1 --yes").exits(0)),
            line => drop(chroot.output(line)),
        }
        let upgrade = format!("--install-ofed {flags} --yes");
        chroot
            .write("/fail-build", "")
            .install(&upgrade)
            .exits(3)
            .stdout_has(TOO_NEW)
            .stdout_has(&format!("still has {kept}"));
        chroot.output("rm /fail-build");
        chroot.install(&upgrade).exits(0);
    }
}

/// Debian 12's open module does not compile against its current kernel.
#[test]
#[ignore = "needs root, mmdebstrap and Debian's packages"]
fn slow_build_of_debians_open_module_fails_and_leaves_the_proprietary_one() {
    let chroot = Chroot::debian();
    let old = driver(chroot.install("--install-driver 535 --yes"));
    chroot.boot(&old);
    chroot.write("/proc/driver/nvidia/version", &format!("NVRM version: NVIDIA UNIX x86_64 Kernel Module  {old}"));
    let ran = chroot.install("--install-driver 535 --modules open --yes").exits(3);
    ran.stdout_has("pci_resize_resource").stdout_has(&format!("The node still has driver {old}"));
    chroot.sh("dkms status").stdout_has(&format!("nvidia-current/{old}, {}, x86_64: installed", chroot.kernel));
    chroot.doctor().exits(0);
}
