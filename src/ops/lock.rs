//! `gpuenv lock`, which pins a plan's files in the lock, and `gpuenv bundle`, which copies those files to a directory.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::context::Context;
use super::plan::{FetchOptions, PlanInputs};
use super::plan_options::{PlanOptions, find_lock};
use crate::install::ResolveMode;
use crate::plan::{Lock, Plan, Target};
use crate::recipe::Source;
use crate::stack::lookup::exists;
use crate::stack::{ErrorCode, Result};
use crate::store::write_whole;

/// What `lock` and `bundle` print.
#[derive(Serialize, JsonSchema)]
pub struct LockResult {
    #[serde(flatten)]
    pub plan: Plan,
    /// The lock file, or the bundle's directory.
    pub path: PathBuf,
    pub changed: bool,
    pub dry_run: bool,
}

pub fn lock(options: &PlanOptions, fetch: &FetchOptions, dry_run: bool, context: &Context) -> Result<LockResult> {
    let mut inputs = PlanInputs::read(options, context)?;
    inputs.require_request()?;
    // A lock should work on any host, so it takes a host's copy only if `--from` names the host.
    let from = &inputs.request.from;
    inputs.target.installs.retain(|one| from.named(one.component).is_some_and(|named| named.contains(&Source::Host)));
    // Read the earlier lock even for an upgrade, so that a lock of a newer format is refused and never overwritten.
    let earlier = match exists(&inputs.lock_path)?.then(|| Lock::read(&inputs.lock_path)).transpose() {
        Err(error) if options.upgrade && error.code == ErrorCode::BadFile => None,
        other => other?,
    };
    if let Some(earlier) = earlier.as_ref().filter(|_| !options.upgrade) {
        inputs.history.kept = earlier.picks();
        inputs.lock = Some(earlier.clone());
    }
    let mode = if dry_run { ResolveMode::Preview } else { ResolveMode::Lock };
    let (plan, lock) = inputs.with_installer(fetch, context, |installer| {
        let mut plan = inputs.resolve(installer, mode)?;
        let micromamba = earlier.as_ref().and_then(|lock| lock.micromamba.clone());
        let lock = match dry_run || !plan.fits() {
            true => Lock { micromamba, ..Lock::of(&inputs.request, &plan, &inputs.recipes) },
            false => installer.lock(&inputs.request, &mut plan)?,
        };
        Ok((plan, lock))
    })?;
    let changed = plan.fits() && earlier.as_ref() != Some(&lock);
    if changed && !dry_run {
        write_whole(&inputs.lock_path, lock.text()?.as_bytes())?;
    }
    Ok(LockResult { plan: Plan { kind: "lock", ..plan }, path: inputs.lock_path, changed, dry_run })
}

/// Fetches the files for the lock's own machine, whatever this one is, into the directory `path`.
pub fn bundle(
    lock_file: Option<PathBuf>,
    path: PathBuf,
    fetch: &FetchOptions,
    dry_run: bool,
    context: &Context,
) -> Result<LockResult> {
    let lock = find_lock(lock_file)?;
    let (recipes, matrix, target) = (context.recipes()?, context.matrix()?, Target::of_spec(&lock.target));
    let (request, pinned) = (lock.request.clone(), Some(lock.clone()));
    let inputs = PlanInputs { recipes, matrix, target, request, lock: pinned, ..PlanInputs::default() };
    let mut plan = Plan { kind: "bundle", target: lock.target.clone(), ..inputs.planner().files_of(&lock)? };
    let changed =
        inputs.with_installer(fetch, context, |installer| installer.bundle(&lock, &mut plan, &path, dry_run))?;
    Ok(LockResult { plan, path, changed, dry_run })
}
