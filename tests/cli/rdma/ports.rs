//! doctor on adapters, modules and the state of ports.

use super::node::{QUIET, infiniband, roce, slot, with_verbs};
use crate::support::tree::{H100, Tree};

#[test]
fn healthy_fabrics_are_quiet_and_named() {
    let tree = infiniband();
    assert_eq!(tree.raised(), QUIET);
    assert_eq!(
        tree.finding("rdma.port-down")["summary"],
        "active RDMA ports: mlx5_0:1, mlx5_1:1 (InfiniBand, 400 Gb/s)"
    );
    let report = tree.doctor().json();
    assert_eq!(report["stack"]["rdma-core"], "44.0");
    assert_eq!(
        (&report["inventory"]["rdma-ports"], &report["inventory"]["rdma-firmware"]),
        (&"2".into(), &"28.41.1000".into())
    );
    assert_eq!(roce().raised(), QUIET);
    let efa = with_verbs();
    assert_eq!(efa.rdma_efa(0, "rdmap16s27").env("NCCL_IB_HCA", "mlx5").raised(), QUIET);
    assert!(efa.finding("rdma.port-down")["summary"].as_str().unwrap().contains("rdmap16s27:1 (EFA"));
}

#[test]
fn no_adapter_is_a_note_unless_required() {
    let tree = Tree::with_gpus(H100, 1, "550.90.07");
    assert_eq!(tree.memlock("65536").raised(), QUIET);
    assert_eq!(tree.finding("rdma.none")["status"], "info");
    assert_eq!(tree.rdma_required("rdma"), ["rdma.none"]);
    assert_eq!(tree.rdma_required("gpudirect"), ["rdma.none"]);
}

#[test]
fn required_ports_are_counted() {
    let tree = infiniband();
    assert_eq!(tree.rdma_required("rdma-ports=2"), QUIET);
    assert_eq!(tree.rdma_required("rdma-ports=3"), ["rdma.none"]);
    assert_eq!(tree.rdma_down("mlx5_1").rdma_required("rdma-ports=2"), ["rdma.port-down"]);
    assert_eq!(tree.env("NCCL_IB_HCA", "=mlx5_1").rdma_required("rdma-ports=2"), ["rdma.port-down"]);
}

#[test]
fn a_missing_module_is_the_one_cause() {
    let tree = with_verbs();
    tree.pci(&slot(0), "0x15b3", "0x1021", "0x020700").bind(&slot(0), "mlx5_core").rdma_unload("mlx5_ib");
    tree.env("NCCL_IB_HCA", "mlx5_0").env("UCX_TLS", "rc").rdma_raises("rdma.modules=fail", "modprobe -a mlx5_ib");
    assert_eq!(tree.rdma_required("rdma"), ["rdma.modules"]);
    infiniband().rdma_unload("ib_uverbs").remove("/dev/infiniband").rdma_raises("rdma.modules=fail", "ib_uverbs");
    infiniband().rdma_unload("rdma_cm").rdma_raises("rdma.modules=warn", "rdma_cm");
}

#[test]
fn built_in_drivers_and_adapters_of_guests_need_no_module() {
    let built_in = infiniband();
    super::node::MODULES.iter().for_each(|module| _ = built_in.rdma_unload(module));
    assert_eq!(built_in.raised(), QUIET);
    let host = Tree::with_gpus(H100, 1, "550.90.07");
    assert_eq!(host.pci(&slot(0), "0x15b3", "0x1021", "0x020700").bind(&slot(0), "vfio-pci").raised(), QUIET);
}

#[test]
fn a_port_that_is_down_matters_only_where_it_is_needed() {
    let tree = infiniband();
    tree.rdma_infiniband(2, "mlx5_10").rdma_down("mlx5_1");
    for harmless in ["", "mlx5", "^mlx5_0", "mlx5_0,mlx5_10"] {
        assert_eq!(tree.env("NCCL_IB_HCA", harmless).raised(), QUIET, "{harmless}");
    }
    for needing in ["mlx5_1", "=mlx5_0,mlx5_1:1", "^=mlx5_0,mlx5_10"] {
        tree.env("NCCL_IB_HCA", needing).rdma_raises("rdma.port-down=fail", "no link on mlx5_1:1");
    }
    tree.env("NCCL_IB_HCA", "")
        .env("NVSHMEM_HCA_LIST", "mlx5_1")
        .rdma_raises("rdma.port-down=fail", "NVSHMEM_HCA_LIST");
    infiniband().rdma_down("mlx5_0").rdma_down("mlx5_1").memlock("65536").rdma_raises("rdma.port-down=warn", "cable");
}

#[test]
fn ports_stuck_in_init_share_one_failure_unless_left_out() {
    let tree = infiniband();
    assert_eq!(tree.rdma_state("mlx5_1", "2: INIT", "5: LinkUp").env("NCCL_IB_HCA", "mlx5_0").raised(), QUIET);
    tree.rdma_state("mlx5_0", "2: INIT", "5: LinkUp").env("NCCL_IB_HCA", "mlx5");
    tree.rdma_raises("rdma.subnet-manager=fail", "apt-get install opensm");
    assert_eq!(tree.rdma_required("rdma"), ["rdma.subnet-manager"]);
}

