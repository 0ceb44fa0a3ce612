//! The probes `compile` and `nvshmem` with real packages and no GPU.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::rig::{fails_once, finding, stand_ins};
use crate::support::real::{DEV, OLD};
use crate::support::{GPUENV, Ran, Sandbox};

#[test]
#[ignore = "needs pip and micromamba"]
fn with_no_gpu_the_whole_stack_builds_and_mpi_runs() {
    for stack in [DEV, OLD] {
        let mut command = Sandbox::new().real(stack, &["verify", "--env", stack.0, "--json"]);
        let ran = Ran::of(command.current_dir("/").env("CUDA_VISIBLE_DEVICES", "")).exits(0);
        let compile = finding(&ran, "verify.compile", "");
        assert_eq!((&compile["status"], &compile["details"]["ran"]), (&json!("ok"), &json!(false)));
        assert_eq!(compile["details"]["linked"].as_array().unwrap().len(), 4, "{compile}");
        assert_eq!(finding(&ran, "verify.mpi", "")["status"], "ok");
        for id in ["verify.bandwidth", "verify.nccl", "verify.nvshmem"] {
            assert_eq!(finding(&ran, id, "")["status"], "skip");
        }
    }
}

/// `verify` in the active environment, after a line of shell has changed it.
fn verify_after(sandbox: &Sandbox, change: &str, probes: &str) -> Ran {
    let script = format!("{change}; exec \"$0\" verify {probes} --json");
    Ran::of(&mut sandbox.real(DEV, &["run", "--env", DEV.0, "--", "sh", "-c", &script, GPUENV]))
}

#[test]
#[ignore = "needs pip and micromamba"]
fn a_stack_that_does_not_build_is_one_failure() {
    let sandbox = Sandbox::new();
    let ran = verify_after(&sandbox, "export CUDA_VISIBLE_DEVICES=; unset CPATH", "compile nvshmem");
    let ran = fails_once(ran, "verify.compile", "No such file or directory");
    assert_eq!(finding(&ran, "verify.nvshmem", "")["cause"], "verify.compile");
}

#[test]
#[ignore = "needs pip and micromamba"]
fn two_lone_pes_are_a_failure_and_the_program_is_built_once() {
    let sandbox = Sandbox::new();
    let change = format!("export PATH=$PWD/bin:$PATH LD_LIBRARY_PATH={}/cuda:$LD_LIBRARY_PATH", stand_ins().display());
    let answering = |first: &str, second: &str| {
        let script = format!(
            "#!/bin/sh\n[ $1 = --version ] || stat -c '%n %i' \"$3\" >>programs\n\
             echo 'gpuenv-rank {first} a ok mapped'; echo 'gpuenv-rank {second} a ok mapped'\n"
        );
        fs::set_permissions(sandbox.write("bin/mpirun", script), fs::Permissions::from_mode(0o755)).unwrap();
        verify_after(&sandbox, &change, "nvshmem")
    };
    fails_once(answering("0 1", "0 1"), "verify.nvshmem", "PE 0 of 1, PE 0 of 1");
    fails_once(answering("0 2", "0 2"), "verify.nvshmem", "no answer from rank 1");
    answering("1 2", "0 2").exits(0).stdout_has("PE 0 of 2, PE 1 of 2");
    let programs = fs::read_to_string(sandbox.path("programs")).unwrap();
    assert_eq!(programs, format!("{}\n", programs.lines().next().unwrap()).repeat(3));
}
