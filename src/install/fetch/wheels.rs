//! Reads the names of wheels: which release a file or a link is, and whether its platform tag suits the target.

use std::cmp::Reverse;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use reqwest::Url;

use crate::plan::TargetSpec;
use crate::stack::{Version, wheel_name};

/// The newest glibc that wheel tags are asked for when the target's is not known.
const NEWEST_GLIBC_MINOR: u32 = 40;
/// The minor versions of glibc whose tag also has an older name. No other tag below 2.17 is in use.
const OLDER_NAMES: [(u32, &str); 3] = [(17, "manylinux2014"), (12, "manylinux2010"), (5, "manylinux1")];

/// The target's platform tags, best first.
pub struct Platforms(pub Vec<String>);

impl Platforms {
    pub fn of(target: &TargetSpec) -> Self {
        let arch = target.arch.as_deref().unwrap_or(std::env::consts::ARCH);
        let newest = target.glibc.as_ref().map_or(NEWEST_GLIBC_MINOR, Version::minor).min(99);
        let numbered = |minor| format!("manylinux_2_{minor}");
        let older = OLDER_NAMES.into_iter().filter(|(minor, _)| *minor <= newest);
        let older = older.flat_map(|(minor, name)| [numbered(minor), name.to_owned()]);
        let tags = (18..=newest).rev().map(numbered).chain(older).chain(["linux".to_owned()]);
        Self(tags.map(|tag| format!("{tag}_{arch}")).collect())
    }

    /// Returns the rank and the name of the wheel's best tag that the target accepts. A lower rank is better.
    pub fn best_of(&self, file: &str) -> Option<(usize, &str)> {
        let tags = file.strip_suffix(".whl")?.rsplit('-').next()?;
        let taken = self.0.iter().map(String::as_str).chain(["any"]);
        taken.enumerate().find(|(_, one)| tags.split('.').any(|tag| tag == *one))
    }
}

/// Splits a pip requirement into its name and its exact version, which is empty for a range.
pub fn name_and_version(requirement: &str) -> (&str, &str) {
    let name = requirement.split(['=', '<', '>', '~', '!']).next().unwrap_or_default();
    (name.trim(), requirement.split_once("==").map_or("", |(_, version)| version.trim()))
}

/// A wheel that the index has for the target.
#[derive(Clone)]
pub struct WheelLink {
    /// Includes the hash, but no credentials. pip takes those from its index's URL.
    pub url: Url,
    pub platform: String,
    /// A version of Python that satisfies the wheel's Requires-Python.
    pub python: String,
}

/// Finds in pip's log the wheels of a release that need no particular Python and run on the target, best first.
pub fn links_in(log: &str, name: &str, version: &str, platforms: &Platforms) -> Vec<WheelLink> {
    static WHEEL: LazyLock<Regex> = LazyLock::new(|| {
        let file = r"(?<file>(?<name>[^\s/-]+)-(?<version>[^\s/-]+)-[^\s/]*py3-none-[^\s/]+?\.whl)";
        let python = r"(?:.*requires-python:[^)]*(?:>=?|~=|==) ?3\.(?<minor>\d+))?";
        Regex::new(&format!(r"(?<url>(?:https?|file)://\S*/{file}(?:[?#][^\s,;]*)?){python}")).expect("it is valid")
    });
    let wanted = version.parse::<Version>().ok();
    let link = |found: regex::Captures| {
        let (release, (rank, platform)) = (Version::leading(&found["version"]), platforms.best_of(&found["file"])?);
        let is_release = |wanted: &Version| release.as_ref().is_some_and(|one| one.agrees_with(wanted));
        let is_wanted = wheel_name(&found["name"]) == wheel_name(name) && wanted.as_ref().is_none_or(is_release);
        let mut url = Url::parse(&found["url"]).ok().filter(|_| is_wanted)?;
        // Both fail only for a local file, which has no credentials.
        let _ = (url.set_username(""), url.set_password(None));
        let python = format!("3.{}.99", found.name("minor").map_or("99", |minor| minor.as_str()));
        Some(((Reverse(release), rank), WheelLink { url, platform: platform.to_owned(), python }))
    };
    let links = WHEEL.captures_iter(log).filter_map(link).sorted_by(|one, other| one.0.cmp(&other.0));
    links.map(|(_, link)| link).unique_by(|link| link.url.clone()).collect()
}