#[test]
fn a_slower_on_board_port_with_no_provider_or_address_is_no_fault() {
    let tree = infiniband();
    tree.rdma_roce(2, "irdma0", 0).rdma_without_address("irdma0").rdma_port_file(
        "irdma0",
        "rate",
        "25 Gb/sec (1X EDR)",
    );
    tree.pci(&slot(2), "0x8086", "0x159b", "0x020000").bind(&slot(2), "ice").env("NCCL_IB_GID_INDEX", "3");
    assert_eq!(tree.raised(), QUIET);
    assert_eq!(tree.finding("rdma.provider")["status"], "info");
}

#[test]
fn garbled_files_are_not_checked() {
    let tree = infiniband();
    for file in ["state", "rate", "lid", "gids/0", "link_layer"] {
        tree.rdma_port_file("mlx5_1", file, "\u{fffd}é");
    }
    assert!(tree.doctor().exits(0).ids("skip").contains(&"rdma.port-down".into()));
    tree.run(&["rdma"]).exits(0).stdout_has("mlx5_1:1");
}

#[test]
fn a_link_of_one_lane_is_named_and_a_slower_port_is_not() {
    let tree = infiniband();
    assert_eq!(tree.rdma_port_file("mlx5_1", "rate", "100 Gb/sec (2X HDR)").raised(), QUIET);
    tree.rdma_port_file("mlx5_1", "rate", "100 Gb/sec (1X NDR)").rdma_raises("rdma.lanes=warn", "mlx5_1:1");
    assert_eq!(tree.env("NCCL_IB_HCA", "mlx5_0").raised(), QUIET);
}

/// Only root can read `vpd`; to other users it is as good as missing.
#[test]
fn the_adapter_that_manages_nvswitch_is_no_rail_with_or_without_its_product_data() {
    let tree = with_verbs();
    for function in 0..4 {
        let (name, slot) = (format!("mlx5_{function}"), format!("0000:05:00.{function}"));
        tree.rdma_infiniband(function, &name).pci(&slot, "0x15b3", "0x1021", "0x020700").bind(&slot, "mlx5_core");
        tree.link(&format!("/sys/class/infiniband/{name}/device"), &format!("/sys/bus/pci/devices/{slot}"));
    }
    let has_a_rail = |tree: &Tree| !tree.rdma_required("rdma").contains(&"rdma.none".to_owned());
    assert!(has_a_rail(&tree));
    assert!(!has_a_rail(tree.write("/sys/bus/pci/devices/0000:05:00.2/vpd", "SMDL=SW_MNG")));
    tree.remove("/sys/bus/pci/devices/0000:05:00.2/vpd");
    assert!(!has_a_rail(tree.gpus(("0x2901", "NVIDIA B200"), 2)));
}

#[test]
fn an_adapter_that_the_loaded_driver_gave_up_on_is_named() {
    with_verbs().pci(&slot(2), "0x15b3", "0x1021", "0x020700").rdma_raises("rdma.modules=fail", &slot(2));
    let tree = infiniband();
    tree.pci(&slot(2), "0x15b3", "0x1021", "0x020700").rdma_raises("rdma.modules=warn", "dmesg");
    tree.link(&format!("/sys/bus/pci/devices/{}/physfn", slot(2)), &format!("../{}", slot(0)));
    assert_eq!(tree.raised(), QUIET);
}

#[test]
fn omni_path_has_a_subnet_manager_of_its_own() {
    let tree = with_verbs();
    tree.rdma_infiniband(0, "hfi1_0").bind(&slot(0), "hfi1").rdma_state("hfi1_0", "2: INIT", "5: LinkUp");
    assert!(tree.finding("rdma.subnet-manager")["fix"].to_string().contains("--now opafm"));
}

#[test]
fn rails_that_are_all_down_do_not_hide_behind_one_ethernet_port() {
    let tree = infiniband();
    assert_eq!(tree.rdma_down("mlx5_0").rdma_down("mlx5_1").rdma_roce(4, "mlx5_bond_0", 0).raised(), QUIET);
    tree.rdma_infiniband(2, "mlx5_2").rdma_down("mlx5_2").rdma_raises("rdma.port-down=warn", "no InfiniBand port");
    assert_eq!(tree.env("NCCL_IB_HCA", "mlx5_bond_0").raised(), QUIET);
}

#[test]
fn an_on_board_iwarp_port_counts_only_where_it_is_asked_for() {
    let tree = with_verbs();
    tree.rdma_adapter(0, "irdma0", "Ethernet").pci(&slot(0), "0x8086", "0x37d2", "0x020000").bind(&slot(0), "i40e");
    assert_eq!(tree.write("/sys/class/infiniband/irdma0/node_type", "4: RNIC\n").memlock("65536").raised(), QUIET);
    assert_eq!(tree.rdma_required("rdma"), ["rdma.memlock"]);
    tree.env("NCCL_IB_HCA", "irdma0").rdma_raises("rdma.memlock=fail", "64 KiB");
}
