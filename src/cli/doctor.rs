//! `gpuenv doctor`.

use std::process::ExitCode;

use super::host::{ExamineArgs, HostArgs};
use super::monitoring::MonitoredOutput;
use crate::ops::{self, Context};
use crate::report;
use crate::stack::{Demand, Result};

/// Inspect this node and name what is wrong
///
/// It changes nothing, and needs neither root nor a network. It exits 1 if a check fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuenv doctor --require gpus=8 --require rdma\n  gpuenv doctor --pid 4242")]
#[command(mut_arg("pid", |pid| pid.conflicts_with("snapshot")))]
pub struct Args {
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    examine: ExamineArgs,
    /// Fail unless the node has this: gpu, gpus=8, rdma, rdma-ports=8, gpudirect, or a version such as nccl>=2.19
    #[arg(long, value_name = "WHAT")]
    require: Vec<Demand>,
    /// List every check, also those that passed
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    output: MonitoredOutput,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let report = ops::doctor(context, &args.host.source(), args.examine.options(), &args.require, &args.output.ignore)?;
    args.output.finish(report, |report| report::findings::overview(report, args.verbose))
}
