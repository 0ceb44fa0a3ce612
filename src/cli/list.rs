//! `gpuenv list`.

use std::process::ExitCode;

use super::host::HostArgs;
use super::output::Output;
use crate::ops::{self, Context};
use crate::report;
use crate::stack::Result;

/// Show the environments and every CUDA toolkit on the host, and whether the driver can run each
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv list")]
pub struct Args {
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    args.output.show(&ops::list(context, &args.host.source())?, report::store::listing)?;
    Ok(ExitCode::SUCCESS)
}
