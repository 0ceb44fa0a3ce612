//! The probes `gpu` and `bandwidth`, and `--require`, on stand-in GPUs.

use super::rig::{Rig, fails_once, finding};

/// The host name, the installed software and the versions of the driver and the runtime come from this machine.
const THIS_MACHINE: &[(&str, &str)] = &[
    (r#""host": ".*""#, r#""host": "[HOST]""#),
    (r#""stack": \{[^}]*\}"#, r#""stack": [STACK]"#),
    (r#""runtime_cuda": [^,]*"#, r#""runtime_cuda": [VERSION]"#),
    (r"driver [\d.]+ for", "driver for"),
    (r", runtime [\d.]+", ""),
];

#[test]
fn describes_each_gpu_and_its_peers() {
    let rig = Rig::with_gpus(3);
    rig.text("gpu").exits(0).matches_snapshot_with("verify-gpu", THIS_MACHINE);
    rig.json("gpu").exits(0).matches_snapshot_with("verify-gpu-json", THIS_MACHINE);
}

#[test]
fn a_wrong_result_fails_and_what_needs_the_gpu_is_skipped() {
    let rig = Rig::with_gpus(1).with("FAULT", "corrupt cuLaunchKernel");
    rig.text("bandwidth nccl").exits(1).matches_snapshot("verify-wrong-result");
    assert_eq!(finding(&rig.json("bandwidth nccl"), "verify.nccl", "")["cause"], "verify.gpu");
}

#[test]
fn a_crash_is_a_finding() {
    let ran = Rig::with_gpus(1).with("FAULT", "kill cuLaunchKernel").json("gpu");
    fails_once(ran, "verify.gpu", "ended by signal 9 while running a kernel on GPU 0");
}

#[test]
fn a_hang_is_a_finding_and_leaves_no_process() {
    let rig = Rig::with_gpus(1).with("FAULT", "hang cuInit");
    fails_once(rig.json("gpu --timeout 3"), "verify.gpu", "did not finish within 3s while starting the CUDA driver");
    rig.assert_hung_processes_are_gone();
}

#[test]
fn a_driver_that_does_not_start_is_explained() {
    let ran = Rig::with_gpus(1).with("INIT_ERROR", "803").json("gpu");
    fails_once(ran, "verify.gpu", "error 803").stdout_has("likely cause");
}

#[test]
fn with_no_gpu_probes_are_skipped_unless_required() {
    let rig = Rig::with_gpus(0);
    let ran = rig.json("gpu bandwidth nccl").exits(0);
    assert_eq!((ran.json()["status"].as_str(), ran.ids("skip").len()), (Some("skip"), 3));
    fails_once(rig.json("gpu nccl --require nccl --require gpu"), "verify.gpu", "--require gpus=1 is not met");
    fails_once(rig.json("gpu --require nccl"), "verify.nccl", "--require nccl is not met");
}

#[test]
fn too_few_gpus_fail() {
    Rig::with_gpus(2).json("gpu --require gpus=2").exits(0);
    fails_once(Rig::with_gpus(2).json("gpu --require gpus=8"), "verify.gpu", "only 2 GPUs passed");
}

#[test]
fn measures_copies_and_fails_below_the_minimum_bandwidth() {
    let ran = Rig::with_gpus(2)
        .json("bandwidth --min-bandwidth 1e6")
        .exits(1)
        .stdout_has("--min-bandwidth 1000000 is not met");
    let measured = &finding(&ran, "verify.bandwidth", "GPU 1")["measured"];
    for name in ["host_to_device_gb_s", "device_to_host_gb_s", "device_to_device_gb_s", "to_gpu_0_gb_s"] {
        assert!(measured[name].as_f64().unwrap() > 0.0, "{name} in {measured}");
    }
}

#[test]
fn a_changed_byte_in_a_copy_fails() {
    let ran = Rig::with_gpus(1).with("FAULT", "corrupt cuMemcpyAsync").json("bandwidth");
    fails_once(ran, "verify.bandwidth", "data came back changed from the GPU: byte 134217728");
}

#[test]
fn copies_reach_more_peers_than_cuda_allows_at_a_time() {
    let ran = Rig::with_gpus(10).with("HUB", "1").json("bandwidth").exits(0);
    let measured = &finding(&ran, "verify.bandwidth", "GPU 0")["measured"];
    assert!((1..10).all(|peer| measured[format!("to_gpu_{peer}_gb_s")].is_f64()), "{measured}");
}
