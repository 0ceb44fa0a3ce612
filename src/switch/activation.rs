//! Activates and deactivates an environment in a set of variables. Activation records the old values in
//! `GPUENV_SAVED`, so that deactivation can restore them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::host::Variables;
use crate::store::SearchPaths;

/// The variable that holds the active environment's name.
pub const ACTIVE: &str = "GPUENV_ENV";
/// The value of [`ACTIVE`] in a shell that follows the `current` link. No environment can have this name.
pub const FOLLOWING: &str = "(current)";
/// The variable that records what activation changed, as JSON.
pub const SAVED: &str = "GPUENV_SAVED";

#[derive(Serialize, Deserialize)]
struct SavedVariable {
    old: Option<String>,
    /// The directories that were prepended, if the variable is a search path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    added: Vec<String>,
    /// The value that was set, if the variable is not a search path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set: Option<String>,
}

/// Returns `variables` with this environment active in place of any other.
pub fn activate(variables: &Variables, name: &str, paths: &SearchPaths) -> Variables {
    let mut variables = deactivate(variables);
    let mut changed = paths.over(&variables);
    changed.insert(ACTIVE.to_owned(), name.to_owned());
    let change = |name: &String| SavedVariable {
        old: variables.get(name).cloned(),
        added: paths.prepend.get(name.as_str()).cloned().unwrap_or_default(),
        set: changed.get(name).filter(|_| !paths.prepend.contains_key(name.as_str())).cloned(),
    };
    let saved: BTreeMap<&String, SavedVariable> = changed.keys().map(|name| (name, change(name))).collect();
    variables.insert(SAVED.to_owned(), serde_json::json!(saved).to_string());
    variables.extend(changed);
    variables
}

/// Returns `variables` as they were before activation, but keeps what the user has since set or added to a search path.
pub fn deactivate(variables: &Variables) -> Variables {
    let mut variables = variables.clone();
    let saved: BTreeMap<String, SavedVariable> =
        variables.remove(SAVED).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    for (name, SavedVariable { old, added, set }) in saved {
        if set.is_some() && variables.get(&name) != set.as_ref() {
            continue;
        }
        let now = variables.remove(&name).unwrap_or_default();
        let restored = if added.is_empty() || now == SearchPaths::joined(&added, old.as_deref()) {
            old
        } else {
            let was_there = |entry: &str| old.iter().flat_map(|old| old.split(':')).any(|earlier| earlier == entry);
            let is_kept =
                |entry: &&str| !entry.is_empty() && (was_there(entry) || !added.iter().any(|dir| dir == entry));
            Some(now.split(':').filter(is_kept).join(":")).filter(|list| !list.is_empty())
        };
        variables.extend(restored.map(|value| (name, value)));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(pairs: &[(&str, &str)]) -> Variables {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
    }

    fn paths(prefix: &str) -> SearchPaths {
        SearchPaths {
            prepend: [("PATH", vec![format!("{prefix}/bin")]), ("LD_LIBRARY_PATH", vec![format!("{prefix}/lib")])]
                .into(),
            set: variables(&[("CUDA_HOME", prefix)]),
            defaults: variables(&[("NVSHMEM_BOOTSTRAP", "MPI")]),
        }
    }

    #[test]
    fn twice_adds_nothing_another_removes_the_first_and_deactivating_restores() {
        let before = variables(&[("PATH", "/bin::/usr/bin"), ("CUDA_HOME", "/old"), ("NVSHMEM_BOOTSTRAP", "PMI")]);
        let once = activate(&before, "a", &paths("/a"));
        let values = ["PATH", "LD_LIBRARY_PATH", "NVSHMEM_BOOTSTRAP"].map(|name| once[name].as_str());
        assert_eq!(values, ["/a/bin:/bin:/usr/bin", "/a/lib", "PMI"]);
        assert_eq!(activate(&once, "a", &paths("/a")), once);
        assert_eq!(activate(&once, "b", &paths("/b")), activate(&before, "b", &paths("/b")));
        assert_eq!(deactivate(&once), before);
    }

    #[test]
    fn what_the_user_added_meanwhile_stays() {
        let mut active = activate(&variables(&[("PATH", "/bin")]), "a", &paths("/a"));
        active.insert("PATH".into(), format!("/venv/bin:{}", active["PATH"]));
        active.insert("NVSHMEM_BOOTSTRAP".into(), "PMI".into());
        assert_eq!(deactivate(&active), variables(&[("PATH", "/venv/bin:/bin"), ("NVSHMEM_BOOTSTRAP", "PMI")]));
    }
}
