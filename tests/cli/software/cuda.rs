use super::*;

#[test]
fn nvcc_and_cuda_home_must_be_one_release() {
    let tree = workstation();
    toolkit(&tree, "/opt/cuda/12.1", "12.1", 12);
    assert_eq!(tree.env("CUDA_HOME", "/usr/local/cuda/").raised(), NOTHING);
    assert_eq!(tree.env("CUDA_HOME", "/opt/cuda/12.1").raised(), ["cuda.mixed=warn"]);
    assert_eq!(fix(&tree, "cuda.mixed"), "export CUDA_HOME=/usr/local/cuda-12.4");
    assert_eq!(tree.env("PATH", "/opt/cuda/12.1/bin:/usr/bin").raised(), NOTHING);
}

#[test]
fn another_toolkits_runtime_matters_where_it_takes_the_place_of_nvccs() {
    let tree = workstation();
    toolkit(&tree, "/opt/old", "12.1", 12);
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/old/lib64:/usr/local/cuda/lib64").raised(), ["cuda.mixed=warn"]);
    assert_eq!(fix(&tree, "cuda.mixed"), "export LD_LIBRARY_PATH=/usr/local/cuda/lib64");
    tree.library("/opt/legacy/libcudart.so.11.8.89", "libcudart.so.11.0", "");
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/legacy:/usr/local/cuda/lib64").raised(), NOTHING);
}

#[test]
fn a_toolkit_must_not_shadow_the_wheels_jit_linker() {
    let tree = workstation();
    venv(&tree);
    wheel(&tree, "nvidia-nvjitlink-cu12", "12.6.85", "");
    tree.library(&format!("{SITE}/nvidia/nvjitlink/lib/libnvJitLink.so.12"), "libnvJitLink.so.12", "");
    let runpath = ["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvjitlink/lib"];
    needing(&tree, &format!("{SITE}/nvidia/cusparse/lib/libcusparse.so.12"), "libnvJitLink.so.12", &runpath);
    tree.library("/usr/local/cuda-12.4/lib64/libnvJitLink.so.12.4.127", "libnvJitLink.so.12", "");
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/usr/local/cuda/lib64").raised(), ["cuda.mixed=warn"]);
}

#[test]
fn a_broken_link_is_one_failure_however_many_variables_lead_through_it() {
    let tree = workstation();
    tree.link("/usr/local/cuda", "cuda-12.6").env("CUDA_HOME", "/usr/local/cuda").env("CUDA_PATH", "/usr/local/cuda");
    assert_eq!(tree.raised(), ["cuda.broken-link=fail"]);
    assert_eq!(fix(&tree, "cuda.broken-link"), "sudo ln -sfn /usr/local/cuda-12.4 /usr/local/cuda");
}

#[test]
fn cuda_home_must_lead_to_a_toolkit() {
    let tree = workstation();
    assert_eq!(tree.env("CUDA_HOME", "").raised(), NOTHING);
    assert_eq!(tree.env("CUDA_HOME", "/opt/none").raised(), ["cuda.broken-link=fail"]);
    assert_eq!(tree.dir("/opt/none").raised(), ["cuda.broken-link=warn"]);
}

