//! Runs every build marked `ran = "stand-in"` against [`upstream`], whose sources are scripts that check their input.

use std::fs;

use toml::Table;

use super::{builds_of, offer_only, text, upstream};
use crate::download::rig::build;
use crate::download::server::{Reply, Server};
use crate::support::site::tarball;
use crate::support::{Ran, Sandbox};

/// Stand-in releases of the builds' dependencies, with the files that the builds look for.
const NEEDED: [(&str, &[&str], &str); 7] = [
    (
        "cuda",
        &["11.8.0", "12.2.2", "12.9.1", "13.0.2"],
        "bin/nvcc include/nvml.h include/nvtx3/nvToolsExt.h lib/stubs/libcuda.so lib/stubs/libnvidia-ml.so",
    ),
    ("nccl", &["2.20.5", "2.27.7"], "include/nccl.h"),
    ("openmpi", &["4.1.6"], "include/mpi.h"),
    ("mpich", &["4.2.3"], "include/mpi.h"),
    ("ucx", &["1.19.0"], "include/ucp/api/ucp.h"),
    ("gdrcopy", &["2.5"], "include/gdrapi.h"),
    ("rdma-core", &["56.1"], "include/infiniband/verbs.h include/infiniband/mlx5dv.h"),
];

/// A sandbox in which `offer` is the only build of its component, and every dependency and tool is available.
fn sandbox_for(offer @ (component, ..): (&str, &str, &str), server: &Server) -> Sandbox {
    let sandbox = Sandbox::new();
    for (needed, versions, files) in NEEDED.iter().filter(|(needed, ..)| *needed != component) {
        let files: Vec<&str> = files.split(' ').collect();
        let archive = tarball(&files.iter().map(|file| (*file, "")).collect::<Vec<_>>());
        let (keys, url) =
            (format!("from = 'vendor'\nprovides = {files:?}"), format!("http://127.0.0.1:9/{needed}.tgz"));
        let offers = versions.iter().map(|version| build(version, version, &keys, &url, Some(&archive)));
        let builds = builds_of(needed);
        let withdrawn =
            builds.iter().map(|old| build(text(old, "name"), "", "from = 'vendor'", &url, None).replace("['']", "[]"));
        sandbox.recipe(needed, files[0], &offers.chain(withdrawn).collect::<String>());
        sandbox.write(&format!("store/mirror/{needed}.tgz"), archive);
    }
    offer_only(&sandbox, offer, |build| redirect_downloads(build, server));
    if component == "cuda" {
        sandbox.write(
            "site/recipes/small.toml",
            "format = 1\n[recipe]\ncomponent = 'cuda'\noptions.math.summary = 'Tiny here'",
        );
    }
    sandbox.tool("make", include_str!("stand-ins/make.sh"));
    sandbox.tool("cmake", include_str!("stand-ins/cmake.sh"));
    ["gcc", "g++", "awk", "which", "python3"].iter().for_each(|tool| sandbox.tool(tool, "exit 0"));
    sandbox
}

/// Points a build's downloads at the server. The archives hold no machine code, so the build's limits on the CPU
/// and on disk space are dropped.
fn redirect_downloads(build: &mut Table, server: &Server) {
    build.remove("disk-mb");
    build.get_mut("need").and_then(|need| need.as_table_mut()?.remove("arch"));
    for download in build["download"].as_array_mut().unwrap().iter_mut().filter_map(toml::Value::as_table_mut) {
        download["url"] = text(download, "url").replace("https:/", &server.url).into();
        download.remove("sha256");
    }
}

fn upstream_server() -> Server {
    Server::start(|request| upstream::file(&request.target).map_or(Reply::Status(404), Reply::File))
}

/// For each build from `source` that is marked as having run, installs its oldest and its newest release and calls
/// `check` on the result.
fn install_each(component: &str, source: &str, flags: &str, check: impl Fn(&Sandbox, &str)) {
    let (mut builds, server) = (builds_of(component), upstream_server());
    builds.retain(|build| {
        text(build, "from") == source && build.get("ran").is_some_and(|ran| ran.as_str() != Some("never"))
    });
    assert!(!builds.is_empty());
    for build in &builds {
        let mut versions: Vec<String> = build["versions"].clone().try_into().unwrap();
        versions.drain(1..versions.len().max(2) - 1);
        for version in &versions {
            let sandbox = sandbox_for((component, text(build, "name"), version), &server);
            sandbox.fetch(&format!("--{component} {version} --from vendor,source --trust-unverified {flags}")).exits(0);
            check(&sandbox, version);
        }
    }
}

