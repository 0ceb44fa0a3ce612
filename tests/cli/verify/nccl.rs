//! The probe `nccl`, in one process and as ranks, on a stand-in NCCL.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::rig::{Rig, fails_once, finding};
use crate::support::Ran;

#[test]
fn one_gpu_tests_no_link_and_so_meets_no_threshold() {
    let ran = Rig::with_gpus(1).json("nccl --np 2 --min-bandwidth 0.001");
    let ran = fails_once(ran, "verify.nccl", "on 1 GPU").stdout_has("no link was tested");
    assert_eq!(finding(&ran, "verify.nccl", "")["measured"].get("bus_gb_s"), None);
}

#[test]
fn sums_over_all_gpus_from_8_bytes_to_128_megabytes() {
    let ran = Rig::with_gpus(3).json("nccl --min-bandwidth 0.001 --require 'nccl>=2.28'");
    let ran = fails_once(ran, "verify.nccl", "NCCL is 2.27.5");
    let nccl = finding(&ran, "verify.nccl", "");
    assert_eq!((&nccl["status"], &nccl["details"]["transports"]), (&json!("ok"), &json!(["P2P"])));
    let sizes = nccl["details"]["sizes"].as_array().unwrap();
    assert_eq!((&sizes[0]["bytes"], &sizes.last().unwrap()["bytes"]), (&json!(8), &json!(128 << 20)));
    let figure = |name: &str| nccl["measured"][name].as_f64().unwrap();
    assert!((figure("bus_gb_s") / figure("algorithm_gb_s") - 4.0 / 3.0).abs() < 1e-9);
}

#[test]
fn mig_instances_are_not_joined_and_the_finding_says_so() {
    for (mark, value) in [("MIG_INSTANCES", "2"), ("GPU_NAME", "NVIDIA H100 80GB HBM3 MIG 1g.10gb")] {
        for launch in ["", "--hosts localhost", "--launcher srun --np 4"] {
            let ran = Rig::with_gpus(4).with(mark, value).json(&format!("gpu nccl {launch}")).exits(0);
            let ran = ran.stdout_has("no link was tested (NCCL cannot join MIG instances");
            assert_eq!(finding(&ran, "verify.nccl", "")["details"]["ranks"], 1);
            assert_eq!(finding(&ran, "verify.gpu", "GPU 3")["details"]["mig"], true);
        }
    }
}

#[test]
fn a_wrong_sum_on_the_last_gpu_fails() {
    let ran = Rig::with_gpus(2).with("FAULT", "corrupt ncclAllReduce").json("nccl");
    fails_once(ran, "verify.nccl", "wrong sum on rank 1");
}

#[test]
fn an_error_comes_with_the_cause_from_the_log() {
    let complaint =
        "node:1:1 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory";
    let ran = fails_once(Rig::with_gpus(1).with("NCCL_COMPLAINT", complaint).json("nccl"), "verify.nccl", "ibv_reg_mr");
    assert_eq!(finding(&ran, "verify.nccl", "")["details"]["explained_as"], "rdma.memlock");
}

#[test]
fn ranks_under_srun_report_the_transport() {
    let rig = Rig::with_gpus(2).with("NCCL_VIA", "NET/IB/0(1)/GDRDMA");
    rig.text("nccl --launcher srun").exits(0).stdout_has("on 2 GPUs over NET/IB/GDRDMA");
    let launched = fs::read_to_string(rig.sandbox.path("launched")).unwrap();
    assert!(launched.contains("--ntasks=2 --nodes=1"), "{launched}");
    assert!(launched.contains(&rig.text_path("store/cache")), "{launched}");
}

fn with_rank_1(fault: &str) -> Rig {
    Rig::with_gpus(2).with("FAULT", &format!("{fault} ncclAllReduce")).with("FAULT_RANK", "1")
}

#[test]
fn a_wrong_sum_or_a_death_in_one_rank_fails() {
    fails_once(with_rank_1("corrupt").json("nccl --hosts localhost"), "verify.nccl", "failed in rank 1");
    fails_once(with_rank_1("kill").json("nccl --hosts localhost"), "verify.nccl", "code 137 while summing 8192 bytes");
}

#[test]
fn a_hung_rank_in_a_session_of_its_own_is_ended() {
    let rig = with_rank_1("hang");
    fails_once(rig.json("nccl --hosts localhost --timeout 10"), "verify.nccl", "did not finish within 10s");
    rig.assert_hung_processes_are_gone();
}

#[test]
fn ranks_that_stay_on_one_node_fail() {
    fails_once(Rig::with_gpus(1).json("nccl --hosts a,b"), "verify.gpu", "needed 2 nodes");
}

fn benchmark(gpus: usize, table: &str) -> Ran {
    let rig = Rig::with_gpus(gpus);
    let program = rig.sandbox.write("bin/all_reduce_perf", format!("#!/bin/sh\ncat <<'END'\n{table}\nEND\n"));
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    rig.json("nccl --nccl-tests")
}

#[test]
fn reads_all_reduce_perf_and_sees_ranks_that_ran_alone() {
    let table = "#  Rank  0 Group  0 Pid 5 on a device  0 [0x34] NVIDIA H100\n\
                 134217728 33554432 float sum -1 95.1 1411.33 0.00 0 0.3 447392 0.00 0\n\
                 # Out of bounds values : 0 OK";
    let ran = benchmark(1, table).exits(0);
    assert_eq!(finding(&ran, "verify.nccl", "all_reduce_perf")["measured"]["algorithm_gb_s"], 1411.33);
    fails_once(benchmark(2, &format!("{table}\n{table}")), "verify.nccl", "each ran alone");
}

#[test]
fn require_nccl_fails_if_nccl_is_not_on_the_library_path_even_though_the_probe_passes() {
    let stand_ins = super::rig::stand_ins().display();
    let rig = Rig::with_gpus(2).with("LD_LIBRARY_PATH", &format!("{stand_ins}/cuda"));
    let rig = rig.with("NCCL_HOME", &format!("{stand_ins}/nccl"));
    // Skip the check on a machine that has its own NCCL on the library path.
    if Ran::of(&mut rig.gpuenv("why nccl")).code == 1 {
        fails_once(rig.json("nccl --require nccl"), "verify.nccl", "libnccl.so.2 is not on the library path");
    }
}
