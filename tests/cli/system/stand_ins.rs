//! Real apt, dnf and DKMS against stand-ins for what only NVIDIA, Ubuntu and Rocky serve.

use super::chroot::{Chroot, GPU};
use super::{assert_in_order, order, step, steps};
use crate::support::Ran;

fn ubuntu() -> Chroot {
    Chroot::posing_as("ubuntu", "22.04", "apt.sh")
}

/// `changed` and `reboot_required`.
fn outcome(ran: &Ran) -> (bool, bool) {
    (ran.json()["changed"].as_bool().unwrap(), ran.json()["reboot_required"].as_bool().unwrap())
}

/// `release` is the newest of its branch that has a Fabric Manager.
fn brings_up_a_bare_node(chroot: &Chroot, release: &str) {
    let branch = &release[..3];
    let whole = format!("--install-ofed 24.10 --install-driver {branch} --cuda 12.2 --nccl --trust-unverified");
    assert_eq!(outcome(&chroot.install(&format!("{whole} --dry-run")).exits(0)), (true, true));
    chroot.install(&whole).exits(2).stderr_has("mlnxofedinstall --without-fw-update").stdout_has("needs-yes");
    assert_eq!(
        chroot.output("ls /calls /var/lib/gpuenv /var/cache/gpuenv /etc/modprobe.d/gpuenv* 2>/dev/null; true"),
        ""
    );

    let first = chroot.install(&format!("{whole} --yes")).exits(0);
    assert_eq!(outcome(&first), (true, true));
    assert_eq!([&first.json()["stack"]["driver"], &first.json()["stack"]["fabric-manager"]], [release; 2]);
    let modules = format!("payload modules {release} open");
    let calls = [
        "mlnxofedinstall --without-fw-update --force",
        modules.as_str(),
        "payload nvidia-fabric",
        "systemctl enable nvidia-fabricmanager",
        "payload cuda 12.2",
        "payload nccl 2.27.3 12.2",
        "systemctl daemon-reload",
    ];
    assert_in_order(&chroot.calls(), &calls);

    assert_eq!(outcome(&chroot.install(&whole).exits(0)), (false, true));
    chroot.boot(release);
    assert_eq!(outcome(&chroot.install(&whole).exits(0)), (false, false));
    assert_eq!(chroot.calls(), "");
}

