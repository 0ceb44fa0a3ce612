//! Components: the parts of a stack that have releases, such as the driver, CUDA and NCCL.
//!
//! They are data. `matrix/components.toml` defines the built-in ones, and an overlay can add more. The definitions are
//! read once, before the command line is parsed, and a [`Component`] is a position in that list.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::document::Document;
use super::{Key, find_by_name};

static DEFINITIONS: OnceLock<Vec<Definition>> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Component(u16);

// A constant for each built-in component, such as `Component::CUDA`, for the code that is particular to it.
include!(concat!(env!("OUT_DIR"), "/components.rs"));

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub title: Option<String>,
    pub role: Option<String>,
    pub scope: ComponentScope,
    pub built_for_cuda: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ComponentScope {
    #[default]
    Environment,
    System,
    Tool,
}

#[derive(Deserialize)]
struct DefinitionFile {
    component: Vec<Definition>,
}

fn definitions() -> &'static [Definition] {
    DEFINITIONS.get_or_init(|| {
        let document = Document::new("built-in components.toml", include_str!("../../matrix/components.toml"));
        document.toml::<DefinitionFile>().expect("a test reads this file").component
    })
}

impl Component {
    /// In the order of their definitions.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..).take(definitions().len()).map(Self)
    }

    /// The components that an environment can hold. Each has a flag and a manifest key.
    pub fn installable() -> impl Iterator<Item = Self> + Clone {
        Self::all().filter(|component| component.definition().scope == ComponentScope::Environment)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn definition(self) -> &'static Definition {
        &definitions()[self.index()]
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

impl JsonSchema for Component {
    fn schema_name() -> Cow<'static, str> {
        "Component".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        open_enum(Self::all().map(Self::name))
    }
}

/// The schema of a name: one of the built-in ones, or one that a site defines.
pub(super) fn open_enum(built_in: impl Iterator<Item = &'static str>) -> Schema {
    schemars::json_schema!({ "anyOf": [
        { "type": "string", "enum": Vec::from_iter(built_in) },
        { "type": "string", "pattern": "^[a-z][a-z0-9-]*$" },
    ] })
}
