//! A compiler or a `*_HOME` variable that does not fit PyTorch.

use super::*;

fn toolkit(tree: &Tree, prefix: &str, (major, minor): (u32, u32), nvcc: Option<&str>) {
    tree.write(
        &format!("{prefix}/include/cuda_runtime_api.h"),
        format!("#define CUDART_VERSION {}\n", major * 1000 + minor * 10),
    );
    tree.library(&format!("{prefix}/lib64/libcudart.so.{major}"), &format!("libcudart.so.{major}"), "");
    if let Some(release) = nvcc {
        let program =
            Binary::program().with(&format!("const char text[] = \"Cuda compilation tools, release {release}, V\";"));
        tree.write(&format!("{prefix}/bin/nvcc"), program.build()).mode(&format!("{prefix}/bin/nvcc"), 0o755);
    }
    tree.write("/usr/lib/gcc/x86_64-linux-gnu/12/crtbegin.o", "");
    for tool in ["gcc", "g++"] {
        tree.executable(&format!("/usr/bin/{tool}-12")).link(&format!("/usr/bin/{tool}"), &format!("{tool}-12"));
    }
}

#[test]
fn pytorch_builds_only_with_its_own_cuda_major() {
    let tree = with_torch();
    toolkit(&tree, "/usr/local/cuda", (12, 8), Some("12.8"));
    let fault = tree.only_fault();
    assert_eq!((fault.kind.as_str(), fault.fix.as_str()), ("cuda.mixed=warn", "gpuenv install --cuda 13.0"));
    toolkit(&tree, "/opt/cuda-13.0", (13, 0), Some("13.0"));
    assert!(tree.only_fault().fix.starts_with("export CUDA_HOME=/opt/cuda-13.0; export PATH=/opt/cuda-13.0/bin"));
    tree.env("CUDA_HOME", "/opt/cuda-13.0").env("PATH", "/opt/cuda-13.0/bin:/opt/venv/bin:/usr/bin");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn nvcc_must_fit_its_own_headers() {
    let tree = Tree::with_gpus(H100, 1, "580.95.05");
    toolkit(&tree, "/usr/local/cuda", (12, 4), Some("12.8"));
    assert_eq!(tree.only_fault().summary, "nvcc is CUDA 12.8, but its headers are CUDA 12.4");
}

#[test]
fn the_compilers_wheels_follow_the_runtime_that_pytorch_pins() {
    let tree = with_torch();
    assert_eq!(
        tree.wheel("nvidia-nvvm", "13.3.73", &[], &[]).raised(),
        NOTHING,
        "other packages use NVVM without nvcc"
    );
    let fault = tree.wheel("nvidia-cuda-nvcc", "13.3.73", &[], &[]).only_fault();
    assert_eq!(fault.fix, format!("{UV} 'nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*'"));
}

#[test]
fn cuda_home_needs_an_nvcc() {
    let tree = with_torch();
    toolkit(&tree, "/opt/cuda-runtime", (13, 0), None);
    assert_eq!(tree.env("CUDA_PATH", "/opt/cuda-runtime").raised(), NOTHING);
    assert_eq!(tree.env("CUDA_HOME", "/opt/cuda-runtime").raised(), ["cuda.not-found=warn"]);
}

#[test]
fn nccl_home_should_be_the_nccl_that_pytorch_loads() {
    let tree = with_torch();
    tree.write("/opt/nccl/lib/libnccl.so.2", nccl("2.29.7", "ncclDevCommCreate")).write("/opt/nccl/include/nccl.h", "");
    let fault = tree.env("NCCL_HOME", "/opt/nccl").only_fault();
    assert_eq!(
        (fault.kind.as_str(), fault.fix),
        ("nccl.shadowed=warn", format!("export NCCL_HOME={SITE}/nvidia/nccl"))
    );
    assert_eq!(tree.env("NCCL_HOME", &format!("{SITE}/nvidia/nccl")).raised(), NOTHING);
}
