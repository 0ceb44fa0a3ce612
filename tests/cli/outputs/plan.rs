//! The plans that `gpuenv plan` prints, for the store and with `--system`.

use super::{add_toolchain, workstation};
use crate::support::Ran;
use crate::support::tree::{H100, KERNEL, Tree};

/// Plans for the tree. PATH holds only stand-ins for pip and micromamba, which `plan` looks for but never starts.
fn plan(tree: &Tree, flags: &str) -> Ran {
    tree.executable("/clients/pip").executable("/clients/micromamba");
    let mut plan = tree.sandbox.command(&["plan", "--root", "root"]);
    Ran::of(plan.args(flags.split(' ')).env("PATH", tree.path("/clients")))
}

/// Two H100s, a kernel and GCC 11, but no driver.
fn bare_node(distribution: &str, release: &str) -> Tree {
    let tree = Tree::new();
    add_toolchain(tree.os(distribution, release).gpus(H100, 2).kernel(KERNEL, None));
    tree
}

#[test]
fn a_stack_that_fits() {
    let tree = workstation();
    plan(&tree, "--nvshmem 2.9 --fresh").exits(0).matches_snapshot("plan-fits");
    plan(&tree, "--cuda 12.4 --nccl 2.21 --fresh --json").exits(0).matches_snapshot("plan-fits-json");
}

#[test]
fn the_toolkit_on_the_host_is_reused() {
    plan(&workstation(), "--cuda 12.4 --nccl 2.27").exits(0).matches_snapshot("plan-reuses-host");
}

#[test]
fn a_request_that_conflicts_with_the_driver() {
    let tree = workstation();
    plan(&tree, "--cuda 13.0 --nccl").exits(1).matches_snapshot("plan-conflict");
    plan(&tree, "--cuda 13.0 --nccl --json").exits(1).matches_snapshot("plan-conflict-json");
}

#[test]
fn a_version_that_does_not_exist() {
    plan(&workstation(), "--cuda 12.7").exits(2).matches_snapshot("plan-unknown-version");
}

#[test]
fn system_on_debian() {
    let ran = plan(&bare_node("debian", "12"), "--system --install-driver 535 --rdma-core");
    ran.exits(0).matches_snapshot("plan-system-debian");
}

#[test]
fn system_on_ubuntu() {
    let tree = bare_node("ubuntu", "22.04");
    let ran = plan(&tree, "--system --install-ofed 24.10 --install-driver 580 --cuda 12.8 --nccl 2.26");
    ran.exits(0).matches_snapshot("plan-system-ubuntu");
    plan(&tree, "--system --install-driver 580 --json").exits(0).matches_snapshot("plan-system-ubuntu-json");
}

#[test]
fn system_on_rhel() {
    let ran = plan(&bare_node("rhel", "9.4"), "--system --install-driver 580 --cuda 12.8");
    ran.exits(0).matches_snapshot("plan-system-rhel");
}

#[test]
fn system_with_the_rest_of_the_stack_in_the_store() {
    let ran =
        plan(&bare_node("ubuntu", "24.04"), "--system --install-driver 580 --cuda 13.0 --nccl 2.28 --from nccl=pip");
    ran.exits(0).matches_snapshot("plan-system-and-store");
}

#[test]
fn system_with_a_driver_too_old_for_the_toolkit() {
    let ran = plan(&bare_node("ubuntu", "22.04"), "--system --install-driver 535 --cuda 13.0");
    ran.exits(1).matches_snapshot("plan-system-conflict");
}
