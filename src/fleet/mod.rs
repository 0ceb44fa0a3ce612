//! Merges and compares the reports of many nodes.
//!
//! `input` opens the files, `source` finds what each node sent, `roster` makes nodes of it, `compare` holds each node
//! against a `reference`, and `summary` groups the result.

mod age;
mod compare;
pub mod hostlist;
mod input;
mod launcher;
mod limits;
mod message;
mod model;
mod node;
mod reference;
mod roster;
mod source;
mod split;
mod summary;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::stack::{Error, ErrorCode, Result};
pub use compare::Rules;
pub use model::{Cause, Drift, Fleet, Group, NodeReport};
use reference::Baseline;
use roster::Roster;

pub struct Request<'a> {
    /// Directories and files; `-` is standard input.
    pub paths: &'a [PathBuf],
    /// A file among them that is no node's, such as the page of the last run.
    pub skip: Option<&'a Path>,
    /// The nodes that should have reported.
    pub expected: Vec<String>,
    /// How old a report may be. The baseline's may have any age.
    pub max_age: Option<Duration>,
    /// A node's name, or the path of earlier reports.
    pub baseline: Option<&'a str>,
    pub rules: Rules,
}

pub fn survey(request: &Request) -> Result<Fleet> {
    let mut roster = Roster::new(request.max_age);
    input::read(request.paths, request.skip, &mut |delivery| roster.take(delivery))?;
    roster.add_stale_reports();
    if roster.is_empty() && request.expected.is_empty() {
        return Err(Error::new(ErrorCode::NoReports, "the input holds no reports")
            .hint("save each node's `gpuenv doctor --json` in a directory, or pipe them in"));
    }
    let baseline = request.baseline.map(|baseline| Baseline::find(baseline, &roster)).transpose()?;
    let expected = request.expected.iter().map(String::as_str).chain(baseline.iter().flat_map(Baseline::members));
    let mut nodes = roster.into_nodes(&expected.collect::<Vec<_>>())?;
    let drift = compare::compare(&mut nodes, baseline.as_ref(), &request.rules);
    Ok(summary::summarise(nodes, drift, request.baseline))
}
