//! Debian's own packages and NVIDIA's real module source, installed for real.

use super::chroot::Chroot;
use super::{order, step};

/// The release of Debian 12's source package of the open modules.
const SOURCE: &str = "535.261.03";
/// Debian's current 6.1 has given this function a fourth argument.
const FOR_DEBIANS_KERNEL: &str = "--- a/kernel-open/nvidia/nv-pci.c\n+++ b/kernel-open/nvidia/nv-pci.c\n@@ -223 +223 @@
-    r = pci_resize_resource(pci_dev, NV_GPU_BAR1, requested_size);
+    r = pci_resize_resource(pci_dev, NV_GPU_BAR1, requested_size, 0);
";

#[test]
#[ignore = "needs root, mmdebstrap and Debian's packages"]
fn rdma_core_and_the_limit_are_installed_once() {
    let chroot = Chroot::debian();
    chroot.write("/etc/security/limits.d/99-gpuenv-memlock.conf", "* - memlock 64\n");
    let first = chroot.install("--rdma-core --yes").exits(0);
    assert_eq!((&first.json()["changed"], &first.json()["reboot_required"]), (&true.into(), &false.into()));
    assert_eq!(step(&first, "rdma-core")["version"], chroot.doctor().json()["stack"]["rdma-core"]);
    assert!(chroot.output("cat /etc/security/limits.d/*gpuenv*").contains("* - memlock unlimited"));
    let record = first.json()["record"].as_str().unwrap().to_owned();
    assert_eq!(chroot.output(&format!("cat {record}/kept/etc/security/limits.d/*")), "* - memlock 64\n");
    chroot.sh(&format!("cat {record}/record.json")).stdout_has("\"ibverbs-providers\": {");

    let second = chroot.install("--rdma-core").exits(0);
    assert_eq!((order(&second).as_str(), &second.json()["changed"]), ("rdma-core=host memlock=host", &false.into()));
}

#[test]
#[ignore = "needs root, mmdebstrap and Debian's packages"]
fn debians_packages_come_at_one_release_and_without_a_module_that_is_no_success() {
    let chroot = Chroot::debian();
    chroot.write("/usr/local/sbin/dkms", "#!/bin/sh\n").write("/etc/dkms/no-autoinstall", "");
    chroot.output("chmod +x /usr/local/sbin/dkms");
    let ran = chroot.install("--install-driver 535 --modules open --yes").exits(3);
    assert_eq!(ran.json()["error"]["code"], "not-installed", "{}", ran.stdout);
    let releases = "dpkg-query -W -f '${source:Upstream-Version}\\n' libcuda1 nvidia-smi firmware-nvidia-gsp nvidia-open-kernel-dkms";
    assert_eq!(chroot.output(&format!("{releases} | sort -u | wc -l")), "1\n");
    assert!(!chroot.output("apt-get --simulate dist-upgrade").contains("Inst libnvidia"));
    assert_eq!(chroot.doctor().ids("fail"), ["driver.no-module"]);

    // With a stand-in for the module that DKMS did not build.
    let release = chroot.output("dpkg-query -W -f '${source:Upstream-Version}' libcuda1");
    chroot.output(&format!("sh /stand-ins/payload.sh modules {release} open"));
    chroot.install("--install-driver 535 --with ibgda --yes").exits(0);
    chroot
        .sh(&format!("modprobe --show-depends --set-version {} nvidia", chroot.kernel))
        .stdout_has("PeerMappingOverride=1;");
    chroot.boot(&release);
    doctor_sees_each_fault_and_install_mends_the_last(&chroot, &release);
}

