//! Finds the first line that looks like an error. It is shown when no signature explains the log.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Signatures;
use super::block::{Block, ESCAPE};
use super::matcher::quote;
use super::matches::LogLocation;
use super::pattern::compile;
use super::prefilter::Hit;
use super::signature::SignatureRole;

/// A fast literal search of the normalised text, which selects the lines worth checking with `ERROR`.
static HINT: LazyLock<Regex> = LazyLock::new(|| {
    compile("error|fail|fatal|ncclwarn|ucxwarn|exception|abort|fault|killed|panic|cannot|unable|couldn")
});
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    compile(concat!(
        r"\w(?:Error|Exception):|(?:NCCL|UCX) +WARN|\d/FAILURE|(?i:(?:^|[^\w/.=-])",
        r"(?:error|failed|failure|fatal|abort(?:ed|ing)?|segmentation fault|killed|panic(?:ked)?|cannot|unable to|couldn't)",
        r"(?:$|[^\w/=-]))"
    ))
});
static DEBUG_LINE: LazyLock<Regex> = LazyLock::new(|| compile(r"\b(?:INFO|DEBUG|TRACE)\b|^#"));
static NONE_COUNTED: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i)\b(?:0|no) (?:error|fail)|(?:failed|error)\W+0\s*$"));
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| compile(r"\w(?:Error|Exception):"));

pub fn first_error(signatures: &Signatures, block: &Block, hits: &[Hit], file: usize) -> Option<LogLocation> {
    let mut harmless =
        hits.iter().filter(|hit| signatures.all[hit.signature].role == SignatureRole::Harmless).peekable();
    let (mut line, mut harmless_line, mut judged) = (0, 0, None);
    for hint in HINT.find_iter(&block.normalised) {
        line = block.line_at(hint.start(), line);
        if !block.due.contains(&line) || judged.replace(line) == Some(line) {
            continue;
        }
        while let Some(hit) = harmless.peek() {
            harmless_line = block.line_at(hit.start, harmless_line);
            if harmless_line >= line {
                break;
            }
            harmless.next();
        }
        if (harmless.peek().is_some() && harmless_line == line) || is_clearly_benign(block.raw(line)) {
            continue;
        }
        let text = block.text(line)?;
        if let Some(error) = ERROR.find(text.as_bytes()).filter(|_| !is_benign(text.as_bytes())) {
            return Some(LogLocation::new(file, block, line, quote(&text, error.start())));
        }
    }
    None
}

/// Rules out most lines without the cost of stripping their colour codes.
fn is_clearly_benign(raw: &[u8]) -> bool {
    is_benign(raw) || (memchr::memchr(ESCAPE, raw).is_none() && !ERROR.is_match(raw))
}

fn is_benign(line: &[u8]) -> bool {
    DEBUG_LINE.is_match(line) || (NONE_COUNTED.is_match(line) && !EXCEPTION.is_match(line))
}
