//! The names, values and needs of settings. `Tree::raised` also runs each printed `export` and `unset`.

use super::*;
use crate::rdma::node::infiniband;
use crate::support::tree::LIB;

const VALUE_FAILS: &[&str] = &["setting.value=fail"];
const VALUE_WARNS: &[&str] = &["setting.value=warn"];
const UNMET_FAILS: &[&str] = &["setting.unmet=fail"];
const UNMET_WARNS: &[&str] = &["setting.unmet=warn"];
const QUIET: &[&str] = &[];

fn with_nccl(version: &str) -> Tree {
    let tree = workstation();
    nccl(&tree, "/opt/nccl", version, "12.4");
    tree.env("LD_LIBRARY_PATH", "/opt/nccl/lib");
    tree
}

/// Open MPI 4 has a file for each component, and Open MPI 5 has them in its libraries.
fn with_open_mpi(version: &str, components: &[&str]) -> Tree {
    let tree = workstation();
    open_mpi(&tree, "/opt/ompi", version);
    if version.starts_with('4') {
        components.iter().for_each(|name| _ = tree.write(&format!("/opt/ompi/lib/openmpi/mca_{name}.so"), ""));
    } else {
        let symbols: String = components.iter().map(|name| format!("int mca_{name}_component = 1;")).collect();
        let flags = ["-shared", "-nostdlib", "-Wl,-soname,libopen-pal.so.80"];
        tree.write("/opt/ompi/lib/libopen-pal.so.80", compile(&symbols, &flags));
        needing(&tree, "/opt/ompi/lib/libmpi.so.40.30.6", "libopen-pal.so.80", &["-Wl,-soname,libmpi.so.40"]);
    }
    tree.env("PATH", "/opt/ompi/bin:/usr/local/cuda/bin:/usr/bin").env("LD_LIBRARY_PATH", "/opt/ompi/lib");
    tree
}

/// Sets one variable, and checks what doctor raises and how its first fix starts, also from a redacted snapshot.
#[track_caller]
fn judged(tree: &Tree, assignment: &str, raised: &[&str], first_fix: &str) {
    let before = std::fs::read(tree.path("/proc/self/environ")).unwrap();
    let (name, value) = assignment.split_once('=').unwrap();
    assert_eq!(tree.env(name, value).raised(), raised, "{assignment}");
    if let Some((id, _)) = raised.first().and_then(|first| first.split_once('=')) {
        let fix = fix(tree, id);
        assert!(fix.starts_with(first_fix), "{assignment}: {fix}");
    }
    tree.run(&["snapshot", "--redact", "--output", "redacted.json"]).exits(0);
    let later = tree.sandbox.run(&["doctor", "--json", "--snapshot", "redacted.json"]);
    let spelled = |status| later.ids(status).into_iter().map(move |id| format!("{id}={status}"));
    assert_eq!(Vec::from_iter(spelled("fail").chain(spelled("warn"))), raised, "{assignment}, redacted");
    tree.write("/proc/self/environ", before);
}

#[test]
fn a_misspelt_name_gets_the_right_one() {
    let tree = workstation();
    let fix = "export CUDA_VISIBLE_DEVICES=\"$CUDA_VISIBLE_DEVICE\"; unset CUDA_VISIBLE_DEVICE";
    judged(&tree, "CUDA_VISIBLE_DEVICE=0", &["setting.name=warn"], fix);
    for real in ["NCCL_VERSION=2.28.3-1", "CUDA_VERSION=13.0.2", "NCCL_FASTRAK_NUM_FLOWS=2", "RCCL_DEBUG=1"] {
        judged(&tree, real, QUIET, "");
    }
    tree.write("/etc/nccl.conf", "NCCL_IB_DISABLED=1\n");
    judged(&tree, "A=1", &["setting.name=warn"], "rename NCCL_IB_DISABLED to NCCL_IB_DISABLE in /etc/nccl.conf");
}

