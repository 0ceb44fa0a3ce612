//! Whether an environment's files are still what its record says.

use super::{Part, Switchboard};
use crate::host::{self, Root, Scope, Variables};
use crate::stack::{Error, ErrorCode, Finding, FindingId, Result, Status};
use crate::store::{Depth, EnvName, Generation, Receipt};

const REPAIR: &str = "the environment's `gpuenv install` again";

impl Switchboard<'_> {
    /// Like [`Self::check`], for a generation as it is on disk now.
    pub fn check_generation(&self, generation: &Generation) -> Result<Vec<Finding>> {
        let parts: Vec<Part> = generation.contents.receipts().map(Part::from).collect();
        let stale = self.refusing(stale(generation, Depth::AllFiles)?);
        Ok([stale, self.check(&parts, generation.contents.compiler.as_ref())].concat())
    }
}

/// One finding for each member whose package or host copy has gone or changed.
pub fn stale(generation: &Generation, depth: Depth) -> Result<Vec<Finding>> {
    let finding = |subject: &str, summary| {
        Finding::new(Status::Fail, FindingId::UseStale, subject, summary).fix(format!("Run {REPAIR}"))
    };
    let mut findings = Vec::new();
    for receipt in generation.contents.receipts() {
        let fault = fault(generation, receipt, depth)?;
        findings.extend(fault.map(|fault| finding(receipt.component.name(), format!("{} {fault}", receipt.title()))));
    }
    if findings.is_empty() && depth == Depth::AllFiles {
        let lost = generation.damaged_file()?;
        findings.extend(lost.map(|file| finding("", format!("{} is gone or damaged", file.display()))));
    }
    Ok(findings)
}

/// Refuses a stale environment to a program, which would get another copy or another version unseen.
pub fn require_fresh(name: &EnvName, generation: &Generation) -> Result<()> {
    let faults: Vec<String> = stale(generation, Depth::KeyFiles)?.into_iter().map(|finding| finding.summary).collect();
    if faults.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorCode::StaleEnvironment, format!("in the environment `{name}`, {}", faults.join("; ")))
        .hint(format!("run {REPAIR}, which makes that part anew")))
}

/// One finding for each member that was made with no list of its files, so that only its main ones can be checked.
pub fn unlisted(generation: &Generation) -> impl Iterator<Item = Finding> {
    generation.contents.receipts().filter(|receipt| !receipt.has_file_list && receipt.origin.is_none()).map(|receipt| {
        let summary =
            format!("{} was installed with no list of its files, so only the main ones were checked", receipt.title());
        Finding::new(Status::Skip, FindingId::UseStale, receipt.component.name(), summary)
            .fix("To have it made anew with a list, `gpuenv remove` the environment and install it with --fresh")
    })
}

fn fault(generation: &Generation, receipt: &Receipt, depth: Depth) -> Result<Option<String>> {
    let prefix = generation.prefix_of(receipt);
    let has_changed = receipt.host_files_changed(&prefix)?;
    // A host's toolkit has hundreds of key files, and `run` has time to look at each only once.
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

/// What the host has at `origin` now, where that is not what the receipt says. A reinstall of the same release, or
/// another node's copy of it, is no change.
fn replacement(receipt: &Receipt, origin: &std::path::Path) -> Option<String> {
    let scope =
        Scope { variables: Some(Variables::new()), store_prefixes: vec![origin.to_owned()], ..Scope::default() };
    let mut there = host::inspect(&Root::live(), &scope).software.installs;
    there.retain(|install| install.component == receipt.component && install.prefix == origin);
    let difference = |install: &host::software::Install| match (&install.built_for, &receipt.built_for) {
        _ if !install.version.agrees_with(&receipt.version) => Some(install.version.to_string()),
        (Some(now), Some(then)) if now.major() != then.major() => Some(format!("a build for CUDA {now}")),
        _ => None,
    };
    let differences: Vec<String> = there.iter().map(difference).collect::<Option<_>>()?;
    Some(differences.into_iter().next().unwrap_or_else(|| "something whose version cannot be told".to_owned()))
}
