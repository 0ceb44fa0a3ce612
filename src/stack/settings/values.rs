//! The values that a setting allows, and the allowed value that an invalid one was meant to be.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use itertools::Itertools;
use regex::{Regex, regex};
use serde::Deserialize;

use super::{Words, closest};

/// A value is allowed if it is one of the `words` or matches the `pattern`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Values {
    pub words: Words,
    exact_case: bool,
    pub(super) pattern: Option<String>,
    /// What the pattern asks for, in words.
    expected: Option<String>,
    /// Invalid values that people often type, in lower case, each with the valid one.
    pub(super) meant: BTreeMap<String, String>,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

impl Values {
    pub fn accepts(&self, value: &str) -> bool {
        let is_word = |word: &str| if self.exact_case { word == value } else { word.eq_ignore_ascii_case(value) };
        self.words.iter().any(is_word) || self.regex().is_some_and(|pattern| pattern.is_match(value))
    }

    /// The allowed value that was most likely meant.
    pub fn corrected(&self, value: &str) -> Option<String> {
        let bare = value.replace(|c: char| c.is_whitespace() || c.is_control() || "\"'".contains(c), "");
        let meant = self.meant.get(&bare.to_lowercase()).cloned();
        let candidates = [closest(&bare, self.words.iter()).map(str::to_owned), meant, in_bytes(&bare), Some(bare)];
        candidates.into_iter().flatten().find(|candidate| !candidate.is_empty() && self.accepts(candidate))
    }

    /// What is allowed, as the object of "takes".
    pub fn expected(&self) -> String {
        self.expected.clone().unwrap_or_else(|| match self.words.iter().collect_vec().split_last() {
            Some((last, others)) => format!("{} or {last}", others.join(", ")),
            None => String::new(),
        })
    }

    pub(super) fn regex(&self) -> Option<&Regex> {
        self.compiled.get_or_init(|| Regex::new(&format!("^(?:{})$", self.pattern.as_ref()?)).ok()).as_ref()
    }

    /// Whether the word is a number, or is close to a word of this definition.
    pub(super) fn mentions(&self, word: &str) -> bool {
        let in_pattern = self.pattern.iter().flat_map(|pattern| pattern.split(|c: char| !c.is_ascii_alphabetic()));
        let own = self.words.iter().chain(self.meant.keys().map(String::as_str)).chain(in_pattern);
        regex!(r"^[-+]?(?:0x[0-9a-fA-F]{1,8}|[0-9]*\.?[0-9]+[a-zA-Z]{0,3})$").is_match(word)
            || closest(word, own).is_some()
    }
}

/// A size such as `4M`, as a plain number.
fn in_bytes(size: &str) -> Option<String> {
    let (_, [number, unit]) = regex!("(?i)^([0-9]+) ?([kmg])i?b?$").captures(size)?.extract();
    let power = "kmg".find(&unit.to_ascii_lowercase())? + 1;
    Some(number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))?.to_string())
}
