//! What the user asked for, from flags, a manifest or a lock, and the recipes that this requires.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::host::node::Flavour;
use crate::recipe::system::Repository;
use crate::recipe::{Recipe, Recipes, Role, Source};
use crate::stack::{Component, ErrorCode, Requirement, Result, Version, nearest};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub versions: BTreeMap<Component, Requirement>,
    #[serde(skip_serializing_if = "Sources::is_default")]
    pub from: Sources,
    /// Recipe options, as `ibgda` or `nvshmem.ibgda`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub with: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub without: BTreeSet<String>,
    /// No file records these, because a manifest and a lock cover only the store.
    #[serde(skip)]
    pub system: SystemOptions,
}

/// The settings that only `--system` has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SystemOptions {
    pub repository: Option<Repository>,
    pub flavour: Option<Flavour>,
    /// Take the modules that the distribution builds and signs.
    pub signed: bool,
    /// Patches for the open modules' source, each with its sha256.
    pub patches: Vec<(PathBuf, String)>,
    pub jobs: usize,
    /// The exact release of the driver's branch, once the package manager has been asked for it.
    pub driver_release: Option<Version>,
}

/// Names a requirement in a message, as in `CUDA 12.4`, or just `CUDA` if any version will do.
pub(super) fn describe(title: &str, wanted: &Requirement) -> String {
    if *wanted == Requirement::default() { title.to_owned() } else { format!("{title} {wanted}") }
}

/// Ordered lists of sources: for all components, and for single ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Sources {
    all: Vec<Source>,
    single: BTreeMap<Component, Vec<Source>>,
}

impl Sources {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// The list that the user gave for this component, if any.
    pub fn named(&self, component: Component) -> Option<&[Source]> {
        Some(self.single.get(&component).unwrap_or(&self.all).as_slice()).filter(|list| !list.is_empty())
    }

    pub fn order(&self, component: Component) -> &[Source] {
        self.named(component).unwrap_or(Source::VARIANTS)
    }

    pub fn restrict(&mut self, component: Component, source: Source) {
        self.single.insert(component, vec![source]);
    }

    pub fn is_only_host(&self) -> bool {
        self.all == [Source::Host]
    }
}

/// Each entry is `pip,conda` or `nccl=source`; a source with no `name=` belongs to the component named before it.
impl TryFrom<Vec<String>> for Sources {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        let mut sources = Self::default();
        for entry in &entries {
            let mut component = None;
            for word in entry.split(',').filter(|word| !word.trim().is_empty()) {
                if let Some((name, _)) = word.split_once('=') {
                    component = Some(name.parse()?);
                }
                let list = component.map_or(&mut sources.all, |component| sources.single.entry(component).or_default());
                list.push(word.rsplit('=').next().unwrap_or(word).parse()?);
            }
        }
        Ok(sources)
    }
}

impl From<Sources> for Vec<String> {
    fn from(sources: Sources) -> Self {
        let single = sources.single.iter().map(|(component, list)| format!("{component}={}", list.iter().join(",")));
        Some(sources.all.iter().join(",")).filter(|all| !all.is_empty()).into_iter().chain(single).collect()
    }
}

impl Request {
    /// Reads lists such as `IBGDA, gdrcopy`.
    pub fn option_names(lists: &[String]) -> BTreeSet<String> {
        let names = lists.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
        names.filter(|name| !name.is_empty()).collect()
    }

    pub fn may_use(&self, source: Source) -> bool {
        Component::all().any(|component| self.from.order(component).contains(&source))
    }

    /// `Some(true)` if `--with` names this option, and `Some(false)` if `--without` does.
    pub(super) fn option_choice(&self, component: Component, option: &str) -> Option<bool> {
        let named =
            |names: &BTreeSet<String>| names.contains(option) || names.contains(&format!("{component}.{option}"));
        if named(&self.without) { Some(false) } else { named(&self.with).then_some(true) }
    }

    pub(super) fn options<'r>(&self, recipe: &'r Recipe) -> impl Iterator<Item = &'r String> {
        let is_on = |name: &str, default| self.option_choice(recipe.component, name).unwrap_or(default);
        recipe.options.iter().filter(move |(name, option)| is_on(name, option.default)).map(|(name, _)| name)
    }

    /// The options of this recipe that another recipe of the plan turns on, unless a flag names them.
    pub(super) fn implied_options<'r>(&self, recipe: &Recipe, known: &'r Recipes) -> impl Iterator<Item = &'r String> {
        // Few components have such options, so the others skip the work of listing the plan's recipes.
        let has_any = known.iter().any(|other| other.with.contains_key(&recipe.component));
        let planned = has_any.then(|| self.recipes(known).ok()).into_iter().flatten().flatten();
        let names = planned.filter_map(|other| other.with.get(&recipe.component)).flat_map(|list| list.as_slice());
        names.filter(|name| self.option_choice(recipe.component, name).is_none())
    }

    /// The roles that this recipe cannot do without, under the options in force.
    pub(super) fn needs<'r>(&'r self, recipe: &'r Recipe) -> impl Iterator<Item = &'r Role> {
        let options = self.options(recipe).filter_map(|name| recipe.options.get(name));
        recipe.needs.iter().chain(options.flat_map(|option| &option.needs))
    }

    /// The recipes of what was asked for and of all that it needs, in build order.
    pub(super) fn recipes<'a>(&self, known: &'a Recipes) -> Result<Vec<&'a Recipe>> {
        let mut pending: Vec<Component> = self.versions.keys().copied().collect();
        let Ok(mpi) = pending.iter().copied().filter(|component| component.is_mpi()).at_most_one() else {
            let message = "an environment holds one MPI, and more than one was asked for";
            return Err(ErrorCode::Usage.error(message).hint("make two environments, each with its own --name"));
        };
        let mut needed = BTreeSet::new();
        while let Some(component) = pending.pop() {
            if needed.insert(component) {
                pending.extend(self.needs(known.existing(component)?).map(|role| match role {
                    Role::Mpi => mpi.unwrap_or(Component::OPENMPI),
                    Role::Component(component) => *component,
                }));
            }
        }
        let recipes: Vec<&Recipe> = known.iter().filter(|recipe| needed.contains(&recipe.component)).collect();
        self.check_options(&recipes)?;
        Ok(recipes)
    }

    fn check_options(&self, recipes: &[&Recipe]) -> Result<()> {
        let all = || recipes.iter().flat_map(|recipe| recipe.options.keys().map(|name| (recipe.component, name)));
        let bare = || all().map(|(_, name)| name.as_str());
        let full = all().map(|(component, name)| format!("{component}.{name}")).collect_vec();
        let is_known = |name: &String| full.contains(name) || bare().any(|known| known == name);
        let Some(unknown) = self.with.iter().chain(&self.without).find(|name| !is_known(name)) else { return Ok(()) };
        let hint = match nearest(unknown, bare()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if full.is_empty() => "none of these components has options".to_owned(),
            None => format!("the options are {}", full.join(", ")),
        };
        Err(ErrorCode::UnknownOption.error(format!("no component of this plan has the option `{unknown}`")).hint(hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_are_read_for_all_and_for_one_component() {
        let sources =
            Sources::try_from(vec!["Pip, conda,nccl=source,vendor".to_owned(), "cuda=host".to_owned()]).unwrap();
        assert_eq!(Vec::from(sources), ["pip,conda", "cuda=host", "nccl=source,vendor"]);
        assert!(Sources::try_from(vec!["pipp".to_owned()]).unwrap_err().contains("did you mean `pip`"));
    }
}
