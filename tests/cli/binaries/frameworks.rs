//! A framework that can't start fails the node, and the fix names the wheel and its version.

use super::*;

#[test]
fn a_healthy_framework_has_a_row_and_raises_nothing() {
    let tree = with_torch();
    assert_eq!(tree.raised(), NOTHING);
    let row = format!("PyTorch   2.11.0 for CUDA 13.0 in {SITE}\n          with code for sm_80 sm_90\n");
    tree.run(&["doctor", "-v"]).exits(0).stdout_has(&row).stdout_has("PyTorch 2.11.0 finds every library and symbol");
    assert_eq!(tree.doctor().json()["stack"]["torch"], "2.11.0");
}

#[test]
fn missing_wheels_are_one_failure_with_one_command() {
    let tree = with_torch();
    let fault = tree.uninstall("nvidia-cudnn-cu13", "9.19.0.56").only_fault();
    assert_eq!((fault.kind.as_str(), fault.subject.as_str()), ("loader.not-found=fail", "torch"));
    assert_eq!(fault.summary, "PyTorch 2.11.0 cannot be imported: it needs libcudnn.so.9, and cuDNN is not installed");
    assert_eq!(fault.fix, format!("{UV} nvidia-cudnn-cu13==9.19.0.56"));
    // PyTorch pins this one by way of cuda-toolkit's extras.
    let fault = tree.uninstall("nvidia-cuda-cupti", "13.0.85").only_fault();
    assert_eq!(fault.fix, format!("{UV} nvidia-cudnn-cu13==9.19.0.56 'nvidia-cuda-cupti==13.0.85.*'"));
}

#[test]
fn each_environment_gets_its_own_installer() {
    let tree = with_torch();
    tree.uninstall("nvidia-cudnn-cu13", "9.19.0.56").dir(&format!("{SITE}/pip"));
    assert_eq!(tree.only_fault().fix, "/opt/venv/bin/python3 -m pip install nvidia-cudnn-cu13==9.19.0.56");
    tree.remove("/opt/venv/pyvenv.cfg").write("/opt/venv/conda-meta/history", "# cmd: /bin/micromamba create -p x\n");
    tree.write(&format!("{SITE}/torch-2.11.0.dist-info/INSTALLER"), "conda\n");
    assert!(tree.only_fault().fix.starts_with("micromamba install --prefix /opt/venv cudnn "));
}

#[test]
fn a_wheel_that_lacks_a_symbol_is_named() {
    let tree = with_torch();
    let old = [("nvidia/cu13/lib/libcupti.so.13", Binary::library("libcupti.so.13").build())];
    let fault =
        tree.uninstall("nvidia-cuda-cupti", "13.0.85").wheel("nvidia-cuda-cupti", "13.0.48", &[], &old).only_fault();
    assert_eq!(fault.kind, "loader.version=fail");
    assert!(fault.summary.ends_with("it needs cuptiNew, which the libcupti.so.13 of nvidia-cuda-cupti 13.0.48 lacks"));
    assert_eq!(fault.fix, format!("{UV} 'nvidia-cuda-cupti==13.0.85.*'"));
}

#[test]
fn another_nccl_is_a_fault_only_if_it_lacks_a_function() {
    for (version, function, raised) in [
        ("2.27.7", "ncclCommShrink", &["nccl.shadowed=fail"][..]),
        ("2.27.7", "ncclDevCommCreate", &[]),
        ("2.29.7", "ncclDevCommCreate", &[]),
    ] {
        let (tree, files) = (with_torch(), [("nvidia/nccl/lib/libnccl.so.2", nccl(version, function))]);
        tree.uninstall("nvidia-nccl-cu13", "2.28.9").wheel("nvidia-nccl-cu13", version, &[], &files);
        assert_eq!(tree.raised(), raised, "{version} with {function}");
    }
}

#[test]
fn cudnn_may_be_newer_than_its_pin_and_not_older() {
    let tree = with_torch();
    cudnn(tree.uninstall("nvidia-cudnn-cu13", "9.19.0.56"), "nvidia-cudnn-cu13", "9.20.0.1");
    assert_eq!(tree.raised(), NOTHING);
    cudnn(tree.uninstall("nvidia-cudnn-cu13", "9.20.0.1"), "nvidia-cudnn-cu13", "9.12.0.46");
    let fault = tree.only_fault();
    assert_eq!((fault.kind.as_str(), fault.fix), ("python.pin=fail", format!("{UV} nvidia-cudnn-cu13==9.19.0.56")));
}

#[test]
fn the_library_path_can_replace_the_parts_of_cudnn() {
    let tree = with_torch();
    tree.library("/opt/old/libcudnn_graph.so.9.1.0", "libcudnn_graph.so.9", "");
    let fault = tree.env("LD_LIBRARY_PATH", "/opt/old").only_fault();
    assert_eq!((fault.kind.as_str(), fault.fix.as_str()), ("python.pin=fail", "unset LD_LIBRARY_PATH"));
}

