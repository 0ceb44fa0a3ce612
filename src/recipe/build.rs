//! One way to get a component. `docs/recipe-format.md` explains each key.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::Source;
use crate::stack::{Component, Condition, Requirement, Version, parse_keyword};

/// How far a build has been run.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Proof {
    Never,
    StandIn,
    Real,
}

impl FromStr for Proof {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("value of `ran`", text)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Build {
    pub name: String,
    pub from: Source,
    #[serde(default = "first_revision")]
    pub revision: u32,
    /// What each revision changed, by its number, for those whose lock has an earlier one.
    #[serde(default)]
    pub changes: BTreeMap<String, String>,
    pub versions: Vec<Version>,
    #[serde(default)]
    pub need: Condition,
    /// Entries that the chosen build of another component must have in its `provides`.
    #[serde(default)]
    pub need_provided: BTreeMap<Component, Vec<String>>,
    pub built_for: Option<Version>,
    #[serde(default)]
    pub cuda_aware: bool,
    #[serde(default)]
    pub options: Vec<String>,
    #[serde(default)]
    pub vars: BTreeMap<Version, BTreeMap<String, String>>,
    #[serde(default)]
    pub packages: Vec<String>,
    #[serde(default)]
    pub packages_with: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub take: Vec<String>,
    #[serde(default)]
    pub expose: Vec<Expose>,
    #[serde(default, rename = "download")]
    pub downloads: Vec<Download>,
    #[serde(default)]
    pub tools: Vec<String>,
    #[serde(default)]
    pub build_with: BTreeMap<Component, Requirement>,
    #[serde(default)]
    pub edits: Vec<Edit>,
    #[serde(default)]
    pub build_env: BTreeMap<String, String>,
    #[serde(default)]
    pub steps: Vec<Vec<String>>,
    pub progress_lines: Option<ProgressLines>,
    #[serde(default)]
    pub provides: Vec<String>,
    #[serde(default)]
    pub links: BTreeMap<String, String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub spaces: Option<bool>,
    #[serde(default)]
    pub disk_mb: u64,
    #[serde(default = "never_run")]
    pub ran: Proof,
    pub cite: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Download {
    pub url: String,
    #[serde(default)]
    pub sha256: BTreeMap<Version, String>,
    pub file: Option<String>,
    pub page: Option<String>,
    #[serde(default = "yes")]
    pub unpack: bool,
    pub option: Option<String>,
    #[serde(default)]
    pub versions: Requirement,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expose {
    pub from: String,
    pub to: String,
    #[serde(default)]
    pub rpath: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub file: String,
    pub replace: String,
    pub with: String,
    #[serde(default)]
    pub optional: bool,
    #[serde(default)]
    pub versions: Requirement,
}

/// For a build that prints no percentage of its own: its longest step prints about `count` lines that hold `with`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgressLines {
    pub with: String,
    pub count: u64,
}

fn first_revision() -> u32 {
    1
}

fn never_run() -> Proof {
    Proof::Never
}

fn yes() -> bool {
    true
}

impl Build {
    pub fn downloads_for<'a>(
        &'a self,
        version: &'a Version,
        options: &'a [String],
    ) -> impl Iterator<Item = &'a Download> {
        let wanted = |download: &Download| download.option.as_ref().is_none_or(|option| options.contains(option));
        self.downloads.iter().filter(move |download| download.versions.matches(version) && wanted(download))
    }

    pub fn packages_for<'a>(&'a self, options: &'a [String]) -> impl Iterator<Item = &'a String> {
        self.packages.iter().chain(options.iter().filter_map(|option| self.packages_with.get(option)).flatten())
    }

    /// What the recipe says of the revisions after this one.
    pub fn changes_since(&self, revision: u32) -> impl Iterator<Item = &String> {
        let numbered = self.changes.iter().filter_map(|(number, change)| Some((number.parse().ok()?, change)));
        BTreeMap::<u32, _>::from_iter(numbered)
            .into_iter()
            .filter(move |(number, _)| *number > revision)
            .map(|(_, change)| change)
    }

    pub fn takes_any_path(&self) -> bool {
        self.spaces.unwrap_or(self.from == Source::Pip)
    }

    /// The texts that shape the installed files.
    pub fn shaping_texts(&self) -> impl Iterator<Item = &String> {
        let edits = self.edits.iter().flat_map(|edit| [&edit.file, &edit.replace, &edit.with]);
        self.steps.iter().flatten().chain(self.build_env.values()).chain(self.env.values()).chain(edits)
    }

    /// The texts that name its files, which must be known before anything is installed.
    pub fn naming_texts(&self) -> impl Iterator<Item = &String> {
        let downloads =
            self.downloads.iter().flat_map(|one| std::iter::once(&one.url).chain(&one.file).chain(&one.page));
        self.packages.iter().chain(self.packages_with.values().flatten()).chain(downloads)
    }
}
