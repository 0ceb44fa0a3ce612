//! A component's recipe: its dependencies, options and builds. `docs/recipe-format.md` explains each key.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::build::{Build, Edit};
use super::template::{Placeholders, StringOrList};
use crate::stack::{Component, ErrorCode, Result, Version};

/// Every component's recipe, in build order.
#[derive(Default)]
pub struct Recipes(pub(super) Vec<Recipe>);

impl Recipes {
    pub fn get(&self, component: Component) -> Option<&Recipe> {
        self.iter().find(|recipe| recipe.component == component)
    }

    pub fn existing(&self, component: Component) -> Result<&Recipe> {
        let missing = || ErrorCode::NoRecipe.error(format!("there is no recipe for {component}"));
        self.get(component).ok_or_else(|| missing().hint("a site can add one under /etc/gpuenv/recipes"))
    }

    /// In build order: each recipe comes after all that it needs or uses.
    pub fn iter(&self) -> impl Iterator<Item = &Recipe> {
        self.0.iter()
    }
}

#[serde_with::apply(Vec => #[serde(default)], BTreeMap => #[serde(default)])]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub component: Component,
    /// Added to every plan that has this component.
    pub needs: Vec<Role>,
    /// Built first and wired in when they are in the plan.
    pub uses: Vec<Role>,
    /// Options that are turned on in other components of the plan, as in `{ cuda = "math" }`.
    pub with: BTreeMap<Component, StringOrList>,
    /// Globs that must match once it is installed.
    pub provides: Vec<String>,
    pub links: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    /// Further placeholders, for a text that several builds share.
    pub vars: BTreeMap<String, String>,
    /// Made in the finished prefix, whichever build it came from.
    pub edits: Vec<Edit>,
    /// Characters that the store's path must not hold.
    #[serde(default)]
    pub refuses: String,
    #[serde(default)]
    pub files: OwnFiles,
    pub options: BTreeMap<String, BuildOption>,
    #[serde(rename = "build")]
    pub builds: Vec<Build>,
}

impl Recipe {
    /// The roles that are built before this recipe whenever they are in the plan.
    pub(super) fn dependencies(&self) -> impl Iterator<Item = &Role> {
        self.needs.iter().chain(&self.uses).chain(self.options.values().flat_map(|option| &option.needs))
    }

    pub fn build(&self, name: &str) -> Option<&Build> {
        self.builds.iter().find(|build| build.name == name)
    }

    /// The first character of `path` that the component cannot work with, whatever its source.
    pub fn refused_in(&self, path: &Path) -> Option<char> {
        path.to_string_lossy().chars().find(|character| self.refuses.contains(*character))
    }

    /// The space that installing a build with these options needs.
    pub fn disk_mb(&self, build: &Build, options: &[String]) -> u64 {
        let options = options.iter().filter_map(|option| self.options.get(option));
        options.map(|option| option.disk_mb).fold(build.disk_mb, u64::saturating_add)
    }
}

impl Placeholders {
    /// The placeholders that depend only on the recipe, the release and the options.
    pub fn new(recipe: &Recipe, build: Option<&Build>, version: &Version, options: &[String]) -> Self {
        let mut values = Self::default();
        let vars = recipe.vars.iter().chain(build.and_then(|build| build.vars.get(version)).into_iter().flatten());
        vars.for_each(|(name, text)| values.set(name, text));
        values.set_version("", version);
        recipe.options.keys().for_each(|name| values.set(format!("option.{name}"), u8::from(options.contains(name))));
        for name in Component::all().flat_map(|one| [one.name(), one.role()]) {
            values.set(format!("with.{name}"), 0);
        }
        values
    }
}

/// Globs that pick a component's own files out of a prefix that it shares with other software.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OwnFiles {
    pub bin: Vec<String>,
    pub include: Vec<String>,
    pub lib: Vec<String>,
}

#[serde_with::apply(bool => #[serde(default)], u64 => #[serde(default)], Vec => #[serde(default)])]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct BuildOption {
    pub default: bool,
    pub summary: String,
    /// The space that it needs beyond the build's.
    pub disk_mb: u64,
    /// Components that the option adds to the plan.
    pub needs: Vec<Role>,
}

/// A component, or `mpi` for whichever MPI the plan has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum Role {
    Mpi,
    Component(Component),
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpi => "mpi",
            Self::Component(component) => component.name(),
        }
    }

    pub fn is_filled_by(self, component: Component) -> bool {
        self == Self::Component(component) || (self == Self::Mpi && component.is_mpi())
    }
}

impl TryFrom<String> for Role {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.trim().eq_ignore_ascii_case("mpi") { Ok(Self::Mpi) } else { name.parse().map(Self::Component) }
    }
}
