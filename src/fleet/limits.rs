//! How much `fleet` takes in. Each limit lies well above what a real cluster sends.

use crate::stack::{Error, ErrorCode};

pub const NODES: usize = 200_000;
/// The longest name that DNS allows.
pub const NAME_BYTES: usize = 255;
/// Reports and faults under one node's name.
pub const MESSAGES_PER_NODE: usize = 10_000;
/// How far a file or pipe is read without a report coming to its end.
pub const BYTES_WITHOUT_REPORT: usize = 16 << 20;
/// What each prefixed node adds to that, since a launcher may interleave all their reports.
pub const BYTES_PER_LABEL: usize = 128 << 10;
/// The output of `fleet --json` is one document, however many nodes it holds.
pub const SUMMARY_BYTES: usize = 1 << 30;

pub fn exceeded(message: String) -> Error {
    Error::new(ErrorCode::TooLarge, message).hint("check that the input holds the reports of one run, and nothing else")
}
