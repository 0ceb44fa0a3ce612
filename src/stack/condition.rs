//! A condition in a rule or a recipe, such as `{ cuda = ">=12", arch = ["x86_64", "aarch64"] }`. Every key must hold,
//! and a key holds if any of its alternatives does.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Key, Requirement, Stack, Value};

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
enum Alternative {
    #[strum(transparent)]
    Versions(Requirement),
    #[strum(transparent)]
    Word(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "RawCondition", into = "RawCondition")]
pub struct Condition(Vec<(Key, Vec<Alternative>)>);

impl Condition {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().map(|(key, _)| *key)
    }

    /// Whether the condition accepts this value for `key`. True if it does not name the key.
    pub fn allows(&self, key: Key, value: &Value) -> bool {
        self.alternatives(key).is_none_or(|alternatives| accepts(alternatives, value))
    }

    /// The keys whose value in `stack` is known and not allowed.
    pub fn missed<'a>(&'a self, stack: &'a Stack) -> impl Iterator<Item = Key> + 'a {
        let misses = |(key, alternatives): &&(Key, Vec<_>)| stack.get(*key).is_some_and(|v| !accepts(alternatives, v));
        self.0.iter().filter(misses).map(|(key, _)| *key)
    }

    /// The keys that `stack` has no value for.
    pub fn missing<'a>(&'a self, stack: &'a Stack) -> impl Iterator<Item = Key> + 'a {
        self.keys().filter(|key| stack.get(*key).is_none())
    }

    pub fn requirements(&self, key: Key) -> impl Iterator<Item = &Requirement> {
        self.alternatives(key).into_iter().flatten().filter_map(|alternative| match alternative {
            Alternative::Versions(requirement) => Some(requirement),
            Alternative::Word(_) => None,
        })
    }

    /// The values that it accepts for one key, such as `12.2 or 12.3`.
    pub fn describe(&self, key: Key) -> String {
        self.alternatives(key).into_iter().flatten().join(" or ")
    }

    fn alternatives(&self, key: Key) -> Option<&[Alternative]> {
        self.0.iter().find(|(one, _)| *one == key).map(|(_, alternatives)| alternatives.as_slice())
    }
}

fn accepts(alternatives: &[Alternative], value: &Value) -> bool {
    alternatives.iter().any(|alternative| match (alternative, value) {
        (Alternative::Versions(requirement), Value::Version(version)) => requirement.matches(version),
        (Alternative::Word(wanted), Value::Word(word)) => wanted == word,
        _ => false,
    })
}

/// Parses versions as the command line does, so that a rule that loads can also match.
fn versions(key: Key, text: &str) -> Result<Requirement, String> {
    let wanted = key.releases_of().map_or_else(|| text.parse(), |component| Requirement::typed(component, text))?;
    if key == Key::Gpu && wanted.bounds().any(|bound| bound.major() >= 20 && bound.fields().len() == 1) {
        return Err(format!("write `{text}` as a compute capability, such as 8.0 for sm_80"));
    }
    Ok(wanted)
}

impl Alternative {
    fn read(key: Key, text: &str) -> Result<Self, String> {
        if key.words().is_empty() {
            return versions(key, text).map(Self::Versions).map_err(|cause| format!("{key}: {cause}"));
        }
        let unknown = || format!("{key} is one of {}, not `{text}`", key.words().join(", "));
        key.word(text).map(Self::Word).ok_or_else(unknown)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.keys().map(|key| format!("{} {}", key.title(), self.describe(key))).join(", "))
    }
}

type RawCondition = BTreeMap<Key, OneOrMore>;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a quoted value or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl TryFrom<RawCondition> for Condition {
    type Error = String;

    fn try_from(written: RawCondition) -> Result<Self, String> {
        let read = |(key, values)| {
            let values = match values {
                OneOrMore::One(value) => vec![value],
                OneOrMore::More(values) if values.is_empty() => return Err(format!("{key}: the list is empty")),
                OneOrMore::More(values) => values,
            };
            Ok((key, values.iter().map(|text| Alternative::read(key, text)).try_collect()?))
        };
        written.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Condition> for RawCondition {
    fn from(condition: Condition) -> Self {
        let spell = |all: &[Alternative]| OneOrMore::More(all.iter().map(Alternative::to_string).collect());
        condition.0.iter().map(|(key, alternatives)| (*key, spell(alternatives))).collect()
    }
}
