//! The tables of a system recipe file: methods, the snippets that they share, and values for their placeholders.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::DeserializeFromStr;
use strum::{Display, IntoStaticStr, VariantArray};

use super::action::Action;
use super::part::SystemPart;
use crate::recipe::{Download, Source, StringOrList, TestLevel};
use crate::stack::{Condition, Key, Stack, Version, keyword_from_str};

/// Whose packages apt or dnf installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, DeserializeFromStr, JsonSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Repository {
    Distribution,
    Nvidia,
    Local,
}

keyword_from_str!(Repository, "repository");

/// Who signs a method's kernel modules: the distribution (`signed`), DKMS, or nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq, DeserializeFromStr, JsonSchema, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Signing {
    Signed,
    Dkms,
    Unsigned,
}

keyword_from_str!(Signing, "value of `modules`");

/// Conditions of which one must hold; none means always. Unlike in a rule, a key that is not known does not hold.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct When(Vec<Condition>);

impl When {
    pub fn holds(&self, stack: &Stack) -> bool {
        let holds = |one: &Condition| one.missed(stack).chain(one.missing(stack)).next().is_none();
        self.0.is_empty() || self.0.iter().any(holds)
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().flat_map(Condition::keys)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Values {
    pub name: String,
    #[serde(default)]
    pub when: When,
    #[serde(rename = "if")]
    pub only_if: Option<String>,
    pub set: BTreeMap<String, StringOrList>,
}

/// One way to install a part.
#[serde_with::apply(Vec => #[serde(default)], BTreeMap => #[serde(default)], bool => #[serde(default)])]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Method {
    pub name: String,
    pub part: SystemPart,
    pub from: Source,
    pub repository: Option<Repository>,
    #[serde(default)]
    pub when: When,
    /// Releases or, for a packaged driver, branches.
    pub versions: Vec<Version>,
    /// Releases, each with the toolkits that it is packaged for.
    pub built_for: BTreeMap<Version, Vec<Version>>,
    /// A build of the component's own recipe, from which this way takes its releases, `vars` and files.
    pub build: Option<String>,
    /// Whether a release that is asked for is accepted even if `versions` does not list it.
    pub unlisted: bool,
    /// Whether the repository drops a release when the next one comes.
    pub newest_only: bool,
    pub modules: Option<Signing>,
    pub without_nouveau: bool,
    pub reboot: bool,
    pub packages: Vec<String>,
    /// The glob for the packages' version.
    #[serde(rename = "match")]
    pub version_glob: Option<String>,
    /// Globs of installed driver packages that are removed, unless they are in `packages` or `keeps`.
    pub replaces: Vec<String>,
    pub keeps: Vec<String>,
    pub prefix: Option<String>,
    pub set: BTreeMap<String, StringOrList>,
    pub vars: BTreeMap<Version, BTreeMap<String, String>>,
    #[serde(rename = "download")]
    pub downloads: Vec<Download>,
    #[serde(rename = "do")]
    #[serde_with(skip_apply)]
    pub actions: Vec<Action>,
    pub note: Option<String>,
    /// What to try if the package manager does not offer the packages.
    pub hint: Option<String>,
    pub ran: Option<TestLevel>,
    pub ran_on_hardware: bool,
    pub cite: Option<String>,
}

/// Actions that several ways share.
#[serde_with::apply(Vec => #[serde(default)], bool => #[serde(default)], When => #[serde(default)])]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Snippet {
    pub name: String,
    pub when: When,
    /// Whether only the first use in a plan runs the actions.
    pub once: bool,
    #[serde(rename = "download")]
    pub downloads: Vec<Download>,
    /// Whether the downloads are a repository's keys, which have no checksum and are trusted by TLS alone.
    pub downloads_key: bool,
    #[serde(rename = "do")]
    pub actions: Vec<Action>,
    #[serde(rename = "cite")]
    _cite: Option<String>,
}
