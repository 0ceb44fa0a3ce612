//! The header package of each kernel variant, in plans and in doctor's fixes.

use super::{bare, commands, plan};
use crate::support::tree::{H100, Tree};

const UEK: &str = "5.15.0-206.153.7.el9uek.x86_64";

/// `uname -r`, and what dnf is asked for.
const RPM: [(&str, &str); 16] = [
    ("5.14.0-427.13.1.el9_4.x86_64", "kernel-devel-5.14.0-427.13.1.el9_4.x86_64"),
    ("5.14.0-427.13.1.el9_4.aarch64+64k", "kernel-64k-devel-5.14.0-427.13.1.el9_4.aarch64"),
    ("5.14.0-427.13.1.el9_4.aarch64+64k-debug", "kernel-64k-debug-devel-5.14.0-427.13.1.el9_4.aarch64"),
    ("5.14.0-427.13.1.el9_4.x86_64+debug", "kernel-debug-devel-5.14.0-427.13.1.el9_4.x86_64"),
    ("5.14.0-427.13.1.el9_4.x86_64+rt", "kernel-rt-devel-5.14.0-427.13.1.el9_4.x86_64"),
    ("5.14.0-427.13.1.el9_4.x86_64+rt-debug", "kernel-rt-debug-devel-5.14.0-427.13.1.el9_4.x86_64"),
    ("6.12.0-55.9.1.el10_0.aarch64+rt-64k", "kernel-rt-64k-devel-6.12.0-55.9.1.el10_0.aarch64"),
    ("6.12.0-55.9.1.el10_0.aarch64+rt-64k-debug", "kernel-rt-64k-debug-devel-6.12.0-55.9.1.el10_0.aarch64"),
    ("4.18.0-348.20.1.rt7.150.el8_5.x86_64", "kernel-rt-devel-4.18.0-348.20.1.rt7.150.el8_5.x86_64"),
    ("4.18.0-348.20.1.rt7.150.el8_5.x86_64+debug", "kernel-rt-debug-devel-4.18.0-348.20.1.rt7.150.el8_5.x86_64"),
    ("3.10.0-1160.6.1.el7.x86_64.debug", "kernel-debug-devel-3.10.0-1160.6.1.el7.x86_64"),
    (UEK, "kernel-uek-devel-5.15.0-206.153.7.el9uek.x86_64"),
    ("5.15.0-206.153.7.el8uek.x86_64.debug", "kernel-uek-debug-devel-5.15.0-206.153.7.el8uek.x86_64"),
    ("6.12.0-1.23.3.el10uek.aarch64", "kernel-uek-devel-6.12.0-1.23.3.el10uek.aarch64"),
    ("6.12.0-1.23.3.el9uek.aarch64.64k", "kernel-uek64k-devel-6.12.0-1.23.3.el9uek.aarch64"),
    ("6.12.0-1.23.3.el9uek.aarch64.64kdebug", "kernel-uek64kdebug-devel-6.12.0-1.23.3.el9uek.aarch64"),
];

fn running(id: &str, release: &str, kernel: &str) -> Tree {
    let tree = bare(H100);
    tree.remove("/usr/lib/modules").os(id, release).kernel(kernel, None).write("/proc/sys/kernel/osrelease", kernel);
    tree
}

#[track_caller]
fn assert_installs(tree: &Tree, flags: &str, part: &str, arguments: &str) {
    let commands = commands(&plan(tree, flags).exits(0), part);
    let is_asked = |before, after| commands.contains(&format!("{before} {arguments} {after} "));
    assert!(is_asked("--assumeyes", "gcc") || is_asked("=600", "build-essential"), "no {arguments} in:\n{commands}");
}

/// Doctor's command for the headers, once the driver's libraries are there and its module is not.
#[track_caller]
fn advice(tree: &Tree) -> String {
    tree.driver_libraries("580.82.07").finding("driver.no-module")["fix"][0].as_str().unwrap().to_owned()
}

#[test]
fn dnf_is_asked_for_the_variants_package_without_its_suffix() {
    for (kernel, package) in RPM {
        let tree = running("ol", "9.4", kernel);
        assert_installs(&tree, "--install-driver 580", "driver", package);
        assert_eq!(advice(&tree), format!("sudo dnf install {package}"));
    }
}

