//! Defines [`Installer`], which holds everything that an install works with. The other files of this module each add
//! the methods of one phase.

use std::collections::BTreeMap;

use super::fetch::Fetcher;
use super::progress::Progress;
use super::reuse::InstalledPackages;
use crate::host::Variables;
use crate::plan::{Plan, Step};
use crate::recipe::{Build, Recipes};
use crate::stack::Component;
use crate::store::{HostCompiler, Package, Store};

pub struct Installer<'a> {
    pub store: &'a Store,
    pub packages: InstalledPackages<'a>,
    pub recipes: &'a Recipes,
    pub fetcher: &'a Fetcher<'a>,
    pub progress: &'a dyn Progress,
    /// The user's variables, with no environment of gpuenv's active.
    pub variables: &'a Variables,
    /// How many compilers may run at once, over all builds.
    pub jobs: usize,
}

/// The packages of a plan's steps and tools that exist so far.
pub(super) type PackageMap = BTreeMap<Component, Package>;

impl Installer<'_> {
    pub(super) fn build_of(&self, step: &Step) -> Option<&Build> {
        self.recipes.get(step.component)?.build(step.build.as_ref()?)
    }
}

/// The packages of those of these components that exist so far.
pub(super) fn packages_of<'a>(components: &[Component], ready: &'a PackageMap) -> Vec<&'a Package> {
    components.iter().filter_map(|component| ready.get(component)).collect()
}

/// The plan's build tools, and then the environment's own components.
pub(super) fn all_steps(plan: &Plan) -> impl Iterator<Item = &Step> {
    plan.tools.iter().chain(&plan.steps)
}

/// The plan's compiler, if that is not the host's default and so must be put first on `PATH`.
pub(super) fn switched_compiler(plan: &Plan) -> Option<&HostCompiler> {
    plan.compiler.as_ref().filter(|compiler| plan.switches_compiler && compiler.cxx.is_absolute())
}
