//! The report of `gpuenv doctor` on a healthy node and on the commonest faults, in each format.

use super::{add_default_toolkit, workstation};
use crate::rdma::node::infiniband;
use crate::support::tree::{H100, KERNEL, Tree};

/// The packages of driver 580 are installed, but the loaded module is still 550.
fn upgraded_without_reboot() -> Tree {
    let tree = workstation();
    tree.driver_files("580.95.05");
    tree
}

#[test]
fn a_healthy_node() {
    let tree = workstation();
    tree.run(&["doctor"]).exits(0).matches_snapshot("doctor-healthy");
    tree.run(&["doctor", "--verbose"]).exits(0).matches_snapshot("doctor-healthy-verbose");
    tree.run(&["doctor", "--format", "nagios"]).exits(0).matches_snapshot("doctor-healthy-nagios");
}

#[test]
fn a_node_without_a_gpu() {
    Tree::new().run(&["doctor"]).exits(0).matches_snapshot("doctor-no-gpu");
}

#[test]
fn a_missing_driver() {
    let tree = Tree::new();
    tree.gpus(H100, 2).kernel(KERNEL, None);
    tree.run(&["doctor"]).exits(1).matches_snapshot("doctor-no-driver");
}

#[test]
fn a_reboot_that_is_due() {
    let tree = upgraded_without_reboot();
    tree.run(&["doctor"]).exits(1).matches_snapshot("doctor-reboot-due");
    tree.run(&["doctor", "--json"]).exits(1).matches_snapshot("doctor-reboot-due-json");
}

#[test]
fn a_failure_in_the_monitoring_formats() {
    let tree = upgraded_without_reboot();
    tree.run(&["doctor", "--format", "nagios"]).exits(2).matches_snapshot("doctor-reboot-due-nagios");
    tree.run(&["doctor", "--format", "prometheus"]).exits(1).matches_snapshot("doctor-reboot-due-prometheus");
}

#[test]
fn a_toolkit_too_new_for_the_driver() {
    let tree = workstation();
    add_default_toolkit(&tree, 13, 0);
    tree.run(&["doctor"]).exits(1).matches_snapshot("doctor-cuda-too-new");
}

#[test]
fn an_rdma_port_that_is_down_and_a_low_memory_lock_limit() {
    let tree = infiniband();
    tree.rdma_down("mlx5_1").memlock("65536").env("NCCL_IB_HCA", "=mlx5_1");
    tree.run(&["doctor"]).exits(1).matches_snapshot("doctor-rdma-faults");
}
