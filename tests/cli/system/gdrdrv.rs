//! Which release of GDRCopy's kernel module `plan --system` builds.

use super::{commands, plan, step};
use crate::support::Ran;
use crate::support::tree::{H100, Model, Tree};

const B200: Model = ("0x2901", "NVIDIA B200");
const DRIVER: &str = "580.95.05";
const NEW_KERNEL: &str = "6.17.0-5-generic";

fn node(model: Model) -> Tree {
    Tree::with_gpus(model, 1, DRIVER)
}

fn boot(tree: &Tree, kernel: &str) {
    tree.write("/proc/sys/kernel/osrelease", kernel).kernel(kernel, Some((DRIVER, "Dual MIT/GPL")));
}

fn raised(ran: &Ran, status: &str) -> bool {
    ran.ids(status).iter().any(|id| id == "gdrcopy.module")
}

#[test]
fn the_release_suits_a_new_kernel_and_a_new_gpu() {
    let tree = node(B200);
    boot(&tree, NEW_KERNEL);
    for (flags, version) in [("--with gdrdrv", "2.6"), ("--gdrcopy", "2.6"), ("--gdrcopy 2.5", "2.5.2")] {
        let ran = plan(&tree, flags).exits(0);
        assert!(commands(&ran, "gdrdrv").contains(&format!("gdrdrv/{version} -k {NEW_KERNEL}")), "{flags}");
        assert!(!raised(&ran, "warn"), "{flags}");
    }
}

#[test]
fn a_module_that_cannot_be_built_is_refused_and_the_library_alone_is_not() {
    let tree = node(H100);
    boot(&tree, NEW_KERNEL);
    for release in ["2.3.1", "2.4.4", "2.5.0", "2.5.1"] {
        let ran = plan(&tree, &format!("--gdrcopy {release}"))
            .exits(1)
            .stdout_has("--gdrcopy 2.6")
            .stdout_has("--without gdrdrv");
        assert_eq!(ran.ids("fail"), ["gdrcopy.module"], "{release}");
    }
    let ran = plan(&tree, "--gdrcopy 2.5.1 --without gdrdrv --with memlock").exits(0);
    assert_eq!(step(&ran, "gdrcopy")["version"], "2.5.1");
    assert!(!raised(&ran, "warn"));
}

#[test]
fn the_kernel_of_the_next_boot_counts_too() {
    let tree = node(H100);
    plan(&tree, "--gdrcopy 2.5.1").exits(0);
    tree.kernel(NEW_KERNEL, Some((DRIVER, "Dual MIT/GPL")));
    assert!(raised(&plan(&tree, "--gdrcopy 2.5.1").exits(1), "fail"));
}

#[test]
fn a_release_from_before_blackwell_is_a_caution() {
    assert!(raised(&plan(&node(B200), "--gdrcopy 2.5.0").exits(0), "warn"));
    assert!(!raised(&plan(&node(B200), "--gdrcopy 2.5.1").exits(0), "warn"));
}

#[test]
fn a_module_in_place_stays_unless_a_new_kernel_has_lost_it() {
    let tree = node(H100);
    for file in step(&plan(&tree, "--gdrcopy 2.5.0").exits(0), "gdrdrv")["files"].as_array().unwrap() {
        tree.write(file["path"].as_str().unwrap(), file["content"].as_str().unwrap());
    }
    let built = |flags| commands(&plan(&tree, flags).exits(0), "gdrdrv");
    assert_eq!(built("--with gdrdrv"), "");
    assert!(built("--gdrcopy latest").contains("gdrdrv/2.6"));
    boot(&tree, NEW_KERNEL);
    assert!(built("--with gdrdrv").contains("gdrdrv/2.6"));
    tree.modules(&["gdrdrv"]);
    assert_eq!(built("--gdrcopy 2.5.0"), "");
}
