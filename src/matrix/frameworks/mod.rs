//! The published builds of PyTorch and JAX, from `matrix/frameworks/` and its overlays.
//!
//! `check` and `matrix` read them. `doctor` judges an installed framework by its own files, and reads these only to
//! name a build that would fit.

mod choice;
mod judge;
mod name;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{StringWithSeparator, formats::SpaceSeparator};
use toml::Spanned;

use super::load::{missing_cite, validated};
use crate::stack::document::{Document, Format};
use crate::stack::{CodeTarget, Component, Condition, Key, Result, Version};

pub use judge::Judge;
pub use name::{BuildName, Label};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/matrix/frameworks");

/// One file of a framework's builds.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct BuildFile {
    #[serde(rename = "format")]
    _format: Format,
    component: Component,
    /// True if the framework compiles extensions, and only with a toolkit of its own major release.
    #[serde(default)]
    builds_extensions: bool,
    #[serde(default)]
    #[schemars(with = "Vec<Build>")]
    build: Vec<Spanned<Build>>,
}

/// One variant of some releases of a framework.
#[serde_with::serde_as]
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Build {
    pub versions: Vec<Version>,
    pub label: Label,
    /// The CUDA release that it was compiled with, where the label does not give the minor release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<Version>,
    /// The CPU architectures on which a version without a label means this build.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub default: Vec<String>,
    /// For each CPU architecture, the machine code and PTX that it holds, such as `sm_80 sm_90 compute_90`.
    #[serde_as(as = "BTreeMap<_, StringWithSeparator<SpaceSeparator, CodeTarget>>")]
    #[schemars(with = "BTreeMap<String, String>")]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub targets: BTreeMap<String, Vec<CodeTarget>>,
    /// The versions that its wheel asks for.
    #[serde(default, skip_serializing_if = "Condition::is_empty")]
    pub pins: Condition,
    /// The versions without which it does not run.
    #[serde(default, skip_serializing_if = "Condition::is_empty")]
    pub need: Condition,
    /// The libraries that it uses, in versions that are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_pins: Vec<Component>,
    pub cite: String,
}

impl Build {
    pub fn cuda(&self) -> Option<&Version> {
        self.cuda.as_ref().or(self.label.cuda())
    }

    fn problem(&self) -> Option<String> {
        let archs = Key::Arch.words();
        if self.versions.is_empty() {
            return Some("`versions` is empty; list the releases, as in versions = [\"2.10.0\"]".to_owned());
        }
        if let Some(arch) = self.default.iter().chain(self.targets.keys()).find(|arch| !archs.contains(&arch.as_str()))
        {
            return Some(format!("`{arch}` is none of {}", archs.join(", ")));
        }
        missing_cite(&self.cite)
    }
}

#[derive(Default)]
pub struct Frameworks {
    builds: BTreeMap<Component, Vec<Build>>,
    extension_builders: BTreeSet<Component>,
}

impl Frameworks {
    /// A later build replaces an earlier one of the same release and label.
    pub fn load(overlays: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for document in Document::layers(&BUILT_IN, overlays)? {
            let file: BuildFile = document.toml()?;
            all.extension_builders.extend(file.builds_extensions.then_some(file.component));
            let builds = all.builds.entry(file.component).or_default();
            for build in validated(&document, file.build, Build::problem)? {
                for earlier in builds.iter_mut().filter(|earlier| earlier.label == build.label) {
                    earlier.versions.retain(|version| !build.versions.contains(version));
                }
                builds.push(build);
            }
            builds.retain(|build| !build.versions.is_empty());
        }
        Ok(all)
    }

    pub fn builds(&self, component: Component) -> &[Build] {
        self.builds.get(&component).map_or(&[], Vec::as_slice)
    }

    /// Oldest first.
    fn releases(&self, component: Component) -> Vec<&Version> {
        self.builds(component).iter().flat_map(|build| &build.versions).sorted().dedup().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::Matrix;
    use crate::stack::Stack;

    #[test]
    fn every_build_pins_listed_releases_that_meet_its_own_needs() {
        let (frameworks, matrix) = (Frameworks::load(&[]).unwrap(), Matrix::load(&[]).unwrap());
        for build in frameworks.builds.values().flatten() {
            let name = format!("{}+{}", build.versions[0], build.label);
            let mut stack = Stack::default();
            for key in build.pins.keys() {
                let pin = build.pins.requirements(key).next().unwrap();
                let release = matrix.newest_taken(key.component().unwrap(), pin).unwrap();
                assert!(matrix.not_known(key, &release).is_none(), "{name} pins {key} {release}");
                stack.set(key, release);
            }
            assert_eq!(build.need.missed(&stack).next(), None, "{name}");
            assert!(build.cuda().is_none_or(|cuda| matrix.not_known(Key::CUDA, cuda).is_none()), "{name}");
        }
    }

    #[test]
    fn every_release_of_pytorch_has_one_default_build_for_each_cpu() {
        let frameworks = Frameworks::load(&[]).unwrap();
        for release in frameworks.releases(Component::TORCH) {
            let builds = frameworks.builds(Component::TORCH).iter().filter(|build| build.versions.contains(release));
            let defaults = builds.flat_map(|build| &build.default).sorted().collect_vec();
            assert_eq!(defaults, ["aarch64", "x86_64"], "{release}");
        }
    }
}
