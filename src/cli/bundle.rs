use std::path::PathBuf;
use std::process::ExitCode;

use super::Context;
use super::change::ChangeArgs;
use super::fetching::FetchArgs;
use super::output::{Output, exit_code};
use super::request::RequestArgs;
use super::setting::{Setting, read_lock};
use crate::report;
use crate::report::store::Written;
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
    let lock_path = RequestArgs::lock_to_follow(args.lock_file)?;
    let (lock, dry_run) = (read_lock(&lock_path)?, args.change.dry_run);
    let setting = Setting::of_lock(lock.clone(), lock_path, context)?;
    let mut plan = setting.planner().files_of(&lock)?;
    let changed = args
        .fetch
        .with_installer(&setting, context, |installer| installer.bundle(&lock, &mut plan, &args.dir, dry_run))?;
    plan.kind = "bundle";
    let written = Written { plan, path: args.dir, changed, dry_run };
    args.output.show(&written, report::store::written)?;
    Ok(exit_code(written.plan.status, false))
}
