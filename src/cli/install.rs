use std::process::ExitCode;

use super::change::ChangeArgs;
use super::fetching::FetchArgs;
use super::output::exit_code;
use super::plan;
use crate::ops::{self, Context, InstallOptions, Verification, note};
use crate::report;
use crate::stack::{Demand, Result};
use crate::verify::Probe;

/// Plan a stack, install it with no root, verify it, and make it the environment's
///
/// The request states the whole environment: what is no longer asked for is dropped.
#[derive(clap::Args)]
#[group(id = "install")]
#[command(after_help = "Example:\n  gpuenv install --cuda 13.0 --nccl 2.28 --nvshmem 3.4 --openmpi 4.1 --name dev")]
pub struct Args {
    /// Do not run the probes
    #[arg(long, conflicts_with = "VerifyArgs")]
    no_verify: bool,
    /// Replace the environment even with a stack that fails its verification
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    plan: plan::Args,
    #[command(flatten)]
    fetch: FetchArgs,
    #[command(flatten)]
    verify: VerifyArgs,
}

#[derive(clap::Args)]
#[group(conflicts_with = "system")]
#[command(next_help_heading = "What the stack must pass, as for `gpuenv verify`")]
struct VerifyArgs {
    /// The probes to run [default: gpu,compile,mpi,nccl,nvshmem]
    #[arg(long, value_name = "PROBE,...", value_delimiter = ',')]
    probes: Vec<Probe>,
    /// Fail unless it is shown to work: gpu, gpus=8, rdma, rdma-ports=8, gpudirect, mpi, nvshmem, nccl>=2.19
    #[arg(long, value_name = "WHAT")]
    require: Vec<Demand>,
    /// Show this finding as info, so that it cannot warn or fail
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,
    /// Fail on a probe's warning too, and where no probe could run
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let ((plan, system, output), VerifyArgs { probes, require, ignore, strict }) = (args.plan.parts(), args.verify);
    let verify = (!args.no_verify).then_some(Verification { probes, require, ignore, strict });
    let options =
        InstallOptions { plan, fetch: args.fetch.options(), change: args.change.options(), verify, force: args.force };
    let status = if let Some(flags) = system {
        let installed =
            ops::install_system(options, flags, |plan| note(report::system::text(plan).trim_end()), context)?;
        output.show(&installed, report::system::installed).map(|()| installed.plan.status)
    } else {
        let installed = ops::install(&options, context)?;
        output.show(&installed, report::plan::installed).map(|()| installed.plan.status)
    };
    Ok(exit_code(status?, false))
}
