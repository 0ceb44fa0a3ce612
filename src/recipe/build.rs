//! A build: one way to get a component, from one source. `docs/recipe-format.md` explains each key.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;
use strum::{Display, IntoStaticStr, VariantArray};

use super::template::names;
use crate::stack::{Component, Condition, Requirement, Version, keyword_from_str};

/// The placeholders that depend on the machine that a package is built for.
pub(super) const MACHINE_PLACEHOLDERS: [&str; 4] = ["cc", "cxx", "gencode", "cuda-archs"];

/// Where a component comes from, in the default order of preference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Source {
    #[default]
    Host,
    Pip,
    Conda,
    Vendor,
    #[serde(rename = "source")]
    #[strum(serialize = "source")]
    Tarball,
    Distro,
}

keyword_from_str!(Source, "source");

/// How far a build has been tested: never, against stand-ins, or with its real files.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TestLevel {
    #[default]
    Never,
    StandIn,
    Real,
}

keyword_from_str!(TestLevel, "value of `ran`");

#[serde_with::apply(Vec => #[serde(default)], BTreeMap => #[serde(default)], bool => #[serde(default)])]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Build {
    pub name: String,
    pub from: Source,
    #[serde(default = "first_revision")]
    pub revision: u32,
    /// What each revision changed, by its number. It is shown to users whose lock has an earlier revision.
    pub changes: BTreeMap<String, String>,
    #[serde_with(skip_apply)]
    pub versions: Vec<Version>,
    #[serde(default)]
    pub need: Condition,
    /// Entries that the chosen build of another component must have in its `provides`.
    pub need_provided: BTreeMap<Component, Vec<String>>,
    pub built_for: Option<Version>,
    pub cuda_aware: bool,
    pub options: Vec<String>,
    pub vars: BTreeMap<Version, BTreeMap<String, String>>,
    pub packages: Vec<String>,
    pub packages_with: BTreeMap<String, Vec<String>>,
    pub take: Vec<String>,
    pub expose: Vec<Expose>,
    #[serde(rename = "download")]
    pub downloads: Vec<Download>,
    pub tools: Vec<String>,
    pub build_with: BTreeMap<Component, Requirement>,
    pub edits: Vec<Edit>,
    pub build_env: BTreeMap<String, String>,
    pub steps: Vec<Vec<String>>,
    pub progress_lines: Option<ProgressLines>,
    pub provides: Vec<String>,
    pub links: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub spaces: Option<bool>,
    #[serde(default)]
    pub disk_mb: u64,
    #[serde(default)]
    pub ran: TestLevel,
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

fn yes() -> bool {
    true
}

impl Build {
    pub fn downloads_for(&self, version: &Version, options: &[String]) -> impl Iterator<Item = &Download> {
        let wanted = |download: &Download| download.option.as_ref().is_none_or(|option| options.contains(option));
        self.downloads.iter().filter(move |download| download.versions.matches(version) && wanted(download))
    }

    pub fn packages_for<'a>(&'a self, options: &'a [String]) -> impl Iterator<Item = &'a String> {
        self.packages.iter().chain(options.iter().filter_map(|option| self.packages_with.get(option)).flatten())
    }

    /// The descriptions of the revisions after `revision`, oldest first.
    pub fn changes_since(&self, revision: u32) -> impl Iterator<Item = &String> {
        let numbered = self.changes.iter().filter_map(|(number, change)| Some((number.parse::<u32>().ok()?, change)));
        numbered.filter(|(number, _)| *number > revision).sorted().map(|(_, change)| change)
    }

    pub fn takes_any_path(&self) -> bool {
        self.spaces.unwrap_or(self.from == Source::Pip)
    }

    /// Whether the installed files depend on the compiler, the GPUs or other packages.
    pub fn is_bound_to_stack(&self) -> bool {
        let is_external =
            |name: &str| MACHINE_PLACEHOLDERS.contains(&name) || (name.contains('.') && !name.starts_with("option."));
        self.from == Source::Tarball || names(self.install_templates()).any(is_external)
    }

    pub fn is_bound_to_gpus(&self) -> bool {
        names(self.install_templates()).any(|name| ["gencode", "cuda-archs"].contains(&name))
    }

    /// The templates that are filled while the package is installed.
    pub(super) fn install_templates(&self) -> impl Iterator<Item = &String> {
        let edits = self.edits.iter().flat_map(Edit::templates);
        self.steps.iter().flatten().chain(self.build_env.values()).chain(self.env.values()).chain(edits)
    }

    /// The templates that name the build's files, which are filled while planning.
    pub(super) fn fetch_templates(&self) -> impl Iterator<Item = &String> {
        let downloads = self.downloads.iter().flat_map(Download::templates);
        self.packages.iter().chain(self.packages_with.values().flatten()).chain(downloads)
    }
}

impl Download {
    pub(super) fn templates(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.url).chain(&self.file).chain(&self.page)
    }
}

impl Edit {
    pub(super) fn templates(&self) -> [&String; 3] {
        [&self.file, &self.replace, &self.with]
    }
}
