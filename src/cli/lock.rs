use std::process::ExitCode;

use super::Context;
use super::change::ChangeArgs;
use super::fetching::FetchArgs;
use super::output::{Output, exit_code};
use super::request::RequestArgs;
use super::setting::Setting;
use crate::install::Purpose;
use crate::plan::Lock;
use crate::report;
use crate::report::store::Written;
use crate::stack::lookup::exists;
use crate::stack::{ErrorCode, Result};
use crate::store::write_whole;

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
    let mut setting = Setting::read(&args.request, false, context)?;
    setting.require_request()?;
    setting.forget_unnamed_host_copies();
    // Also where it is about to be replaced: a lock of a newer format is refused, never rewritten.
    let earlier = match exists(&setting.lock_path)?.then(|| Lock::read(&setting.lock_path)).transpose() {
        Err(error) if args.request.upgrade && error.code == ErrorCode::BadFile => None,
        other => other?,
    };
    if let Some(earlier) = earlier.as_ref().filter(|_| !args.request.upgrade) {
        setting.history.kept = earlier.picks();
        setting.lock = Some(earlier.clone());
    }
    let dry_run = args.change.dry_run;
    let (mut plan, lock) = args.fetch.with_installer(&setting, context, |installer| {
        let mut plan = installer.settle(
            &setting.planner(),
            setting.pins(),
            if dry_run { Purpose::Preview } else { Purpose::Lock },
        )?;
        let lock = match dry_run || !plan.fits() {
            true => Lock {
                micromamba: earlier.as_ref().and_then(|lock| lock.micromamba.clone()),
                ..Lock::of(&setting.request, &plan, &setting.recipes)
            },
            false => installer.lock(&setting.request, &mut plan)?,
        };
        Ok((plan, lock))
    })?;
    let changed = plan.fits() && earlier.as_ref() != Some(&lock);
    if changed && !dry_run {
        write_whole(&setting.lock_path, lock.text()?.as_bytes())?;
    }
    plan.kind = "lock";
    let written = Written { plan, path: setting.lock_path, changed, dry_run };
    args.output.show(&written, report::store::written)?;
    Ok(exit_code(written.plan.status, false))
}
