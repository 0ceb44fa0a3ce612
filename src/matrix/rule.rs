use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use crate::stack::{Condition, FindingId, Key, Requirement, Stack, Status, Version, keyword_from_str};

/// From weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Strength {
    Suggested,
    Caution,
    Required,
}
keyword_from_str!(Strength, "strength");

impl Strength {
    pub fn status(self) -> Status {
        match self {
            Self::Suggested => Status::Info,
            Self::Caution => Status::Warn,
            Self::Required => Status::Fail,
        }
    }
}

/// Broken where `when` holds, `unless` does not, and `need` does not.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub finding: FindingId,
    pub strength: Strength,
    pub when: Condition,
    /// Where this is left out, whatever `when` describes is known to be bad.
    #[serde(default, skip_serializing_if = "Condition::is_empty")]
    pub need: Condition,
    #[serde(default, skip_serializing_if = "Condition::is_empty")]
    pub unless: Condition,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    pub cite: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The rule is about something else.
    Silent,
    Kept,
    /// The result depends on this key of the machine, which is not known.
    Unknown(Key),
    Broken,
}

impl Rule {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.when.keys().chain(self.need.keys()).chain(self.unless.keys())
    }

    /// The keys that the rule compares: those of `when` and `need`.
    pub fn compared(&self) -> BTreeSet<Key> {
        self.when.keys().chain(self.need.keys()).collect()
    }

    /// Every version of `key` that it names.
    pub fn bounds(&self, key: Key) -> impl Iterator<Item = &Version> {
        let conditions = [&self.when, &self.need, &self.unless].into_iter();
        conditions.flat_map(move |condition| condition.requirements(key)).flat_map(Requirement::bounds)
    }

    pub fn verdict(&self, stack: &Stack) -> Verdict {
        let applies = truth(&self.when, stack);
        if applies == Truth::No {
            return Verdict::Silent;
        }
        let excused = if self.unless.is_empty() { Truth::No } else { truth(&self.unless, stack) };
        if excused == Truth::Yes {
            return Verdict::Kept;
        }
        if !self.need.is_empty() && self.need.missed(stack).next().is_none() {
            let any_compared = self.need.keys().any(|key| stack.get(key).is_some());
            return match self.need.missing(stack).find(|key| is_unknown(*key, stack)) {
                Some(key) => Verdict::Unknown(key),
                None if any_compared && applies == Truth::Yes => Verdict::Kept,
                None => Verdict::Silent,
            };
        }
        match (applies, excused) {
            (Truth::Unknown(key), _) => Verdict::Unknown(key),
            // A caution about a known bug is shown unless the machine is known to be unaffected.
            (_, Truth::Unknown(key)) if !self.need.is_empty() || self.strength == Strength::Required => {
                Verdict::Unknown(key)
            }
            _ => Verdict::Broken,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Truth {
    Yes,
    No,
    Unknown(Key),
}

fn truth(condition: &Condition, stack: &Stack) -> Truth {
    if condition.missed(stack).next().is_some() || condition.missing(stack).any(|key| !is_unknown(key, stack)) {
        return Truth::No;
    }
    condition.missing(stack).next().map_or(Truth::Yes, Truth::Unknown)
}

/// Whether a key without a value is unknown rather than absent. Where nvcc uses Clang, GCC is absent.
fn is_unknown(key: Key, stack: &Stack) -> bool {
    key.is_of_every_machine() && !(key == Key::Gcc && stack.get(Key::Clang).is_some())
}
