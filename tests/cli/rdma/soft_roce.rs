//! The map, doctor, the probe and perftest on two real Soft-RoCE devices. All tests share one boot of a guest.

use std::fs;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::support::{GPUENV, Ran, repository};

/// What `parts/guest.sh` recorded under this name.
fn ran(name: &str) -> Ran {
    static RESULTS: OnceLock<Result<std::path::PathBuf, String>> = OnceLock::new();
    let dir = RESULTS.get_or_init(boot).as_ref().unwrap_or_else(|why| panic!("the guest failed: {why}"));
    let read = |end: &str| fs::read_to_string(dir.join(format!("{name}.{end}"))).unwrap();
    assert_eq!(fs::read_to_string(dir.join("left-behind")).unwrap(), "");
    Ran { code: read("code").trim().parse().unwrap(), stdout: read("out"), stderr: read("err") }
}

fn boot() -> Result<std::path::PathBuf, String> {
    let dir = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("soft-roce");
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir).unwrap();
    let part = |name: &str| repository(&format!("tests/cli/{name}"));
    let build = |output: &str, sources: &[&str]| {
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"]).arg(dir.join(output)).args(sources.iter().map(|name| part(name)));
        Ran::of(cc.arg("-ldl")).exits(0);
    };
    build("corrupter.so", &["rdma/parts/corrupter.c"]);
    build("libcuda.so.1", &["verify/parts/cuda.c", "rdma/parts/cuda.c"]);
    fs::copy(part("rdma/parts/ssh.sh"), dir.join("ssh.sh")).unwrap();
    let mut guest = Command::new(std::env::var_os("RDMA_VM").unwrap_or(repository("../shared/tools/rdma-vm").into()));
    guest.arg("--share").arg(&dir).args(["--", "env", "-i", "PATH=/usr/bin", "bash"]).arg(part("rdma/parts/guest.sh"));
    guest.env("RDMA_VM_TIMEOUT", "1200");
    let booted = Ran::of(guest.arg(&dir).arg(GPUENV));
    print!("{}", booted.stdout);
    if booted.code == 0 { Ok(dir) } else { Err(format!("{booted:?}")) }
}

#[track_caller]
fn fails_once(name: &str, id: &str, text: &str) {
    assert_eq!(ran(name).exits(1).stdout_has(text).ids("fail"), [id]);
}

fn ends(bench: &Value) -> [&str; 2] {
    ["client", "server"].map(|end| bench[end]["device"].as_str().unwrap_or("elsewhere"))
}

#[test]
#[ignore = "needs rdma-vm"]
fn the_map_and_doctor_see_both_ports() {
    let map = ran("map").exits(0).json();
    let columns =
        |port: &Value| json!([port["device"], port["netdev"], port["address"], port["gid_index"], port["mtu"]]);
    let rows: Vec<Value> = map["ports"].as_array().unwrap().iter().map(columns).collect();
    assert_eq!(rows, [json!(["rxe0", "veth0", "192.0.2.1", 1, 1024]), json!(["rxe1", "veth1", "192.0.2.2", 1, 1024])]);
    assert_eq!(map["settings"]["NCCL_IB_HCA"], "=rxe0:1,rxe1:1");
    ran("doctor").exits(0).stdout_has("rxe0:1, rxe1:1 (Soft-RoCE)").stdout_has("with its provider for rxe");
}

#[test]
#[ignore = "needs rdma-vm"]
fn the_probe_passes_on_each_port_and_fails_on_one_flipped_bit() {
    assert_eq!(ran("probe").exits(0).stdout_has("MTU 1024, GID 1 = 192.0.2.2").ids("ok"), ["verify.rdma"; 2]);
    fails_once("corrupted", "verify.rdma", "the RDMA write delivered wrong data: 1 of 2097152 bytes, from offset 1000");
}