#[test]
fn two_wheels_over_one_file_are_judged_by_which_wrote_it() {
    let tree = with_torch();
    cudnn(&tree, "nvidia-cudnn-cu12", "9.19.0.56");
    let fault = tree.only_fault();
    assert_eq!(fault.kind, "python.wheels=warn");
    assert!(fault.fix.contains("uninstall --python /opt/venv/bin/python3 nvidia-cudnn-cu12 && "), "{fault:?}");
    assert!(fault.fix.ends_with("--force-reinstall --no-deps nvidia-cudnn-cu13==9.19.0.56"));
    cudnn(&tree, "nvidia-cudnn-cu13", "9.19.0.56");
    assert_eq!((tree.raised(), &tree.finding("python.wheels")["status"]), (Vec::new(), &"info".into()));
    // Uninstalling one takes the other's files along.
    let fault = tree.uninstall("nvidia-cudnn-cu12", "9.19.0.56").only_fault();
    assert_eq!(fault.kind, "loader.damaged=fail");
    assert_eq!(fault.fix, format!("{UV} --force-reinstall --no-deps nvidia-cudnn-cu13==9.19.0.56"));
    cudnn(&tree, "nvidia-cudnn-cu12", "9.10.2.21");
    assert_eq!(tree.raised(), ["python.wheels=fail"], "the cuDNN that is too old is a consequence");
}

#[test]
fn a_preloaded_library_that_pytorch_also_opens_is_there_twice() {
    let tree = with_torch();
    tree.write("/opt/new/libnccl.so.2.29.7", nccl("2.29.7", "ncclDevCommCreate"));
    let fault = tree.env("LD_PRELOAD", "/opt/new/libnccl.so.2.29.7").only_fault();
    assert_eq!((fault.kind.as_str(), fault.fix.as_str()), ("loader.duplicate=warn", "unset LD_PRELOAD"));
    assert!(fault.summary.ends_with("two copies of NCCL: 2.29.7 and 2.28.9"));
    assert_eq!(tree.env("LD_PRELOAD", &format!("{SITE}/nvidia/nccl/lib/libnccl.so.2")).raised(), NOTHING);
}

#[test]
fn a_damaged_file_costs_one_finding() {
    let tree = with_torch();
    tree.wheel("ext", "1.0", &[], &[("ext/_C.so", extension().build())]);
    let fault = tree.write(&format!("{SITE}/torch/lib/libtorch_cuda.so"), &torch_cuda().build()[..900]).only_fault();
    assert_eq!(fault.kind, "loader.damaged=fail");
    assert_eq!(fault.fix, format!("{UV} --force-reinstall --no-deps torch==2.11.0"));
    tree.run(&["doctor"]).stdout_has("(would not load)").stdout_has("not judged because of loader.damaged");
}

#[test]
fn a_framework_for_another_python_cannot_be_imported() {
    let tree = with_torch();
    let module = format!("{SITE}/torch/_C.{TAG}");
    std::fs::rename(tree.path(&module), tree.path(&module.replace("312", "310"))).unwrap();
    assert!(tree.only_fault().summary.ends_with("is for another Python"));
}

fn cupy(tree: &Tree, cuda: u32, version: &str) {
    tree.wheel(
        &format!("cupy-cuda{cuda}x"),
        version,
        &[],
        &[(&format!("cupy/_core/core.{TAG}"), Binary::module().build())],
    );
}

fn cuda_13_for_cupy(tree: &Tree) {
    for (wheel, name) in [("nvidia-cuda-nvrtc", "libnvrtc.so.13"), ("nvidia-cublas", "libcublas.so.13")] {
        tree.wheel(wheel, "13.0.88", &[], &[(&format!("nvidia/cu13/lib/{name}"), Binary::library(name).build())]);
    }
}

#[test]
fn libraries_that_are_opened_at_first_use_count_where_there_is_a_gpu() {
    let tree = node(H100, "580.95.05");
    cupy(&tree, 13, "14.0.0");
    let fault = tree.only_fault();
    assert_eq!(fault.kind, "loader.not-found=fail");
    assert_eq!(fault.fix, format!("{UV} 'nvidia-cuda-nvrtc==13.*' 'nvidia-cublas==13.*'"));
    cuda_13_for_cupy(&tree);
    assert_eq!(tree.raised(), NOTHING);

    let login_node = Tree::new();
    cupy(login_node.write("/opt/venv/pyvenv.cfg", "").env("VIRTUAL_ENV", "/opt/venv"), 13, "14.0.0");
    assert_eq!(login_node.raised(), ["gpu.none=warn"]);
    assert_eq!(login_node.finding("loader.not-found")["status"], "skip");
}

