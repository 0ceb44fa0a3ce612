//! The first line that looks like an error, to show when no cause is known.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::Signatures;
use super::block::{Block, ESCAPE};
use super::passage::quote;
use super::sieve::Hit;
use super::signature::Role;
use super::tally::Place;

pub fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// Found in a line's letters and digits, at the speed of a literal search.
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
static CHATTER: LazyLock<Regex> = LazyLock::new(|| compile(r"\b(?:INFO|DEBUG|TRACE)\b|^#"));
static NONE_COUNTED: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i)\b(?:0|no) (?:error|fail)|(?:failed|error)\W+0\s*$"));
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| compile(r"\w(?:Error|Exception):"));

pub fn first_error(signatures: &Signatures, block: &Block, hits: &[Hit], file: usize) -> Option<Place> {
    let mut harmless = hits.iter().filter(|hit| signatures.all[hit.signature].role == Role::Harmless).peekable();
    let (mut line, mut harmless_line, mut judged) = (0, 0, None);
    for hint in HINT.find_iter(&block.boiled) {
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
        if (harmless.peek().is_some() && harmless_line == line) || is_plainly_calm(block.raw(line)) {
            continue;
        }
        let text = block.text(line)?;
        if let Some(error) = ERROR.find(text.as_bytes()).filter(|_| !is_calm(text.as_bytes())) {
            return Some(Place::new(file, block, line, quote(&text, error.start())));
        }
    }
    None
}

/// Settles most lines without cleaning them up first.
fn is_plainly_calm(raw: &[u8]) -> bool {
    is_calm(raw) || (memchr::memchr(ESCAPE, raw).is_none() && !ERROR.is_match(raw))
}

fn is_calm(line: &[u8]) -> bool {
    CHATTER.is_match(line) || (NONE_COUNTED.is_match(line) && !EXCEPTION.is_match(line))
}
