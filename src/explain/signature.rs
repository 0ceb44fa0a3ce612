//! One thing that programs print, and what it means.

use std::ops::Range;
use std::str::FromStr;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use crate::stack::FindingId;
use crate::stack::parse_keyword;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Role {
    /// Names a fault. The first one in a log is its cause.
    Cause,
    /// Has several causes, so it counts only in a log that names none.
    Symptom,
    /// The job goes on, but slowly or wrongly.
    Warning,
    /// Follows from a fault elsewhere, and is never the cause.
    Consequence,
    /// Looks like a fault and is none.
    Harmless,
    /// Only serves other signatures' conditions.
    Context,
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("role", text)
    }
}

/// What several matching lines must show together.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Across {
    /// Two hosts, ranks or files give different values.
    ValuesDiffer,
    /// The lines give more than one value.
    SeveralValues,
    SeveralHosts,
    /// Two ranks or hosts say it, or the same words stand twice without a prefix.
    SeveralProcesses,
}

impl FromStr for Across {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("comparison", text)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Signature {
    pub name: String,
    pub role: Role,
    pub finding: Option<FindingId>,
    /// Other findings that can lie behind the same words.
    #[serde(default)]
    pub or: Vec<String>,
    /// One of these must be in the line. Only letters and digits count, in either case.
    pub anchors: Vec<String>,
    /// If there are any, one must match too. A group named `value` fills `{value}` in the texts.
    #[serde(default)]
    pub patterns: Vec<String>,
    /// None of these may match.
    #[serde(default)]
    pub unless: Vec<String>,
    pub across: Option<Across>,
    /// A second name, which several signatures may share, for use in conditions.
    pub mark: Option<String>,
    /// The log must hold all of these signatures or marks.
    #[serde(default)]
    pub with: Vec<String>,
    /// The log must hold none of these.
    #[serde(default)]
    pub without: Vec<String>,
    /// None of these may come before it, or stand in another file.
    #[serde(default)]
    pub not_after: Vec<String>,
    /// Any of these turns a warning into a cause.
    #[serde(default)]
    pub fatal_with: Vec<String>,
    /// The value must be a higher version than this signature's.
    pub exceeds: Option<String>,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub fix: Vec<String>,
    pub cite: String,
    /// Logs that must raise it.
    #[serde(default)]
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests run them"))]
    pub examples: Vec<String>,
    /// Logs that must not.
    #[serde(default)]
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests run them"))]
    pub near_misses: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Result<Compiled, regex::Error>>,
}

struct Compiled {
    patterns: Vec<Regex>,
    unless: Vec<Regex>,
}

pub struct Match {
    pub whole: Range<usize>,
    pub value: Option<Range<usize>>,
}

impl Signature {
    /// The first match of a pattern that touches `line`, a part of `text`.
    pub fn find(&self, text: &str, line: &Range<usize>) -> Option<Match> {
        if self.patterns.is_empty() {
            return Some(Match { whole: line.clone(), value: None });
        }
        let captures = self.compiled().ok()?.patterns.iter().flat_map(|pattern| pattern.captures_iter(text.as_bytes()));
        captures
            .map(|found| Match {
                whole: found.get_match().range(),
                value: found.name("value").map(|value| value.range()),
            })
            .find(|found| found.whole.start < line.end && line.start < found.whole.end)
    }

    pub fn excuses(&self, text: &str) -> bool {
        !self.unless.is_empty()
            && self.compiled().is_ok_and(|compiled| compiled.unless.iter().any(|one| one.is_match(text.as_bytes())))
    }

    pub fn pattern_error(&self) -> Option<&regex::Error> {
        self.compiled().err()
    }

    pub fn is_called(&self, name: &str) -> bool {
        std::iter::once(&self.name).chain(&self.mark).any(|own| own.eq_ignore_ascii_case(name))
    }

    /// The names in its conditions.
    pub fn references(&self) -> impl Iterator<Item = &String> {
        self.with.iter().chain(&self.without).chain(&self.not_after).chain(&self.fatal_with).chain(&self.exceeds)
    }

    fn compiled(&self) -> Result<&Compiled, &regex::Error> {
        let all = |patterns: &[String]| patterns.iter().map(|pattern| compile(pattern)).collect::<Result<_, _>>();
        self.compiled
            .get_or_init(|| Ok(Compiled { patterns: all(&self.patterns)?, unless: all(&self.unless)? }))
            .as_ref()
    }
}

/// A space stands for any run of blanks, or none, since wrapping a line can swallow one.
fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&pattern.replace(' ', r"(?:\s*)")).unicode(false).case_insensitive(true).build()
}
