//! Resolves a typed version or range to one release, and reports versions that the matrix does not list.

use super::Matrix;
use crate::stack::{Component, ErrorCode, Finding, FindingId, Key, Requirement, Result, Stack, Version};

/// The id of the finding that says whether a version is in the matrix.
pub const RELEASE: FindingId = FindingId::StackRelease;

impl Matrix {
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
        let words = ["mlnx", "doca", "ofed", "linux"];
        let number = words
            .iter()
            .fold(lower.as_str(), |rest, word| rest.trim_start_matches(word).trim_start_matches(['-', '_', ' ']));
        let wanted = Requirement::typed(Component::OFED, number).map_err(|cause| {
            ErrorCode::Usage.error(format!("--ofed: {cause}")).hint("`ofed_info -s` prints the installed one")
        })?;
        let oldest = self.releases(Component::OFED).next().map(|release| release.version.truncated(2));
        let is_doca_number = |bound: &Version| !bound.as_str().contains('-') && Some(bound) < oldest.as_ref();
        if lower.starts_with("doca") || (!lower.starts_with("mlnx") && wanted.bounds().all(is_doca_number)) {
            return Ok((Component::DOCA_OFED, wanted));
        }
        Ok((Component::OFED, wanted))
    }

    /// A `skip` for each version that is newer than the matrix, if any rule names its component.
    pub fn beyond(&self, stack: &Stack) -> Vec<Finding> {
        let has_rules = |key: Key| self.rules.iter().any(|rule| rule.keys().any(|one| one == key));
        let is_beyond = |key: Key, version| key.component().is_some_and(|one| self.is_beyond(one, version));
        let versions = stack.iter().filter_map(|(key, _)| Some((key, stack.version(key)?)));
        versions
            .filter(|(key, version)| is_beyond(*key, version) && has_rules(*key))
            .filter_map(|(key, version)| self.not_known(key, version))
            .collect()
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
        Some(Finding::skip(RELEASE, key.name(), summary).fix("Use a newer gpuenv, or add it in an overlay"))
    }

    fn is_beyond(&self, component: Component, version: &Version) -> bool {
        let newest = self.releases(component).next_back();
        newest.is_none_or(|newest| *version > newest.version && !version.starts_with(&newest.version))
    }
}

fn is_listed_by_series(component: Component) -> bool {
    matches!(component, Component::DRIVER | Component::OFED | Component::DOCA_OFED)
}
