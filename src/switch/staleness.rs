//! Detects stale environments: those whose files, in the store or on the host, no longer match their receipts.

use itertools::Itertools;

use crate::host::{self, Root, Scope, Variables};
use crate::stack::{ErrorCode, Finding, FindingId, Result};
use crate::store::{Depth, EnvName, Generation, Receipt};

const REPAIR: &str = "the environment's `gpuenv install` again";

/// Returns a failing finding for each member whose package, or whose copy on the host, is missing or has changed.
pub fn stale(generation: &Generation, depth: Depth) -> Result<Vec<Finding>> {
    let finding =
        |subject: &str, summary| Finding::fail(FindingId::UseStale, subject, summary).fix(format!("Run {REPAIR}"));
    let mut findings = Vec::new();
    for receipt in generation.contents.receipts() {
        let fault = fault(generation, receipt, depth)?;
        findings.extend(fault.map(|fault| finding(receipt.component.name(), format!("{} {fault}", receipt.title()))));
    }
    if findings.is_empty() && depth == Depth::AllFiles {
        let lost = generation.damaged_file()?;
        findings.extend(lost.map(|file| finding("", format!("{} is gone or damaged", file.display()))));
    }
    findings.iter().for_each(|finding| tracing::debug!("{} is stale: {}", generation.dir.display(), finding.summary));
    Ok(findings)
}

/// Fails if the environment is stale, because a program run in it would silently load another copy or version.
pub fn require_fresh(name: &EnvName, generation: &Generation) -> Result<()> {
    let faults = stale(generation, Depth::KeyFiles)?.into_iter().map(|finding| finding.summary).join("; ");
    if faults.is_empty() {
        return Ok(());
    }
    let hint = format!("run {REPAIR}, which reinstalls that component");
    Err(ErrorCode::StaleEnvironment.error(format!("in the environment `{name}`, {faults}")).hint(hint))
}

/// Returns a `skip` for each member that was installed without a file list, since only its key files can be checked.
pub fn unlisted(generation: &Generation) -> impl Iterator<Item = Finding> {
    generation.contents.receipts().filter(|receipt| !receipt.has_file_list && receipt.origin.is_none()).map(|receipt| {
        let summary =
            format!("{} was installed with no list of its files, so only the main ones were checked", receipt.title());
        Finding::skip(FindingId::UseStale, receipt.component.name(), summary)
            .fix("To reinstall it with a file list, `gpuenv remove` the environment and install it with --fresh")
    })
}

/// Says what is wrong with one member, in words that follow its title.
fn fault(generation: &Generation, receipt: &Receipt, depth: Depth) -> Result<Option<String>> {
    let prefix = generation.prefix_of(receipt);
    let has_changed = receipt.host_files_changed(&prefix)?;
    // A host's toolkit has hundreds of key files, which were just checked. `run` has no time to check them twice.
    if !has_changed && receipt.origin.is_some() && receipt.has_file_list && depth == Depth::KeyFiles {
        return Ok(None);
    }
    match (receipt.damage(&prefix, depth)?, &receipt.origin) {
        (None, Some(origin)) if has_changed => {
            Ok(replacement(receipt, origin).map(|what| format!("in {} has become {what}", origin.display())))
        }
        (damage, _) => Ok(damage),
    }
}

/// Describes what the host has at `origin`, if that differs from the receipt. A reinstall of the same release, or
/// another node's copy of that release, does not count as a difference.
fn replacement(receipt: &Receipt, origin: &std::path::Path) -> Option<String> {
    let scope =
        Scope { variables: Some(Variables::new()), store_prefixes: vec![origin.to_owned()], ..Scope::default() };
    let mut installs = host::inspect(&Root::live(), &scope).software.installs;
    installs.retain(|install| install.component == receipt.component && install.prefix == origin);
    let difference = |install: &host::software::Install| match (&install.built_for, &receipt.built_for) {
        _ if !install.version.agrees_with(&receipt.version) => Some(install.version.to_string()),
        (Some(now), Some(then)) if now.major() != then.major() => Some(format!("a build for CUDA {now}")),
        _ => None,
    };
    let differences: Vec<String> = installs.iter().map(difference).collect::<Option<_>>()?;
    Some(differences.into_iter().next().unwrap_or_else(|| "something whose version cannot be told".to_owned()))
}
