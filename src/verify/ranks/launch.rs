//! Starts a probe's ranks with Open MPI's mpirun, MPICH's mpirun or srun, and hides the differences between them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use tracing::debug;

use super::results::JobResult;
use crate::process::{self, spell};
use crate::verify::child::RankEnv;
use crate::verify::failure::{self, ProbeResult};
use crate::verify::{Launcher, Probe, Session};

/// Prefixes of the variables from which a launcher learns the nodes of a batch job.
const ALLOCATION: [&str; 4] = ["SLURM_", "PBS_", "LSB_", "PE_HOSTFILE"];
/// Prefixes of the variables that make a process act as a rank. gpuenv inherits them when srun starts it.
const OUTER_JOB: [&str; 4] = ["PMI_", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_"];
// Prefixes of the variables to pass with `-x`, because Open MPI forwards no others to remote ranks.
const FORWARDED_PATHS: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "OPAL_", "CUDA_HOME"];
const FORWARDED_SETTINGS: [&str; 7] =
    ["NCCL_", "NVSHMEM_", "UCX_", "FI_", "CUDA_DEVICE_ORDER", "GPUENV_PROBE_", "RDMAV_"];
const JOB_MARK: &str = "GPUENV_PROBE_JOB";
/// Tells a compiled probe how long it may live. `programs/rank.h` reads it.
const LIFETIME: &str = "GPUENV_PROBE_SECONDS";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LauncherKind {
    OpenMpi,
    Hydra,
    Slurm,
}

pub struct Job<'a> {
    pub session: &'a Session<'a>,
    launcher: PathBuf,
    pub kind: LauncherKind,
}

/// Whether ranks may run on other nodes. Without a launch flag they stay on this node, even in a Slurm allocation.
pub fn is_multi_node(session: &Session) -> bool {
    let launch = &session.options.launch;
    !launch.hosts.is_empty()
        || launch.launcher == Some(Launcher::Srun)
        || ((launch.np.is_some() || launch.launcher.is_some()) && allocated_nodes(session) > 1)
}

fn allocated_nodes(session: &Session) -> usize {
    session.variables.get("SLURM_JOB_NUM_NODES").and_then(|count| count.parse().ok()).unwrap_or(1).max(1)
}

impl<'a> Job<'a> {
    /// The error says why no ranks can be started.
    pub fn new(session: &'a Session<'a>) -> Result<Self, String> {
        if session.options.launch.launcher == Some(Launcher::Srun) {
            let launcher = session.on_path("srun").ok_or("there is no srun on PATH")?;
            return Ok(Self { session, launcher, kind: LauncherKind::Slurm });
        }
        let launcher = session.tool("mpirun", session.mpi()).ok_or("there is no mpirun to start ranks with")?;
        // Ask mpirun itself, because it may belong to another MPI than the library. The probe must catch that mistake.
        let version = process::run(session.command(&launcher).arg("--version"), session.options.timeout);
        let is_open_mpi = version.is_ok_and(|said| said.stdout.contains("Open") || said.stdout.contains("PRRTE"));
        debug!(is_open_mpi, "ranks will be started by {}", launcher.display());
        Ok(Self { session, launcher, kind: if is_open_mpi { LauncherKind::OpenMpi } else { LauncherKind::Hydra } })
    }

    pub fn nodes(&self) -> usize {
        match self.session.options.launch.hosts.len() {
            0 if is_multi_node(self.session) => allocated_nodes(self.session),
            named => named.max(1),
        }
    }

    /// The value of `--np`, or else one rank for each node and at least two.
    pub fn ring_size(&self) -> usize {
        self.session.options.launch.np.unwrap_or(self.nodes().max(2))
    }

    pub fn rank_env(&self) -> RankEnv {
        let names = match self.kind {
            LauncherKind::OpenMpi => ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
            LauncherKind::Hydra => ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
            LauncherKind::Slurm => ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"],
        };
        RankEnv { variables: Some(names.map(str::to_owned)), lifetime: Some(self.lifetime()) }
    }

    fn lifetime(&self) -> Duration {
        self.session.options.timeout.saturating_add(Duration::from_secs(10))
    }

