//! Recipes for the root-level parts of a node, from `recipes/system/`. `docs/system.md` explains each key.

mod action;
mod headers;
mod load;
mod words;

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::{Download, Proof, Source};
use crate::stack::{Component, Condition, Stack, Version, parse_keyword};

pub use action::{Action, Verb};
pub use headers::HeaderNames;
pub use load::SystemRecipeFile;
pub use words::{Template, Words};

/// What a step installs or sets, in the order of the steps.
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
pub enum Part {
    Ofed,
    DocaOfed,
    RdmaCore,
    Nouveau,
    Driver,
    FabricManager,
    Peermem,
    Ibgda,
    Gdrdrv,
    Cuda,
    Nccl,
    Memlock,
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("part", text)
    }
}

impl Part {
    /// Those that `--with` and `--without` name.
    pub const OPTIONAL: [Self; 5] = [Self::FabricManager, Self::Peermem, Self::Ibgda, Self::Gdrdrv, Self::Memlock];

    /// The component that the matrix knows it as.
    pub fn component(self) -> Option<Component> {
        self.into_str().parse().ok()
    }

    /// The component whose releases it has.
    pub fn released_with(self) -> Option<Component> {
        self.component().or((self == Self::Gdrdrv).then_some(Component::GDRCOPY))
    }

    pub fn is_ofed(self) -> bool {
        matches!(self, Self::Ofed | Self::DocaOfed)
    }

    /// The parts that it builds on, where they are in the plan.
    pub fn needs(self) -> &'static [Self] {
        match self {
            Self::Driver => &[Self::Ofed, Self::DocaOfed, Self::RdmaCore, Self::Nouveau],
            Self::Peermem => &[Self::Ofed, Self::DocaOfed, Self::Driver],
            Self::FabricManager | Self::Ibgda | Self::Gdrdrv | Self::Cuda => &[Self::Driver],
            Self::Nccl => &[Self::Cuda],
            Self::Ofed | Self::DocaOfed | Self::RdmaCore | Self::Nouveau | Self::Memlock => &[],
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Nouveau => "nouveau blacklist",
            Self::FabricManager => "Fabric Manager",
            Self::Peermem => "nvidia-peermem",
            Self::Ibgda => "IBGDA module options",
            Self::Memlock => "locked-memory limit",
            _ => self.component().map_or(self.into_str(), Component::title),
        }
    }
}

/// Whose packages apt or dnf installs.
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
pub enum Repository {
    Distribution,
    Nvidia,
    Local,
}

impl FromStr for Repository {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("repository", text)
    }
}

/// Who signs the kernel modules of a way.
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
pub enum Signing {
    #[serde(rename = "signed")]
    #[strum(serialize = "signed")]
    Distribution,
    Dkms,
    #[serde(rename = "unsigned")]
    #[strum(serialize = "unsigned")]
    Nobody,
}

impl FromStr for Signing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("value of `modules`", text)
    }
}

#[derive(Default)]
pub struct SystemRecipes {
    values: Vec<Values>,
    ways: Vec<Way>,
    pieces: Vec<Piece>,
    pub headers: HeaderNames,
}

impl SystemRecipes {
    /// In the order of preference.
    pub fn ways(&self, part: Part) -> impl Iterator<Item = &Way> {
        self.ways.iter().filter(move |way| way.part == part)
    }

    pub fn piece(&self, name: &str, stack: &Stack) -> Option<&Piece> {
        self.pieces.iter().find(|piece| piece.name == name && piece.when.holds(stack))
    }

    /// Adds the values that hold for this stack.
    pub fn define(&self, words: &mut Words, stack: &Stack) {
        for values in self.values.iter().filter(|values| values.when.holds(stack)) {
            if values.only_if.as_ref().is_none_or(|name| words.has(name)) {
                words.define_all(&values.set);
            }
        }
    }
}

/// Conditions of which one must hold; none means always. Unlike in a rule, a key that is not known does not hold.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct When(Vec<Condition>);

impl When {
    pub fn holds(&self, stack: &Stack) -> bool {
        let holds = |one: &Condition| one.missed(stack).chain(one.missing(stack)).next().is_none();
        self.0.is_empty() || self.0.iter().any(holds)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Values {
    name: String,
    #[serde(default)]
    when: When,
    #[serde(rename = "if")]
    only_if: Option<String>,
    set: BTreeMap<String, Template>,
}

/// One way to install a part.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Way {
    pub name: String,
    pub part: Part,
    pub from: Source,
    pub repository: Option<Repository>,
    #[serde(default)]
    pub when: When,
    /// Releases or, for a packaged driver, branches.
    #[serde(default)]
    pub versions: Vec<Version>,
    /// Releases, each with the toolkits that it is packaged for.
    #[serde(default)]
    pub built_for: BTreeMap<Version, Vec<Version>>,
    /// A build of the component's own recipe, whose releases, `vars` and files it takes.
    pub build: Option<String>,
    /// It takes a release that is asked for and not listed.
    #[serde(default)]
    pub unlisted: bool,
    /// Its repository drops a release when the next one comes.
    #[serde(default)]
    pub newest_only: bool,
    pub modules: Option<Signing>,
    #[serde(default)]
    pub without_nouveau: bool,
    #[serde(default)]
    pub reboot: bool,
    #[serde(default)]
    pub packages: Vec<String>,
    /// The glob for the packages' version.
    #[serde(rename = "match")]
    pub version_glob: Option<String>,
    /// Globs of installed driver packages that must go, unless they are in `packages` or `keeps`.
    #[serde(default)]
    pub replaces: Vec<String>,
    #[serde(default)]
    pub keeps: Vec<String>,
    pub prefix: Option<String>,
    #[serde(default)]
    pub set: BTreeMap<String, Template>,
    #[serde(default)]
    pub vars: BTreeMap<Version, BTreeMap<String, String>>,
    #[serde(default, rename = "download")]
    pub downloads: Vec<Download>,
    #[serde(rename = "do")]
    pub actions: Vec<Action>,
    pub note: Option<String>,
    /// What to try where its packages are not on offer.
    pub hint: Option<String>,
    pub ran: Option<Proof>,
    #[serde(default)]
    pub ran_on_hardware: bool,
    pub cite: Option<String>,
}

/// Actions that several ways share.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Piece {
    pub name: String,
    #[serde(default)]
    when: When,
    /// Only its first use in a plan counts.
    #[serde(default)]
    pub once: bool,
    #[serde(default, rename = "download")]
    pub downloads: Vec<Download>,
    /// Its files are a repository's key, which only TLS vouches for.
    #[serde(default)]
    pub downloads_key: bool,
    #[serde(default, rename = "do")]
    pub actions: Vec<Action>,
    #[serde(rename = "cite")]
    _cite: Option<String>,
}
