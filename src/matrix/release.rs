use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Matrix;
use crate::stack::{Component, Error, ErrorCode, Requirement, Version};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Release {
    pub component: Component,
    pub version: Version,
    /// The driver that shipped with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paired_driver: Option<Version>,
    /// The highest CUDA API that a driver branch offers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub cite: String,
}

impl Matrix {
    /// The highest CUDA API that this driver offers, where its branch is known.
    pub fn cuda_ceiling(&self, driver: &Version) -> Option<&Version> {
        self.releases(Component::DRIVER).rev().find(|branch| driver.starts_with(&branch.version))?.cuda.as_ref()
    }

    /// The error for a request that matches no release, with the nearest known ones.
    pub fn unknown_version(&self, component: Component, wanted: &Requirement) -> Error {
        let known: Vec<&Version> = self.releases(component).map(|release| &release.version).collect();
        ErrorCode::UnknownVersion
            .error(format!("{} {wanted} is not a known release", component.title()))
            .hint(format!("the nearest are {}; `gpuenv matrix {component}` lists them all", wanted.nearest_of(&known)))
    }
}
