//! Which PyTorch is imported, and whether the CUDA that it brings fits the node.

use super::*;

const TOO_OLD: [&str; 1] = ["cuda.driver-too-old=fail"];
const USER_SITE: &str = "/home/ann/.local/lib/python3.12/site-packages";

/// As the builds that keep their CUDA libraries among their own.
fn torch_in(tree: &Tree, site: &str, cuda: &str) {
    tree.write(&format!("{site}/torch-2.9.0.dist-info/METADATA"), "");
    tree.write(&format!("{site}/torch/version.py"), format!("debug = False\ncuda: Optional[str] = '{cuda}'\n"));
}

fn runtime(tree: &Tree, name: &str, dir: &str, version: &str) {
    wheel(tree, name, &format!("{version}.96"), "");
    toolkit(tree, &format!("{SITE}/nvidia/{dir}"), version, 15);
    tree.remove(&format!("{SITE}/nvidia/{dir}/bin"));
}

#[test]
fn a_pytorch_with_no_runtime_wheel_is_judged_by_its_own_cuda() {
    let tree = workstation();
    venv(&tree);
    torch_in(&tree, SITE, "13.0");
    assert_eq!(tree.raised(), TOO_OLD);
    assert!(fix(&tree, "cuda.driver-too-old").ends_with("the CUDA 12 builds of PyTorch"));
    assert_eq!(tree.write(&format!("{SITE}/torch/version.py"), "cuda: Optional[str] = None\n").raised(), NOTHING);
}

#[test]
fn pythonpath_comes_before_the_environment() {
    let tree = workstation();
    venv(&tree);
    torch_in(&tree, SITE, "12.4");
    torch_in(&tree, "/apps/torch", "13.0");
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.env("PYTHONPATH", "src:/apps/torch").raised(), TOO_OLD);
}

#[test]
fn a_toolkit_that_merely_lies_under_pythonpath_is_no_wheel() {
    let tree = Tree::with_gpus(H100, 1, DRIVER);
    toolkit(&tree, "/opt/cuda-13.0", "13.0", 15);
    assert_eq!(tree.env("PYTHONPATH", "/opt").raised(), NOTHING);
}

#[test]
fn a_virtual_environment_sees_the_systems_packages_only_where_told() {
    let tree = workstation();
    venv(&tree);
    torch_in(tree.executable("/usr/bin/python3.12"), "/usr/local/lib/python3.12/dist-packages", "13.0");
    let settings = |open| format!("home = /usr/bin\r\ninclude-system-site-packages = {open}\r\n");
    assert_eq!(tree.write("/opt/venv/pyvenv.cfg", settings("false")).raised(), NOTHING);
    assert_eq!(tree.write("/opt/venv/pyvenv.cfg", settings("True")).raised(), TOO_OLD);
    torch_in(&tree, SITE, "12.4");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn the_distributions_own_pytorch_comes_last() {
    let tree = workstation();
    tree.executable("/usr/bin/python3.12").link("/usr/bin/python3", "python3.12");
    torch_in(&tree, "/usr/lib/python3/dist-packages", "13.0");
    assert_eq!(tree.raised(), TOO_OLD);
    torch_in(&tree, "/usr/local/lib/python3.12/dist-packages", "12.4");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn the_users_directory_comes_before_a_conda_prefix_of_the_same_python() {
    let tree = workstation();
    tree.dir("/opt/conda/conda-meta").env("CONDA_PREFIX", "/opt/conda").env("HOME", "/home/ann");
    torch_in(&tree, "/opt/conda/lib/python3.12/site-packages", "12.4");
    torch_in(&tree, &USER_SITE.replace("3.12", "3.10"), "13.0");
    assert_eq!(tree.raised(), NOTHING);
    torch_in(&tree, USER_SITE, "13.0");
    assert_eq!(tree.raised(), TOO_OLD);
    assert_eq!(tree.env("PYTHONNOUSERSITE", "1").raised(), NOTHING);
}

#[test]
fn a_runtime_that_an_earlier_pytorch_left_is_not_in_use() {
    let tree = Tree::with_gpus(H100, 1, DRIVER);
    venv(&tree);
    runtime(&tree, "nvidia-cuda-runtime-cu12", "cuda_runtime", "12.4");
    runtime(&tree, "nvidia-cuda-runtime", "cu13", "13.0");
    assert_eq!(tree.raised(), TOO_OLD);
    assert!(fix(&tree, "cuda.driver-too-old").ends_with("that require nvidia-cuda-runtime"));
    wheel(&tree, "torch", "2.11.0", "Requires-Dist: cuda-toolkit[cublas,cudart]==12.4.1; x == \"y\"\n");
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.doctor().json()["stack"]["cuda"], "12.4");
}

#[test]
fn a_pytorch_from_before_the_gpus_generation_warns() {
    let with_torch = |gpu, cuda| {
        let tree = Tree::with_gpus(gpu, 1, "570.144");
        gcc(&tree, 11);
        toolkit(&tree, "/usr/local/cuda", "12.8", 14);
        venv(&tree);
        torch_in(&tree, SITE, cuda);
        tree
    };
    let rtx_5090 = ("0x2b85", "NVIDIA GeForce RTX 5090");
    let tree = with_torch(rtx_5090, "12.6");
    assert_eq!(tree.raised(), ["cuda.arch=warn"]);
    assert!(fix(&tree, "cuda.arch").starts_with("Install builds of PyTorch"));
    assert_eq!(with_torch(rtx_5090, "12.8").raised(), NOTHING);
    let tree = with_torch(crate::support::tree::RTX_4090, "11.7");
    assert_eq!(tree.remove("/usr/local/cuda").raised(), NOTHING, "it runs Ampere's code");
}
