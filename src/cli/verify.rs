//! `gpuenv verify`, and the hidden `gpuenv probe` that it runs as a child, so that a crash or hang fails one probe only.

use std::process::ExitCode;
use std::time::Duration;

use itertools::Itertools;

use super::flags::{timeout, usage_error};
use super::output::MonitoredOutput;
use crate::ops::{self, Context, note};
use crate::report;
use crate::stack::{Demand, Result};
use crate::store::EnvName;
use crate::verify::{self, Launch, Launcher, Options, Probe};

/// Move real data over the GPUs and the network, and check what arrives
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuenv verify
  gpuenv verify --env dev --require gpus=8
  gpuenv verify python --require torch
  gpuenv verify nccl --hosts node01,node02 --min-bandwidth 150")]
pub struct VerifyArgs {
    /// Which of gpu, bandwidth, compile, rdma, gpudirect, mpi, nccl, nvshmem and python to run [default: all]
    #[arg(value_name = "PROBE", value_delimiter = ',')]
    probes: Vec<Probe>,
    /// Test this gpuenv environment instead of what is active
    #[arg(long, value_name = "ENV")]
    env: Option<EnvName>,
    /// Fail unless this is shown to work: gpu, gpus=8, rdma, rdma-ports=8, gpudirect, mpi, nvshmem, nccl>=2.19, torch
    #[arg(long, value_name = "WHAT")]
    require: Vec<Demand>,
    /// Give up on a probe or a compiler after this long: seconds, or a time such as 5m [default: 120]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// How many ranks mpi, nccl and nvshmem run, on all nodes together
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    np: Option<u16>,
    /// Run the ranks on these nodes, which must share gpuenv's store
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = host_name)]
    hosts: Vec<String>,
    /// What starts the ranks: mpirun or srun [default: mpirun]
    #[arg(long, value_name = "NAME")]
    launcher: Option<Launcher>,
    /// Fail below this many gigabytes a second: NCCL's bus bandwidth, or the figure of each probe that is named
    #[arg(long, value_name = "GB/S", value_parser = rate)]
    min_bandwidth: Option<f64>,
    /// After the nccl probe, run nccl-tests' all_reduce_perf too
    #[arg(long)]
    nccl_tests: bool,
    #[command(flatten)]
    output: MonitoredOutput,
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.trim().to_ascii_lowercase();
    // The unit must be exactly GB/s, because Gb/s would mean gigabits.
    let number = if text.trim().ends_with("GB/s") { rate.trim_end_matches("gb/s").trim() } else { &rate };
    let rate = number.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or_else(|| "give a number of gigabytes a second above zero, such as 150".to_owned())
}

fn host_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.starts_with('-') || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err("give plain host names with commas between them; --np sets the number of ranks, and \
                    `scontrol show hostnames` spells out a range"
            .to_owned());
    }
    Ok(name.to_owned())
}

impl VerifyArgs {
    fn options(&self) -> Result<Options> {
        let hosts: Vec<String> = self.hosts.iter().filter(|host| !host.is_empty()).unique().cloned().collect();
        if hosts.is_empty() && !self.hosts.is_empty() {
            return Err(usage_error("--hosts names no host", "leave it out to test this node"));
        }
        if let Some(np) = self.np.filter(|np| usize::from(*np) < hosts.len()) {
            let message = format!("--np {np} would leave some of the {} hosts untested", hosts.len());
            return Err(usage_error(message, "--np counts the ranks on all nodes together"));
        }
        let asked = Options::requiring(self.probes.clone(), &self.require);
        let options = Options {
            timeout: self.timeout.unwrap_or(Options::TIMEOUT),
            launch: Launch { np: self.np.map(usize::from), hosts, launcher: self.launcher },
            min_bandwidth: self.min_bandwidth,
            nccl_tests: self.nccl_tests || asked.nccl_tests,
            ..asked
        };
        let launches = self.np.is_some() || !self.hosts.is_empty() || self.launcher.is_some();
        let has_ranks = [Probe::Mpi, Probe::Nccl, Probe::Nvshmem].iter().any(|probe| options.asks(*probe));
        let (flag, probes) = if launches && !has_ranks {
            ("--np, --hosts or --launcher", "mpi, nccl or nvshmem")
        } else if self.nccl_tests && !options.asks(Probe::Nccl) {
            ("--nccl-tests", "nccl")
        } else if self.min_bandwidth.is_some() && options.held_to_bandwidth().is_empty() {
            ("--min-bandwidth", "bandwidth, mpi, nccl or nvshmem")
        } else {
            return Ok(options);
        };
        Err(usage_error(format!("{flag} would do nothing for these probes"), format!("add {probes}")))
    }
}

pub fn verify(args: VerifyArgs, context: &Context) -> Result<ExitCode> {
    let report = ops::verify(context, args.env.as_ref(), &args.options()?)?;
    args.output.finish(report, report::findings::text)
}

/// The child process of one of `verify`'s probes
#[derive(clap::Args)]
pub struct ProbeArgs {
    probe: Probe,
    /// What to do, as JSON
    request: String,
}

pub fn probe(args: ProbeArgs) -> ExitCode {
    let served = verify::serve(args.probe, &args.request).inspect_err(|fault| note(&fault.to_string()));
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