fn read(sandbox: &Sandbox, file: &str) -> String {
    fs::read_to_string(sandbox.path("store/current").join(file)).unwrap()
}

#[test]
fn cuda_from_redist_archives_and_runfiles() {
    install_each("cuda", "vendor", "--with math", |sandbox, version| {
        assert!(sandbox.path("store/current/cuda/lib64/libcublas.so").exists());
        assert_eq!(sandbox.names("store/current/cuda/lib64/stubs"), ["libcuda.so", "libnvidia-ml.so"]);
        assert!(!version.starts_with("11.") || read(sandbox, "cuda/bin/nvcc.profile").contains("\nNVLINK_FLAGS"));
    });
}

#[test]
fn cuda_leaves_out_the_maths_archives_unless_asked() {
    let server = upstream_server();
    let sandbox = sandbox_for(("cuda", "redist", "12.2.2"), &server);
    sandbox.fetch("--cuda 12.2 --from vendor --trust-unverified").exits(0);
    assert!(server.requests().iter().all(|request| request.target.contains("/redist/cuda_")));
}

#[test]
fn nccl_and_nvshmem_from_nvidias_archives() {
    install_each("nccl", "vendor", "", |sandbox, _| {
        assert!(sandbox.path("store/current/nccl/lib/libnccl.so.2").exists())
    });
    install_each("nvshmem", "vendor", "--with ibgda", |sandbox, _| {
        assert!(sandbox.path("store/current/nvshmem/LICENSE").exists())
    });
}

#[test]
fn a_prebuilt_bootstrap_plugin_is_never_paired_with_mpich() {
    let sandbox = sandbox_for(("nvshmem", "archive-cu12", "3.4.5"), &upstream_server());
    sandbox
        .fetch("--nvshmem 3.4.5 --mpich 4.2 --from vendor --trust-unverified")
        .exits(1)
        .stdout_has("needs MPI openmpi, not mpich");
}

#[test]
fn nvshmem_from_source() {
    install_each("nvshmem", "source", "--mpich 4.2", |sandbox, _| {
        let built = read(sandbox, "nvshmem/built-with");
        assert!(built.starts_with("ibgda=0 gdrcopy=0 ucx=0 rdma-core=host mpi=mpich-4.2.3-"), "{built}");
    });
}

#[test]
fn nvshmem_from_source_with_every_option() {
    install_each("nvshmem", "source", "--with ibgda --with gdrcopy --with ucx", |sandbox, _| {
        let built = read(sandbox, "nvshmem/built-with");
        assert!(built.starts_with("ibgda=1 gdrcopy=1 ucx=1 rdma-core=host mpi=openmpi-4.1.6-"), "{built}");
    });
}

const NVML_HEADER: &str = r#"
typedef enum { NVML_SUCCESS, NVML_ERROR_LIBRARY_NOT_FOUND = 12 } nvmlReturn_t;
#define nvmlInit nvmlInit_v2
#define nvmlDeviceGetHandleByPciBusId nvmlDeviceGetHandleByPciBusId_v2
extern "C" {
nvmlReturn_t nvmlInit_v2(), nvmlShutdown(), nvmlDeviceGetHandleByPciBusId_v2(const char *, int *);
nvmlReturn_t nvmlDeviceGetP2PStatus(int, int, int, int *);
}"#;
const NVML: &str = "int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 1; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, int *device) { return *device = *id - '0', 0; }
int nvmlDeviceGetP2PStatus(int a, int b, int kind, int *status) { return *status = a * 100 + b * 10 + kind, 0; }";

#[test]
fn nvshmem_before_2_11_links_without_nvml_and_loads_it_from_the_driver_at_run_time() {
    let server = upstream_server();
    for (name, version) in [("source-2.8", "2.8.0"), ("source-2.9", "2.9.0"), ("source-2.10", "2.10.1")] {
        let sandbox = sandbox_for(("nvshmem", name, version), &server);
        sandbox.fetch(&format!("--nvshmem {version} --from vendor,source --trust-unverified")).exits(0);
        sandbox.write("nvml.h", NVML_HEADER);
        sandbox.write("nvml.c", NVML);
        let script =
            "c++ -std=c++11 -I. store/current/nvshmem/p2p.cpp -ldl; cc -shared -fPIC nvml.c -o libnvidia-ml.so.1
                      LD_LIBRARY_PATH=$PWD ./a.out; store/current/nvshmem/bin/nvshmem-info";
        let ran = Ran::of(sandbox.program("sh").args(["-ec", script])).exits(0);
        assert_eq!(ran.stdout, "started 0, status 723, ended 1\n", "{version}");
    }
}

