//! The machine that a plan is for: the host's facts, as flags or a manifest may have changed them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::software::{Compiler, Install, may_hide};
use crate::host::{Facts, Problem};
use crate::matrix::Matrix;
use crate::recipe::Recipes;
use crate::stack::{Component, GpuKind, Key, Stack, Version};
use crate::store::HostCompiler;

/// Tools and low-level libraries, which `--from host` takes only when the request names them.
const ONLY_BY_NAME: [Component; 5] =
    [Component::RDMA_CORE, Component::GDRCOPY, Component::UCX, Component::PERFTEST, Component::NCCL_TESTS];

#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The system and the driver; no compiler and no user-space component.
    pub machine: Stack,
    pub gpus: Vec<GpuKind>,
    /// The compilers that nvcc can use.
    pub compilers: Vec<HostCompiler>,
    pub default_compiler: Option<HostCompiler>,
    /// The copies on the host that may be reused.
    pub installs: Vec<Install>,
    /// The paths that could not be read, and may hide a CUDA toolkit.
    pub unread_toolkits: Vec<Problem>,
}

/// A target as plans and lock files record it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TargetSpec {
    pub arch: Option<String>,
    pub glibc: Option<Version>,
    pub driver: Option<Version>,
    /// Compute capabilities.
    pub gpus: BTreeSet<Version>,
}

impl Target {
    pub fn of(facts: &Facts, matrix: &Matrix) -> Self {
        let mut machine = facts.machine();
        machine.set(Key::Gcc, None);
        machine.set(Key::Clang, None);
        let usable = |compiler: &Compiler| {
            let (family, version, cc) = (compiler.family, compiler.version.clone(), compiler.cc.clone());
            Some(HostCompiler { family, version, cc, cxx: compiler.cxx.clone()? })
        };
        // Clang counts only if the user has made it nvcc's compiler.
        let is_for_nvcc = |compiler: &&Compiler| compiler.family == Key::Gcc || compiler.default;
        let compilers = &facts.software.compilers;
        Self {
            machine,
            gpus: matrix.gpu_kinds(&facts.node.gpu_ids()),
            compilers: compilers.iter().filter(is_for_nvcc).filter_map(usable).collect(),
            default_compiler: compilers.iter().find(|one| one.default).and_then(usable),
            installs: facts.software.installs.iter().filter(|one| one.complete && !one.in_store).cloned().collect(),
            unread_toolkits: facts.problems.iter().filter(|one| may_hide(one, Component::CUDA)).cloned().collect(),
        }
    }

    /// Allows only this GCC version. If the host has no such compiler, the plan assumes one.
    pub fn set_gcc(&mut self, version: &Version) {
        self.compilers.retain(|compiler| compiler.family == Key::Gcc && compiler.version.agrees_with(version));
        if self.compilers.is_empty() {
            let gcc = HostCompiler { family: Key::Gcc, version: version.clone(), cc: "gcc".into(), cxx: "g++".into() };
            self.default_compiler = Some(gcc.clone());
            self.compilers.push(gcc);
        }
    }

    /// Also forgets the module flavour, which belongs to the host's own driver.
    pub fn set_driver(&mut self, version: &Version) {
        self.machine.set(Key::DRIVER, version.clone());
        self.machine.set(Key::Module, None);
    }

    /// The components that `--from host` alone asks for: each host copy whose needs the host also has, with one MPI.
    pub fn host_components(&self, recipes: &Recipes) -> BTreeSet<Component> {
        let mpi = self.installs.iter().filter(|one| one.component.is_mpi()).max_by_key(|install| install.active);
        let is_on_host = |component: Component| match mpi {
            Some(mpi) if component.is_mpi() => mpi.component == component,
            _ => self.installs.iter().any(|install| install.component == component),
        };
        let (mut found, mut wanted) = (BTreeSet::new(), BTreeSet::from_iter(Component::installable()));
        wanted.retain(|component| is_on_host(*component) && !ONLY_BY_NAME.contains(component));
        for recipe in recipes.iter().filter(|recipe| wanted.contains(&recipe.component)) {
            if recipe.needs.iter().all(|role| found.iter().any(|component| role.is_filled_by(*component))) {
                found.insert(recipe.component);
            }
        }
        found
    }

    /// The machine that a lock was made for.
    pub fn of_spec(spec: &TargetSpec) -> Self {
        let mut target = Self::default();
        target.machine.set_word(Key::Arch, spec.arch.as_deref().unwrap_or_default());
        target.machine.set(Key::Glibc, spec.glibc.clone());
        target
    }

    pub fn spec(&self) -> TargetSpec {
        TargetSpec {
            arch: self.machine.get(Key::Arch).map(ToString::to_string),
            glibc: self.machine.version(Key::Glibc).cloned(),
            driver: self.machine.version(Key::DRIVER).cloned(),
            gpus: self.gpus.iter().filter_map(|gpu| gpu.capability.clone()).collect(),
        }
    }
}
