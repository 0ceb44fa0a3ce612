//! Checks, after a switch, that the calling shell will really use the new stack: that the shell follows the `current`
//! link, and that no earlier directory on a search path shadows the stack's files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::host::Variables;
use crate::host::software::DEFAULT_LINK;
use crate::stack::{Finding, FindingId, lookup};
use crate::store::{Contents, SearchPaths};

const REFRESH: &str = "eval \"$(gpuenv env)\"";

/// `link` is the store's `current` link, and `contents` is what it leads to.
pub fn after_switch(link: &Path, contents: &Contents, variables: &Variables) -> Vec<Finding> {
    let (own, following) = (SearchPaths::of(link, contents), SearchPaths::following(link, contents));
    let shadow = |name| {
        let finding = shadowed(name, own.prepend.get(name)?, variables)?;
        Some(finding.fix(format!("{REFRESH}, after whatever else sets {name}")))
    };
    let mut findings: Vec<Finding> = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(shadow).collect();
    if !entries("PATH", variables).any(|entry| entry.starts_with(link)) {
        let inactive = Finding::warn(FindingId::UseInactive, "", "this shell does not follow the current environment");
        findings.push(inactive.fix(REFRESH).fix("For every new shell: gpuenv env --add-to ~/.bashrc"));
        return findings;
    }
    let is_unset = |(name, value): &(&String, &String)| variables.get(*name) != Some(value);
    let is_left_over = |(name, value): &(&String, &String)| {
        Path::new(value).starts_with(link) && !value.contains([':', ' ']) && !following.set.contains_key(*name)
    };
    let is_missing = |(name, _): &(&String, &String)| !variables.contains_key(*name);
    let wrong = following.set.iter().filter(is_unset).chain(variables.iter().filter(is_left_over));
    let stale = wrong.chain(following.defaults.iter().filter(is_missing));
    let names = stale.map(|(name, _)| name).sorted().dedup().join(", ");
    if !names.is_empty() {
        let summary = format!("open shells get the new search paths, but these variables are out of date: {names}");
        findings.push(Finding::warn(FindingId::UseInactive, "", summary).fix(REFRESH));
    }
    findings
}

pub fn after_system_switch(variables: &Variables) -> Vec<Finding> {
    let shadow = |(name, dir): (&str, &str)| {
        let ours = format!("{DEFAULT_LINK}/{dir}");
        Some(shadowed(name, std::slice::from_ref(&ours), variables)?.fix(format!("Put {ours} before it on {name}")))
    };
    [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib64")].into_iter().filter_map(shadow).collect()
}

fn entries(name: &str, variables: &Variables) -> impl Iterator<Item = PathBuf> {
    variables.get(name).into_iter().flat_map(std::env::split_paths)
}

/// Warns of the first file in the directories `ours` that an earlier entry of the search path also has. Returns a
/// `skip` if none is found and some directory could not be read.
fn shadowed(variable: &str, ours: &[String], variables: &Variables) -> Option<Finding> {
    let mut unread = None;
    let shadowing = ours.iter().map(Path::new).find_map(|dir| {
        let is_foreign = |entry: &PathBuf| !ours.iter().any(|own| entry == Path::new(own));
        let earlier = entries(variable, variables).take_while(|entry| entry != dir).filter(is_foreign).collect_vec();
        let names = keep_first_error(&mut unread, names_in(dir))?;
        let is_another_file = |shadowing: &PathBuf| {
            shadowing.canonicalize().ok() != shadowing.file_name().and_then(|name| dir.join(name).canonicalize().ok())
        };
        let mut is_there = |copy: &PathBuf| keep_first_error(&mut unread, lookup::is_file(copy)) == Some(true);
        let first_copy = |name| earlier.iter().map(|entry| entry.join(name)).find(&mut is_there);
        names.iter().filter_map(first_copy).find(is_another_file)
    });
    if let Some(shadowing) = shadowing {
        let summary = format!("{} is earlier on {variable}, and still wins", shadowing.display());
        return Some(Finding::warn(FindingId::UseShadowed, variable, summary));
    }
    let summary = format!("not checked: whether a directory earlier on {variable} still wins: {}", unread?);
    Some(Finding::skip(FindingId::UseShadowed, variable, summary))
}

fn names_in(dir: &Path) -> io::Result<BTreeSet<OsString>> {
    let listing = lookup::unless_absent(fs_err::read_dir(dir))?;
    listing.into_iter().flatten().map(|entry| Ok(entry?.file_name())).collect()
}

/// Records the first error, so that the search can continue.
fn keep_first_error<T>(first_error: &mut Option<io::Error>, outcome: io::Result<T>) -> Option<T> {
    outcome.map_err(|error| first_error.get_or_insert(error)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Status;

    #[test]
    fn an_earlier_directory_that_cannot_be_read_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let [ours, earlier] = ["ours", "earlier"].map(|name| dir.path().join(name).display().to_string());
        std::fs::create_dir(&ours).unwrap();
        std::fs::write(format!("{ours}/nvcc"), "").unwrap();
        std::os::unix::fs::symlink(&earlier, &earlier).unwrap();
        let variables = [("PATH".to_owned(), format!("{earlier}:{ours}"))].into();
        let finding = shadowed("PATH", &[ours], &variables).unwrap();
        assert_eq!(finding.status, Status::Skip);
        assert!(finding.summary.contains(&earlier), "{finding:?}");
    }
}
