//! Compilers, and every copy of each user-space component.

mod active;
mod compilers;
mod copies;
mod cuda;
mod header;
mod installs;
mod library;
mod loading;
mod mpi;
mod nvshmem;
mod places;
mod python;
mod sites;
mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Inspection;
use super::loader::LoadError;
use crate::stack::{Component, CudaHeader, Key, Stack, Version};
use survey::Survey;

pub use compilers::{HostCompiler, ccbin_in};
pub use copies::{Explanation, LibraryCopy, Outcome, explain};
pub use cuda::{Cuda, DEFAULT_LINK, Nvcc, Pointer};
pub use installs::may_hide;
pub use library::Library;
pub use mpi::{Mpi, MpiProgram};
pub use nvshmem::Nvshmem;
pub use python::{Python, Wheel};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Software {
    pub glibc: Option<Version>,
    pub compilers: Vec<Compiler>,
    pub installs: Vec<Install>,
    /// By soname, the copy that a program with no search path of its own would load.
    /// For a running process, the copy that it has loaded.
    pub libraries: BTreeMap<String, Library>,
    /// Copies that do not tell their version, and so are not among `installs`.
    pub unversioned: Vec<(Component, PathBuf)>,
    pub cuda: Cuda,
    pub mpi: Mpi,
    pub nvshmem: Option<Nvshmem>,
    pub python: Python,
    /// `/dev/gdrdrv` exists.
    pub gdrcopy_device: bool,
    /// The components that are in use and would not load. Older snapshots lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_errors: Option<BTreeMap<Component, LoadError>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Compiler {
    /// `gcc` or `clang`.
    pub family: Key,
    pub version: Version,
    pub cc: PathBuf,
    /// `None` where only the C compiler is installed, which is not enough for nvcc.
    pub cxx: Option<PathBuf>,
    /// The one that nvcc would use.
    pub default: bool,
}

/// One copy of a component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Install {
    pub component: Component,
    pub version: Version,
    pub prefix: PathBuf,
    /// The prefix holds other software too, as `/usr` and conda prefixes do.
    pub shared: bool,
    /// Where its programs, headers and libraries are. Empty where it has none of its own.
    pub bin: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub lib: Vec<PathBuf>,
    /// Programs can be built with it: it has its headers, and its nvcc, mpicc or device library.
    pub complete: bool,
    /// This is the copy that would be used.
    pub active: bool,
    /// It is a package of a gpuenv store.
    pub in_store: bool,
    /// The CUDA that a binary was built for.
    pub built_for: Option<Version>,
    pub cuda_aware: Option<bool>,
    /// Of a CUDA toolkit: the state of its maths header, where nvcc sets that against the host's glibc.
    #[serde(default)]
    pub maths_header: Option<CudaHeader>,
    /// The variable, such as `NCCL_HOME`, that points to it.
    #[serde(default)]
    pub named_by: Option<String>,
}

impl Software {
    /// The programs of a conda prefix find its libraries by a path of their own.
    pub fn in_conda(&self, component: Component) -> Option<&Install> {
        self.all(component).find(|install| Some(&install.prefix) == self.python.conda.as_ref())
    }

    /// The cuda-compat that loads. Only a copy that is newer than the kernel module adds anything.
    pub fn compat_over(&self, driver: Option<&Version>) -> Option<&Library> {
        let is_newer = |compat: &&Library| match (&compat.version, driver) {
            (Some(library), Some(driver)) => library > driver,
            (library, _) => library.is_none(),
        };
        self.libraries.get("libcuda.so.1").filter(|library| library.compat).filter(is_newer)
    }

    pub fn active(&self, component: Component) -> Option<&Install> {
        self.installs.iter().find(|install| install.component == component && install.active)
    }

    /// Why the copy in use would not load. OFED's library is the libibverbs that it brings.
    pub fn load_error(&self, component: Component) -> Option<LoadError> {
        let is_ofed = matches!(component, Component::OFED | Component::DOCA_OFED);
        let component = if is_ofed { Component::RDMA_CORE } else { component };
        match &self.load_errors {
            Some(errors) => errors.get(&component).cloned(),
            None => loading::in_older_snapshot(self, component),
        }
    }

    pub fn all(&self, component: Component) -> impl Iterator<Item = &Install> {
        self.installs.iter().filter(move |install| install.component == component)
    }

    /// The copy that a variable such as `NCCL_HOME` points to, which is the one that builds use.
    pub fn named(&self, component: Component) -> Option<&Install> {
        self.all(component).find(|install| install.named_by.is_some())
    }

    /// Sets the keys `glibc`, and `gcc` or `clang`.
    pub(super) fn describe_machine(&self, stack: &mut Stack) {
        stack.set(Key::Glibc, self.glibc.clone());
        if let Some(compiler) = self.compilers.iter().find(|compiler| compiler.default) {
            stack.set(compiler.family, compiler.version.clone());
        }
    }

    pub(super) fn describe_active(&self, stack: &mut Stack) {
        for install in self.installs.iter().filter(|install| install.active) {
            stack.set(install.component, install.version.clone());
            if let Some(key) = Key::built_for(install.component) {
                stack.set(key, install.built_for.clone());
            }
        }
    }
}

pub(super) fn inspect(host: &Inspection) -> Software {
    let survey = Survey::new(host.root, host.scope, host.variables);
    let libraries = library::loaded(&survey);
    let environment = python::Environment::find(&survey);
    let places = places::all(&survey, &environment, libraries.values().map(|library| library.real.as_path()));
    let (installs, unversioned) = installs::find(&survey, &places, host.node);
    let mut software = Software {
        glibc: survey.loader.system.glibc.clone(),
        python: python::inspect(&survey, &environment),
        gdrcopy_device: host.root.exists("/dev/gdrdrv"),
        libraries,
        installs,
        unversioned,
        ..Software::default()
    };
    active::mark(&survey, &mut software);
    software.cuda = cuda::inspect(&survey, &software);
    software.mpi = mpi::inspect(&survey, &software);
    software.nvshmem = nvshmem::inspect(&survey, &software);
    (software.compilers, software.cuda.host_compiler) = compilers::inspect(&survey, software.cuda.nvcc.as_ref());
    let loading = loading::Loading {
        survey: &survey,
        software: &software,
        places: &places,
        python: &environment,
        node: host.node,
    };
    software.load_errors = Some(loading.errors());
    software
}
