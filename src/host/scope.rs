//! Which process an inspection looks at, and that process's environment variables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::node::process_dir;
use super::{Root, Topic};

/// Environment variables by name.
pub type Variables = BTreeMap<String, String>;

/// What to inspect in addition to the root directory.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Inspect this process's environment, limits and mapped libraries, instead of those of `/proc/self`.
    pub pid: Option<u32>,
    /// Use these variables instead of the process's, to see an environment as it would be once activated.
    pub variables: Option<Variables>,
    /// The prefixes of the packages in gpuenv's store.
    pub store_prefixes: Vec<PathBuf>,
}

/// The variables that `scope` gives, or else those of its process.
pub fn variables(root: &Root, scope: &Scope) -> Variables {
    if let Some(variables) = &scope.variables {
        return variables.clone();
    }
    let environ = root.about(Topic::Variables).text(process_dir(scope.pid).join("environ")).unwrap_or_default();
    let entries = environ.split('\0').filter_map(|entry| entry.split_once('='));
    // getenv returns the first of two entries with one name.
    entries.rev().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
