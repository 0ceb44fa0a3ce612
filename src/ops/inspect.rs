//! `gpuenv doctor`, `snapshot`, `why` and `fleet`: the commands that inspect hosts and change nothing.

use std::path::{Path, PathBuf};
use std::thread;

use super::context::Context;
use super::host::{ExamineOptions, HostSource, in_time, open_root};
use super::plan_options::find_lock;
use super::remedy::add_commands;
use crate::doctor;
use crate::fleet::{Fleet, FleetOptions, merge};
use crate::host::software::{self, Explanation};
use crate::host::{self, Facts};
use crate::matrix::Matrix;
use crate::stack::{Demand, Finding, Report, Result, Timestamp};

/// `ignored` are the finding ids that the user gave to `--ignore`.
pub fn doctor(
    context: &Context,
    host: &HostSource,
    options: ExamineOptions,
    demands: &[Demand],
    ignored: &[String],
) -> Result<Report> {
    let (facts, matrix) = thread::scope(|scope| {
        let facts = scope.spawn(|| host.examine(options, context));
        let matrix = context.matrix();
        (facts.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), matrix)
    });
    let mut report = diagnose(&facts?, &matrix?, demands, context);
    doctor::uphold_gpu_count(&mut report.findings, |id| Finding::is_listed(id, ignored));
    Ok(report)
}

/// Runs doctor's checks and plans their remedies. `doctor` and `explain --here` share this, so that they agree.
pub(super) fn diagnose(facts: &Facts, matrix: &Matrix, demands: &[Demand], context: &Context) -> Report {
    let mut report = doctor::diagnose(facts, matrix, demands);
    add_commands(&mut report.findings, facts, matrix, context);
    tracing::debug!("the diagnosis is {}, from {} findings", report.status, report.findings.len());
    report
}

pub fn snapshot(context: &Context, host: &HostSource, options: ExamineOptions, redact: bool) -> Result<Facts> {
    let facts = host.examine(options, context)?;
    let facts = if redact { host::redact(&facts)? } else { facts };
    Ok(Facts { time: Some(Timestamp::now()), ..facts })
}

/// Finds every copy of a library, and which of them the loader would give to `program`.
pub fn why(context: &Context, root: Option<&Path>, library: String, program: Option<PathBuf>) -> Result<Explanation> {
    let (root, scope) = open_root(root, None, context)?;
    in_time(host::DEADLINE, move || software::explain(&root, &scope, &library, program.as_deref()))
}

/// Merges the reports of many nodes, and compares them with each other. The nodes are also held to the versions of
/// `lock_file` if it is given, or else under `locked` to the nearest lock's.
pub fn fleet(mut request: FleetOptions, locked: bool, lock_file: Option<PathBuf>) -> Result<Fleet> {
    if locked || lock_file.is_some() {
        let versions = find_lock(lock_file)?.versions().into_iter();
        request.rules.locked = versions.map(|(component, version)| (component.to_string(), version)).collect();
    }
    merge(&request)
}