    /// Starts `size` ranks, each with the program, arguments and added variables of `rank`.
    pub fn run(&self, probe: Probe, size: usize, rank: &Command) -> ProbeResult<JobResult<'a>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let reaper = JobReaper { mark: format!("{}-{}", std::process::id(), now.as_nanos()) };
        let mut command = self.session.command(&self.launcher);
        command.envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?)))).env(JOB_MARK, &reaper.mark);
        command.env(LIFETIME, self.lifetime().as_secs().min(u32::MAX.into()).to_string());
        self.confine(&mut command);
        let nodes = self.nodes().min(size);
        match self.kind {
            LauncherKind::OpenMpi => self.open_mpi_flags(&mut command, size),
            LauncherKind::Hydra => self.hydra_flags(&mut command, size),
            LauncherKind::Slurm => self.slurm_flags(&mut command, size, nodes),
        }
        let output = failure::run(self.session, probe, command.arg(rank.get_program()).args(rank.get_args()))?;
        Ok(JobResult { size, nodes, command: Some(spell(&command)), ..JobResult::new(self.session, probe, output) })
    }

    /// Removes the variables that would tie the ranks to an outer job, or spread a single-node test over an allocation.
    fn confine(&self, command: &mut Command) {
        let spread = is_multi_node(self.session);
        let hidden = OUTER_JOB.iter().chain(if spread { &[] } else { &ALLOCATION[..] });
        for name in self.session.variables.keys().filter(|name| hidden.clone().any(|start| name.starts_with(start))) {
            command.env_remove(name);
        }
        if spread {
            // Other nodes may lack the working directory, and gpuenv's own job step may hold the allocation's cores.
            command.current_dir("/").env("SLURM_OVERLAP", "1");
        }
    }

    fn hosts(&self, most: usize) -> Option<String> {
        let hosts = &self.session.options.launch.hosts;
        (!hosts.is_empty() && most > 0).then(|| hosts.iter().take(most).join(","))
    }

    fn open_mpi_flags(&self, command: &mut Command, size: usize) {
        command.args(["-np", &size.to_string(), "--oversubscribe", "--bind-to", "none"]);
        command.args(rustix::process::geteuid().is_root().then_some("--allow-run-as-root"));
        if !is_multi_node(self.session) {
            return;
        }
        command.args(["--map-by", "node"]).args(self.hosts(size).iter().flat_map(|hosts| ["--host", hosts]));
        let set = command.get_envs().filter_map(|(name, value)| value.and(name.to_str()));
        let prefixes = [&FORWARDED_PATHS[..], &FORWARDED_SETTINGS].concat();
        let forwarded = set.filter(|name| prefixes.iter().any(|start| name.starts_with(start)));
        let forwarded = forwarded.map(str::to_owned).collect_vec();
        command.args(forwarded.iter().flat_map(|name| ["-x", name]));
    }

    fn hydra_flags(&self, command: &mut Command, size: usize) {
        command.args(["-n", &size.to_string()]);
        if is_multi_node(self.session) {
            command.args(["-ppn", "1"]).args(self.hosts(size).iter().flat_map(|hosts| ["-hosts", hosts]));
        }
    }

    fn slurm_flags(&self, command: &mut Command, size: usize, nodes: usize) {
        // The allocation's own number of tasks per node would override the count requested here.
        command.env_remove("SLURM_NTASKS_PER_NODE");
        command.args([format!("--ntasks={size}"), format!("--nodes={nodes}")]);
        command.args(["--distribution=cyclic", "--overcommit", "--kill-on-bad-exit=1", "--export=ALL"]);
        command.args(self.hosts(size).map(|hosts| format!("--nodelist={hosts}")));
    }
}

/// Marks one job's processes through [`JOB_MARK`], and when dropped kills those still running on this node. Launchers
/// give ranks their own process groups, so killing the launcher's group can leave them running.
struct JobReaper {
    mark: String,
}

impl Drop for JobReaper {
    fn drop(&mut self) {
        let entry = format!("{JOB_MARK}={}", self.mark);
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = process.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else {
                continue;
            };
            let environment = fs::read(process.path().join("environ")).unwrap_or_default();
            if environment.split(|byte| *byte == 0).any(|variable| variable == entry.as_bytes()) {
                // This fails only if the process has just exited.
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
}
