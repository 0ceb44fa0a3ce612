//! Compiles the regular expressions that are written into `explain`'s own source.

use regex::bytes::{Regex, RegexBuilder};

/// The pattern matches bytes, because a log need not be UTF-8.
pub fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}