#[test]
#[ignore = "needs root, mmdebstrap and Debian's packages"]
fn slow_build_of_debians_driver_by_dkms() {
    let chroot = Chroot::debian();
    let first = chroot.install("--install-driver 535 --with ibgda --yes").exits(0);
    let (release, kernel) = (step(&first, "driver")["version"].as_str().unwrap().to_owned(), &chroot.kernel);
    assert_eq!(first.json()["reboot_required"], true);
    chroot.sh("dkms status").stdout_has(&format!("nvidia-current/{release}, {kernel}, x86_64: installed"));
    chroot.sh(&format!("modprobe --show-depends --set-version {kernel} nvidia")).stdout_has("PeerMappingOverride=1;");
    let second = chroot.install("--install-driver 535 --with ibgda").exits(0).json();
    assert_eq!((&second["changed"], &second["reboot_required"]), (&false.into(), &true.into()));

    chroot.boot(&release);
    assert_eq!(chroot.install("--install-driver 535 --with ibgda").exits(0).json()["reboot_required"], false);
    doctor_sees_each_fault_and_install_mends_the_last(&chroot, &release);
}

fn doctor_sees_each_fault_and_install_mends_the_last(chroot: &Chroot, release: &str) {
    assert_eq!(chroot.doctor().exits(0).json()["stack"]["driver"], release);

    // The other suite's NVML, forced in alone.
    let other = format!("apt-cache madison libnvidia-ml1 | awk '$3 !~ /^{release}/ {{ print $3; exit }}'");
    chroot.output(&format!(
        "cd /tmp && apt-get download libnvidia-ml1=$({other}) && dpkg --force-all -i libnvidia-ml1_*.deb"
    ));
    assert_eq!(chroot.doctor().exits(1).ids("fail"), ["driver.library-mismatch"]);
    chroot.output(&format!("cd /tmp && rm *.deb && apt-get download 'libnvidia-ml1={release}-*' && dpkg -i *.deb"));
    chroot.doctor().exits(0);

    chroot.output("dpkg --force-all --remove libcuda1");
    assert_eq!(chroot.doctor().exits(1).ids("fail"), ["driver.missing"]);
    chroot.write("/proc/modules", "");
    assert_eq!(chroot.install("--install-driver 535 --yes").exits(0).json()["changed"], true);
    chroot.boot(release);
    chroot.doctor().exits(0);
}

#[test]
#[ignore = "needs root, mmdebstrap and Debian's packages"]
fn slow_build_of_the_open_modules_from_source_with_a_patch() {
    let chroot = Chroot::debian();
    chroot.output(&format!(
        "sh /stand-ins/installers.sh && sed -n '1s/^deb /deb-src /p' /etc/apt/sources.list >/etc/apt/sources.list.d/source.list &&
         apt-get update && cd /srv/mirror &&
         apt-get source --download-only --tar-only --only-source nvidia-open-gpu-kernel-modules={SOURCE}-1 &&
         mv *.orig.tar.xz NVIDIA-kernel-module-source-{SOURCE}.tar.xz"
    ));
    let patch = "--- a/kernel-open/nvidia/nv.c\n+++ b/kernel-open/nvidia/nv.c\n@@ -0,0 +1,2 @@\n\
                 +#include <linux/module.h>\n+MODULE_INFO(patched, \"by the test\");\n";
    chroot.write("/mark.patch", patch).write("/kernel.patch", FOR_DEBIANS_KERNEL);
    let sum = chroot.checksum(&format!("NVIDIA-Linux-x86_64-{SOURCE}.run"));
    let flags = format!("--install-driver {SOURCE} --patch /mark.patch --patch /kernel.patch --trust-unverified {sum}");
    assert_eq!(order(&chroot.install(&format!("{flags} --yes")).exits(0)), "driver=source");
    assert!(chroot.calls().contains(".run --silent --no-kernel-modules"));
    chroot
        .sh(&format!("modinfo -k {} nvidia", chroot.kernel))
        .stdout_has(SOURCE)
        .stdout_has("by the test")
        .stdout_has("Dual MIT/GPL");
    assert_eq!(chroot.install(&flags).exits(0).json()["changed"], false);
    chroot.boot(SOURCE);
    assert_eq!(chroot.doctor().exits(0).json()["stack"]["driver"], SOURCE);

    // A patch that does not apply stops the step before the driver is touched.
    chroot.write("/mark.patch", &patch.replace("@@ -0,0 +1,2 @@\n", "@@ -1,1 +1,2 @@\n-no such line\n"));
    chroot.install(&format!("{flags} --yes")).exits(3).stdout_has("FAILED");
    assert_eq!(chroot.calls(), "");
}
