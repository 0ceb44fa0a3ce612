//! The installer links to these directories, so they must be exact.

use serde_json::{Value, json};

use super::*;
use crate::support::tree::LIB;

fn software(tree: &Tree) -> Value {
    tree.run(&["snapshot"]).json()["software"].take()
}

/// Each copy as `component version prefix`, with a star on the active ones.
fn installs(tree: &Tree) -> Vec<String> {
    let line = |one: &Value| {
        let star = if one["active"] == true { " *" } else { "" };
        format!("{} {} {}{star}", one["component"], one["version"], one["prefix"]).replace('"', "")
    };
    let mut lines: Vec<String> = software(tree)["installs"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

fn dirs(tree: &Tree, component: &str) -> Value {
    let software = software(tree);
    let install = software["installs"].as_array().unwrap().iter().find(|one| one["component"] == component).unwrap();
    json!([install["bin"], install["include"], install["lib"], install["shared"], install["complete"]])
}

#[test]
fn finds_toolkits_in_module_trees_and_the_hpc_sdk() {
    let tree = workstation();
    let sdk = "/opt/nvidia/hpc_sdk/Linux_x86_64/24.7";
    toolkit(&tree, "/opt/apps/CUDA/12.1.1", "12.1", 12);
    toolkit(&tree, &format!("{sdk}/cuda/12.5"), "12.5", 13);
    nccl(&tree, &format!("{sdk}/comm_libs/12.5/nccl"), "2.18.5", "12.5");
    open_mpi(&tree, "/usr/mpi/gcc/openmpi-4.1.7a1", "4.1.7");
    tree.write("/opt/apps/CUDA/12.1.1/version.json", r#"{"cuda": {"version": "12.1.1"}}"#);
    tree.write("/usr/local/cuda-12.4/version.json", r#"{"cuda": {"version": "12.4.20240418"}}"#);
    let expected = [
        "cuda 12.1.1 /opt/apps/CUDA/12.1.1",
        "cuda 12.4 /usr/local/cuda-12.4 *",
        &format!("cuda 12.5 {sdk}/cuda/12.5"),
        &format!("nccl 2.18.5 {sdk}/comm_libs/12.5/nccl"),
        "openmpi 4.1.7 /usr/mpi/gcc/openmpi-4.1.7a1",
    ];
    assert_eq!(installs(&tree), expected);
}

#[test]
fn reads_debians_two_mpis() {
    let tree = Tree::new();
    open_mpi_headers(&tree, &format!("{LIB}/openmpi/include"), "4.1.4", false);
    tree.library(&format!("{LIB}/libmpi.so.40.30.4"), "libmpi.so.40", "");
    tree.link(&format!("{LIB}/openmpi/lib/libmpi.so"), "../../libmpi.so.40");
    tree.library(&format!("{LIB}/libmpich.so.12.2.2"), "libmpich.so.12", "\\0\" \"4.0.2");
    for (name, real) in [("mpicc", "opal_wrapper"), ("mpirun", "orterun")] {
        tree.executable(&format!("/usr/bin/{real}"))
            .link(&format!("/etc/alternatives/{name}"), &format!("/usr/bin/{real}"));
        tree.link(&format!("/usr/bin/{name}"), &format!("/etc/alternatives/{name}"));
    }
    assert_eq!(installs(&tree), ["mpich 4.0.2 /usr", "openmpi 4.1.4 /usr *"]);
    let (include, lib) = (format!("{LIB}/openmpi/include"), format!("{LIB}/openmpi/lib"));
    assert_eq!(dirs(&tree, "openmpi"), json!([["/usr/bin"], [include], [lib, LIB], true, true]));
    tree.executable("/usr/bin/mpiexec.hydra").link("/etc/alternatives/mpirun", "/usr/bin/mpiexec.hydra");
    assert!(fix(&tree, "mpi.mixed").ends_with("sudo update-alternatives --set mpirun /usr/bin/mpirun.openmpi"));
}

#[test]
fn reads_rhels_open_mpi_and_compilers() {
    let tree = Tree::new();
    tree.os("rocky", "9.4").remove(LIB).library("/usr/lib64/libc.so.6", "libc.so.6", "stable release version 2.34.");
    open_mpi(&tree, "/usr/lib64/openmpi", "4.1.1");
    let include = format!("/usr/include/openmpi-{}", std::env::consts::ARCH);
    open_mpi_headers(tree.remove("/usr/lib64/openmpi/include"), &include, "4.1.1", false);
    assert_eq!(
        dirs(&tree, "openmpi"),
        json!([["/usr/lib64/openmpi/bin"], [include], ["/usr/lib64/openmpi/lib"], false, true])
    );
    for (prefix, release) in [("/usr", 11), ("/opt/rh/gcc-toolset-13/root/usr", 13)] {
        tree.executable(&format!("{prefix}/bin/gcc")).executable(&format!("{prefix}/bin/g++"));
        tree.write(&format!("{prefix}/lib/gcc/{}-redhat-linux/{release}/crtbegin.o", std::env::consts::ARCH), "");
    }
    tree.executable("/usr/bin/clang-17").link("/usr/bin/clang", "clang-17").dir("/usr/lib/clang/17.0.6");
    tree.executable("/usr/bin/ccache")
        .link("/usr/lib64/ccache/gcc", "/usr/bin/ccache")
        .env("PATH", "/usr/lib64/ccache:/usr/bin");
    let software = software(&tree);
    let found = software["compilers"].as_array().unwrap().iter().map(|one| json!([one["version"], one["default"]]));
    assert_eq!(Value::from_iter(found), json!([["11", true], ["17.0.6", false], ["13", false]]));
    assert_eq!(software["glibc"], "2.34");
}

#[test]
fn reads_an_aarch64_image_and_passes_over_x86_libraries() {
    let (tree, lib) = (Tree::new(), "/usr/lib/aarch64-linux-gnu");
    let for_machine = |path: &str, soname: &str, text: &str, machine: u8| {
        let mut bytes = std::fs::read(tree.library(path, soname, text).path(path)).unwrap();
        bytes[18] = machine;
        tree.write(path, bytes);
    };
    for_machine(&format!("{lib}/libc.so.6"), "libc.so.6", "stable release version 2.35.", 183);
    for_machine(&format!("{lib}/libnccl.so.2"), "libnccl.so.2", "NCCL version 2.22.3+cuda12.4", 183);
    for_machine("/opt/x86/libnccl.so.2", "libnccl.so.2", "NCCL version 2.18.5+cuda12.2", 62);
    let target = "/opt/conda/targets/sbsa-linux";
    for_machine(&format!("{target}/lib/libcudart.so.12.4.127"), "libcudart.so.12", "", 183);
    tree.write(&format!("{target}/include/cuda.h"), "#define CUDA_VERSION 12040\n").dir("/opt/conda/conda-meta");
    tree.executable("/opt/conda/bin/nvcc").env("PATH", "/opt/conda/bin").env("LD_LIBRARY_PATH", "/opt/x86");
    assert_eq!(installs(&tree), ["cuda 12.4 /opt/conda *", "nccl 2.22.3 /usr *"]);
    let (include, lib) = (format!("{target}/include"), format!("{target}/lib"));
    assert_eq!(dirs(&tree, "cuda"), json!([["/opt/conda/bin"], [include], [lib], true, true]));
}

#[test]
fn a_wheel_is_in_use_where_no_other_copy_is() {
    let tree = Tree::new();
    venv(&tree);
    let prefix = format!("{SITE}/nvidia/nvshmem");
    nvshmem(&tree, &prefix, "3.4.5");
    nccl(&tree, &format!("{SITE}/nvidia/nccl"), "2.28.9", "13.0");
    nccl(&tree, "/usr", "2.28.3", "13.0");
    let expected =
        ["nccl 2.28.3 /usr *", &format!("nccl 2.28.9 {SITE}/nvidia/nccl"), &format!("nvshmem 3.4.5 {prefix} *")];
    assert_eq!(installs(&tree), expected);
    assert_eq!(
        dirs(&tree, "nvshmem"),
        json!([[], [format!("{prefix}/include")], [format!("{prefix}/lib")], false, true])
    );
    assert_eq!(installs(tree.env("PATH", "/usr/bin")), ["nccl 2.28.3 /usr *"]);
}

#[test]
fn a_store_package_is_where_its_links_are() {
    let tree = Tree::new();
    nccl(&tree, "/usr", "2.22.3", "12.4");
    tree.link("/store/pkgs/a/lib/libnccl.so.2", "/usr/lib/libnccl.so.2")
        .write("/store/pkgs/a/.gpuenv-receipt.json", "{}");
    toolkit(&tree, "/store/pkgs/b/.conda", "12.4", 13);
    for part in ["bin/nvcc", "include", "lib64/libcudart.so.12"] {
        tree.link(&format!("/store/pkgs/b/{part}"), &format!("/store/pkgs/b/.conda/{part}"));
    }
    tree.write("/store/pkgs/b/.gpuenv-receipt.json", r#"{"version": "12.4.1"}"#);
    tree.link("/store/current/nccl", "../pkgs/a").link("/store/current/cuda", "../pkgs/b");
    tree.env("LD_LIBRARY_PATH", "/store/current/nccl/lib:/store/current/cuda/lib64")
        .env("PATH", "/store/current/cuda/bin");
    assert_eq!(installs(&tree), ["cuda 12.4.1 /store/pkgs/b *", "nccl 2.22.3 /store/pkgs/a *", "nccl 2.22.3 /usr"]);
}

#[test]
fn a_file_that_cannot_be_read_costs_one_finding() {
    let header = "/usr/local/cuda-12.4/include/cuda_runtime_api.h";
    let faults: [fn(&Tree, &str); 4] = [
        |tree, header| _ = tree.write(header, "").grow(header, 1024),
        |tree, header| _ = std::process::Command::new("mkfifo").arg(tree.remove(header).path(header)).status().unwrap(),
        |tree, header| _ = tree.link(header, "cuda_runtime_api.h"),
        |tree, _| _ = tree.write("/usr/lib/libnccl.so.2", b"\x7fELF\x02\x01\x01"),
    ];
    for fault in faults {
        let tree = workstation();
        fault(&tree, header);
        assert_eq!(tree.raised(), ["os.unreadable=warn"]);
        assert_eq!(tree.doctor().json()["stack"]["cuda"], "12.4");
    }
}
