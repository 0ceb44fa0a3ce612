//! A log to findings, and the page of each finding id.
//!
//! `unpack` finds the text in a file, `feed` takes it out of any JSON, and `block` cuts it into lines. `sieve` finds
//! the signatures' anchors in them, `passage` and `prefix` make sense of the few lines that hold one, `tally` keeps
//! what matched, and `verdict` picks the first real cause.

mod block;
mod content;
mod feed;
mod here;
mod json;
mod load;
mod pages;
mod passage;
mod prefix;
mod scan;
mod sieve;
mod signature;
mod suspect;
mod tally;
mod unpack;
mod verdict;

pub use here::check_here;
pub use load::{SignatureFile, Signatures};
pub use pages::{Page, PageFile, Pages};
pub use scan::Scan;
pub use verdict::{UNKNOWN, UNREADABLE};

use crate::stack::{Finding, Status};

impl Signatures {
    /// The first real cause in a program's output (`fail`), then its silent faults (`warn`). Empty if none is known.
    pub fn causes(&self, output: &str) -> Vec<Finding> {
        let mut scan = Scan::new(self);
        // Reading from memory cannot fail.
        let _ = scan.read("output", output.as_bytes());
        scan.findings().into_iter().filter(|finding| finding.status >= Status::Warn).collect()
    }
}