#[test]
fn the_ibgda_transport_of_nvshmem_3_0_compiles_without_gdrcopy() {
    let server = upstream_server();
    let sandbox = sandbox_for(("nvshmem", "source-2.10", "3.0.6"), &server);
    sandbox.fetch("--nvshmem 3.0.6 --with ibgda --from vendor,source --trust-unverified").exits(0);
    let compile =
        |flag| Ran::of(sandbox.program("c++").args(["-fsyntax-only", flag, "store/current/nvshmem/ibgda.cpp"]));
    compile("-UNVSHMEM_USE_GDRCOPY").exits(0);
    compile("-DNVSHMEM_USE_GDRCOPY").exits(1).stderr_has("gdrcopy_ftable");
}

#[test]
fn cmake_and_the_verbs_headers_are_fetched_only_if_the_host_lacks_usable_ones() {
    let sandbox = sandbox_for(("nvshmem", "source-2.9", "2.9.0"), &upstream_server());
    let cmake = tarball(&[("bin/cmake", include_str!("stand-ins/cmake.sh"))]);
    sandbox.recipe(
        "cmake",
        "bin/cmake",
        &build("wheel", "3.31.6", "from = 'vendor'", "http://127.0.0.1:9/cmake.tgz", Some(&cmake)),
    );
    sandbox.write("store/mirror/cmake.tgz", cmake);
    let fetched = || {
        ["pkgs", "envs"].iter().for_each(|area| drop(fs::remove_dir_all(sandbox.path("store").join(area))));
        sandbox.fetch("--nvshmem 2.9 --from vendor,source --trust-unverified").exits(0);
        ["cmake", "rdma-core"].map(|tool| sandbox.names("store/pkgs").iter().any(|name| name.starts_with(tool)))
    };
    // As on a host with libibverbs-dev and without librdmacm-dev, which this build does not need.
    sandbox.tool("gcc", "case $* in *rdma_cma.h*) exit 1;; esac");
    assert_eq!(fetched(), [false, false]);
    sandbox.tool("gcc", "exit 1");
    sandbox.tool("cmake", "echo cmake version 3.16.3");
    assert_eq!(fetched(), [true, true]);
    assert!(read(&sandbox, "nvshmem/built-with").contains("rdma-core=fetched"));
    assert!(!sandbox.path("store/current/rdma-core").exists());
}

#[test]
fn gdrcopy_nccl_and_nccl_tests_from_source() {
    install_each("gdrcopy", "source", "", |sandbox, _| {
        assert!(sandbox.path("store/current/gdrcopy/lib/libgdrapi.so").exists())
    });
    install_each("nccl", "source", "", |sandbox, _| {
        assert!(sandbox.path("store/current/nccl/lib/libnccl.so").exists())
    });
    install_each("nccl-tests", "source", "", |sandbox, _| {
        assert_eq!(sandbox.names("store/current/nccl-tests/bin").len(), 4)
    });
}

/// Fails when a recipe gains the mark `ran = "stand-in"`, as a reminder to add a test for it above.
#[test]
fn only_these_builds_are_marked_as_run_on_stand_ins() {
    for component in [
        "cmake",
        "cuda",
        "gdrcopy",
        "mpich",
        "nccl",
        "nccl-tests",
        "nvshmem",
        "openmpi",
        "perftest",
        "rdma-core",
        "ucx",
    ] {
        for build in builds_of(component) {
            let is_tested = matches!(
                (component, text(&build, "from")),
                ("cuda" | "nccl" | "nvshmem", "vendor") | ("gdrcopy" | "nccl" | "nccl-tests" | "nvshmem", "source")
            );
            let ran = build.get("ran").and_then(toml::Value::as_str).unwrap_or("never");
            assert!(ran == "real" || (ran == "stand-in") == is_tested, "{component} {}", build["name"]);
        }
    }
}