#[test]
fn elrepos_headers_are_asked_for_by_what_they_provide() {
    let kernel = "6.10.3-1.el9.elrepo.x86_64";
    let (tree, enable) = (running("rocky", "9.4", kernel), "--setopt=elrepo-kernel.enabled=1");
    assert_installs(&tree, "--install-driver 580", "driver", &format!("{enable} kernel-devel-uname-r = {kernel}"));
    assert_eq!(advice(&tree), format!("sudo dnf install {enable} 'kernel-devel-uname-r = {kernel}'"));
}

#[test]
fn amazon_linux_has_the_series_in_the_name_after_6_1() {
    for (kernel, name) in [
        ("6.1.176-220.360.amzn2023.x86_64", "kernel-devel"),
        ("6.12.40-63.114.amzn2023.x86_64", "kernel6.12-devel"),
        ("6.18.44-99.149.amzn2023.aarch64", "kernel6.18-devel"),
    ] {
        assert_eq!(advice(&running("amzn", "2023", kernel)), format!("sudo dnf install {name}-{kernel}"));
    }
}

#[test]
fn apt_is_asked_for_the_whole_release_and_proxmox_has_its_own_name() {
    for (id, release, kernel, name) in [
        ("ubuntu", "24.04", "6.8.0-1029-nvidia-64k", "linux-headers"),
        ("debian", "13", "6.12.43+deb13-rt-amd64", "linux-headers"),
        ("debian", "13", "6.14.8-2-pve", "proxmox-headers"),
        ("debian", "12", "6.2.16-3-pve", "pve-headers"),
    ] {
        let tree = running(id, release, kernel);
        assert_installs(&tree, "--install-driver 595", "driver", &format!("{name}-{kernel}"));
        assert_eq!(advice(&tree), format!("sudo apt-get install {name}-{kernel}"));
    }
}

#[test]
fn every_part_that_builds_modules_gets_the_headers_of_each_kernel() {
    let (stock, stock_headers) = RPM[0];
    let tree = running("ol", "9.4", stock);
    tree.kernel(UEK, None);
    for (flags, part) in [
        ("--install-driver 580", "driver"),
        ("--install-driver 580 --from driver=vendor", "driver"),
        ("--install-driver 580 --from driver=source", "driver"),
        ("--install-driver 580 --with gdrdrv", "gdrdrv"),
        ("--install-ofed 24.10", "ofed"),
        ("--install-ofed 3.2.1", "doca-ofed"),
    ] {
        assert_installs(&tree, flags, part, &format!("{stock_headers} kernel-uek-devel-{UEK}"));
    }
}

#[test]
fn a_site_names_its_own_headers_and_is_told_of_its_mistakes() {
    let tree = running("ol", "9.4", UEK);
    let site = |text: &str| tree.sandbox.write("site/recipes/system/site.toml", format!("format = 1\n{text}\n"));
    let variant = |kernel: &str, install: &str| {
        site(&format!("[[headers]]\ninstead-of = 'kernel-devel-'\nkernel = '{kernel}'\ninstall = [{install}]"))
    };
    site("[[values]]\nname = 'dnf'\nset.headers = 'site-devel-'");
    assert_installs(&tree, "--install-driver 580", "driver", &format!("site-devel-{UEK}"));
    site("[[piece]]\nname = 'headers'\ndo = [{ run = ['get', '{headers}{kernel}', '{headers}x', '{kernels}'] }]");
    let own = format!("get kernel-uek-devel-{UEK} kernel-devel-x {UEK}\n");
    assert!(commands(&plan(&tree, "--install-driver 580").exits(0), "driver").contains(&own));
    variant("(?<series>[0-9.]+)-.+", "'site-{series}'");
    assert_installs(&tree, "--install-driver 580", "driver", "site-5.15.0");
    for (kernel, install, error) in [
        ("(open", "'a'", "site.toml:4: `(open` is not a regular expression"),
        (".+", "'a-{series}'", "site.toml:5: `{series}` is no placeholder"),
        (".+", "", "site.toml:4: `.+` has no package"),
    ] {
        variant(kernel, install);
        plan(&tree, "--install-driver 580").exits(2).stdout_has(error);
    }
}
