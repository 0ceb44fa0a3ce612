use std::path::PathBuf;
use std::process::ExitCode;

use super::change::ChangeArgs;
use super::fetching::FetchArgs;
use super::output::{Output, exit_code};
use crate::ops::{self, Context};
use crate::report::store::{self, LockResult};
use crate::stack::Result;

/// Copy every file of gpuenv.lock into a directory, for `install --locked --offline --mirror`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv bundle /media/usb/gpu-stack")]
pub struct Args {
    #[arg(value_name = "DIR")]
    dir: PathBuf,
    /// Use this lock instead of the nearest gpuenv.lock
    #[arg(long, value_name = "FILE")]
    lock_file: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    fetch: FetchArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let dry_run = args.change.dry_run;
    let (plan, changed) = ops::bundle(args.lock_file, &args.dir, &args.fetch.options(), dry_run, context)?;
    let written = LockResult { plan, path: args.dir, changed, dry_run };
    args.output.show(&written, store::written)?;
    Ok(exit_code(written.plan.status, false))
}
