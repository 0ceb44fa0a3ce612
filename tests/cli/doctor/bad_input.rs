use std::process::Command;

use super::{DRIVER, NOTHING, healthy};
use crate::support::tree::{LIB, Tree};
use crate::support::users::ALICE;
use crate::support::{GPUENV, Ran, Sandbox};

const PARAMS: &str = "/proc/driver/nvidia/params";

#[track_caller]
fn costs_one_finding(tree: &Tree, words: &str) {
    assert_eq!(tree.raised(), ["os.unreadable=warn"]);
    tree.run(&["doctor"]).exits(0).stdout_has(words);
}

#[test]
fn a_fifo_costs_one_finding() {
    let tree = healthy(1);
    Ran::of(Command::new("mkfifo").arg(tree.remove(PARAMS).path(PARAMS))).exits(0);
    costs_one_finding(&tree, "params is a pipe");
}

#[test]
fn a_link_loop_costs_one_finding() {
    costs_one_finding(healthy(1).link("/etc/os-release", "release").link("/etc/release", "os-release"), "forms a loop");
    costs_one_finding(healthy(1).link("/var/lib", "/var/lib"), "/var/lib is a link");
}

#[test]
fn a_link_out_of_the_root_is_not_followed() {
    let tree = healthy(1);
    tree.sandbox.write("outside", "PRETTY_NAME=Outside\n");
    costs_one_finding(tree.link("/etc/os-release", "../../outside"), "outside the root");
    tree.link("/etc/os-release", tree.sandbox.path("outside").to_str().unwrap());
    assert!(!tree.run(&["snapshot"]).stdout.contains("Outside"));
}

#[test]
fn a_truncated_libcuda_costs_one_finding_which_fails() {
    let tree = healthy(1);
    tree.write(&format!("{LIB}/libcuda.so.{DRIVER}"), b"\x7fELF\x02\x01\x01");
    assert_eq!(tree.raised(), ["driver.missing=fail"]);
}

#[test]
fn a_truncated_loader_cache_or_kernel_module_costs_one_finding() {
    costs_one_finding(healthy(1).write("/etc/ld.so.cache", "glibc-ld.so.cache1.1\x09"), "ld.so.cache is cut short");
    let tree = healthy(1);
    let kernel = std::fs::read_to_string(tree.path("/proc/sys/kernel/osrelease")).unwrap();
    let module = format!("/usr/lib/modules/{}/updates/dkms/nvidia.ko", kernel.trim());
    let whole = std::fs::read(tree.path(&module)).unwrap();
    for length in [7, whole.len() / 2] {
        costs_one_finding(tree.write(&module, &whole[..length]), "nvidia.ko is cut short");
    }
}

#[test]
fn a_huge_file_costs_one_finding() {
    costs_one_finding(healthy(1).grow("/etc/os-release", 1024), "far too large");
    let tree = healthy(1);
    super::add_toolkit(&tree, "12.4", 12040);
    tree.write("/usr/local/cuda-12.4/include/crt/host_config.h", "#if __GNUC__ > 13\n");
    costs_one_finding(
        tree.grow("/usr/local/cuda-12.4/include/crt/host_config.h", 1024),
        "host_config.h is far too large",
    );
}

#[test]
fn a_file_switched_off_by_a_link_to_null_is_no_fault() {
    assert_eq!(healthy(1).device("/dev/null").link("/etc/nccl.conf", "/dev/null").raised(), NOTHING);
}

#[test]
fn garbage_in_any_file_of_the_node_never_panics() {
    let tree = healthy(2);
    tree.package("nvidia-driver-550", "550.90.07-1");
    let files = walkdir::WalkDir::new(tree.path("/")).sort_by_file_name().into_iter().map(Result::unwrap);
    let files: Vec<_> =
        files.filter(|entry| entry.file_type().is_file() && entry.metadata().unwrap().len() < 1 << 20).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..25 {
        for file in random.choose_multiple(&files, 4) {
            let mut bytes = std::fs::read(file.path()).unwrap();
            bytes.truncate(random.usize(..=bytes.len()));
            bytes.extend(random.choice([&b"\xff\xfe"[..], b"99999999999999999999", b":\n:", "é.".as_bytes()]).unwrap());
            std::fs::write(file.path(), bytes).unwrap();
        }
        let ran = tree.doctor();
        assert!(ran.code <= 1, "{ran:?}");
        assert!(ran.stderr.is_empty(), "{ran:?}");
    }
}

#[test]
fn a_root_that_is_no_system_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("photos/cat.txt", "");
    sandbox.run(&["doctor", "--root", "photos"]).exits(2).stderr_has("holds no system");
    sandbox.run(&["doctor", "--root", "photos/cat.txt"]).exits(2).stderr_has("is not a directory");
    assert_eq!(sandbox.run(&["doctor", "--json", "--root", "nowhere"]).exits(2).json()["error"]["code"], "bad-root");
}

#[test]
#[ignore = "needs root, to become another user"]
fn a_file_closed_to_the_user_is_a_skip() {
    let tree = healthy(1);
    tree.package("dkms", "3.0").mode("/var/lib/dpkg/status", 0o600).mode("..", 0o755);
    tree.sandbox
        .run_as(ALICE, "doctor --root root")
        .exits(0)
        .stdout_has("[SKIP] /var/lib/dpkg/status is not readable by this user");
}

#[test]
#[ignore = "needs root, unshare and FUSE"]
fn a_dead_mount_is_one_finding_and_no_hang() {
    let tree = healthy(1);
    tree.dir("/nfs").env("LD_LIBRARY_PATH", "/nfs/lib");
    // Nothing ever reads descriptor 3, so each request to the mount waits for good.
    let script = "exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead root/nfs && \
                  \"$0\" doctor --json --root root --timeout 3s 3<&-";
    let ran = Ran::of(tree.sandbox.program("unshare").args(["--mount", "sh", "-c", script, GPUENV])).exits(1);
    assert_eq!((ran.ids("fail"), ran.ids("warn")), (vec!["os.hang".to_owned()], vec![]));
    ran.stdout_has("reading /nfs");
}
