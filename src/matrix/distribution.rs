//! The glibc that each distribution ships, so that `check` can apply the rules about glibc to a named distribution.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Matrix;
use crate::stack::{Finding, FindingId, Key, Stack, Version};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Distribution {
    pub name: Key,
    /// The glibc of each release. `9` stands for 9.0 and every update of it.
    pub glibc: BTreeMap<Version, Version>,
    pub cite: String,
}

impl Distribution {
    pub const KEYS: [Key; 4] = [Key::Ubuntu, Key::Debian, Key::Rhel, Key::Sles];
}

impl Matrix {
    /// Gives a stack that has no glibc the one of its distribution. A release that is not listed has at least the glibc
    /// of the release before it, so it gets that one, and the returned `skip` says so.
    pub fn infer_glibc(&self, stack: &mut Stack) -> Option<Finding> {
        if stack.get(Key::Glibc).is_some() {
            return None;
        }
        let (key, release) = self.glibcs.keys().find_map(|key| Some((*key, stack.version(*key)?.clone())))?;
        let mut newest_first = self.glibcs.get(&key)?.iter().rev();
        let (listed, glibc) = newest_first.find(|(listed, _)| listed.agrees_with(&release) || **listed < release)?;
        stack.set(Key::Glibc, glibc.clone());
        let name = key.title();
        let summary = format!("{name} {release} is not known to the matrix, so it got the glibc of {name} {listed}");
        let skip = Finding::skip(FindingId::StackRelease, key.name(), summary);
        (!listed.agrees_with(&release)).then(|| skip.fix("Name its own with --given glibc=VERSION"))
    }
}
