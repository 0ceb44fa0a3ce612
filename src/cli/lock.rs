use std::process::ExitCode;

use super::change::ChangeArgs;
use super::fetching::FetchArgs;
use super::output::{Output, exit_code};
use super::request::RequestArgs;
use crate::ops::{self, Context};
use crate::report::store::{self, LockResult};
use crate::stack::Result;

/// Pick versions and pin the hash of every file in gpuenv.lock
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv lock --cuda 12.9 --nvshmem 3.4 --driver 575 --gpu H100")]
pub struct Args {
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    fetch: FetchArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let dry_run = args.change.dry_run;
    let (plan, path, changed) = ops::lock(&args.request.options(), &args.fetch.options(), dry_run, context)?;
    let written = LockResult { plan, path, changed, dry_run };
    args.output.show(&written, store::written)?;
    Ok(exit_code(written.plan.status, false))
}
