//! Formats the results of the commands that act on the store: `list`, `use`, `rollback`, `remove`, `lock`, `bundle`
//! and `gc`.

use std::path::PathBuf;

use indicatif::DecimalBytes;
use schemars::JsonSchema;
use serde::Serialize;

use super::plan;
use super::text::{count, table};
use crate::ops::GcResult;
use crate::plan::Plan;
use crate::process::quote_all;
use crate::stack::Status;
use crate::store::Collection;
use crate::switch::{ListedEnvironment, ListedToolkit, Listing, SwitchResult, describe_versions};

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

pub fn listing(listing: &Listing) -> String {
    let environment = |one: &ListedEnvironment| {
        let marks = [
            one.current.then_some("current"),
            one.active.then_some("active"),
            (!one.whole).then_some(if one.unreadable.is_some() { "not checked" } else { "stale: install it again" }),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
        vec![
            one.name.to_string(),
            marks.join(", "),
            DecimalBytes(one.bytes).to_string(),
            driver(one.driver),
            describe_versions(&one.stack),
        ]
    };
    let toolkit = |one: &ListedToolkit| {
        let is_unread = listing.unreadable.iter().any(|problem| problem.touches(&one.path));
        let lack = if is_unread { "not checked" } else { "no compiler" };
        let marks =
            [one.active.then_some("active"), (!one.complete).then_some(lack)].into_iter().flatten().collect::<Vec<_>>();
        let size = one.bytes.map_or("-".to_owned(), |bytes| DecimalBytes(bytes).to_string());
        vec![one.version.to_string(), marks.join(", "), size, driver(one.driver), one.path.display().to_string()]
    };
    let unread =
        listing.unreadable.iter().map(|problem| super::text::printable(&format!("Not checked: {problem}.")) + "\n");
    let unread: String = unread.collect();
    let section = |heading: &[&str], rows: Vec<Vec<String>>, none: &str| {
        if rows.is_empty() { format!("{none}\n") } else { table(heading, &rows) }
    };
    let unreadable =
        |one: &ListedEnvironment| Some(format!("{} was not checked: {}\n", one.name, one.unreadable.as_ref()?));
    format!(
        "{}{}\n{}{unread}",
        section(
            &["Environment", "", "Size", "Driver", "Stack"],
            listing.environments.iter().map(environment).collect(),
            "No environments; `gpuenv install` makes one."
        ),
        listing.environments.iter().filter_map(unreadable).collect::<String>(),
        section(
            &["Host CUDA", "", "Size", "Driver", "Path"],
            listing.toolkits.iter().map(toolkit).collect(),
            if unread.is_empty() { "No CUDA toolkit on the host." } else { "No CUDA toolkit in what could be read." }
        ),
    )
}

fn driver(verdict: Status) -> String {
    match verdict {
        Status::Fail => "cannot run it",
        Status::Warn => "runs it, with limits",
        Status::Skip => "not checked",
        Status::Ok | Status::Info => "runs it",
    }
    .to_owned()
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
    let verb = if collected.dry_run { "Would remove" } else { "Removed" };
    let total = format!("{verb} {}, {}.\n", count(removed.len(), "item"), DecimalBytes(collected.bytes));
    let young = (collected.young_bytes > 0).then(|| {
        let size = DecimalBytes(collected.young_bytes);
        format!("{size} more is kept because it was used recently. If no job needs it, `gpuenv gc --older-than 0s` frees it.\n")
    });
    listed.chain(left).chain([total]).chain(young).collect()
}
