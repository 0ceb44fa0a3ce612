//! The probe `mpi` with real Open MPI and MPICH.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::rig::{Rig, fails_once, finding, stand_ins};
use crate::support::{GPUENV, Ran, repository};

const OPEN_MPI_4: &str = "--openmpi=4.1";
const OPEN_MPI_5: &str = "--openmpi=5.0";
const MPICH: &str = "--mpich=4.3";

/// Installs this MPI as the environment `mpi`.
fn installed(mpi: &str) -> Rig {
    let rig = Rig::real().with("CUDA_VISIBLE_DEVICES", "");
    rig.sandbox.run(&["install", mpi, "--from", "pip", "--name", "mpi", "--no-verify", "--yes"]).exits(0);
    rig
}

fn passes_and_fails(mpi: &str) {
    let rig = installed(mpi);
    let ran = rig.json("--env mpi --np 3 --require mpi").exits(0).stdout_has("the environment mpi has no NCCL");
    let passed = finding(&ran, "verify.mpi", "");
    assert_eq!(passed["details"]["ranks"], 3);
    assert_ne!(passed["details"]["transports"], json!([]));
    fails_once(rig.json("mpi --env mpi --min-bandwidth 1e6"), "verify.mpi", "--min-bandwidth");

    let rig = rig.with_fault_in_rank_1("corrupt MPI_Sendrecv");
    fails_once(rig.json("mpi --env mpi"), "verify.mpi", "wrong data: word 1177").stdout_has("failed in rank 1");
    let rig = rig.with_fault_in_rank_1("kill MPI_Sendrecv");
    fails_once(rig.json("mpi --env mpi"), "verify.mpi", "while passing a message");
    let rig = rig.with_fault_in_rank_1("hang MPI_Sendrecv");
    fails_once(rig.json("mpi --env mpi --timeout 8"), "verify.mpi", "did not finish within 8s");
    rig.assert_hung_processes_are_gone();
}

/// Runs the probe across two nodes. Both are this machine, in a private network namespace with stand-in GPUs.
fn crosses_nodes(mpi: &str) -> Ran {
    let rig = installed(mpi);
    std::fs::create_dir(rig.sandbox.path("bin")).unwrap();
    symlink(repository("tests/cli/verify/parts/ssh.sh"), rig.sandbox.path("bin/ssh")).unwrap();
    let network = "ip link set lo up && ip link add near type veth peer name far && ip address add 10.9.0.1/24 dev near \
                   && ip link set near up && ip link set far up && exec \"$@\"";
    let mut command = rig.sandbox.program("unshare");
    command.args([
        "--net",
        "sh",
        "-c",
        network,
        "sh",
        GPUENV,
        "verify",
        "mpi",
        "nccl",
        "--hosts",
        "node-a,node-b",
        "--json",
    ]);
    let variables = rig.sandbox.run(&["run", "--env", "mpi", "--", "env", "-0"]).exits(0).stdout;
    let variables: Vec<(&str, &str)> = variables.split('\0').filter_map(|entry| entry.split_once('=')).collect();
    let value = |name| variables.iter().find(|(key, _)| *key == name).unwrap().1;
    command.envs(variables.iter().copied()).env("PATH", format!("{}:{}", rig.text_path("bin"), value("PATH")));
    command.env("LD_LIBRARY_PATH", format!("{0}/cuda:{0}/nccl:{1}", stand_ins().display(), value("LD_LIBRARY_PATH")));
    command.env("NODES", rig.sandbox.path("nodes")).env("NCCL_MEETING", rig.sandbox.path("meeting"));
    let ran = Ran::of(command.env("NCCL_VIA", "NET/Socket/0")).exits(0);
    for id in ["verify.mpi", "verify.nccl"] {
        assert_eq!(finding(&ran, id, "")["details"]["nodes"], 2);
    }
    ran
}

#[test]
#[ignore = "needs pip"]
fn open_mpi_4_passes_and_each_fault_fails() {
    passes_and_fails(OPEN_MPI_4);
}

#[test]
#[ignore = "needs pip"]
fn open_mpi_5_passes_and_each_fault_fails() {
    passes_and_fails(OPEN_MPI_5);
}

#[test]
#[ignore = "needs pip"]
fn mpich_passes_and_each_fault_fails() {
    passes_and_fails(MPICH);
}

#[test]
#[ignore = "needs pip, root and iproute2"]
fn ranks_cross_nodes_and_name_the_transport() {
    for open_mpi in [OPEN_MPI_4, OPEN_MPI_5] {
        let ran = crosses_nodes(open_mpi);
        assert_eq!(finding(&ran, "verify.mpi", "")["details"]["transports"], json!(["tcp"]));
    }
    crosses_nodes(MPICH);
}

#[test]
#[ignore = "needs pip"]
fn stays_on_this_node_inside_an_allocation_and_on_one_core() {
    let rig = installed(OPEN_MPI_4);
    let mut command = rig.sandbox.program("taskset");
    command.args(["-c", "0", GPUENV, "verify", "mpi", "--env", "mpi", "--require", "mpi"]);
    let job = [
        ("JOBID", "7"),
        ("JOB_ID", "7"),
        ("JOB_NUM_NODES", "2"),
        ("NODELIST", "far[1-2]"),
        ("TASKS_PER_NODE", "1(x2)"),
    ];
    Ran::of(command.envs(job.map(|(name, value)| (format!("SLURM_{name}"), value))))
        .exits(0)
        .stdout_has("around 2 ranks over");
}

#[test]
#[ignore = "needs pip"]
fn the_launcher_of_another_mpi_fails() {
    let (library, launcher) = (installed(MPICH), installed(OPEN_MPI_4));
    let script = "mkdir bin && printf '#!/bin/sh\\nGPUENV_HOME=%s exec %s run --env mpi -- mpirun \"$@\"\\n' \"$1\" \"$0\" \
                  >bin/mpirun && chmod +x bin/mpirun && PATH=$PWD/bin:$PATH exec \"$0\" verify mpi --json";
    let ran =
        library.sandbox.run(&["run", "--env", "mpi", "--", "sh", "-c", script, GPUENV, &launcher.text_path("store")]);
    fails_once(ran, "verify.mpi", "launcher not compatible");
}

#[test]
#[ignore = "needs pip"]
fn a_package_that_lost_its_files_fails_though_the_probe_is_cached() {
    let rig = installed(OPEN_MPI_4);
    rig.json("mpi --env mpi").exits(0);
    rig.sandbox.run(&["run", "--env", "mpi", "--", "sh", "-c", "rm \"$MPI_HOME\"/include/mpi.h"]).exits(0);
    assert_eq!(rig.json("mpi --env mpi").exits(1).stdout_has("mpi.h").ids("fail"), ["use.stale"]);
}

#[test]
#[ignore = "needs pip, and a machine with no NVIDIA driver"]
fn an_mpi_that_links_the_driver_is_skipped_where_there_is_none() {
    let flags = format!("-Wl,--no-as-needed {}/cuda/libcuda.so.1", stand_ins().display());
    let ran = installed(OPEN_MPI_4).with("OMPI_CPPFLAGS", &flags).json("mpi --env mpi");
    assert_eq!(ran.exits(0).stdout_has("needs the NVIDIA driver").ids("skip"), ["verify.mpi"]);
}
