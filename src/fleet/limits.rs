//! Limits on `fleet`'s input, which keep its memory bounded. Each is well above what a real cluster sends.

use crate::stack::{Error, ErrorCode};

pub const NODES: usize = 200_000;
/// The longest name that DNS allows.
pub const NAME_BYTES: usize = 255;
/// The most reports and errors under one node's name.
pub const MESSAGES_PER_NODE: usize = 10_000;
/// The most bytes that are read from a file or pipe without completing a report.
pub const BYTES_WITHOUT_REPORT: usize = 16 << 20;
/// The extra allowance for each labelled node, because a launcher may interleave all of their reports.
pub const BYTES_PER_LABEL: usize = 128 << 10;
/// The limit for the output of `fleet --json`, which is one document however many nodes it holds.
pub const SUMMARY_BYTES: usize = 1 << 30;

pub fn exceeded(message: String) -> Error {
    ErrorCode::TooLarge.error(message).hint("check that the input holds the reports of one run, and nothing else")
}