#[test]
fn judges_the_compiler_that_nvcc_would_run() {
    let tree = workstation();
    gcc(&tree, 14);
    assert_eq!(tree.raised(), ["cuda.compiler=fail"]);
    assert!(fix(&tree, "cuda.compiler").starts_with("export NVCC_PREPEND_FLAGS='-ccbin /usr/bin/g++-11'"));
    assert_eq!(tree.env("NVCC_CCBIN", "g++-11").raised(), NOTHING);
    assert_eq!(tree.env("NVCC_APPEND_FLAGS", "-O2 -ccbin=/usr/bin").raised(), ["cuda.compiler=fail"]);
    assert_eq!(tree.env("NVCC_APPEND_FLAGS", "-ccbin g++-9").raised(), ["cuda.compiler=fail"]);
    tree.env("NVCC_APPEND_FLAGS", "").env("NVCC_CCBIN", "").link("/usr/local/cuda-12.4/bin/gcc", "/usr/bin/gcc-11");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn the_toolkits_header_gives_the_limit_where_the_matrix_has_none() {
    let tree = Tree::new();
    tree.os("rocky", "9.4").executable("/usr/bin/gcc").executable("/usr/bin/g++");
    tree.write("/usr/lib/gcc/x86_64-redhat-linux/21/crtbegin.o", "");
    toolkit(&tree, "/usr/local/cuda", "19.0", 20);
    assert_eq!(tree.raised(), ["cuda.compiler=fail", "gpu.none=warn"]);
    assert_eq!(fix(&tree, "cuda.compiler"), "sudo dnf install gcc-toolset-20-gcc-c++");
    toolkit(&tree, "/usr/local/cuda", "19.0", 21);
    assert_eq!(tree.finding("cuda.compiler")["status"], "ok");
}

#[test]
fn debians_nvcc_picks_a_compiler_of_its_own() {
    let tree = Tree::with_gpus(H100, 1, DRIVER);
    gcc(&tree, 12);
    gcc(&tree, 13);
    toolkit(&tree, "/usr", "12.0", 12);
    tree.executable("/usr/lib/nvidia-cuda-toolkit/bin/nvcc").executable("/usr/lib/nvidia-cuda-toolkit/bin/gcc");
    tree.append(
        "/usr/lib/nvidia-cuda-toolkit/bin/gcc",
        "if gcc-12 --version; then prog=gcc-12; else prog=gcc-11; fi\n",
    );
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.doctor().json()["stack"]["gcc"], "12");
}

#[test]
fn nvcc_needs_a_cxx_compiler() {
    let tree = workstation();
    assert_eq!(tree.remove("/usr/bin/g++").remove("/usr/bin/g++-11").raised(), ["cuda.compiler=warn"]);
    assert_eq!(tree.remove("/usr/bin/gcc").raised(), ["cuda.compiler=warn"]);
    assert_eq!(fix(&tree, "cuda.compiler"), "sudo apt-get install g++");
}

