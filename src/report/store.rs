//! Formats the results of the commands that act on the store: `list`, `use`, `rollback`, `remove`, `lock`, `bundle`
//! and `gc`.

use indicatif::DecimalBytes;
use itertools::Itertools;

use super::plan;
use super::text::{cells, count, not_checked, or_dash, table};
use crate::ops::{GcResult, LockResult};
use crate::process::quote_all;
use crate::stack::Status;
use crate::store::Collection;
use crate::switch::{ListedEnvironment, ListedToolkit, Listing, SwitchResult, describe_versions};

pub fn listing(listing: &Listing) -> String {
    let environment = |one: &ListedEnvironment| {
        let fault = if one.unreadable.is_some() { "not checked" } else { "stale: install it again" };
        let marks = marks([(one.current, "current"), (one.active, "active"), (!one.whole, fault)]);
        cells([&one.name, &marks, &DecimalBytes(one.bytes), &driver(one.driver), &describe_versions(&one.stack)])
    };
    let toolkit = |one: &ListedToolkit| {
        let is_unread = listing.unreadable.iter().any(|problem| problem.touches(&one.path));
        let lack = if is_unread { "not checked" } else { "no compiler" };
        let marks = marks([(one.active, "active"), (!one.complete, lack)]);
        cells([&one.version, &marks, &or_dash(one.bytes.map(DecimalBytes)), &driver(one.driver), &one.path.display()])
    };
    let mut text = match listing.environments.iter().map(environment).collect_vec() {
        rows if rows.is_empty() => "No environments; `gpuenv install` makes one.\n".to_owned(),
        rows => table(&["Environment", "", "Size", "Driver", "Stack"], &rows),
    };
    for one in &listing.environments {
        text.extend(one.unreadable.iter().map(|cause| format!("{} was not checked: {cause}\n", one.name)));
    }
    let toolkits = match listing.toolkits.iter().map(toolkit).collect_vec() {
        rows if !rows.is_empty() => table(&["Host CUDA", "", "Size", "Driver", "Path"], &rows),
        _ if listing.unreadable.is_empty() => "No CUDA toolkit on the host.\n".to_owned(),
        _ => "No CUDA toolkit in what could be read.\n".to_owned(),
    };
    format!("{text}\n{toolkits}{}", not_checked(&listing.unreadable))
}

fn marks<const N: usize>(marks: [(bool, &str); N]) -> String {
    marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).join(", ")
}

fn driver(verdict: Status) -> &'static str {
    match verdict {
        Status::Fail => "cannot run it",
        Status::Warn => "runs it, with limits",
        Status::Skip => "not checked",
        Status::Ok | Status::Info => "runs it",
    }
}

pub fn switched(switched: &SwitchResult) -> String {
    let (before, after) = (switched.before.as_deref(), switched.after.as_deref());
    let verb = |done: &'static str, planned: &'static str| if switched.dry_run { planned } else { done };
    let line = match (before, after) {
        _ if switched.is_refused() => "Nothing was switched.".to_owned(),
        (Some(gone), None) => {
            format!("{} {gone}. Running jobs keep its files until `gpuenv gc`.", verb("Removed", "Would remove"))
        }
        (_, Some(same)) if !switched.changed => format!("Already using {same}."),
        (Some(before), Some(after)) => format!("{} from {before} to {after}.", verb("Switched", "Would switch")),
        (_, after) => format!("{} to {}.", verb("Switched", "Would switch"), after.unwrap_or_default()),
    };
    let commands: String = switched.commands.iter().map(|words| format!("  {}\n", quote_all(words))).collect();
    format!("{line}\n{commands}{}", plan::notes(&switched.findings))
}

pub fn written(written: &LockResult) -> String {
    let outcome = match (written.changed, written.dry_run) {
        _ if written.plan.steps.is_empty() => return plan::text(&written.plan),
        (false, _) => "is up to date",
        (true, true) => "would be written",
        (true, false) => "is written",
    };
    format!("{}\n{} {outcome}.\n", plan::text(&written.plan), written.path.display())
}

pub fn collected(collected: &GcResult) -> String {
    let Collection { removed, left } = &collected.collection;
    let listed = removed.iter().filter(|_| collected.dry_run).map(|garbage| format!("{}\n", garbage.path.display()));
    let left = left.iter().map(|left| format!("Left {}: {}\n", left.path.display(), left.reason));
    let total = match (count(removed.len(), "item"), DecimalBytes(collected.bytes)) {
        _ if removed.is_empty() => "Nothing to remove.\n".to_owned(),
        (items, size) if collected.dry_run => format!("Would remove {items}, {size}.\n"),
        (items, size) => format!("Removed {items}, {size}.\n"),
    };
    let young = (collected.young_bytes > 0).then(|| {
        let size = DecimalBytes(collected.young_bytes);
        format!("{size} more is kept because it was used recently. If no job needs it, `gpuenv gc --older-than 0s` frees it.\n")
    });
    listed.chain(left).chain([total]).chain(young).collect()
}
