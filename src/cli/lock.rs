//! `gpuenv lock` and `bundle`, which pin a stack's files and copy them.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::ChangeArgs;
use super::output::Output;
use super::request::{FetchArgs, RequestArgs};
use crate::ops::{self, Context};
use crate::report::store;
use crate::stack::Result;

/// Pick versions and pin the hash of every file in gpuenv.lock
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv lock --cuda 12.9 --nvshmem 3.4 --driver 575 --gpu H100")]
pub struct LockArgs {
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    fetch: FetchArgs,
}

pub fn lock(args: LockArgs, context: &Context) -> Result<ExitCode> {
    let written = ops::lock(&args.request.options(), &args.fetch.options(), args.change.dry_run, context)?;
    args.output.finish(&written, store::written, written.plan.status)
}

/// Copy every file of gpuenv.lock into a directory, for `install --locked --offline --mirror`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv bundle /media/usb/gpu-stack")]
pub struct BundleArgs {
    /// The directory to copy the files into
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

pub fn bundle(args: BundleArgs, context: &Context) -> Result<ExitCode> {
    let written = ops::bundle(args.lock_file, args.dir, &args.fetch.options(), args.change.dry_run, context)?;
    args.output.finish(&written, store::written, written.plan.status)
}
