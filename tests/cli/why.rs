//! `gpuenv why`.

mod real_loader;

use crate::support::Sandbox;
use crate::support::tree::{H100, LIB, Tree, compile};

fn three_nccls() -> Tree {
    let tree = Tree::new();
    for (dir, version) in [(LIB, "2.22.3"), ("/opt/old/lib", "2.18.5"), ("/opt/nccl/2.27/lib", "2.27.7")] {
        tree.library(&format!("{dir}/libnccl.so.2"), "libnccl.so.2", &format!("NCCL version {version}+cuda12.4"));
    }
    tree.env("LD_LIBRARY_PATH", "/opt/old/lib:/opt/old/lib/");
    tree
}

#[test]
fn lists_each_copy_once_in_the_order_of_the_search() {
    let tree = three_nccls();
    tree.run(&["why", "libnccl.so.2", "--json"]).exits(0).matches_snapshot("why-three-copies-json");
    for short in ["nccl", "libnccl", "NCCL"] {
        tree.run(&["why", short]).exits(0).matches_snapshot("why-three-copies");
    }
}

#[test]
fn the_rpath_of_a_program_is_used_when_it_is_reached_through_a_symlink() {
    let tree = three_nccls();
    let nccl = tree.path("/opt/old/lib/libnccl.so.2");
    let link = "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN/../lib";
    let program = compile("void _start(void) {}", &["-nostdlib", link, nccl.to_str().unwrap()]);
    tree.write("/opt/nccl/2.27/bin/train", program).mode("/opt/nccl/2.27/bin/train", 0o755);
    tree.link("/usr/bin/train", "/opt/nccl/2.27/bin/train");
    let ran = tree.run(&["why", "nccl", "--for", "train"]).exits(0);
    ran.stdout_has("by the DT_RPATH of /opt/nccl/2.27/bin/train").stdout_has("Needed by /opt/nccl/2.27/bin/train");
}

#[test]
fn labels_stubs_and_compat_copies() {
    let tree = Tree::with_gpus(H100, 1, "550.90.07");
    tree.library("/usr/local/cuda-12.4/lib64/stubs/libcuda.so", "libcuda.so.1", "");
    tree.library("/usr/local/cuda-12.4/compat/libcuda.so.550.54.15", "libcuda.so.1", "");
    tree.run(&["why", "cuda"]).exits(0).matches_snapshot("why-stub-and-compat");
}

#[test]
fn exits_1_where_no_copy_would_load() {
    let tree = three_nccls();
    tree.run(&["why", "libnone.so.1"]).exits(1).stdout_has("libnone.so.1 is not found");
    tree.write("/opt/old/lib/libnccl.so.2", "");
    tree.run(&["why", "nccl"])
        .exits(1)
        .stdout_has("LD_LIBRARY_PATH leads to /opt/old/lib/libnccl.so.2, which is damaged");
    tree.remove("/opt/old").remove(&format!("{LIB}/libnccl.so.2"));
    tree.run(&["why", "nccl"]).exits(1).matches_snapshot("why-not-on-the-path");
}

#[test]
fn names_what_is_wrong_with_its_arguments() {
    let sandbox = Sandbox::new();
    sandbox.write("train.py", "import torch\n");
    sandbox.run(&["why", "nccl", "--for", "./train.py"]).exits(2).matches_snapshot("why-for-a-script");
    sandbox.run(&["why", "nccl", "--for", "./absent"]).exits(2).stderr_has("does not exist");
    sandbox.run(&["why", "./train"]).exits(2).stderr_has("--for");
    assert_eq!(
        sandbox.run(&["why", "nccl", "--root", "absent", "--json"]).exits(2).json()["error"]["code"],
        "bad-root"
    );
}
