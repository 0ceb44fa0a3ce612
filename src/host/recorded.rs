//! Decides which variables and driver parameters go into the facts. Only the settings that gpuenv checks are recorded,
//! so that a snapshot cannot leak a secret from the environment.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::host::software::ccbin_in;
use crate::process::quote_all;
use crate::stack::document::Document;
use crate::stack::settings::{definition, intended_name};
use crate::stack::{Component, hide_secrets};

/// Replaces the part of a setting that is not recorded.
pub const LEFT_OUT: &str = "...";

pub static CHECKED: LazyLock<CheckedSettings> = LazyLock::new(|| {
    let file = Document::new("settings.toml", include_str!("../../matrix/snapshot/settings.toml"));
    file.toml().expect("the built-in file is valid")
});

/// The names of the settings that gpuenv checks, besides those that `matrix/settings/` defines.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct CheckedSettings {
    variables: Vec<String>,
    nvcc_flags: Vec<String>,
    pub driver_parameters: Vec<String>,
}

impl CheckedSettings {
    /// Whether the name may be recorded.
    pub fn has_variable(&self, name: &str) -> bool {
        self.has_value(name) || intended_name(name).is_some()
    }

    fn has_value(&self, name: &str) -> bool {
        let mut homes = Component::all().flat_map(|component| component.definition().homes());
        self.variables.iter().chain(&self.nvcc_flags).any(|known| known == name)
            || homes.any(|home| home == name)
            || definition(name).is_some()
    }

    /// The part of a variable's value that may be recorded. Of a misspelt variable, only the name is.
    pub fn part_of(&self, name: &str, value: &str) -> Option<String> {
        if !self.has_value(name) {
            return intended_name(name).map(|_| LEFT_OUT.to_owned());
        }
        let is_flags = self.nvcc_flags.iter().any(|known| known == name);
        Some(if is_flags { checked_flags(value) } else { hide_secrets(value) })
    }
}

/// Keeps only the nvcc flags that gpuenv checks, because the others may define a secret with `-D`.
fn checked_flags(flags: &str) -> String {
    const UNSUPPORTED: &str = "-allow-unsupported-compiler";
    let compiler = ccbin_in(flags);
    let mut kept: Vec<&str> = compiler.iter().flat_map(|compiler| ["-ccbin", compiler]).collect();
    kept.extend(flags.contains(UNSUPPORTED).then_some(UNSUPPORTED));
    let is_kept = |word: &str| kept.contains(&word) || ccbin_in(word).is_some_and(|one| Some(one) == compiler);
    if !flags.split_whitespace().all(is_kept) {
        kept.push(LEFT_OUT);
    }
    quote_all(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variable_that_a_check_names_is_kept() {
        let named = regex::Regex::new(r#""((?:CUDA|FI|LD|NCCL|NVCC|NVSHMEM|OMPI|SLURM|TORCH|UCX)_\w+)""#).unwrap();
        let files = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctor")).into_iter().flatten();
        for text in files.filter_map(|file| std::fs::read_to_string(file.path()).ok()) {
            for name in named.captures_iter(&text) {
                assert!(CHECKED.has_value(&name[1]), "add {} to matrix/settings/ or matrix/snapshot/", &name[1]);
            }
        }
    }

    #[test]
    fn of_nvccs_flags_only_the_judged_ones_are_kept() {
        assert_eq!(checked_flags("-DKEY=sesame -ccbin=/a/g++ -O2"), "-ccbin /a/g++ ...");
        assert_eq!(checked_flags("-ccbin=g++ -allow-unsupported-compiler"), "-ccbin g++ -allow-unsupported-compiler");
        assert_eq!(checked_flags(""), "");
    }
}
