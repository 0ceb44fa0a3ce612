//! The `python` table of a `[[component]]` entry, which makes the component a framework such as PyTorch or JAX.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Requirement, Version};

/// How a framework is found in a Python environment, and what its import loads.
#[serde_with::apply(Vec => #[serde(default)], bool => #[serde(default)])]
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Framework {
    /// The module that programs import.
    pub module: String,
    /// The distributions that make it up. A name may end in `*`. The first one that is installed gives its version.
    pub distributions: Vec<String>,
    /// The distributions that must all be of one version.
    pub same_version: Vec<String>,
    /// The starts of the names of the libraries that its extensions link with.
    pub libraries: Vec<String>,
    /// What it loads, in order.
    pub loads: Vec<LoadStep>,
    /// Its one build serves machines with and without a GPU, so missing CUDA libraries may be deliberate.
    pub gpu_is_optional: bool,
    /// The address that, followed by a build's tag such as `cu128`, is the package index for that build.
    pub index: Option<String>,
    /// The packages that are released in step with it.
    #[serde(default)]
    pub companions: BTreeMap<String, Companion>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct LoadStep {
    /// The releases of the framework that take this step.
    pub versions: Requirement,
    /// The step is taken when the GPU is first used, and not by the import.
    pub gpu: bool,
    /// The libraries, such as `libnccl`, whose copy in a wheel it opens by path. It ignores any that fail.
    pub wheels: Vec<String>,
    /// The files that it opens, as globs below `site-packages`.
    pub files: Vec<String>,
    /// It is enough that one of the files loads.
    pub one_of: bool,
    /// The files are opened with `RTLD_GLOBAL`.
    pub global: bool,
    /// The libraries, such as `libcublas`, that the first file opens by name.
    pub opens: Vec<String>,
    /// If a library of `opens` is missing for its own CUDA major, it takes that of another.
    pub any_cuda: bool,
    /// Where it looks for a library that the loader does not find. Once it has had to, the later steps look there too.
    pub or: Vec<Place>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// The installed wheels.
    Wheels,
    /// The `lib` directory of the Python environment.
    Prefix,
    /// The toolkit that `CUDA_HOME` or `CUDA_PATH` names.
    CudaHome,
}

/// How a companion's version follows from the framework's: their minor versions rise together, and their third fields
/// are equal.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Companion {
    /// The first series of the framework for which this holds.
    from: Version,
    /// The companion's series at that point.
    starts_at: Version,
    /// The first series of the framework for which it no longer holds.
    below: Option<Version>,
    /// A companion refuses a framework of another CUDA major. Below this version of its own, also another minor release.
    checks_cuda_minor_below: Option<Version>,
}

impl Framework {
    /// The position in `distributions` of the first entry that matches this name.
    pub fn rank_of(&self, distribution: &str) -> Option<usize> {
        self.distributions.iter().position(|pattern| matches(pattern, distribution))
    }

    pub fn shares_its_version(&self, distribution: &str) -> bool {
        self.same_version.iter().any(|pattern| matches(pattern, distribution))
    }

    /// Whether this release finds NVIDIA's libraries in their wheels.
    pub fn finds_wheels(&self, release: Option<&Version>) -> bool {
        self.steps(release).any(|step| !step.wheels.is_empty() || step.or.contains(&Place::Wheels))
    }

    /// The steps that this release takes.
    pub fn steps(&self, release: Option<&Version>) -> impl Iterator<Item = &LoadStep> {
        self.loads.iter().filter(move |step| release.is_none_or(|release| step.versions.matches(release)))
    }

    pub fn has_library(&self, name: &str) -> bool {
        self.libraries.iter().any(|start| name.starts_with(start))
    }

    /// How many fields of its CUDA release a companion compares with the framework's when it is imported.
    pub fn compared_cuda_fields(&self, name: &str, release: Option<&Version>) -> Option<usize> {
        let limit = self.companions.get(name)?.checks_cuda_minor_below.as_ref();
        Some(if limit.zip(release).is_some_and(|(limit, release)| release < limit) { 2 } else { 1 })
    }

    /// The version of a companion, such as torchvision, that goes with this release of the framework.
    pub fn companion_version(&self, name: &str, release: &Version) -> Option<Version> {
        let Companion { from, starts_at, below, .. } = self.companions.get(name)?;
        let holds = release.major() == from.major() && below.as_ref().is_none_or(|below| release < below);
        let minor = release.minor().checked_sub(from.minor()).filter(|_| holds)?.checked_add(starts_at.minor())?;
        Some(Version::from_fields(&[starts_at.major(), minor, *release.fields().get(2)?]))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
