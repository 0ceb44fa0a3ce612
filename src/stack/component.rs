//! Components: the parts of a stack that have releases, such as the driver, CUDA and NCCL.
//!
//! They are data. `matrix/components.toml` defines the built-in ones, and an overlay can add more. The definitions are
//! fixed once, before the command line is parsed, and a [`Component`] is a position in that list.

use std::fmt;
use std::str::FromStr;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};
use serde_with::{DeserializeAs, DeserializeFromStr, SerializeDisplay};

use super::Framework;
use super::definition::Definition;
use super::document::Document;
use super::spelling::{find_by_name, is_plain_name};

static BUILT_IN: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        component: Vec<Definition>,
    }
    let document = Document::new("built-in components.toml", include_str!("../../matrix/components.toml"));
    document.toml::<File>().expect("the built-in file is valid").component
});
static WITH_OVERLAYS: OnceLock<Vec<Definition>> = OnceLock::new();
/// Bare names that only a stored file has mentioned. They are numbered after the defined components.
static UNDEFINED: Mutex<Vec<&Definition>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(schema_with = "schema")]
pub struct Component(pub(super) u32);

// A constant for each built-in component, such as `Component::CUDA`, for the code that is particular to it.
include!(concat!(env!("OUT_DIR"), "/components.rs"));

fn definitions() -> &'static [Definition] {
    WITH_OVERLAYS.get().unwrap_or(&BUILT_IN)
}

impl Component {
    /// Adds the overlays' definitions. Only the first call has any effect.
    pub fn define(added: Vec<Definition>) {
        if added.is_empty() {
            return;
        }
        let mut all = BUILT_IN.clone();
        for definition in added {
            tracing::debug!("an overlay defines the component {}", definition.name);
            match all.iter_mut().find(|earlier| earlier.name == definition.name) {
                Some(earlier) => earlier.extend(definition),
                None => all.push(definition),
            }
        }
        WITH_OVERLAYS.get_or_init(|| all);
    }

    /// In the order of their definitions.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..).take(definitions().len()).map(Self)
    }

    /// The components that an environment can hold. Each has a flag and a manifest key.
    pub fn installable() -> impl Iterator<Item = Self> + Clone {
        let is_installable = |one: &Definition| one.installable != Some(false) && one.python.is_none();
        Self::all().filter(move |component| is_installable(component.definition()))
    }

    /// The Python frameworks, such as PyTorch.
    pub fn frameworks() -> impl Iterator<Item = (Self, &'static Framework)> + Clone {
        Self::all().filter_map(|component| Some((component, component.definition().python.as_ref()?)))
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn definition(self) -> &'static Definition {
        let undefined = || UNDEFINED.lock().unwrap_or_else(PoisonError::into_inner)[self.index() - definitions().len()];
        definitions().get(self.index()).unwrap_or_else(undefined)
    }

    pub fn name(self) -> &'static str {
        &self.definition().name
    }

    /// The name as its makers write it.
    pub fn title(self) -> &'static str {
        self.definition().title.as_deref().unwrap_or(self.name())
    }

    /// The place that it fills in an environment: both MPIs fill `mpi`.
    pub fn role(self) -> &'static str {
        self.definition().role.as_deref().unwrap_or(self.name())
    }

    pub fn is_mpi(self) -> bool {
        self.role() == "mpi"
    }
}

/// Deserializes a component even if nothing defines it. The store and snapshots need this: another user or another
/// machine may have written them, with an overlay that is not here.
pub struct AnyComponent;

impl<'de> DeserializeAs<'de, Component> for AnyComponent {
    fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<Component, D::Error> {
        let name = String::deserialize(from)?;
        if let Ok(defined) = name.parse() {
            return Ok(defined);
        }
        if !is_plain_name(&name, '-') {
            return Err(serde::de::Error::custom(format!("{name:?} is not the name of a component")));
        }
        let mut undefined = UNDEFINED.lock().unwrap_or_else(PoisonError::into_inner);
        let position = undefined.iter().position(|known| known.name == name).unwrap_or_else(|| {
            undefined.push(Box::leak(Box::new(Definition { name, ..Definition::default() })));
            undefined.len() - 1
        });
        Ok(Component((definitions().len() + position) as u32))
    }
}

impl FromStr for Component {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        find_by_name("component", text, Self::all(), Self::name)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn schema(_: &mut SchemaGenerator) -> Schema {
    open_enum(Component::all().map(Component::name))
}

/// The schema of a name: one of the built-in ones, or one that a site defines.
pub(super) fn open_enum(built_in: impl Iterator<Item = &'static str>) -> Schema {
    schemars::json_schema!({ "anyOf": [
        { "type": "string", "enum": Vec::from_iter(built_in) },
        { "type": "string", "pattern": "^[a-z][a-z0-9-]*$" },
    ] })
}