#[test]
fn cupy_for_another_cuda_than_the_wheels_gets_the_right_wheel() {
    let tree = with_torch();
    cuda_13_for_cupy(&tree);
    cupy(&tree, 12, "14.0.0");
    let fault = tree.only_fault();
    assert!(fault.kind == "cuda.mixed=warn" && fault.fix.ends_with("cupy-cuda13x==14.0.0"), "{fault:?}");
}

#[test]
fn an_older_cupy_finds_the_wheels_only_after_pytorch() {
    let tree = with_torch();
    cuda_13_for_cupy(&tree);
    let files = [format!("cupy/_core/core.{TAG}"), format!("cupy_backends/cuda/libs/cublas.{TAG}")];
    let module = Binary::module().needing("libcublas.so.13").build();
    tree.wheel("cupy-cuda13x", "13.6.0", &[], &[(&files[0], Binary::module().build()), (&files[1], module)]);
    assert_eq!(tree.raised(), NOTHING);
    assert!(only_fault(&tree.doctor_for("cupy")).summary.ends_with("only if PyTorch is imported first"));
}

#[test]
fn the_parts_of_jax_must_match() {
    let tree = node(H100, "580.95.05");
    tree.wheel("jax", "0.8.0", &["jaxlib<=0.8.0,>=0.8.0"], &[]);
    tree.wheel("jaxlib", "0.7.2", &[], &[("jaxlib/_jax.so", Binary::module().build())]);
    let fault = tree.only_fault();
    assert_eq!((fault.kind.as_str(), fault.fix), ("python.pin=fail", format!("{UV} 'jaxlib<=0.8.0,>=0.8.0'")));
    tree.uninstall("jaxlib", "0.7.2").wheel("jaxlib", "0.8.0", &[], &[("jaxlib/_jax.so", Binary::module().build())]);
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(
        tree.wheel("jax-cuda13-plugin", "0.7.2", &[], &[]).only_fault().fix,
        format!("{UV} jax-cuda13-plugin==0.8.0 jaxlib==0.8.0")
    );
}

#[test]
fn mpi4py_needs_one_of_its_mpis() {
    let tree = node(H100, "580.95.05");
    let [mpich, openmpi] = ["mpich", "openmpi"].map(|family| format!("mpi4py/MPI.{family}.{TAG}"));
    let files = [(mpich.as_str(), "libmpi.so.12"), (&openmpi, "libmpi.so.40")];
    tree.wheel("mpi4py", "4.1.0", &[], &files.map(|(path, mpi)| (path, Binary::module().needing(mpi).build())));
    assert_eq!(tree.raised(), ["loader.not-found=fail"]);
    assert_eq!(tree.library(&format!("{LIB}/libmpi.so.40"), "libmpi.so.40", "").raised(), NOTHING);
}

#[test]
fn a_site_can_add_a_framework() {
    let tree = node(H100, "580.95.05");
    let entry = "format = 1\n[[component]]\nname = \"acme\"\ntitle = \"Acme\"\npython.module = \"acme\"\n\
                 python.distributions = [\"acme-gpu\"]\npython.loads = [{ files = [\"acme/core.so\"] }]\n";
    tree.sandbox.write("site/matrix/acme.toml", entry);
    tree.wheel("acme-gpu", "1.0", &[], &[("acme/core.so", Binary::module().needing("libgone.so.1").build())]);
    assert!(tree.only_fault().summary.starts_with("Acme 1.0 cannot be imported"));
    assert_eq!(tree.raised(), ["loader.not-found=fail"]);
}

#[test]
fn a_jax_with_no_plugin_is_not_held_to_the_pins_of_its_extras() {
    let tree = with_torch();
    tree.wheel("jax", "0.4.13", &["nvidia-cudnn-cu13>=9.30; extra == 'cuda13_pip'"], &[]);
    assert_eq!(
        tree.wheel("jaxlib", "0.4.13", &[], &[("jaxlib/xla_extension.so", Binary::module().build())]).raised(),
        NOTHING
    );
}

#[test]
fn an_environment_whose_python_is_gone_is_one_failure() {
    let tree = with_torch();
    tree.wheel("other", "1.0", &[], &[("other.so", Binary::module().build())]).executable("/bin/sh");
    tree.remove("/opt/venv/bin/python3").link("/opt/venv/bin/python", "/usr/bin/python3.12");
    assert!(only_fault(&tree.doctor_for("/opt/venv").exits(1)).fix.ends_with("or make the environment again"));
}

#[test]
fn a_required_framework_must_be_of_that_version_and_load() {
    let tree = with_torch();
    let failures = |demand| tree.run(&["doctor", "--json", "--require", demand]).ids("fail");
    assert_eq!([failures("torch"), failures("torch>=2.4")], [NOTHING; 2]);
    assert_eq!([failures("torch>=2.12"), failures("jax")], [["software.required"]; 2]);
    tree.uninstall("nvidia-cudnn-cu13", "9.19.0.56");
    assert!(failures("torch").contains(&"software.required".into()));
}
