//! What following the binaries finds, as plain data. These types are part of the snapshot format.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::As;

use crate::host::Target;
use crate::host::loader::{LoadError, SearchRule};
use crate::stack::normalised;
use crate::stack::{AnyComponent, CodeTarget, Component, Version};

#[serde_with::apply(
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
    Option => #[serde(skip_serializing_if = "Option::is_none")],
)]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Binaries {
    /// What `--for` named.
    pub target: Option<Target>,
    /// How the Python environment's packages are changed.
    pub installer: Option<Installer>,
    /// The frameworks, then the other packages that have binaries, then the file that `--for` named.
    pub loadables: Vec<Loadable>,
    /// The installed wheels that make up nvcc, nvcc's own first.
    pub compiler_wheels: Vec<Package>,
    /// The files could not be read in time, so nothing is known of them.
    pub timed_out: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Installer {
    pub python: PathBuf,
    /// The conda prefix, and the program that manages it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conda: Option<(PathBuf, CondaClient)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CondaClient {
    Conda,
    Mamba,
    Micromamba,
    Pixi,
}

/// An installed Python distribution or conda package.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Package {
    /// In lower case, with hyphens.
    pub name: String,
    /// The whole version, such as `2.10.0+cu128`. It is empty for a source tree that was never installed.
    pub version: String,
    /// The numbers that the version starts with.
    pub release: Option<Version>,
    pub origin: Origin,
    /// What setuptools has left in its source directory, and would use again instead of compiling.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub build_dirs: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    #[default]
    Index,
    Conda,
    /// It was built from the source in this directory.
    Source(PathBuf),
    /// It is imported from the source in this directory.
    Editable(PathBuf),
    /// It came from an address, a file or `setup.py install`. An index may have another package of its name.
    Elsewhere,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Framework,
    #[default]
    Package,
    Program,
    Library,
}

/// A framework, package, program or library, and what happens when it loads.
#[serde_with::apply(
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
    Option => #[serde(skip_serializing_if = "Option::is_none")],
)]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Loadable {
    pub kind: Kind,
    /// The file, or the directory that the package is installed in.
    pub path: PathBuf,
    pub package: Option<Package>,
    /// The names by which the package is imported, if they differ from its own.
    pub modules: Vec<String>,
    /// The framework that it is, or that it is an extension of.
    #[serde(deserialize_with = "As::<Option<AnyComponent>>::deserialize")]
    pub framework: Option<Component>,
    /// The CUDA that it was built for. Often only the major is known.
    pub cuda: Option<Version>,
    /// How many of its own files were followed. With none, nothing is known of it.
    pub followed: usize,
    pub faults: Vec<Fault>,
    /// The optional files that do not load. They are listed only for the package that `--for` named.
    pub optional_files: Vec<PathBuf>,
    /// The package or script that `--for` named is certain to import it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_needed: bool,
    /// Its GPU support finds its libraries only if this other framework is imported first.
    #[serde(deserialize_with = "As::<Option<AnyComponent>>::deserialize")]
    pub imported_after: Option<Component>,
    /// The driver's libraries that it needs and that this host lacks.
    pub absent_driver_libraries: Vec<String>,
    /// The copies of NVIDIA's libraries and of MPI that it loads.
    pub libraries: Vec<LoadedCopy>,
    /// What it requires of the frameworks and of NVIDIA's wheels.
    pub pins: Vec<Pin>,
    pub shared_files: Vec<SharedFile>,
    /// The device code that a GPU must be able to run.
    pub device_code: Vec<DeviceCode>,
    /// The files whose device code cannot be read.
    pub damaged_code: Vec<PathBuf>,
}

/// Why something does not load, with what is needed to name the package at fault.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub error: LoadError,
    /// The import succeeds, and the fault shows when the GPU is first used.
    #[serde(default)]
    pub on_gpu_use: bool,
    /// The package of the file whose request failed.
    pub requester: Option<Package>,
    /// The package of the library that is damaged, is gone, or lacks a symbol.
    pub owner: Option<Package>,
    /// A requirement of the requester that is not met, and whose package seems to have what is missing.
    pub unmet_requirement: Option<String>,
    /// Another file of the library's name, which the loader does not choose.
    pub other_copy: Option<PathBuf>,
    /// The same library under another soname, as when it is there only for another CUDA.
    pub other_release: Option<PathBuf>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoadedCopy {
    pub soname: String,
    pub path: PathBuf,
    pub rule: SearchRule,
    pub version: Option<Version>,
    /// The wheel that it belongs to.
    pub package: Option<String>,
}

/// One package's requirement of another.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub name: String,
    /// As pip takes it after the name, such as `==9.19.0.56`. It may be empty.
    pub specifier: String,
    /// The lowest version that it allows.
    pub least: Option<Version>,
    /// The package that states it.
    pub by: String,
    /// The version that is installed.
    pub installed: Option<String>,
    pub is_met: bool,
    /// Both packages are parts of one framework, which refuses to start if the requirement is not met.
    #[serde(default)]
    pub is_enforced: bool,
}

/// A file that several wheels have installed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SharedFile {
    pub path: PathBuf,
    pub owners: Vec<Package>,
    /// The owner whose file it is now.
    pub written_by: Option<String>,
}

/// The targets that the bulk of a binary's kernels were compiled for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeviceCode {
    pub path: PathBuf,
    pub targets: Vec<CodeTarget>,
    /// The version of the PTX ISA, if a target is PTX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx: Option<Version>,
}

/// As pip takes it, such as `torch==2.9.0`.
impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.specifier)
    }
}

impl Binaries {
    pub fn framework(&self, component: Component) -> Option<&Loadable> {
        self.loadables.iter().find(|one| one.kind == Kind::Framework && one.framework == Some(component))
    }

    /// Makes what the user typed the target. False if nothing is known of it.
    pub fn select(&mut self, typed: &str) -> bool {
        let environment = self.installer.iter().flat_map(|one| one.python.ancestors().step_by(2).take(2));
        let environment = environment.map(|path| Target::Environment { path: path.to_owned() });
        let name = normalised(typed);
        let package = self.loadables.iter().any(|one| one.is_called(&name)).then_some(Target::Package { name });
        // A snapshot that was taken for one thing has followed nothing else.
        let others =
            environment.chain(package).filter(|_| matches!(self.target, None | Some(Target::Environment { .. })));
        let found = self.target.clone().into_iter().chain(others).find(|target| target.is_called(typed));
        found.map(|target| self.target = Some(target)).is_some()
    }

    /// Whether `--for` named it.
    pub fn is_target(&self, loadable: &Loadable) -> bool {
        match &self.target {
            Some(Target::Package { name }) => loadable.is_called(name),
            Some(Target::Environment { .. } | Target::Script { .. }) | None => false,
            Some(_) => matches!(loadable.kind, Kind::Program | Kind::Library),
        }
    }
}

impl Loadable {
    /// Whether its package or one of its modules has this normalised name.
    pub fn is_called(&self, name: &str) -> bool {
        self.package.iter().map(|package| &package.name).chain(&self.modules).any(|own| own == name)
    }

    /// Whether its files were followed, and the import succeeds.
    pub fn imports(&self) -> bool {
        self.followed > 0 && self.faults.iter().all(|fault| fault.on_gpu_use)
    }

    pub fn pin(&self, name: &str) -> Option<&Pin> {
        self.pins.iter().find(|pin| pin.name == name)
    }
}
