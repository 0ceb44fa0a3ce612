//! The releases that the matrix lists. Resolves a typed version or range to one release, and reports unlisted versions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Matrix;
use crate::stack::{
    Component, Error, ErrorCode, Finding, FindingId, GpuKind, Key, Requirement, Result, Stack, Version,
};

pub(super) const ADD_TO_MATRIX: &str = "Use a newer gpuenv, or add it in an overlay";

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Release {
    pub component: Component,
    pub version: Version,
    /// The driver that shipped with it.
    pub paired_driver: Option<Version>,
    /// The highest CUDA API that a driver branch offers.
    pub cuda: Option<Version>,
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

    /// The newest release that matches `wanted`. A version that is newer than the matrix is used as typed. So is that of
    /// a driver or OFED, whose updates are not all listed.
    pub fn newest_taken(&self, component: Component, wanted: &Requirement) -> Result<Version> {
        let versions = || self.releases(component).rev().map(|release| &release.version);
        let typed = wanted.as_series();
        let listed = match typed {
            Some(series) if component == Component::DRIVER => Some(series),
            Some(series) => versions().find(|known| known.padded(series.fields().len()).starts_with(series)),
            None if is_listed_by_series(component) => versions().find(|known| wanted.matches(known)),
            None => versions().find(|known| wanted.matches_release(known)),
        };
        let beyond = || {
            let mut near = wanted.bounds().flat_map(|bound| [bound.clone(), bound.successor()]);
            near.find(|version| wanted.matches(version) && self.is_beyond(component, version))
        };
        let unlisted = typed.filter(|_| is_listed_by_series(component));
        listed.or(unlisted).cloned().or_else(beyond).ok_or_else(|| self.unknown_version(component, wanted))
    }

    /// Reads `--ofed`, which takes the numbers of MLNX_OFED (`24.10-1.1.4.0`) and of DOCA (`3.2.1`).
    pub fn typed_ofed(&self, text: &str) -> Result<(Component, Requirement)> {
        let lower = text.trim().to_ascii_lowercase();
        let strip = |rest, word| str::trim_start_matches(rest, word).trim_start_matches(['-', '_', ' ']);
        let number = ["mlnx", "doca", "ofed", "linux"].into_iter().fold(lower.as_str(), strip);
        let wanted = Requirement::typed(Component::OFED, number).map_err(|cause| {
            ErrorCode::Usage.error(format!("--ofed: {cause}")).hint("`ofed_info -s` prints the installed one")
        })?;
        let oldest = self.releases(Component::OFED).next().map(|release| release.version.truncated(2));
        let is_doca_number = |bound: &Version| !bound.as_str().contains('-') && Some(bound) < oldest.as_ref();
        let is_doca = lower.starts_with("doca") || (!lower.starts_with("mlnx") && wanted.bounds().all(is_doca_number));
        Ok((if is_doca { Component::DOCA_OFED } else { Component::OFED }, wanted))
    }

    /// A `skip` for each version that is newer than the matrix, if any rule names its component.
    pub fn beyond(&self, stack: &Stack) -> Vec<Finding> {
        let has_rules = |key: Key| self.rules.iter().any(|rule| rule.keys().any(|one| one == key));
        let versions = Component::all().filter_map(|component| Some((component, stack.version(component)?)));
        let newer = versions.filter(|(one, version)| self.is_beyond(*one, version) && has_rules(Key::from(*one)));
        newer.filter_map(|(component, version)| self.not_known(component.into(), version)).collect()
    }

    /// The `skip` for a component's release or a compute capability that the matrix does not list.
    pub(super) fn not_known(&self, key: Key, version: &Version) -> Option<Finding> {
        let known = self.known(key);
        let is_listed = match key.component() {
            Some(component) if is_listed_by_series(component) => {
                known.iter().any(|one| one.truncated(2).agrees_with(version))
            }
            _ => known.iter().any(|one| one.starts_with(version)),
        };
        if is_listed || !(key == Key::Gpu || key.component().is_some()) {
            return None;
        }
        let place = match known.iter().find(|one| *one > version) {
            Some(next) => format!("the next that it lists is {next}"),
            None => format!("the newest that it lists is {}", known.last()?),
        };
        let summary = format!("{} {version} is not known to the matrix, so rules may be missing: {place}", key.title());
        Some(Finding::skip(FindingId::StackRelease, key.name(), summary).fix(ADD_TO_MATRIX))
    }

    pub(super) fn gpus_not_known(&self, gpus: &[GpuKind]) -> impl Iterator<Item = Finding> {
        gpus.iter().filter_map(|gpu| self.not_known(Key::Gpu, gpu.capability.as_ref()?))
    }

    fn is_beyond(&self, component: Component, version: &Version) -> bool {
        let newest = self.releases(component).next_back();
        newest.is_none_or(|newest| *version > newest.version && !version.starts_with(&newest.version))
    }
}

fn is_listed_by_series(component: Component) -> bool {
    matches!(component, Component::DRIVER | Component::OFED | Component::DOCA_OFED)
}