#[test]
fn a_runtime_alone_needs_no_compiler_and_makes_no_ptx() {
    let tree = Tree::with_gpus(H100, 1, "535.161.08");
    gcc(&tree, 14);
    tree.library("/usr/local/cuda/lib64/libcudart.so.12.4.127", "libcudart.so.12", "");
    assert_eq!(tree.doctor().json()["stack"]["cuda"], "12.4");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn the_wheels_runtime_must_fit_the_driver_too() {
    let tree = workstation();
    venv(&tree);
    wheel(&tree, "nvidia-cuda-runtime-cu12", "12.8.90", "");
    assert_eq!(tree.raised(), NOTHING);
    wheel(&tree, "nvidia-cuda-runtime", "13.0.96", "");
    assert_eq!(tree.raised(), ["cuda.driver-too-old=fail"]);
    wheel(&tree, "torch", "2.8.0", "Requires-Dist: nvidia-cuda-runtime-cu12==12.8.90; platform_system == \"Linux\"\n");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn requirements_are_met_only_by_the_copy_in_use() {
    let tree = workstation();
    nccl(&tree, "/opt/nccl", "2.22.3", "12.4");
    let code = |demand| tree.run(&["doctor", "--require", demand]).code;
    assert_eq!(["cuda", "cuda=12", "cuda>=12.4.0", "driver>=550"].map(code), [0; 4]);
    assert_eq!(["cuda>=12.5", "cuda>=12.4.1", "cuda=13", "driver<550", "nccl", "mpi"].map(code), [1; 6]);
    mpich(&tree, "/opt/mpich", "4.2.3");
    tree.env("LD_LIBRARY_PATH", "/opt/nccl/lib:/opt/mpich/lib");
    assert_eq!(["nccl>=2.19", "mpi", "mpich", "openmpi"].map(code), [0, 0, 0, 1]);
}

#[test]
fn the_builds_targets_must_be_ones_that_nvcc_still_takes() {
    let tree = workstation();
    assert_eq!(tree.env("TORCH_CUDA_ARCH_LIST", "5.2 9.0a 12.0+PTX").env("CUDAARCHS", "all-major").raised(), NOTHING);
    assert_eq!(tree.env("CUDAARCHS", "35-real;90").raised(), ["cuda.arch=fail"]);
    assert_eq!(fix(&tree, "cuda.arch"), "export CUDAARCHS=90");
    assert_eq!(tree.env("TORCH_CUDA_ARCH_LIST", "3.7+PTX").raised(), ["cuda.arch=fail"]);
    assert_eq!(tree.remove("/usr/local/cuda-12.4/bin/nvcc").raised(), NOTHING);
}

#[test]
fn an_older_nvcc_must_not_win_by_path_alone() {
    let tree = workstation();
    toolkit(&tree, "/opt/old", "12.1", 12);
    assert_eq!(tree.env("PATH", "/opt/old/bin:/usr/local/cuda/bin:/usr/bin").raised(), ["cuda.mixed=warn"]);
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/old/lib64").raised(), NOTHING);
    assert_eq!(tree.env("LD_LIBRARY_PATH", "").dir("/opt/old/conda-meta").raised(), NOTHING);
}

#[test]
fn the_library_path_must_not_name_only_a_toolkit_of_another_major() {
    let tree = workstation();
    toolkit(&tree, "/opt/new", "13.0", 15);
    tree.link("/usr/lib/libcudart.so.12", "/usr/local/cuda/lib64/libcudart.so.12");
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/new/lib64").raised(), ["cuda.mixed=warn"]);
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/new/lib64:/usr/local/cuda/lib64").raised(), NOTHING);
}

#[test]
fn an_image_without_an_environment_still_has_its_compiler() {
    assert_eq!(workstation().remove("/proc/self/environ").raised(), NOTHING);
}

#[test]
fn a_header_that_is_not_needed_for_the_version_still_costs_one_finding() {
    let tree = workstation();
    let header = "/usr/local/cuda-12.4/include/cuda.h";
    assert_eq!(tree.write(header, "").grow(header, 1024).raised(), ["os.unreadable=warn"]);
    nccl(tree.remove(header), "/usr", "2.22.3", "12.4");
    let fifo = tree.remove("/usr/include/nccl.h").path("/usr/include/nccl.h");
    assert!(std::process::Command::new("mkfifo").arg(fifo).status().unwrap().success());
    assert_eq!(tree.raised(), ["os.unreadable=warn"]);
}

#[test]
fn the_runtime_of_the_active_conda_prefix_must_fit_the_driver() {
    for tree in [workstation(), Tree::with_gpus(H100, 1, DRIVER)] {
        tree.dir("/opt/conda/conda-meta").library("/opt/conda/lib/libcudart.so.13.0.96", "libcudart.so.13", "");
        assert_eq!(tree.raised(), NOTHING);
        assert_eq!(
            tree.link("/conda", "opt/conda").env("CONDA_PREFIX", "/conda").raised(),
            ["cuda.driver-too-old=fail"]
        );
        tree.library("/opt/conda/cuda-compat/libcuda.so.580.95.05", "libcuda.so.1", "");
        assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/conda/cuda-compat").raised(), NOTHING);
        nccl(&tree, "/opt/conda", "2.28.3", "13.0");
        assert_eq!(tree.raised(), NOTHING);
        venv(tree.env("LD_LIBRARY_PATH", ""));
        assert_eq!(tree.raised(), NOTHING);
    }
}

#[test]
fn a_wheels_runtime_must_not_have_dropped_the_gpu() {
    let tree = Tree::with_gpus(crate::support::tree::V100, 1, "580.95.05");
    gcc(tree.proprietary("580.95.05"), 11);
    toolkit(&tree, "/usr/local/cuda", "12.4", 13);
    venv(&tree);
    wheel(&tree, "nvidia-cuda-runtime", "13.0.96", "");
    assert_eq!(tree.raised(), ["cuda.arch=fail"]);
    assert!(fix(&tree, "cuda.arch").starts_with("Install the CUDA 12 builds"));
}

#[test]
fn a_broken_rule_comes_with_the_versions_that_mend_it() {
    let tree = workstation();
    toolkit(&tree, "/opt/cuda", "13.0", 15);
    let fixes = tree.env("PATH", "/opt/cuda/bin:/usr/bin").finding("cuda.driver-too-old")["fix"].to_string();
    assert!(fixes.contains("Use CUDA 12."), "{fixes}");
    assert!(fixes.contains("Use driver 580"), "{fixes}");
}

#[test]
fn a_toolkits_maths_header_must_suit_glibc() {
    let tree = workstation();
    let glibc = |release| {
        let banner = format!("GNU C Library stable release version {release}.");
        tree.library("/usr/lib/x86_64-linux-gnu/libc.so.6", "libc.so.6", &banner)
    };
    let declared = |text| {
        tree.write("/usr/local/cuda-12.4/include/crt/math_functions.h", format!("double cospi(double x){text};"))
    };
    let source = || tree.run(&["plan", "--json", "--cuda", "12.4"]).exits(0).json()["steps"][0]["source"].clone();
    glibc("2.41");
    assert_eq!(declared(" noexcept(true)").raised(), NOTHING);
    assert_eq!(source(), "host");
    assert_eq!(glibc("2.42").raised(), ["cuda.compiler=fail"]);
    assert_eq!(declared(" noexcept; double rsqrt(double x) noexcept").raised(), NOTHING);
    assert_eq!(declared("").raised(), ["cuda.compiler=fail"]);
    assert_eq!(glibc("2.41").raised(), ["cuda.compiler=fail"]);
    assert_ne!(source(), "host");
    tree.run(&["plan", "--system", "--cuda", "12.4"]).exits(1).stdout_has("maths header");
    assert_eq!(tree.dir("/usr/local/cuda-12.4/x86_64-conda-linux-gnu/sysroot").raised(), NOTHING);
    tree.remove("/usr/local/cuda-12.4/x86_64-conda-linux-gnu");
    assert_eq!(glibc("2.40").raised(), NOTHING);
    for (cuda, release, fails) in [("13.0", "2.41", false), ("13.1", "2.42", true), ("13.2", "2.43", false)] {
        let ran = tree.sandbox.run(&["check", "--json", "--cuda", cuda, "--given", &format!("glibc={release}")]);
        assert_eq!(ran.ids("fail") == ["cuda.compiler"], fails, "{cuda} on {release}");
    }
}

#[test]
fn fedora_has_no_gcc_toolset() {
    let tree = workstation();
    gcc(tree.remove("/usr/bin/g++-11").remove("/usr/bin/gcc-11"), 14);
    assert_eq!(fix(tree.os("fedora", "41"), "cuda.compiler"), "sudo dnf install gcc13-c++");
}

#[test]
fn the_headers_limit_does_not_excuse_a_minor_release_that_fails() {
    let tree = Tree::with_gpus(crate::support::tree::V100, 1, DRIVER);
    gcc(tree.proprietary(DRIVER), 11);
    tree.library("/usr/bin/gcc-11", "gcc-11", "\\0\" \"11.4.0").mode("/usr/bin/gcc-11", 0o755);
    toolkit(&tree, "/usr/local/cuda", "11.5", 11);
    assert_eq!(tree.raised(), ["cuda.compiler=fail"]);
    assert!(fix(&tree, "cuda.compiler").contains("g++-10"));
}
