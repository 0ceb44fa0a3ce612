use std::io::Read;
use std::process::{Command, Stdio};

use super::*;

/// PyTorch with the wheel that it asks for, which it finds by these tags.
fn torch(tags: &str) -> Tree {
    let tree = workstation();
    venv(&tree);
    nccl(&tree, &format!("{SITE}/nvidia/nccl"), "2.21.5", "12.4");
    wheel(&tree, "nvidia-nccl-cu12", "2.21.5", "");
    wheel(&tree, "torch", "2.5.1+cu124", "Name: torch\r\nRequires-Dist: nvidia-nccl-cu12 (==2.21.5) ; x == \"y\"\r\n");
    let path = format!("-Wl,{tags},-rpath,$ORIGIN/../../nvidia/nccl/lib");
    needing(&tree, &format!("{SITE}/torch/lib/libtorch_cuda.so"), "libnccl.so.2", &[&path]);
    nccl(&tree, "/opt/old", "2.18.5", "12.2");
    tree
}

#[test]
fn the_library_path_beats_a_runpath_and_not_an_rpath() {
    for (tags, raised) in [("--disable-new-dtags", &[][..]), ("--enable-new-dtags", &["nccl.shadowed=fail"])] {
        assert_eq!(torch(tags).env("LD_LIBRARY_PATH", "/opt/old/lib").raised(), raised);
    }
}

#[test]
fn a_preloaded_nccl_may_be_newer_and_not_older() {
    let tree = torch("--disable-new-dtags");
    assert_eq!(tree.env("LD_PRELOAD", "/opt/old/lib/libnccl.so.2").raised(), ["nccl.shadowed=fail"]);
    assert_eq!(fix(&tree, "nccl.shadowed"), "unset LD_PRELOAD");
    nccl(&tree, "/opt/old", "2.22.3", "12.4");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn two_wheels_over_one_file_are_one_failure() {
    let tree = torch("--disable-new-dtags");
    wheel(&tree, "nvidia-nccl-cu11", "2.19.3", "");
    nccl(&tree, &format!("{SITE}/nvidia/nccl"), "2.19.3", "12.3");
    assert_eq!(tree.raised(), ["nccl.wheels=fail"]);
    assert!(fix(&tree, "nccl.wheels").ends_with("--force-reinstall --no-deps nvidia-nccl-cu12==2.21.5"));
    assert!(fix(tree.write("/opt/venv/pyvenv.cfg", "uv = 0.9.0\n"), "nccl.wheels").starts_with("uv pip uninstall"));
    // Removing one of them takes the other's file along.
    tree.remove(&format!("{SITE}/nvidia_nccl_cu11-2.19.3.dist-info")).remove(&format!("{SITE}/nvidia/nccl"));
    assert_eq!(tree.raised(), ["nccl.wheels=fail"]);
}

#[test]
fn pytorch_needs_its_wheel_unless_the_host_has_an_nccl() {
    let tree = torch("--disable-new-dtags");
    tree.remove(&format!("{SITE}/nvidia_nccl_cu12-2.21.5.dist-info")).remove(&format!("{SITE}/nvidia/nccl"));
    assert_eq!(tree.raised(), ["nccl.wheels=fail"]);
    assert!(fix(&tree, "nccl.wheels").ends_with("nvidia-nccl-cu12==2.21.5"));
    nccl(&tree, "/usr", "2.22.3", "12.4");
    assert_eq!(tree.raised(), NOTHING);
}

#[test]
fn pytorchs_own_nccl_is_judged_beside_the_hosts() {
    let tree = torch("--disable-new-dtags");
    nccl(&tree, &format!("{SITE}/nvidia/nccl"), "2.28.3", "13.0");
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/old/lib").raised(), ["nccl.cuda=fail"]);
    assert_eq!(tree.doctor().json()["stack"]["nccl"], "2.18.5");
}

#[test]
fn the_nccl_of_nccl_home_should_be_the_one_that_loads() {
    let tree = workstation();
    nccl(&tree, "/usr", "2.18.5", "12.2");
    nccl(&tree, "/opt/nccl", "2.22.3", "12.4");
    assert_eq!(tree.env("NCCL_HOME", "/opt/nccl").raised(), ["nccl.shadowed=warn"]);
    assert_eq!(tree.env("LD_LIBRARY_PATH", "/opt/nccl/lib").raised(), NOTHING);
}

#[test]
fn reads_the_version_past_its_decoys_and_across_chunks() {
    let tree = workstation();
    let padding = " ".repeat((64 << 10) - 24);
    let text = format!("NCCL version %d\\0{padding}NCCL version 2.28.3 compiled with CUDA 13.0");
    tree.library("/usr/lib/libnccl.so.2", "libnccl.so.2", &text).grow("/usr/lib/libnccl.so.2", 400);
    assert_eq!(tree.raised(), ["nccl.cuda=fail"]);
}

#[test]
fn a_running_job_is_judged_by_what_it_has_loaded() {
    let tree = Tree::new();
    nccl(&tree, "/a", "2.18.5", "12.2");
    nccl(&tree, "/b", "2.22.3", "12.4");
    let source = "void *dlopen(const char *, int); long write(int, const char *, long), read(int, char *, long);\n\
                  int main(int n, char **v) { char c; dlopen(v[1], 2); write(1, \"!\", 1); read(0, &c, 1); }";
    tree.write("/job", compile(source, &["-ldl", "-w"])).mode("/job", 0o755);
    // A copy is run, since another test's child may still hold the file that this process wrote open.
    let mut job = Command::new("sh");
    job.args(["-c", "cp \"$0\" \"$0.run\" && exec \"$0.run\" \"$1\""])
        .args([tree.path("/job"), tree.path("/b/lib/libnccl.so.2")]);
    let piped = Stdio::piped;
    let mut job = job.env("LD_LIBRARY_PATH", tree.path("/a/lib")).stdin(piped()).stdout(piped()).spawn().unwrap();
    job.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let report = tree.sandbox.run(&["doctor", "--json", "--pid", &job.id().to_string()]).json();
    job.wait().unwrap();
    assert_eq!(report["stack"]["nccl"], "2.22.3");
}

#[test]
fn a_second_wheel_for_a_cuda_that_the_driver_lacks_is_still_one_failure() {
    let tree = torch("--disable-new-dtags");
    wheel(&tree, "nvidia-nccl-cu13", "2.29.7", "");
    nccl(&tree, &format!("{SITE}/nvidia/nccl"), "2.29.7", "13.2");
    assert_eq!(tree.raised(), ["nccl.wheels=fail"]);
    nccl(&tree, "/usr", "2.28.3", "13.0");
    assert_eq!(tree.raised(), ["nccl.cuda=fail", "nccl.wheels=fail"]);
}

#[test]
fn the_nccl_of_the_active_conda_prefix_needs_no_library_path() {
    let tree = workstation();
    nccl(tree.dir("/opt/conda/conda-meta"), "/opt/conda", "2.28.3", "13.0");
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.env("CONDA_PREFIX", "/opt/conda").raised(), ["nccl.cuda=fail"]);
}

#[test]
fn the_nccl_of_the_active_conda_prefix_is_judged_beside_the_hosts() {
    let tree = workstation();
    nccl(&tree, "/usr", "2.22.3", "12.4");
    nccl(tree.dir("/opt/conda/conda-meta"), "/opt/conda", "2.28.3", "13.0");
    assert_eq!(tree.env("CONDA_PREFIX", "/opt/conda").raised(), ["nccl.cuda=fail"]);
}
