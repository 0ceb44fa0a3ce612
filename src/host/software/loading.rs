//! Checks whether the library of each active component would load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::model::{Library, Software};
use super::prefixes::{Prefix, prefix_of};
use super::python::Environment;
use super::scanner::{Scanner, dir_of};
use crate::host::loader::{Candidate, Elf, LoadError, SearchRule};
use crate::host::node::{Node, Platform};
use crate::stack::{Component, Version};

/// The libraries of the MPIs that are known only by their launcher, such as Intel MPI and Spectrum MPI.
const OTHER_MPIS: [&str; 4] = ["libmpi.so.*", "release/libmpi.so.*", "libmpich.so.*", "libmpi_ibm.so.*"];

/// The copy of a component that is being checked. Unlike an `Install`, it may have no version.
struct CheckedCopy<'a> {
    component: Component,
    version: Option<&'a Version>,
    prefix: &'a Path,
    bin: &'a [PathBuf],
    lib: &'a [PathBuf],
}

pub struct LoadChecker<'a> {
    pub scanner: &'a Scanner<'a>,
    pub software: &'a Software,
    pub prefixes: &'a [Prefix],
    pub python: &'a Environment,
    pub node: &'a Node,
}

impl<'a> LoadChecker<'a> {
    /// The components that are in use and would not load. NVML counts as the driver's, and libibverbs as rdma-core's.
    pub fn errors(&self) -> BTreeMap<Component, LoadError> {
        let check = |component| match component {
            Component::DRIVER => self.driver(),
            Component::RDMA_CORE => self.by_name("libibverbs.so.1", None),
            _ => self.in_use(component).and_then(|()| self.in_torch(component)),
        };
        Component::all().filter_map(|component| Some((component, check(component).err()?))).collect()
    }

    fn driver(&self) -> Result<(), LoadError> {
        // Pods and the programs that Nix built find the driver in its own directory.
        let nvidia = &self.node.nvidia;
        let apart =
            nvidia.kept_apart.as_ref().filter(|_| nvidia.pod_driver_dir().is_some() || nvidia.is_nixos_driver());
        self.by_name("libcuda.so.1", apart)?;
        if self.node.os.platform == Platform::Jetson { Ok(()) } else { self.by_name("libnvidia-ml.so.1", apart) }
    }

    fn by_name(&self, name: &str, dir: Option<&PathBuf>) -> Result<(), LoadError> {
        let dirs = Vec::from_iter(dir.cloned());
        match self.software.libraries.get(name) {
            Some(library) if library.stub => Err(LoadError::Stub { path: library.path.clone() }),
            Some(library) => self.library(library, &[]),
            None => {
                let path = self.scanner.first_in(&dirs, name).ok_or_else(|| self.not_found(name))?;
                self.scanner.loader.check(&path, &[], &dirs)
            }
        }
    }

    /// A library that a running process has mapped has already loaded.
    fn library(&self, library: &Library, dirs: &[PathBuf]) -> Result<(), LoadError> {
        let is_mapped = library.rule == Some(SearchRule::Mapped);
        if is_mapped { Ok(()) } else { self.scanner.loader.check(&library.path, &[], dirs) }
    }

    /// Reports why the loader skipped a file of this name, if it did, because that explains more than "not found".
    fn not_found(&self, name: &str) -> LoadError {
        let loader = &self.scanner.loader;
        let passed_over = loader.candidates(name, &[]).find_map(|found| loader.check(&found.path, &[], &[]).err());
        passed_over.unwrap_or_else(|| LoadError::NotFound { name: name.to_owned(), needed_by: None })
    }

    fn in_use(&self, component: Component) -> Result<(), LoadError> {
        let active = self.software.active(component).map(|one| CheckedCopy {
            component,
            version: Some(&one.version),
            prefix: &one.prefix,
            bin: &one.bin,
            lib: &one.lib,
        });
        let unversioned = || {
            let (_, prefix) = self.software.unversioned.iter().find(|(one, _)| *one == component)?;
            let is_its = |found: &&Prefix| found.path == *prefix && found.only.is_none_or(|only| only == component);
            let found = self.prefixes.iter().find(is_its)?;
            Some(CheckedCopy { component, version: None, prefix, bin: &found.bin, lib: &found.lib })
        };
        match (active.or_else(unversioned), &self.software.mpi.launcher) {
            (Some(copy), _) if component.definition().libraries.is_empty() => {
                let program =
                    component.definition().programs.iter().find_map(|name| self.scanner.first_in(copy.bin, name));
                program.map_or(Ok(()), |program| self.scanner.loader.check_program(&program))
            }
            (Some(copy), _) => self.shared_library(&copy),
            (None, Some(launcher)) if launcher.family == component => self.of_launcher(&launcher.path, component),
            (None, _) => Ok(()),
        }
    }

