//! The whole output of the main paths of `doctor`, `plan`, `rdma` and the store's commands, compared
//! with the files in `snapshots/`.
//!
//! These tests show what a user sees. Each command's own test file covers its rules and edge cases.

mod doctor;
mod plan;
mod rdma;
// `install` refuses a plan for another CPU, and the workstation is x86_64.
#[cfg(target_arch = "x86_64")]
mod store;

use crate::support::tree::{H100, LIB, Tree};

/// Two H100s with driver 550, GCC 11, CUDA 12.4 and NCCL 2.21.
fn workstation() -> Tree {
    let tree = Tree::with_gpus(H100, 2, "550.90.07");
    add_toolchain(&tree);
    add_default_toolkit(&tree, 12, 4);
    tree.library(&format!("{LIB}/libnccl.so.2.21.5"), "libnccl.so.2", "NCCL version 2.21.5+cuda12.4");
    tree
}

/// Installs GCC 11 and glibc 2.35.
fn add_toolchain(tree: &Tree) {
    tree.library(&format!("{LIB}/libc.so.6"), "libc.so.6", "GNU C Library stable release version 2.35.");
    tree.executable("/usr/bin/gcc-11").link("/usr/bin/gcc", "gcc-11");
    tree.executable("/usr/bin/g++-11").link("/usr/bin/g++", "g++-11");
    tree.write("/usr/lib/gcc/x86_64-linux-gnu/11/crtbegin.o", "");
}

/// Installs a CUDA toolkit and points `/usr/local/cuda`, which is on PATH, at it.
fn add_default_toolkit(tree: &Tree, major: u32, minor: u32) {
    let (home, code) = (format!("/usr/local/cuda-{major}.{minor}"), major * 1000 + minor * 10);
    tree.executable(&format!("{home}/bin/nvcc")).link("/usr/local/cuda", &home);
    tree.write(&format!("{home}/include/cuda_runtime_api.h"), format!("#define CUDART_VERSION {code}\n"));
    tree.library(&format!("{home}/lib64/libcudart.so.{major}.{minor}.1"), &format!("libcudart.so.{major}"), "");
    tree.env("PATH", "/usr/local/cuda/bin:/usr/bin");
}
