//! The port map of `gpuenv rdma`.

use crate::rdma::node::roce;
use crate::support::tree::Tree;

#[test]
fn two_roce_ports_of_which_one_is_down() {
    let tree = roce();
    tree.rdma_down("mlx5_1");
    tree.run(&["rdma"]).exits(0).matches_snapshot("rdma-roce");
    tree.run(&["rdma", "--json"]).exits(0).matches_snapshot("rdma-roce-json");
}

#[test]
fn a_node_without_an_adapter() {
    Tree::new().run(&["rdma"]).exits(0).matches_snapshot("rdma-no-adapter");
}
