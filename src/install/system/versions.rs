//! Finds the release to install in the package manager's list of available versions.

use std::collections::BTreeSet;

use glob::Pattern;

use crate::plan::system::VersionQuery;
use crate::stack::{ErrorCode, Result, Version};

const SHOWN: usize = 4;

/// The newest release that every package has. Each line of `answer` starts with a name and a version.
pub fn newest_shared(query: &VersionQuery, answer: &str) -> Result<Version> {
    let pattern =
        Pattern::new(&query.glob).map_err(|cause| ErrorCode::BadFile.error(format!("`{}`: {cause}", query.glob)))?;
    let matching = |package: &String| -> BTreeSet<Version> {
        versions_of(package, answer).filter(|version| pattern.matches(version)).filter_map(Version::leading).collect()
    };
    let shared = query.packages.iter().map(matching).reduce(|shared, own| &shared & &own);
    shared.and_then(|mut shared| shared.pop_last()).ok_or_else(|| {
        let line = |package: &String| format!("\n    {package}: {}", on_offer(package, answer, &query.glob));
        let lines: String = query.packages.iter().map(line).collect();
        let message = format!("the package manager has no release {} of all of these:{lines}", query.glob);
        ErrorCode::NotOffered.error(message).hint(query.hint.as_deref().unwrap_or("ask for a release that is on offer"))
    })
}

/// The versions of one package, without their epochs.
fn versions_of<'a>(package: &'a str, answer: &'a str) -> impl Iterator<Item = &'a str> {
    answer.lines().filter_map(move |line| {
        let mut words = line.split_whitespace().filter(|word| *word != "|");
        words.next().filter(|name| *name == package)?;
        words.next()?.rsplit(':').next()
    })
}

/// The few versions most like the wanted one. NCCL has hundreds, and only those for one toolkit are useful.
fn on_offer(package: &str, answer: &str, wanted: &str) -> String {
    let mut versions: Vec<&str> = versions_of(package, answer).collect();
    let is_alike = |version: &str| match wanted.split_once('+') {
        Some((_, toolkit)) => version.ends_with(toolkit),
        None => version.split('.').next() == wanted.split('.').next(),
    };
    versions.sort_by_cached_key(|version| std::cmp::Reverse((is_alike(version), Version::leading(version))));
    versions.dedup();
    versions.truncate(SHOWN);
    if versions.is_empty() { "none".to_owned() } else { versions.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = "  libcuda1 | 535.309.01-0+deb12u1 | security Packages\n  libcuda1 | 535.261.03-1 | main\n\
                          nvidia-open-kernel-dkms | 535.261.03-1 | main\nnvidia-driver 3:550.90.07-1.el9\n";

    fn settle(packages: &[&str], glob: &str) -> Result<Version> {
        let packages = packages.iter().map(|name| (*name).to_owned()).collect();
        newest_shared(&VersionQuery { command: Vec::new(), packages, glob: glob.to_owned(), hint: None }, ANSWER)
    }

    #[test]
    fn takes_the_newest_release_that_every_package_has() {
        assert_eq!(settle(&["libcuda1"], "535.*").unwrap().as_str(), "535.309.01");
        assert_eq!(settle(&["libcuda1", "nvidia-open-kernel-dkms"], "535.*").unwrap().as_str(), "535.261.03");
        assert_eq!(settle(&["nvidia-driver"], "550.90.07-*").unwrap().as_str(), "550.90.07");
    }

    #[test]
    fn says_what_each_package_has_where_they_share_none() {
        let message = settle(&["libcuda1", "nvidia-smi"], "535.*").unwrap_err().message;
        assert!(message.contains("libcuda1: 535.309.01-0+deb12u1, 535.261.03-1\n    nvidia-smi: none"), "{message}");
    }
}