    fn shared_library(&self, copy: &CheckedCopy) -> Result<(), LoadError> {
        let (scanner, names) = (self.scanner, sonames(copy));
        let is_mapped =
            |name: &String| self.software.libraries.get(name).is_some_and(|one| one.rule == Some(SearchRule::Mapped));
        if names.iter().any(is_mapped) {
            return Ok(());
        }
        let own = names.iter().find_map(|name| Some((name, scanner.first_in(copy.lib, name)?)));
        let found = match &own {
            Some((name, _)) => scanner.loader.find(name),
            None => names.iter().find_map(|name| scanner.loader.find(name)),
        };
        let name = names.first().map_or("", String::as_str);
        let wheels = self.wheel_dirs(copy.prefix);
        let in_environment = !wheels.is_empty() || self.software.python.conda.as_deref() == Some(copy.prefix);
        // A program that carries the copy's directory as its own search path gets that copy before the system's.
        let has_own_path = in_environment || copy.component.is_mpi();
        let is_chosen = |found: &Candidate| !matches!(found.rule, SearchRule::Cache | SearchRule::Default);
        match (found.filter(|found| own.is_none() || !has_own_path || is_chosen(found)), own) {
            (Some(found), None) if self.is_older(&found.path, copy) => {
                Err(LoadError::Lost { name: name.to_owned(), path: copy.prefix.to_owned() })
            }
            (Some(found), _) => scanner.loader.check(&found.path, &[], &wheels),
            (None, Some((_, own))) => {
                scanner.loader.check(&own, &[], &[copy.lib, &wheels].concat())?;
                // nvcc links the runtime in, and UCX is reached through its own programs or an MPI's search path.
                let is_reached = has_own_path || matches!(copy.component, Component::CUDA | Component::UCX);
                if is_reached { Ok(()) } else { Err(LoadError::NotSearched { path: own }) }
            }
            (None, None) => self.static_nvshmem(copy).unwrap_or_else(|| Err(self.not_found(name))),
        }
    }

    /// Whether `library` is from an earlier release than `copy`, and so can't replace the copy's missing library.
    fn is_older(&self, library: &Path, copy: &CheckedCopy) -> bool {
        let found = Library::read(self.scanner, library).version;
        found.zip(copy.version).is_some_and(|(found, wanted)| found.truncated(2) < wanted.truncated(2))
    }

    /// NVSHMEM 2 may be built as an archive alone. `None` where this copy is not such a build.
    fn static_nvshmem(&self, copy: &CheckedCopy) -> Option<Result<(), LoadError>> {
        let had_shared = self.has_entry(copy.lib, "libnvshmem_host.so");
        let may_be_static = copy.component == Component::NVSHMEM && copy.version.is_none_or(|one| one.major() < 3);
        Some(self.archive(self.scanner.first_in(copy.lib, "libnvshmem.a").filter(|_| may_be_static && !had_shared)?))
    }

    /// A build with a shared library leaves its links behind when the file is lost.
    fn has_entry(&self, dirs: &[PathBuf], start: &str) -> bool {
        dirs.iter().flat_map(|dir| self.scanner.root.list(dir)).any(|name| name.starts_with(start))
    }

    fn archive(&self, path: PathBuf) -> Result<(), LoadError> {
        match self.scanner.root.bytes(&path, 7) {
            Some(start) if start == b"!<arch>" || start == b"!<thin>" => Ok(()),
            Some(_) => Err(LoadError::Damaged { path }),
            None => Err(LoadError::Unreadable { path }),
        }
    }

