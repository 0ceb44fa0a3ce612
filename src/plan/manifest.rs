//! Reads `gpuenv.toml`, the manifest, which keeps a request and optionally the machine to plan for.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use super::request::{Request, Sources};
use crate::recipe::StringOrList;
use crate::stack::document::{Document, Format};
use crate::stack::{Component, Requirement, Result, find_by_name};
use crate::store::EnvName;

pub const MANIFEST_FILE: &str = "gpuenv.toml";

/// The keys of [`Manifest`]. Every other key names a component.
const SETTINGS: [&str; 9] = ["format", "name", "from", "with", "without", "driver", "ofed", "gcc", "gpu"];

/// Each key is the flag of `gpuenv install` of that name.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = add_component_keys)]
pub struct Manifest {
    #[serde(rename = "format")]
    _format: Format,
    /// The environment that it describes. With none, the project has one of its own, named after its directory.
    pub name: Option<EnvName>,
    from: StringOrList,
    with: StringOrList,
    without: StringOrList,
    /// The machine to plan for, where that is not this one.
    pub driver: Option<String>,
    pub ofed: Option<String>,
    pub gcc: Option<String>,
    pub gpu: StringOrList,
    #[serde(skip)]
    pub request: Request,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let manifest: Self = document.toml()?;
        let request = Request {
            versions: versions(&document)?,
            from: Sources::try_from(manifest.from.list()).map_err(|cause| document.error_about("from", &cause))?,
            with: Request::option_names(manifest.with.as_slice()),
            without: Request::option_names(manifest.without.as_slice()),
            ..Request::default()
        };
        Ok(Self { request, ..manifest })
    }
}

/// The requirement that the manifest gives for each component.
fn versions(document: &Document) -> Result<BTreeMap<Component, Requirement>> {
    let mut versions = BTreeMap::new();
    for (key, value) in document.toml::<BTreeMap<Spanned<String>, toml::Value>>()? {
        let (name, error) = (key.get_ref().replace('_', "-"), |cause: &str| document.error_at(Some(key.span()), cause));
        let keys = Component::installable().map(Component::name).chain(SETTINGS);
        find_by_name("key", &name, keys, |key| key).map_err(|cause| error(&cause))?;
        let Some(component) = Component::installable().find(|component| component.name() == name) else { continue };
        let text =
            value.as_str().ok_or_else(|| error(&format!("{name} takes a version in quotes, or \"*\" for any")))?;
        let requirement = Requirement::typed(component, text).map_err(|cause| error(&format!("{name}: {cause}")))?;
        if versions.insert(component, requirement).is_some() {
            return Err(error(&format!("`{name}` is set twice")));
        }
    }
    Ok(versions)
}

/// Lists the built-in components' keys. Other keys stay allowed, because a site can define more components.
fn add_component_keys(schema: &mut Schema) {
    let version = json!({ "type": "string" });
    if let Some(keys) = schema.get_mut("properties").and_then(serde_json::Value::as_object_mut) {
        keys.extend(Component::installable().map(|component| (component.to_string(), version.clone())));
    }
    schema.insert("additionalProperties".into(), version);
}