fn ubuntu_brought_up_and_held(release: &str) -> Chroot {
    let chroot = ubuntu().with_nvswitch();
    brings_up_a_bare_node(&chroot, release);
    assert!(!chroot.output("apt-get --simulate dist-upgrade").contains("Inst "));
    chroot
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn a_branch_that_ubuntu_has_ended_comes_from_nvidia() {
    ubuntu_brought_up_and_held("535.230.02");
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn apt_brings_up_a_bare_node_holds_it_and_changes_its_branch() {
    let chroot = ubuntu_brought_up_and_held("580.82.07");

    let pin = "cat /etc/apt/preferences.d/gpuenv-driver";
    chroot
        .install("--install-driver 595 --modules proprietary --yes")
        .exits(2)
        .stdout_has("nvidia-dkms-595-server: none");
    chroot.install("--install-driver 580 --modules proprietary --yes").exits(3).stdout_has("--download-only");
    chroot.write("/proc/900/comm", "nvidia-persiste").write("/fail-rmmod-nvidia", "");
    chroot.install("--install-driver 595 --yes").exits(3).stdout_has("rmmod nvidia");
    let undone = "systemctl stop nvidia-persistenced\nrmmod nvidia_uvm\nrmmod nvidia\nmodprobe nvidia_uvm\nsystemctl start nvidia-persistenced\n";
    assert_eq!(chroot.calls(), undone);
    chroot.sh(pin).stdout_has("580.82.07");
    assert_eq!(outcome(&chroot.install("--install-driver 580").exits(0)), (false, false));

    chroot.output("rm /fail-rmmod-nvidia");
    let changed = chroot.install("--install-driver 595 --yes").exits(0);
    assert_eq!(chroot.output("dpkg --get-selections '*-580*' | grep -vc deinstall; true"), "0\n");
    chroot.sh("apt-mark showhold").stdout_has("nvidia-fabricmanager-595").stdout_has("nvidia-dkms-595-server-open");
    chroot
        .sh(&format!("cat {}/kept/etc/apt/preferences.d/*", changed.json()["record"].as_str().unwrap()))
        .stdout_has("580.82.07");
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn dnf_brings_up_a_bare_node_and_holds_it() {
    let chroot = Chroot::posing_as("rocky", "9.4", "dnf.sh").with_nvswitch();
    brings_up_a_bare_node(&chroot, "535.230.02");
    chroot.sh("dnf upgrade --assumeyes").exits(0).stdout_has("Nothing to do");

    chroot.install("--install-ofed 3.2.1 --yes").exits(1).stdout_has("system.mixed-rdma");
    chroot.output("rm /usr/bin/ofed_info");
    assert_eq!(step(&chroot.install("--install-ofed 3.2.1 --yes").exits(0), "doca-ofed")["source"], "distro");
    chroot.sh("rpm -q gpg-pubkey doca-ofed").exits(0);
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn a_runfile_waits_for_nouveau_to_go_and_a_failed_run_goes_on() {
    let chroot = ubuntu();
    chroot.output(&format!("ln -s ../../drivers/nouveau {GPU}/driver; ln -s cuda-11.8 /usr/local/cuda"));
    let sums = ["cuda_12.2.2_535.104.05_linux.run", "gdrcopy-2.5.tar.gz"].map(|file| chroot.checksum(file)).join(" ");
    let flags =
        format!("--install-driver 580 --cuda 12.2 --from vendor --gdrcopy 2.5.0 --from gdrcopy=source --yes {sums}");

    let first = chroot.install(&flags).exits(0);
    let waiting: Vec<bool> = steps(&first).iter().map(|step| step["after_reboot"] == true).collect();
    assert_eq!((outcome(&first), waiting), ((true, true), vec![false, true, true, true, true]));
    assert_eq!(chroot.calls(), "update-initramfs -u -k all\n");
    assert_eq!(outcome(&chroot.install(&flags).exits(0)), (false, true));

    chroot.output(&format!("rm -r /run/gpuenv {GPU}/driver; touch /fail-installer"));
    chroot.install(&flags).exits(3).stdout_has("580.196.07.run has the wrong checksum");
    let flags = format!("{flags} {}", chroot.checksum("NVIDIA-Linux-x86_64-580.196.07.run"));
    chroot.install(&flags).exits(3).stdout_has("no space left on device");
    chroot.output("rm /fail-installer");
    let last = chroot.install(&flags).exits(0);
    assert_eq!(order(&last), "driver=vendor gdrdrv=source cuda=vendor gdrcopy=source");
    chroot.output("gpuenv run -- sh -c 'test -e $GDRCOPY_HOME/lib/libgdrapi.so -a -x $CUDA_HOME/bin/nvcc'");
    assert_in_order(&chroot.calls(), &["payload modules 580.196.07 open", "payload cuda 12.2"]);
    chroot.sh("dkms status").stdout_has(&format!("gdrdrv/2.5, {}, x86_64: installed", chroot.kernel));
    assert_eq!(
        chroot.output(&format!("readlink {}/kept/usr/local/cuda", last.json()["record"].as_str().unwrap())),
        "cuda-11.8\n"
    );
    assert_eq!(outcome(&chroot.install(&flags).exits(0)), (false, true));
    chroot.install("--install-driver 535 --from distro --yes").exits(1).stdout_has("nvidia-uninstall");
}

#[test]
#[ignore = "needs root and mmdebstrap"]
fn doca_and_nvidias_own_repositories_serve_too() {
    let chroot = ubuntu().with_nvswitch();
    chroot.install("--install-ofed 24.10 --yes").exits(2).stdout_has("no-checksum");
    let flags = "--install-ofed 3.2.1 --install-driver 590 --repository nvidia --yes";
    assert_eq!(chroot.install(flags).exits(0).json()["stack"]["fabric-manager"], "590.48.01");
    assert_in_order(&chroot.calls(), &["payload ofed OFED-internal", "payload modules 590.48.01 open"]);
    assert_eq!(outcome(&chroot.install(flags).exits(0)), (false, true));

    chroot.install("--cuda 12.4 --repository local --trust-unverified --yes").exits(0);
    assert!(chroot.calls().ends_with("payload cuda 12.4\n"));
    assert!(!chroot.output("apt-get --simulate dist-upgrade").contains("Inst "));
}
