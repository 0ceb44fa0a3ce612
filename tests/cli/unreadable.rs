//! What cannot be read is reported as not checked, with its path, and never counts as missing.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;

use crate::rdma::node::infiniband;
use crate::support::tree::{LIB, Tree};
use crate::support::users::ALICE;
use crate::support::{Ran, Sandbox};

const TOOLKIT: &str = "/usr/local/cuda-12.4";

fn node() -> Tree {
    let tree = infiniband();
    tree.write(&format!("{TOOLKIT}/include/cuda_runtime_api.h"), "#define CUDART_VERSION 12040\n");
    tree.library(&format!("{TOOLKIT}/lib64/libcudart.so.12.4.1"), "libcudart.so.12", "");
    tree.executable(&format!("{TOOLKIT}/bin/nvcc")).link("/usr/local/cuda", TOOLKIT);
    tree.executable("/usr/bin/gcc-11").link("/usr/bin/gcc", "gcc-11");
    tree.executable("/usr/bin/g++-11").link("/usr/bin/g++", "g++-11");
    tree.library(&format!("{LIB}/libnccl.so.2.22.3"), "libnccl.so.2", "NCCL version 2.22.3+cuda12.4");
    tree.package("dkms", "3.0").env("PATH", "/usr/local/cuda/bin:/usr/bin").mode("..", 0o755);
    tree
}

/// Runs gpuenv as a user whom modes bind, with `path` closed.
fn with_closed(sandbox: &Sandbox, path: &std::path::Path, args: &str) -> Ran {
    let before = fs::metadata(path).unwrap().permissions();
    fs::set_permissions(path, PermissionsExt::from_mode(0o000)).unwrap();
    let ran = sandbox.run_as(ALICE, args);
    fs::set_permissions(path, before).unwrap();
    ran
}

fn closed(tree: &Tree, path: &str, args: &str) -> Ran {
    with_closed(&tree.sandbox, &tree.path(path), &format!("{args} --root root"))
}

fn findings(ran: &Ran) -> Vec<Value> {
    ran.json()["findings"].as_array().unwrap().clone()
}

#[test]
fn no_closed_path_makes_doctor_call_anything_missing() {
    let tree = node();
    let (root, sound) = (tree.path("/"), findings(&tree.doctor().exits(0)));
    let entries = walkdir::WalkDir::new(&root).min_depth(1).into_iter().map(Result::unwrap);
    let paths = entries.filter(|entry| !entry.path_is_symlink());
    let paths = paths.map(|entry| format!("/{}", entry.path().strip_prefix(&root).unwrap().display()));
    // A device node that is closed has a finding of its own, and the second GPU and adapter are like the first.
    let is_left_out =
        |path: &String| ["/dev/nvidia", "/uverbs", ":28:", ":29:", "mlx5_1"].iter().any(|part| path.contains(part));
    for path in paths.filter(|path| !is_left_out(path)).collect::<Vec<_>>() {
        let found = findings(&closed(&tree, &path, "doctor --json"));
        let new: Vec<&Value> = found.iter().filter(|finding| !sound.contains(finding)).collect();
        let is_claim = |finding: &&&Value| {
            let is_raised = ["fail", "warn", "info"].iter().any(|status| finding["status"] == *status);
            (is_raised && finding["id"] != "os.unreadable") || finding["summary"] == "none found"
        };
        assert_eq!(new.iter().find(is_claim), None, "{path}");
        assert!(found == sound || new.iter().any(|finding| finding["subject"] == path), "{path}: {new:#?}");
    }
}

#[test]
fn a_library_or_a_requirement_behind_a_closed_path_still_fails() {
    let tree = node();
    assert_eq!(closed(&tree, LIB, "doctor --json").exits(1).ids("fail"), ["os.unreadable"]);
    for (path, demand) in [
        (&*format!("{LIB}/libnccl.so.2.22.3"), "nccl"),
        (TOOLKIT, "cuda"),
        ("/sys/class/infiniband", "rdma"),
        ("/sys/class/infiniband_verbs", "rdma"),
        ("/proc/driver/nvidia/gpus", "gpus=2"),
        ("/proc/self/environ", "nccl"),
    ] {
        let ran = closed(&tree, path, &format!("doctor --ignore os.unreadable --require {demand}")).exits(1);
        let said = format!(" was not checked: {path} is not readable by this user");
        assert!(ran.stdout.lines().any(|line| line.starts_with("[FAIL]") && line.contains(&said)), "{}", ran.stdout);
    }
}