#[test]
#[ignore = "needs rdma-vm"]
fn the_gpudirect_probe_moves_data_through_a_stand_in_for_gpu_memory() {
    ran("gpudirect").exits(0).stdout_has(r#""status":"ok""#).stdout_has("in the memory of GPU 0, by peer memory");
}

#[test]
#[ignore = "needs rdma-vm"]
fn each_operation_gives_its_figures() {
    for (name, program, figure, bytes) in [
        ("read-bandwidth", "ib_read_bw", "average_gbit_s", 4096),
        ("send-bandwidth", "ib_send_bw", "average_gbit_s", 65536),
        ("atomic-bandwidth", "ib_atomic_bw", "average_gbit_s", 8),
        ("write-latency", "ib_write_lat", "average_us", 2),
        ("read-latency", "ib_read_lat", "average_us", 2),
        ("send-latency", "ib_send_lat", "average_us", 2),
        ("atomic-latency", "ib_atomic_lat", "average_us", 8),
    ] {
        let ran = ran(name).exits(0);
        let row = &ran.json()["results"][0];
        assert_eq!(row["bytes"], bytes, "{name}: {row}");
        assert!(row[figure].as_f64().unwrap() > 0.0, "{name}: {row}");
        assert!(ran.stderr.contains(program), "{ran:?}");
        assert_eq!(ran.ids("ok"), ["perftest.result"], "{ran:?}");
    }
    assert_eq!(ends(&ran("write-latency").json()), ["rxe0", "rxe1"]);
    assert_eq!(ends(&ran("atomic-bandwidth").json()), ["rxe1", "rxe0"]);
}

#[test]
#[ignore = "needs rdma-vm"]
fn a_run_that_perftest_could_not_time_is_repeated() {
    ran("disturbed").exits(0).stdout_has("Correlation coefficient");
    assert_eq!(ran("write-latency").exits(0).ids("ok"), ["perftest.result"]);
}

#[test]
#[ignore = "needs rdma-vm"]
fn a_sweep_is_a_chart() {
    let sweep = ran("write-bandwidth")
        .exits(0)
        .stdout_has("$ ib_write_bw -d rxe1 -i 1 -x 1 -F -a -n 5")
        .stdout_has(&"█".repeat(30));
    let sizes: Vec<&str> = sweep.stdout.lines().skip_while(|line| !line.starts_with("SIZE")).skip(1).take(23).collect();
    assert!(sizes[0].starts_with("2 B"), "{sweep:?}");
    assert!(sizes[22].starts_with("8 MiB"), "{sweep:?}");
}

#[test]
#[ignore = "needs rdma-vm"]
fn two_ends_meet_by_hand_or_through_ssh() {
    assert_eq!(ends(&ran("server").exits(0).json()), ["elsewhere", "rxe1"]);
    assert_eq!(ends(&ran("send-latency").json()), ["rxe0", "elsewhere"]);
    let ssh = ran("read-latency")
        .stderr_has("ssh me@192.0.2.2 ib_read_lat -d rxe1 -i 1 -x 1")
        .stdout_has("perftest is 1.23 for");
    assert_eq!((ends(&ssh.json()), ssh.ids("warn")), (["rxe0", "rxe1"], vec!["perftest.version".to_owned()]));
}

#[test]
#[ignore = "needs rdma-vm"]
fn each_fault_has_its_own_message() {
    fails_once("no-server", "perftest.server", "no perftest server answers at 192.0.2.2 port 18515");
    fails_once("empty-gid", "rdma.gid", "GID index 99 is empty on rxe0:1");
    fails_once("limited-probe", "verify.rdma", "locked memory is limited to 64 KiB");
    fails_once("limited-bench", "rdma.memlock", "locked memory is limited to 64 KiB");
    fails_once("down-probe", "verify.rdma", "ip link set veth0 up");
    fails_once("down-bench", "rdma.port-down", "rxe0:1 is not active");
    let map = ran("down-map").json();
    assert_eq!((&map["ports"][1]["obstacle"], &map["settings"]), (&json!("no link"), &json!({})));
}