    /// A launcher whose installation was not found has lost its library, or belongs to another MPI, such as Intel's.
    fn of_launcher(&self, launcher: &Path, family: Component) -> Result<(), LoadError> {
        let (scanner, real) = (self.scanner, self.scanner.real(launcher));
        let prefix = prefix_of(dir_of(&real));
        let lib = ["lib", "lib64"].map(|name| prefix.join(name));
        let copy = CheckedCopy { component: family, version: None, prefix, bin: &[], lib: &lib };
        let beside = |pattern: &&str| lib.iter().find_map(|dir| scanner.root.glob(dir, pattern).pop());
        // In /usr, a library of this name belongs to the other MPI family.
        let is_own = prefix != Path::new("/usr");
        self.shared_library(&copy).or_else(|error| {
            match (OTHER_MPIS.iter().find_map(beside), ["libmpi.a", "libmpich.a"].iter().find_map(beside)) {
                (Some(library), _) if is_own => {
                    // Programs ask for it by its soname, which is a link of its own.
                    let soname = Elf::open(scanner.root, &library).ok().and_then(|elf| elf.dynamic.soname);
                    match soname.filter(|name| !scanner.root.exists(library.with_file_name(name))) {
                        Some(name) => Err(LoadError::NotFound { name, needed_by: None }),
                        None => scanner.loader.check(&library, &[], &lib),
                    }
                }
                (None, Some(archive)) if is_own && !self.has_entry(&lib, "libmpi.so") => self.archive(archive),
                _ => Err(error),
            }
        })
    }

    /// PyTorch loads the copy of its own wheels, whichever copy is active outside Python.
    fn in_torch(&self, component: Component) -> Result<(), LoadError> {
        let own = self.software.python.torch.as_ref().and_then(|torch| match component {
            Component::NCCL => torch.nccl.as_ref(),
            Component::NVSHMEM => torch.nvshmem.as_ref(),
            _ => None,
        });
        own.map_or(Ok(()), |library| self.library(library, &self.python.library_dirs(self.scanner)))
    }

    /// Python loads the libraries of the other wheels first. Empty if `prefix` is not in a wheel.
    fn wheel_dirs(&self, prefix: &Path) -> Vec<PathBuf> {
        self.software.python.rank_of(prefix).map(|_| self.python.library_dirs(self.scanner)).unwrap_or_default()
    }
}

/// The names by which programs that were built with this copy ask for its library.
fn sonames(copy: &CheckedCopy) -> Vec<String> {
    match (copy.component, copy.version) {
        (Component::CUDA, Some(cuda)) if cuda.major() >= 12 => vec![format!("libcudart.so.{}", cuda.major())],
        (Component::CUDA, Some(cuda)) if cuda.major() == 11 => vec!["libcudart.so.11.0".to_owned()],
        (Component::CUDA, Some(cuda)) => vec![format!("libcudart.so.{}", cuda.truncated(2))],
        (Component::NVSHMEM, Some(nvshmem)) => vec![format!("libnvshmem_host.so.{}", nvshmem.major())],
        (component, _) => component.definition().sonames().map(str::to_owned).collect(),
    }
}

impl Software {
    /// Why the copy in use would not load. OFED's library is the libibverbs that it brings.
    pub fn load_error(&self, component: Component) -> Option<LoadError> {
        let is_ofed = matches!(component, Component::OFED | Component::DOCA_OFED);
        let component = if is_ofed { Component::RDMA_CORE } else { component };
        match &self.load_errors {
            Some(errors) => errors.get(&component).cloned(),
            None => in_older_snapshot(self, component),
        }
    }
}

/// A snapshot from gpuenv 0.1.0 has no `load_errors`. Its other facts still show a library that is damaged or missing.
fn in_older_snapshot(software: &Software, component: Component) -> Option<LoadError> {
    let definition = component.definition();
    let names = match component {
        Component::DRIVER => vec!["libcuda.so.1", "libnvidia-ml.so.1"],
        Component::RDMA_CORE => vec!["libibverbs.so.1"],
        _ => definition.sonames().collect(),
    };
    let mut loaded = names.iter().filter_map(|name| software.libraries.get(*name)).peekable();
    let is_gone = loaded.peek().is_none()
        && match software.active(component) {
            Some(install) => install.lib.is_empty(),
            None => software.unversioned.iter().all(|(one, _)| *one != component),
        };
    let name = names.first()?;
    if let Some(library) = loaded.find(|library| library.damaged) {
        return Some(LoadError::Damaged { path: library.real.clone() });
    }
    let launches = software.mpi.launcher.as_ref().is_some_and(|launcher| launcher.family == component);
    let is_expected = launches || software.active(component).is_some() || !definition.is_detectable();
    (is_gone && is_expected).then(|| LoadError::NotFound { name: (*name).to_owned(), needed_by: None })
}
