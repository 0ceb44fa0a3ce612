//! The child's side of a probe, `gpuenv probe NAME REQUEST`, and the marked lines by which it reports to the parent.
//!
//! The child prints each line at once, so its findings survive a later hang. [`super::spawn`] is the parent's side.

use std::io::{self, Write};

use crate::process::Output;
use crate::stack::Finding;

pub const FINDING: &str = "gpuenv-finding ";
pub const STEP: &str = "gpuenv-step ";

/// An error that ends a probe.
pub type ProbeError = Box<dyn std::error::Error>;

/// Sends a finding to the parent.
pub fn report(finding: &Finding) {
    say(FINDING, &serde_json::to_string(finding).unwrap_or_default());
}

/// Announces the next step, such as "registering memory on mlx5_0", so that the parent can name it after a hang.
pub fn step(what: &str) {
    say(STEP, what);
}

pub(super) fn say(mark: &str, text: &str) {
    // A library may have left a line unfinished, so start a new one. The write fails only if the parent is gone.
    let _ = io::stdout().write_all(format!("\n{mark}{text}\n").as_bytes());
}

/// Returns the text after `mark` on each line that has it. A launcher may have put a label before the mark.
pub(super) fn marked<'a>(output: &'a Output, mark: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
    output.stdout.lines().filter_map(move |line| Some(line.split_once(mark)?.1.trim_end()))
}
