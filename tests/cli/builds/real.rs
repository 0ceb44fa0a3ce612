//! Real source builds, with the host's CUDA or else conda-forge's. Where there is a GPU, the result is used on it.

use std::fs;
use std::path::Path;

use super::debian;
use crate::support::{Ran, Sandbox};

fn has_gpu() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

/// Installs these entries of `debian.toml`, and passes on gpuenv's progress.
fn built(entries: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let cuda = if which::which("nvcc").is_ok() { "--cuda --from cuda=host" } else { "--cuda 12.2 --from cuda=conda" };
    let mut install = sandbox.command(&["install", "--no-verify"]);
    install.args(cuda.split(' ')).args((!has_gpu()).then_some("--gpu=sm_90")).arg("--mirror").arg(debian::mirror());
    for entry in entries {
        install.args(debian::offer(&sandbox, entry).split(' '));
    }
    assert!(install.status().unwrap().success());
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, words: &str) -> Ran {
    Ran::of(sandbox.command(&["run", "--"]).args(words.split(' ')))
}

fn file_contains(sandbox: &Sandbox, file: &str, text: &str) -> bool {
    memchr::memmem::find(&fs::read(sandbox.path("store/current").join(file)).unwrap(), text.as_bytes()).is_some()
}

/// Runs a probe and returns the summaries of the findings that passed.
#[track_caller]
fn verified(sandbox: &Sandbox, probe: &str) -> String {
    let report = sandbox.run(&["verify", probe, "--env", "default", "--require", probe, "--json"]).exits(0).json();
    let passed = report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] == "ok");
    let summaries: String = passed.map(|finding| format!("{}\n", finding["summary"].as_str().unwrap())).collect();
    print!("{summaries}");
    summaries
}

#[track_caller]
fn passes_messages(sandbox: &Sandbox) {
    let summaries = verified(sandbox, "mpi");
    assert_eq!((summaries.contains("2 ranks"), summaries.contains("GPU buffer")), (true, has_gpu()), "{summaries}");
}

const CUDA_SUPPORT: &str = "mpi_built_with_cuda_support:value:true";

#[test]
#[ignore = "needs Debian's apt, pip, micromamba, make, GCC and pkg-config"]
fn rdma_core_and_perftest_with_cuda() {
    let sandbox = built(&["rdma-core", "perftest"]);
    run(&sandbox, "pkg-config --modversion libibverbs").exits(0).stdout_has("56.1");
    // The programs link the driver's library, so without a driver they are started with its stub.
    let stub = sandbox.path("store/current/cuda/lib/stubs/libcuda.so");
    let perftest = format!("env LD_PRELOAD={} ib_write_bw --help", stub.display());
    run(&sandbox, &perftest).stdout_has("--use_cuda");
    let own = sandbox.path("store").display().to_string();
    let loaded = run(&sandbox, &format!("ldd {own}/current/perftest/bin/ib_write_bw")).exits(0);
    loaded.stdout_has(&format!("libibverbs.so.1 => {own}"));
}

#[test]
#[ignore = "needs Debian's apt, a CUDA toolkit or micromamba, make, GCC, autoconf, automake and libtool"]
fn slow_build_openmpi_4_over_ucx() {
    let sandbox = built(&["ucx", "openmpi-4"]);
    run(&sandbox, "ucx_info -b").exits(0).stdout_has("--enable-mt").stdout_has(":cuda");
    run(&sandbox, "ompi_info --parsable --all").exits(0).stdout_has(CUDA_SUPPORT).stdout_has("mca:pml:ucx");
    if has_gpu() {
        run(&sandbox, "ucx_info -d").exits(0).stdout_has("cuda_copy");
    }
    passes_messages(&sandbox);
}

#[test]
#[ignore = "needs Debian's apt, a CUDA toolkit or micromamba, make and GCC"]
fn slow_build_openmpi_5() {
    let sandbox = built(&["openmpi-5"]);
    run(&sandbox, "ompi_info --parsable --all").exits(0).stdout_has(CUDA_SUPPORT);
    passes_messages(&sandbox);
}

#[test]
#[ignore = "needs Debian's apt, a CUDA toolkit or micromamba, make, GCC, autoconf, automake and libtool"]
fn slow_build_mpich() {
    let sandbox = built(&["mpich"]);
    assert!(file_contains(&sandbox, "mpi/lib/libmpi.so", "libcuda.so.1"));
    if has_gpu() {
        passes_messages(&sandbox);
    }
}

#[test]
#[ignore = "needs Debian's apt, a CUDA toolkit or micromamba, make and GCC"]
fn slow_build_nccl() {
    let sandbox = built(&["nccl"]);
    let library = sandbox.path("store/current/nccl/lib/libnccl.so");
    let listed = run(&sandbox, &format!("cuobjdump --list-elf {}", library.display())).exits(0).stdout;
    let archs: std::collections::BTreeSet<&str> = listed.split('.').filter(|part| part.starts_with("sm_")).collect();
    // Whatever it is asked for, NCCL's Makefile compiles its FP8 multimem kernels for sm_100, or before CUDA 12.7 for
    // nvcc's default.
    let is_of_fp8 = archs.contains("sm_100") || archs.contains("sm_52");
    assert!(archs.len() == 1 || (archs.len() == 2 && is_of_fp8), "{listed}");
    if has_gpu() {
        assert!(verified(&sandbox, "nccl").contains("NCCL 2.29.7"));
    }
}
