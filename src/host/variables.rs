//! The inspected process's variables, and which settings are kept.

use std::sync::LazyLock;

use serde::Deserialize;

use super::node::process_dir;
use super::software::ccbin_in;
use super::{Root, Variables};
use crate::process::quote_all;
use crate::stack::document::Document;
use crate::stack::hide_secrets;

/// Stands for the part of a setting that is not kept.
pub const LEFT_OUT: &str = "...";

pub static JUDGED: LazyLock<Judged> = LazyLock::new(|| {
    let file = Document::new("settings.toml", include_str!("../../matrix/snapshot/settings.toml"));
    file.toml().expect("the built-in file is valid")
});

/// The names of the settings that gpuenv judges.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Judged {
    variables: Vec<String>,
    pub device_lists: Vec<String>,
    nvcc_flags: Vec<String>,
    pub driver_parameters: Vec<String>,
}

impl Judged {
    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.iter().chain(&self.device_lists).chain(&self.nvcc_flags).any(|known| known == name)
    }

    /// What may be kept of a variable's value.
    pub fn part_of(&self, name: &str, value: &str) -> Option<String> {
        let is_flags = self.nvcc_flags.iter().any(|known| known == name);
        self.has_variable(name).then(|| if is_flags { judged_flags(value) } else { hide_secrets(value) })
    }
}

pub fn of_process(root: &Root, pid: Option<u32>) -> Variables {
    let environ = root.text(process_dir(pid).join("environ")).unwrap_or_default();
    let entries = environ.split('\0').filter_map(|entry| entry.split_once('='));
    // getenv returns the first of two entries with one name.
    entries.rev().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub fn worth_keeping(variables: &Variables) -> Variables {
    variables.iter().filter_map(|(name, value)| Some((name.clone(), JUDGED.part_of(name, value)?))).collect()
}

/// The other flags may define a token with `-D`.
fn judged_flags(flags: &str) -> String {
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
                assert!(JUDGED.has_variable(&name[1]), "add {} to matrix/snapshot/settings.toml", &name[1]);
            }
        }
    }

    #[test]
    fn of_nvccs_flags_only_the_judged_ones_are_kept() {
        assert_eq!(judged_flags("-DKEY=sesame -ccbin=/a/g++ -O2"), "-ccbin /a/g++ ...");
        assert_eq!(judged_flags("-ccbin=g++ -allow-unsupported-compiler"), "-ccbin g++ -allow-unsupported-compiler");
        assert_eq!(judged_flags(""), "");
    }
}
