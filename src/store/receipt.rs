//! The receipt that describes each package. A generation keeps a copy of its packages' receipts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::As;

use crate::stack::document::Format;
use crate::stack::{AnyComponent, Component, Version};

/// A file that a package is made from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    pub file: String,
    pub sha256: String,
}

/// What a package is, and what it was made from.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub format: Format,
    #[serde(deserialize_with = "As::<AnyComponent>::deserialize")]
    pub component: Component,
    pub version: Version,
    pub source: String,
    /// The recipe's build; none for a copy on the host.
    pub build: Option<String>,
    #[serde(default)]
    pub options: Vec<String>,
    pub arch: Option<String>,
    /// The GPU architectures that it was compiled for, as nvcc numbers them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda_archs: Vec<u32>,
    /// What pip or conda was asked for.
    #[serde(default)]
    pub packages: Vec<String>,
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// The directories under `pkgs/` that its files refer to.
    #[serde(default)]
    pub dependencies: Vec<String>,
    /// The files in its recipe's `provides`, relative to its prefix. It is damaged if any is missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub provides: Vec<PathBuf>,
    /// The programs and libraries that are checked before each run, as they were when it was made.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub key_files: BTreeMap<PathBuf, Stamp>,
    /// Whether it has a list of all its files. A package made by gpuenv 0.1.0 has none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_file_list: bool,
    /// The host's prefix that it links to.
    pub origin: Option<PathBuf>,
    pub built_for: Option<Version>,
    pub cuda_aware: Option<bool>,
    /// Variables that activation sets; `{prefix}` stands for the package's place in the environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stamp {
    pub size: u64,
    /// For a file on the host, its modification time, in nanoseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
}

impl Receipt {
    /// In `env`, stands for the package's place in the environment.
    pub const PREFIX: &str = "{prefix}";

    pub fn new(component: Component, version: &Version, source: &str) -> Self {
        Self {
            format: Format,
            component,
            version: version.clone(),
            source: source.to_owned(),
            build: None,
            options: Vec::new(),
            arch: None,
            cuda_archs: Vec::new(),
            packages: Vec::new(),
            artifacts: Vec::new(),
            dependencies: Vec::new(),
            provides: Vec::new(),
            key_files: BTreeMap::new(),
            has_file_list: false,
            origin: None,
            built_for: None,
            cuda_aware: None,
            env: BTreeMap::new(),
        }
    }

    /// Its component and version, as in "NCCL 2.27.7".
    pub fn title(&self) -> String {
        format!("{} {}", self.component.title(), self.version)
    }
}
