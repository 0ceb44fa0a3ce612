//! The scripts in contrib/slurm, under a real Slurm of one node. What they inspect is a tree of files.

use std::fs;

use super::namespace::{Namespace, wait_for};
use super::*;
use crate::support::GPUENV;

const SLURM_CONF: &str = "
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={dir}/munge.socket
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=gpu1 NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=gpu1 Default=YES
";

struct Slurm {
    host: Namespace,
    node: Tree,
}

impl Slurm {
    fn start(hook: &str) -> Self {
        let mut slurm = Self { host: Namespace::new(), node: healthy_node() };
        // Slurm resolves no IPv4 name on a host whose only address is 127.0.0.1.
        slurm.host.ip("address add 127.0.0.2/8 dev lo");
        let sandbox = &slurm.node.sandbox;
        let dir = sandbox.path(".").canonicalize().unwrap().display().to_string();
        Ran::of(sandbox.program("cp").arg("-r").arg(repository("contrib/slurm")).arg("scripts")).exits(0);
        sandbox.write("slurm.conf", format!("{SLURM_CONF}{hook}\n").replace("{dir}", &dir));
        // Nothing here uses control groups, but slurmd would look for them unless it is told which kind.
        sandbox.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n");
        sandbox.write("munge.key", [7; 64]);
        slurm.check_with(&format!("{GPUENV} doctor --root {dir}/root --require gpus=2"));
        let files = ["socket", "key-file", "pid-file", "seed-file"].into_iter().zip(["socket", "key", "pid", "seed"]);
        let files: String = files.map(|(flag, end)| format!(" --{flag}={dir}/munge.{end}")).collect();
        slurm.daemon("munged", &format!("--foreground --force{files}"));
        wait_for("ENCODE_HOST", || slurm.shell("munge -n -S munge.socket | unmunge -S munge.socket").stdout);
        slurm.daemon("slurmctld", "-D");
        slurm.daemon("slurmd", "-D -N gpu1");
        slurm.wait_for_node("State=IDLE ");
        slurm
    }

    fn daemon(&mut self, program: &str, words: &str) {
        let mut daemon = self.host.command(program);
        daemon.args(words.split(' ')).env("SLURM_CONF", self.node.sandbox.path("slurm.conf"));
        self.host.start(&mut daemon, &self.node.sandbox.path(&format!("{program}.log")));
    }

    fn check_with(&self, command: &str) {
        let shipped = fs::read_to_string(repository("contrib/slurm/gpuenv.conf")).unwrap();
        let conf = self.node.sandbox.path("slurm.conf");
        let settings = format!("{shipped}export SLURM_CONF={}\nGPUENV_CHECK=({command})\n", conf.display());
        self.node.sandbox.write("scripts/gpuenv.conf", settings);
    }

    fn shell(&self, line: &str) -> Ran {
        let sandbox = &self.node.sandbox;
        let mut shell = self.host.command("sh");
        Ran::of(shell.args(["-c", line]).current_dir(sandbox.path("")).env("SLURM_CONF", sandbox.path("slurm.conf")))
    }

    #[track_caller]
    fn wait_for_node(&self, text: &str) {
        wait_for(text, || self.shell("scontrol show node gpu1; tail *.log").stdout);
    }

    /// Runs the health check once, with as few variables as Slurm gives it, and returns the node's state after it.
    fn health_check(&self) -> Ran {
        self.shell("env -i SLURMD_NODENAME=gpu1 scripts/gpuenv-healthcheck && scontrol show node gpu1").exits(0)
    }
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn the_health_check_drains_a_broken_node_and_resumes_it_once_it_is_fixed() {
    let slurm = Slurm::start("HealthCheckProgram={dir}/scripts/gpuenv-healthcheck\nHealthCheckInterval=2");
    slurm.node.remove("/dev/nvidiactl");
    slurm.wait_for_node(&format!("Reason=gpuenv: {FAULT}: "));
    slurm.wait_for_node("State=IDLE+DRAIN ");
    slurm.node.device("/dev/nvidiactl");
    slurm.wait_for_node("State=IDLE ");
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn the_health_check_keeps_manual_drains_and_drains_when_gpuenv_gives_no_answer() {
    let slurm = Slurm::start("");
    slurm.shell("scontrol update NodeName=gpu1 State=DRAIN Reason='new fan; ask about gpuenv: later'").exits(0);
    slurm.health_check().stdout_has("State=IDLE+DRAIN").stdout_has("Reason=new fan");
    slurm.node.remove("/dev/nvidiactl");
    slurm.health_check().stdout_has("State=IDLE+DRAIN").stdout_has("Reason=new fan");
    slurm.shell("scontrol update NodeName=gpu1 State=UNDRAIN").exits(0);

    for (command, reason) in [
        ("/nowhere/gpuenv doctor", "could not run (exit 127)"),
        ("true", "could not run (exit 0)"),
        (&format!("{GPUENV} doctor --require speed"), "could not run (exit 3)"),
        ("sh -c 'sleep 30'); GPUENV_TIMEOUT=(1", "hung for 1 s"),
    ] {
        slurm.check_with(command);
        slurm.health_check().stdout_has("State=IDLE+DRAIN").stdout_has(&format!("Reason=gpuenv: the check {reason}"));
    }
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn the_prolog_allows_a_job_despite_a_warning_and_blocks_it_on_a_broken_node() {
    let slurm = Slurm::start("Prolog={dir}/scripts/gpuenv-prolog");
    slurm.node.env("CUDA_VISIBLE_DEVICES", "");
    assert_eq!(slurm.node.raised(), ["gpu.hidden=warn"]);
    slurm.check_with(&format!("{GPUENV} doctor --root {}", slurm.node.path("/").display()));
    let job = format!("srun --label {GPUENV} doctor --json --root root | {GPUENV} fleet --json");
    assert_eq!(crate::fleet::roll_call(&slurm.shell(&job).exits(0).json()), ["node01 warn gpu.hidden"]);

    slurm.node.remove("/dev/nvidiactl");
    slurm.shell("sbatch --wrap 'touch ran'").exits(0);
    slurm.wait_for_node("State=IDLE+DRAIN ");
    wait_for("PENDING", || slurm.shell("squeue --noheader --format %T").stdout);
    slurm.shell("scontrol show node gpu1").stdout_has(&format!("Reason=gpuenv: {FAULT}: "));
    assert!(!slurm.node.sandbox.path("ran").exists());
}
