//! The probes on a real GPU, with the host's own CUDA, NCCL, NVSHMEM and Open MPI.

use super::rig::{Rig, fails_once, finding};

#[test]
#[ignore = "needs a GPU with CUDA, NCCL, NVSHMEM and Open MPI"]
fn the_hosts_stack_passes() {
    let rig = Rig::real();
    let ran = rig.json("--require gpu --require cuda --require mpi --require nccl --require nvshmem").exits(0);
    assert_eq!(finding(&ran, "verify.compile", "")["details"]["ran"], true);
    assert!(finding(&ran, "verify.bandwidth", "GPU 0")["measured"]["host_to_device_gb_s"].as_f64().unwrap() > 1.0);
    rig.text("nvshmem").exits(0).stdout_has("PE 0 of 2").stdout_has("PE 1 of 2");
    rig.text("mpi nccl nvshmem --hosts localhost --require nccl --require nvshmem").exits(0);
}

#[test]
#[ignore = "needs a GPU with CUDA, NVSHMEM and Open MPI"]
fn nvshmem_fails_on_lone_pes_wrong_data_a_death_and_a_hang() {
    let lone = Rig::real().with("NVSHMEM_BOOTSTRAP", "PMI");
    fails_once(lone.json("nvshmem"), "verify.nvshmem", "PE 0 of 1, PE 0 of 1");
    let store = lone.text_path("store");
    let with_fault_in_rank_1 =
        |fault| Rig::real().with("GPUENV_HOME", &store).with_fault_in_rank_1(&format!("{fault} nvshmem_barrier_all"));
    fails_once(with_fault_in_rank_1("corrupt").json("nvshmem"), "verify.nvshmem", "wrong data: word 0");
    fails_once(with_fault_in_rank_1("kill").json("nvshmem"), "verify.nvshmem", "no answer from rank");
    let hung = with_fault_in_rank_1("hang");
    fails_once(hung.json("nvshmem --timeout 15"), "verify.nvshmem", "did not finish within 15s");
    hung.assert_hung_processes_are_gone();
}

#[test]
#[ignore = "needs a GPU"]
fn a_hidden_gpu_is_skipped() {
    let ran = Rig::real().with("CUDA_VISIBLE_DEVICES", "").json("gpu bandwidth").exits(0).stdout_has("hides every GPU");
    assert_eq!(ran.ids("skip"), ["verify.gpu", "verify.bandwidth"]);
}

#[test]
#[ignore = "needs a GPU, and PyTorch, JAX, CuPy and mpi4py in the active Python"]
fn the_frameworks_pass_and_their_real_errors_are_explained() {
    let ran = Rig::real().json("python --require torch --require cupy --require mpi4py").exits(0);
    for framework in ["torch", "jax", "cupy"] {
        let finding = finding(&ran, "verify.python", framework);
        assert!(finding["details"]["gpus"].as_u64() >= Some(1), "{finding}");
        assert!(finding["summary"].as_str().unwrap().contains("an all-reduce on"), "{finding}");
    }
    let no_network = Rig::real().with("NCCL_NET", "nosuch").json("gpu --require torch");
    fails_once(no_network, "verify.python", "while summing with NCCL on GPU").stdout_has("likely cause");
    let hidden = Rig::real().with("CUDA_VISIBLE_DEVICES", "").json("python").exits(0);
    assert_eq!(hidden.json()["status"], "skip");
}
