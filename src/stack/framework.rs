//! The `python` table of a `[[component]]` entry, which makes the component a framework such as PyTorch or JAX.

use schemars::JsonSchema;
use serde::Deserialize;

/// How a framework is found in a Python environment, and what its import loads.
#[serde_with::apply(Vec => #[serde(default)])]
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Framework {
    /// The module that programs import.
    pub module: String,
    /// The distributions that make it up, as globs. The first one that is installed gives its version.
    pub distributions: Vec<String>,
}