#[test]
fn an_invalid_value_fails_or_warns_as_the_library_treats_it() {
    let tree = with_nccl("2.27.7");
    for (assignment, raised, fix) in [
        ("CUDA_DEVICE_ORDER=PCI_BUS_ID", QUIET, ""),
        ("CUDA_DEVICE_ORDER=pci_bus_id", VALUE_FAILS, "export CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        ("CUDA_DEVICE_ORDER=", VALUE_FAILS, "unset"),
        ("NCCL_DEBUG=info", QUIET, ""),
        ("NCCL_DEBUG=INFO\r", VALUE_WARNS, "export NCCL_DEBUG=INFO"),
        ("NCCL_DEBUG_SUBSYS=INIT,GRPAH", VALUE_WARNS, "export NCCL_DEBUG_SUBSYS='INIT,GRAPH'"),
        ("NCCL_P2P_DISABLE=true", VALUE_WARNS, "export NCCL_P2P_DISABLE=1"),
        ("NCCL_P2P_LEVEL=nvl", VALUE_WARNS, "export NCCL_P2P_LEVEL=NVL"),
        ("NCCL_BUFFSIZE=8388608", QUIET, ""),
        ("NCCL_BUFFSIZE=4M", VALUE_WARNS, "export NCCL_BUFFSIZE=4194304"),
        ("NVSHMEM_SYMMETRIC_SIZE=1.5GB", QUIET, ""),
        ("NVSHMEM_SYMMETRIC_SIZE=1 G", VALUE_FAILS, "export NVSHMEM_SYMMETRIC_SIZE=1"),
        ("NVSHMEM_DISABLE_P2P=off", VALUE_WARNS, "export NVSHMEM_DISABLE_P2P=0"),
        ("NVSHMEM_BOOTSTRAP_PMI=slurm", VALUE_FAILS, "unset"),
        ("UCX_TLS=tcp,\\sm,ud:aux", QUIET, ""),
        ("UCX_TLS=TCP", VALUE_FAILS, "export UCX_TLS=tcp"),
        ("UCX_TLS=", VALUE_FAILS, "unset"),
        ("UCX_TLS=tcp, sm", VALUE_WARNS, "export UCX_TLS='tcp,sm'"),
        ("UCX_RNDV_THRESH=1.5m", VALUE_FAILS, "unset"),
    ] {
        judged(&tree, assignment, raised, fix);
    }
}

#[test]
fn nccls_algorithms_are_judged_by_its_release() {
    let tree = with_nccl("2.27.7");
    for (assignment, raised, fix) in [
        ("NCCL_ALGO=ring,collnetdirect;allreduce:tree", QUIET, ""),
        ("NCCL_ALGO=^NVLS", QUIET, ""),
        ("NCCL_ALGO=Rnig", VALUE_FAILS, "export NCCL_ALGO=Ring"),
        ("NCCL_ALGO=Ring, Tree", VALUE_FAILS, "export NCCL_ALGO='Ring,Tree'"),
        ("NCCL_ALGO=ring;tree", VALUE_FAILS, "export NCCL_ALGO='ring,tree'"),
        ("NCCL_ALGO=all_reduce:tree", VALUE_FAILS, "export NCCL_ALGO=AllReduce:tree"),
        ("NCCL_ALGO=Tree", VALUE_WARNS, "export NCCL_ALGO=AllReduce:Tree"),
        ("NCCL_ALGO=Tre", VALUE_FAILS, "export NCCL_ALGO=AllReduce:Tree"),
        ("NCCL_ALGO=^Rnig;allreduce:Tree", VALUE_FAILS, "unset"),
        ("NCCL_PROTO=LL256", VALUE_FAILS, "unset"),
        ("NCCL_PROTO=^LL,LL128,Simple", VALUE_FAILS, "unset"),
    ] {
        judged(&tree, assignment, raised, fix);
    }
    let old = with_nccl("2.21.5");
    judged(&old, "NCCL_ALGO=Rnig", VALUE_WARNS, "export NCCL_ALGO=Ring");
    judged(&old, "NCCL_ALGO=Tree", QUIET, "");
    let future = with_nccl("2.99.1");
    assert_eq!(future.env("NCCL_ALGO", "Butterfly").finding("setting.value")["status"], "skip");
    assert_eq!(future.env("NCCL_ALGO", "Rnig").finding("setting.value")["status"], "fail");
}

#[test]
fn the_allocators_options_are_judged_by_pytorchs_release() {
    let tree = workstation();
    venv(&tree);
    wheel(&tree, "torch", "2.11.0", "");
    let set = |value: &str| format!("PYTORCH_CUDA_ALLOC_CONF={value}");
    for valid in ["", "expandable_segments: True, max_split_size_mb:128MB,", "roundup_power2_divisions:[256:1,>:8]"] {
        judged(&tree, &set(valid), QUIET, "");
    }
    for (value, corrected) in [
        ("expandable_segments:true", "expandable_segments:True"),
        ("expandable_segments=True", "expandable_segments:True"),
        ("expandable_segment:True", "expandable_segments:True"),
        ("max_split_size_mb:128;backend:native", "'max_split_size_mb:128,backend:native'"),
        ("max_split_size_mb:10,backend:native", "backend:native"),
    ] {
        judged(&tree, &set(value), VALUE_FAILS, &format!("export {}", set(corrected)));
    }
    for value in ["garbage_collection_threshold:1.0", "pinned_max_cached_size_mb:64", "roundup_power2_divisions:3"] {
        judged(&tree, &set(value), VALUE_FAILS, "unset");
    }
    judged(&tree, "PYTORCH_ALLOC_CONF=x:1", VALUE_FAILS, "unset");
    tree.env("PYTORCH_CUDA_ALLOC_CONF", "backend:native");
    judged(&tree, "PYTORCH_ALLOC_CONF=backend:native", QUIET, "");
    judged(&tree, "PYTORCH_ALLOC_CONF=expandable_segments:True", VALUE_WARNS, "unset PYTORCH_CUDA_ALLOC_CONF");
}

#[test]
fn a_network_needs_its_adapter_or_its_plugin() {
    let tree = with_nccl("2.27.7");
    judged(&tree, "NCCL_NET=socket", QUIET, "");
    judged(&tree, "NCCL_NET=Socket ", UNMET_FAILS, "export NCCL_NET=Socket");
    for network in ["IB", "ib", "", "AWS Libfabric"] {
        judged(&tree, &format!("NCCL_NET={network}"), UNMET_FAILS, "unset NCCL_NET");
    }
    judged(&tree, "NCCL_NET_PLUGIN=none", QUIET, "");
    judged(&tree, "NCCL_NET_PLUGIN=ofi", UNMET_WARNS, "unset NCCL_NET_PLUGIN");
    assert_eq!(tree.env("NCCL_NET_PLUGIN", "ofi").env("NCCL_NET", "aws libfabric").doctor().ids("warn"), NOTHING);

    let plugin = format!("{LIB}/libnccl-net-ofi.so");
    needing(&tree, &plugin, "libfabric.so.1", &[]);
    assert!(tree.finding("setting.unmet")["evidence"].to_string().contains("needs libfabric.so.1"));
    tree.library(&plugin, "libnccl-net.so", "AWS Libfabric");
    judged(&tree, "NCCL_NET=aws libfabric", QUIET, "");
    judged(&tree, "NCCL_NET=InfiniBand", UNMET_WARNS, "unset NCCL_NET");
}

#[test]
fn infiniband_needs_a_working_port_and_one_cause_gives_one_failure() {
    let tree = infiniband();
    tree.env("NCCL_NET", "IB");
    judged(&tree, "NCCL_IB_DISABLE=0", QUIET, "");
    judged(&tree, "NCCL_IB_DISABLE=1", UNMET_FAILS, "unset NCCL_IB_DISABLE");
    tree.rdma_state("mlx5_0", "1: DOWN", "3: Disabled").rdma_state("mlx5_1", "1: DOWN", "3: Disabled");
    assert_eq!(tree.doctor().ids("fail").len(), 1, "{:?}", tree.raised());
}

#[test]
fn a_topology_file_must_be_one_that_nccl_can_parse() {
    let tree = with_nccl("2.27.7");
    for (text, raised, fix) in [
        ("<system version=\"1\">\r\n</system>\r\n", QUIET, ""),
        ("hello\n", UNMET_FAILS, "unset"),
        ("<?xml version=\"1.0\"?>\n<system version=\"1\"/>", UNMET_FAILS, "sed -i"),
        ("<html></html>", UNMET_WARNS, "unset"),
    ] {
        judged(tree.write("/etc/topo.xml", text), "NCCL_TOPO_FILE=/etc/topo.xml", raised, fix);
    }
    judged(&tree, "NCCL_TOPO_FILE=/etc/none.xml", UNMET_WARNS, "unset");
    judged(&tree, "NCCL_GRAPH_FILE=/etc/none.xml", UNMET_FAILS, "unset");
    judged(&tree, "NCCL_TOPO_FILE=", QUIET, "");
    tree.link("/proc/self/cwd", "/etc").write("/etc/topo.xml", "no").write("/etc/nccl.conf", "NCCL_TOPO_FILE=topo.xml");
    judged(&tree, "A=1", UNMET_FAILS, "remove NCCL_TOPO_FILE from /etc/nccl.conf");
}

#[test]
fn open_mpi_must_have_each_component_that_is_selected() {
    let four = with_open_mpi("4.1.6", &["btl_self", "btl_sm", "btl_tcp", "btl_vader", "pml_ob1", "plm_rsh"]);
    let five = with_open_mpi("5.0.7", &["btl_self", "btl_sm", "btl_tcp", "pml_ob1"]);
    for tree in [&four, &five] {
        for (assignment, raised, fix) in [
            ("btl=self,vader", QUIET, ""),
            ("btl=^openib,nosuch", QUIET, ""),
            ("btl=self,tcp,openib", UNMET_FAILS, "export OMPI_MCA_btl='self,tcp'"),
            ("btl=self, TCP", UNMET_FAILS, "export OMPI_MCA_btl='self,tcp'"),
            ("btl=^tcp,^openib", VALUE_FAILS, "export OMPI_MCA_btl='^tcp,openib'"),
            ("btl=tcp", VALUE_FAILS, "export OMPI_MCA_btl='self,tcp'"),
            ("pml=ucx", UNMET_FAILS, "unset"),
            ("mtl=psm2", UNMET_WARNS, "unset"),
        ] {
            judged(tree, &format!("OMPI_MCA_{assignment}"), raised, fix);
        }
    }
    judged(&four, "OMPI_MCA_btl=self,sm", UNMET_FAILS, "export OMPI_MCA_btl='self,vader'");
    judged(&five, "OMPI_MCA_btl=self,sm", QUIET, "");
    judged(&four, "OMPI_MCA_plm=slurm", UNMET_FAILS, "unset");
    judged(&five, "OMPI_MCA_plm=slurm", QUIET, "");
    four.rdma_netdev("eno1", 1500);
    judged(&four, "OMPI_MCA_oob_tcp_if_include=eth0", UNMET_FAILS, "unset");
    judged(&four, "OMPI_MCA_btl_tcp_if_include=eth0", UNMET_WARNS, "unset");
    judged(&four, "OMPI_MCA_btl_tcp_if_include=eth0,eno1", QUIET, "");
    judged(&four, "OMPI_MCA_btl_tcp_if_include=10.0.0.0/8", QUIET, "");
    judged(&workstation(), "OMPI_MCA_btl=nosuch", QUIET, "");
    assert_eq!(with_open_mpi("4.1.6", &[]).env("OMPI_MCA_pml", "ob1").finding("setting.unmet")["status"], "skip");
}

#[test]
fn open_mpis_parameter_files_count_after_its_variables() {
    let tree = with_open_mpi("4.1.6", &["btl_self", "btl_tcp", "pml_ob1"]);
    tree.write("/opt/ompi/etc/openmpi-mca-params.conf", "# pml = no\npml = ucx\nplm_rsh_args = sesame\n");
    judged(&tree, "A=1", UNMET_FAILS, "remove pml from /opt/ompi/etc/openmpi-mca-params.conf");
    assert!(!tree.run(&["snapshot"]).stdout.contains("sesame"));
    judged(&tree, "OMPI_MCA_pml=ob1", QUIET, "");
    judged(
        tree.write("/home/user/.openmpi/mca-params.conf", "pml=ob1\r\n"),
        "A=1",
        UNMET_FAILS,
        "write pml=ob1 in /home",
    );
    judged(tree.write("/home/user/.openmpi/mca-params.conf", "--mca pml ob1\n"), "A=1", QUIET, "");
}

#[test]
fn a_low_limit_on_the_address_space_stops_cuda() {
    let tree = workstation();
    let limit = |name: &str, gib: u64, hard: &str| {
        tree.write(
            "/proc/self/limits",
            format!("Max locked memory unlimited unlimited bytes\n{name} {} {hard} bytes\n", gib << 30),
        )
    };
    judged(limit("Max address space", 8, "unlimited"), "A=1", &["os.limit=fail"], "ulimit -v unlimited");
    judged(limit("Max address space", 8, "8589934592"), "A=1", &["os.limit=fail"], "take `ulimit -v` out");
    judged(limit("Max address space", 64, "unlimited"), "A=1", &["os.limit=warn"], "ulimit -v unlimited");
    judged(limit("Max address space", 4096, "unlimited"), "A=1", QUIET, "");
    judged(limit("Max data size", 0, "unlimited"), "A=1", &["os.limit=fail"], "ulimit -d unlimited");
    judged(limit("Max data size", 8, "unlimited"), "A=1", QUIET, "");
}

#[test]
fn a_recent_nccl_needs_twice_the_gpus_memory_in_address_space() {
    for (version, gib, failures) in [("2.27.7", 128u64, 1), ("2.27.7", 256, 0), ("2.21.5", 128, 0)] {
        let tree = with_nccl(version);
        tree.append("/proc/self/limits", &format!("Max address space {} unlimited bytes\n", gib << 30));
        let mut facts = tree.run(&["snapshot"]).json();
        facts["node"]["gpus"][0]["memory_mib"] = 81559.into();
        tree.sandbox.write("h100.json", facts.to_string());
        let report = tree.sandbox.run(&["doctor", "--json", "--snapshot", "h100.json"]);
        assert_eq!(report.ids("fail"), vec!["os.limit"; failures], "{version} under {gib} GiB");
    }
}

#[test]
fn a_snapshot_that_did_not_look_for_the_plugin_says_so() {
    let tree = with_nccl("2.27.7");
    let mut facts = tree.env("NCCL_NET", "OFI").run(&["snapshot"]).json();
    facts.as_object_mut().unwrap().remove("settings");
    tree.sandbox.write("old.json", facts.to_string());
    let report = tree.sandbox.run(&["doctor", "--json", "--snapshot", "old.json"]).exits(0);
    assert!(report.ids("skip").contains(&"setting.unmet".to_owned()));
}
