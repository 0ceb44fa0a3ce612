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
fn doctor_gives_the_same_verdicts_from_a_snapshot_of_this_machine() {
    let sandbox = Sandbox::new();
    sandbox.run(&["snapshot", "--output", "here.json"]).exits(0);
    assert_eq!(
        verdicts(&doctor_on(&sandbox, "here.json").json()),
        verdicts(&sandbox.run(&["doctor", "--json"]).json())
    );
}

#[test]
fn a_snapshot_holds_only_the_settings_that_doctor_checks() {
    let tree = troubled();
    for name in ["HF_TOKEN", "NCCL_API_KEY", "OMPI_ARGV", "OMPI_MCA_mca_base_env_list", "UCX_NOTE", "NCCL_COMM_ID"] {
        tree.env(name, "sesame");
    }
    tree.env("NCCL_SOCKET_IFNAM", "sesame");
    tree.env("NVCC_APPEND_FLAGS", "-DKEY=sesame -ccbin /usr/bin/g++").env("NCCL_NET", "https://kim:sesame@collector");
    tree.write("/etc/nccl.conf", "NCCL_NOTE=sesame\nexport NCCL_DEBUG=sesame\nlogin sesame; NCCL_ALGO=Ring\n");
    tree.append("/proc/driver/nvidia/params", "TmpFilePath: \"/sesame\"\n");
    let (snapshot, report) = (tree.run(&["snapshot"]), tree.doctor());
    assert!(!snapshot.stdout.contains("sesame"), "{}", snapshot.stdout);
    assert!(!report.stdout.contains("sesame"), "{}", report.stdout);
    assert_eq!(snapshot.json()["variables"]["NCCL_IB_GID_INDEX"], "1");
    assert_eq!(snapshot.json()["variables"]["NVCC_APPEND_FLAGS"], "-ccbin /usr/bin/g++ ...");
    report.stdout_has("export NCCL_DEBUG");
}

#[test]
fn redaction_hides_the_site_and_keeps_the_findings() {
    let tree = troubled();
    let (plain, redacted) = (tree.run(&["snapshot"]).stdout, tree.run(&["snapshot", "--redact"]).exits(0).stdout);
    for word in ["orca17", "lab.example", "kim", "/lee", "00e04c", "5edd", "e8eb:d303", "198.51.100.7"] {
        assert!(plain.contains(word), "no {word} in {plain}");
        assert!(!redacted.contains(word), "{word} in {redacted}");
    }
    assert!(redacted.contains("/usr/lib/x86_64-linux-gnu/libcuda.so.550.107.02"));
    tree.sandbox.write("redacted.json", redacted);
    let report = doctor_on(&tree.sandbox, "redacted.json").json();
    assert_eq!(verdicts(&report), verdicts(&tree.doctor().json()));
    assert_eq!(report["inventory"], tree.doctor().json()["inventory"]);
}

#[test]
fn a_site_specific_name_is_redacted_from_every_input() {
    let tree = troubled();
    let settings: toml::Table = include_str!("../../matrix/snapshot/settings.toml").parse().unwrap();
    let mut names =
        Vec::from_iter(settings["variables"].as_array().unwrap().iter().map(|name| name.as_str().unwrap().to_owned()));
    for file in std::fs::read_dir(repository("matrix/settings")).unwrap() {
        let library: toml::Table = std::fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap();
        let defined = library["setting"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|one| one["names"].as_str().unwrap().split_whitespace());
        names.extend(defined.map(|name| format!("{}{name}", library["prefix"].as_str().unwrap())));
    }
    for name in names {
        tree.env(&name, "/usr/zebra/lib:/lib/10.1.2.3/cuda-zebra:zebra");
    }
    tree.env("NVCC_PREPEND_FLAGS", "-ccbin /etc/zebra/g++").env("UCX_NET_DEVICES", "zebra0:zebra,eth10.1.2.3");
    tree.write("/etc/nccl.conf", "NCCL_IB_HCA=zebra\nNCCL_NET=zebra\nexport NCCL_zebra=1\n");
    tree.library("/usr/zebra/lib/libnccl.so.2.zebra", "libnccl.so.2", "NCCL version 2.18.1+cuda12.1");
    tree.link("/usr/zebra/lib/libucp.so.0", "libucp.so.0").link("/usr/local/cuda", "/var/lib/zebra");
    tree.write("/etc/os-release", "ID=zebra\nPRETTY_NAME=\"Zebra Linux 9\"\n")
        .write("/proc/sys/kernel/hostname", "zebra");
    tree.write("/proc/sys/kernel/osrelease", "6.8.0-zebra").kernel("6.8.0-zebra", Some(("550.90.07", "NVIDIA")));
    tree.modules(&["zebra_audit"]).package("nccl-zebra", "1.0-1zebra2").dir("/var/lib/dkms/nvidia-zebra/1.0");
    tree.write("/etc/modprobe.d/gpuenv-zebra.conf", "# zebra").write("/var/lib/gpuenv/unfinished/zebra", "");
    tree.write("/proc/driver/nvidia/params", "RegistryDwords: \"zebra=1\"\n").bind("0000:18:00.0", "zebra");
    tree.write("/proc/self/status", "Name:\tzebra\nUid:\t73519\t73519\nGid:\t73519\nGroups:\t73519\n");
    tree.write("/sys/class/net/zebra0/operstate", "up\n").dir("/sys/kernel/mm/memory_peers/zebra");
    tree.write("/sys/class/infiniband/zebra_0/ports/1/state", "4: ACTIVE\n");
    tree.write("/sys/class/infiniband/rxe0/ports/1/gid_attrs/ndevs/1", "zebra0\n");
    let (plain, redacted) = (tree.run(&["snapshot"]).stdout, tree.run(&["snapshot", "--redact"]).exits(0).stdout);
    for word in ["zebra", "10.1.2.3", "73519"] {
        assert!(plain.contains(word), "no {word} in {plain}");
        assert!(!redacted.to_lowercase().contains(word), "{word} in {redacted}");
    }
    tree.sandbox.write("redacted.json", redacted);
    assert_eq!(verdicts(&doctor_on(&tree.sandbox, "redacted.json").json()), verdicts(&tree.doctor().json()));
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
fn a_file_that_is_not_a_snapshot_is_refused() {
    let sandbox = Sandbox::new();
    let refused = |content: &str| {
        sandbox.write("file.json", content);
        doctor_on(&sandbox, "file.json").exits(2).json()["error"]["code"].clone()
    };
    let as_text = || sandbox.run(&["doctor", "--snapshot", "file.json"]).exits(2);
    let whole = std::fs::read_to_string(repository(SAMPLE)).unwrap();
    assert_eq!(refused(&whole[..whole.len() / 2]), "bad-file");
    assert_eq!(refused(&troubled().doctor().stdout), "bad-file");
    as_text().matches_snapshot_with("snapshot-is-a-report", &[(r"line \d+ column \d+", "[POSITION]")]);
    assert_eq!(refused(&whole.replacen("\"format\": 1", "\"format\": 2", 1)), "newer-format");
    as_text().matches_snapshot("snapshot-newer-format");
    sandbox.write("windows.json", format!("\u{feff}{}", whole.replace('\n', "\r\n")));
    doctor_on(&sandbox, "windows.json").exits(1).stdout_has("driver.reboot-needed");
}