#[test]
fn a_closed_directory_elsewhere_raises_no_alarm_and_hides_no_fault() {
    let tree = node();
    tree.dir("/opt/containerd/bin").dir("/root/bin").env("PATH", "/root/bin:/usr/local/cuda/bin:/usr/bin");
    for path in ["/opt/containerd", "/root"] {
        closed(&tree, path, "doctor --require nccl --require cuda --require gpus=2").exits(0).stdout_has(path);
    }
    tree.write(&format!("{TOOLKIT}/include/crt/host_config.h"), "#if __GNUC__ > 10\n");
    assert_eq!(closed(&tree, "/root", "doctor --json").ids("fail"), ["cuda.compiler"]);
}

#[test]
fn a_hidden_process_is_not_a_stopped_fabric_manager() {
    let tree = node();
    tree.pci("0000:05:00.0", "0x10de", "0x22a3", "0x068000").executable("/usr/bin/nv-fabricmanager");
    tree.write("/proc/2201/comm", "nv-fabricmanage");
    assert!(closed(&tree, "/proc/2201", "doctor --json").exits(0).ids("skip").contains(&"fabric.missing".to_owned()));
}

#[test]
fn the_other_commands_name_the_path() {
    let tree = node();
    tree.link("/usr/local/cuda", "/etc/alternatives/cuda").link("/etc/alternatives/cuda", TOOLKIT);
    tree.write("/var/lib/dpkg/alternatives/cuda", "");
    for (path, args, code) in [
        (LIB, "why nccl", 1),
        ("/usr/bin", "why nccl --for /usr/bin/gcc", 2),
        ("/sys/class/infiniband", "rdma", 2),
        ("/etc/libibverbs.d", "rdma", 0),
        (TOOLKIT, "list", 0),
        (TOOLKIT, "use --cuda 12.4 --dry-run", 2),
        ("/var/lib/dpkg/alternatives", "use --cuda 12.4 --dry-run", 2),
        (LIB, "plan --system --install-driver", 2),
        (TOOLKIT, "plan --system --cuda 12.4", 2),
        ("/var/lib/dpkg/status", "plan --system --rdma-core", 2),
        ("/proc/sys/kernel/osrelease", "plan --system --install-driver", 2),
        ("/boot", "plan --system --install-driver", 0),
        ("/", "doctor", 2),
    ] {
        let (ran, reason) = (closed(&tree, path, args).exits(code), format!("{path} is not readable by this user"));
        if code == 2 {
            ran.stderr_has(&reason)
        } else {
            ran.stdout_has(&reason)
        };
    }
}

#[test]
fn an_overlay_that_cannot_be_read_is_an_error() {
    let sandbox = Sandbox::new();
    fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    sandbox.write("site/matrix/own.toml", "format = 1");
    sandbox.write("config/gpuenv/matrix/own.toml", "format = 1");
    for path in ["site", "site/matrix", "site/matrix/own.toml", "config/gpuenv/matrix"] {
        with_closed(&sandbox, &sandbox.path(path), "check --cuda 12.4")
            .exits(2)
            .stderr_has(path)
            .stderr_has("Permission denied");
    }
    with_closed(&sandbox, &sandbox.path("config"), "check --cuda 12.4")
        .exits(0)
        .stderr_has("configuration is not read");
    let needs_no_overlay = with_closed(&sandbox, &sandbox.path("config"), "env --deactivate");
    assert_eq!(needs_no_overlay.stderr, "");
    symlink("recipes", sandbox.path("site/recipes")).unwrap();
    sandbox.run(&["plan", "--cuda", "12.4"]).exits(2).stderr_has("site/recipes");
}

#[test]
fn verify_does_not_call_a_library_absent_where_the_search_path_cannot_be_read() {
    let sandbox = Sandbox::new();
    symlink("loop", sandbox.path("loop")).unwrap();
    let ran = Ran::of(sandbox.command(&["verify", "nvshmem", "--json"]).env("LD_LIBRARY_PATH", sandbox.path("loop")));
    assert!(!ran.stdout.contains("is not installed"), "{}", ran.stdout);
}
