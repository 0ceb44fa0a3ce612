//! `gpuenv snapshot`, and doctor on what it wrote.

use serde_json::Value;

use crate::support::tree::{H100, Tree};
use crate::support::{Ran, Sandbox, repository};

const SAMPLE: &str = "tests/cli/snapshot/format-1.json";

/// A node with several faults, and much that would identify its site.
fn troubled() -> Tree {
    let tree = Tree::with_gpus(H100, 2, "550.90.07");
    tree.write("/proc/sys/kernel/hostname", "orca17.lab.example\n").driver_files("550.107.02");
    tree.env("HOME", "/gpfs/people/kim").env("LD_LIBRARY_PATH", "/scratch/kim/orca17/lib:/home/lee/lib");
    tree.library("/home/lee/lib/libnccl.so.2.18.1", "libnccl.so.2", "NCCL version 2.18.1+cuda12.1");
    tree.env("CUDA_VISIBLE_DEVICES", "GPU-5edd0001").env("NCCL_COMM_ID", "head3:5000").env("NCCL_IB_GID_INDEX", "1");
    tree.write("/gpfs/people/kim/.nccl.conf", "NCCL_IB_ADDR_RANGE=198.51.100.0/24\nNCCL_PLUGIN_TOKEN=sesame\n");
    tree.write("/sys/class/net/enx00e04c680001/operstate", "up\n").env("NCCL_SOCKET_IFNAME", "enx00e04c680001");
    tree.env("CUDAHOSTCXX", "/usr/bin/g++");
    let port = "/sys/class/infiniband/rxe0/ports/1";
    tree.write(&format!("{port}/state"), "4: ACTIVE\n").write(&format!("{port}/link_layer"), "Ethernet\n");
    let gids = ["fe80:0000:0000:0000:e8eb:d303:0012:3456", "0000:0000:0000:0000:0000:ffff:c633:6407"];
    for (index, gid) in gids.into_iter().enumerate() {
        tree.write(&format!("{port}/gids/{index}"), gid).write(&format!("{port}/gid_attrs/types/{index}"), "RoCE v2\n");
    }
    tree
}

fn doctor_on(sandbox: &Sandbox, file: &str) -> Ran {
    sandbox.run(&["doctor", "--json", "--snapshot", file])
}

fn verdicts(report: &Value) -> Vec<(Value, Value)> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| (finding["id"].clone(), finding["status"].clone())).collect()
}

#[test]
fn doctor_gives_the_same_report_from_a_snapshot() {
    let tree = troubled();
    assert_eq!(tree.run(&["snapshot", "--output", "node.json"]).exits(0).stdout, "");
    let (later, mut live) = (doctor_on(&tree.sandbox, "node.json").exits(1).json(), tree.doctor().json());
    live["time"] = later["time"].clone();
    assert_eq!(later, live);
}

#[test]
fn so_it_does_for_this_machine() {
    let sandbox = Sandbox::new();
    sandbox.run(&["snapshot", "--output", "here.json"]).exits(0);
    assert_eq!(
        verdicts(&doctor_on(&sandbox, "here.json").json()),
        verdicts(&sandbox.run(&["doctor", "--json"]).json())
    );
}

#[test]
fn it_holds_settings_and_no_secrets() {
    let tree = troubled();
    for name in ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "MY_NOTE", "NCCL_API_KEY", "UCX_PASSWORD", "CUDA_LICENSE_TOKEN"] {
        tree.env(name, "sesame");
    }
    let ran = tree.env("NCCL_PROFILER_URL", "https://kim:sesame@collector").run(&["snapshot"]);
    assert!(!ran.stdout.contains("sesame"), "{}", ran.stdout);
    assert_eq!(ran.json()["variables"]["NCCL_IB_GID_INDEX"], "1");
}

#[test]
fn redaction_hides_the_site_and_keeps_the_findings() {
    let tree = troubled();
    let (plain, redacted) = (tree.run(&["snapshot"]).stdout, tree.run(&["snapshot", "--redact"]).exits(0).stdout);
    for word in
        ["orca17", "lab.example", "kim", "/lee", "head3", "00e04c", "5edd", "e8eb:d303", "198.51.100.7", "198.51.100.0"]
    {
        assert!(plain.contains(word) && !redacted.contains(word), "{word} in {redacted}");
    }
    assert!(redacted.contains("/usr/bin/g++"));
    tree.sandbox.write("redacted.json", redacted);
    let report = doctor_on(&tree.sandbox, "redacted.json").json();
    assert_eq!(verdicts(&report), verdicts(&tree.doctor().json()));
    assert_eq!(report["inventory"], tree.doctor().json()["inventory"]);
}

#[test]
fn a_user_or_host_named_like_a_part_of_the_system_changes_no_finding() {
    for name in ["nvidia", "ubuntu", "cuda"] {
        let tree = troubled();
        tree.env("HOME", &format!("/home/{name}")).write("/proc/sys/kernel/hostname", name);
        tree.run(&["snapshot", "--redact", "--output", "redacted.json"]).exits(0);
        assert_eq!(
            verdicts(&doctor_on(&tree.sandbox, "redacted.json").json()),
            verdicts(&tree.doctor().json()),
            "{name}"
        );
    }
}

#[test]
fn a_snapshot_of_the_first_release_still_reads() {
    let ran = doctor_on(&Sandbox::new(), repository(SAMPLE).to_str().unwrap()).exits(1);
    assert_eq!(ran.ids("fail"), ["driver.reboot-needed"]);
    let report = ran.json();
    assert_eq!([&report["stack"]["driver"], &report["stack"]["nccl"]], ["550.90.07", "2.22.3"]);
    assert_eq!([&report["inventory"]["gpus"], &report["inventory"]["rdma-ports"]], ["1", "1"]);
}

#[test]
fn what_is_no_snapshot_is_refused() {
    let sandbox = Sandbox::new();
    let refused = |content: &str| {
        sandbox.write("file.json", content);
        doctor_on(&sandbox, "file.json").exits(2).json()["error"]["code"].clone()
    };
    let whole = std::fs::read_to_string(repository(SAMPLE)).unwrap();
    assert_eq!(refused(&whole[..whole.len() / 2]), "bad-file");
    assert_eq!(refused(&troubled().doctor().stdout), "bad-file");
    assert_eq!(refused(&whole.replacen("\"format\": 1", "\"format\": 2", 1)), "newer-format");
    sandbox.write("windows.json", format!("\u{feff}{}", whole.replace('\n', "\r\n")));
    doctor_on(&sandbox, "windows.json").exits(1).says("driver.reboot-needed");
}
