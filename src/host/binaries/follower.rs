//! What the frameworks, packages and files that are being followed share, and the facts that are drawn from each one's
//! simulated process.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::installed::Installed;
use super::model::{DeviceCode, Loadable, LoadedCopy};
use crate::host::Root;
use crate::host::loader::{CodeGroup, Linker, LoadError, Loaded, Process};
use crate::host::software::{Environment, Scanner, Software, file_name, version_of_wheel_holding};
use crate::stack::libraries::{self, KnownLibrary};
use crate::stack::{Component, Version};

pub struct Follower<'a> {
    pub root: &'a Root,
    pub scanner: &'a Scanner<'a>,
    pub software: &'a Software,
    pub environment: &'a Environment,
    pub installed: &'a Installed<'a>,
    pub linker: &'a Linker<'a>,
}

impl<'a> Follower<'a> {
    /// Python before any import. An interpreter that is no ELF file, such as a wrapper script, is left out.
    pub fn python(&self) -> Result<Process<'a>, Vec<LoadError>> {
        // A directory that holds only an environment, and no shell, is not expected to hold the Python behind it.
        let is_dangling = |path: &&PathBuf| {
            self.root.read_link(path).is_some() && !self.root.exists(path) && self.root.exists("/bin/sh")
        };
        if let Some(path) = self.environment.interpreter.as_ref().filter(is_dangling) {
            return Err(vec![self.gone(path.clone())]);
        }
        let mut process = Process::new(self.linker).assuming_driver();
        let interpreter = self.environment.interpreter.as_deref().filter(|path| self.linker.module(path).is_ok());
        process.start(interpreter).map(|()| process)
    }

    /// Whether an extension module's name says that it is for this Python, or for any.
    pub fn suits_python(&self, file: &Path) -> bool {
        let tag = file_name(file).split_once(".cpython-").and_then(|(_, rest)| rest.split(['-', '.']).next());
        tag.zip(self.environment.abi_tag.as_deref()).is_none_or(|(tag, own)| tag.trim_end_matches(['m', 'd']) == own)
    }

    /// Opens the parts of each library that opens its own, as cuDNN does.
    pub fn open_parts(&self, process: &mut Process) -> Vec<LoadError> {
        let parts = |object: &Loaded| {
            let soname = object.module.dynamic.soname.as_deref()?;
            let known = KnownLibrary::of(soname).filter(|known| !known.parts(soname).contains(soname))?;
            Some(known.parts(soname).map(|part| (part, object.path.clone())).collect_vec())
        };
        let wanted = process.objects().filter_map(parts).flatten().collect_vec();
        let errors = wanted.into_iter().find_map(|(part, by)| process.open_by_name(part, &by, &|_| None).err());
        errors.unwrap_or_default()
    }

    /// The framework whose libraries a file links with.
    pub fn extended_by(&self, file: &Path) -> Option<Component> {
        let module = self.linker.module(file).ok()?;
        module
            .dynamic
            .needed
            .iter()
            .find_map(|name| Component::frameworks().find(|(_, one)| one.has_library(name)))
            .map(|(one, _)| one)
    }

    /// The path without the `..` that search paths such as `$ORIGIN/../lib` put into it.
    pub fn tidy(&self, path: &Path) -> PathBuf {
        let dir = path.parent().filter(|dir| dir.iter().contains(std::ffi::OsStr::new("..")));
        dir.and_then(|dir| self.root.resolve(dir)).map_or_else(|| path.to_owned(), |dir| dir.join(file_name(path)))
    }

    /// Records what a process has loaded from its file `first` on.
    pub fn describe(&self, loadable: &mut Loadable, process: &Process, first: usize) {
        let own = || process.objects().skip(first);
        let damaged = own().filter(|object| object.module.device_code.is_none());
        loadable.damaged_code = damaged.map(|object| self.tidy(&object.path)).collect();
        loadable.device_code = self.main_code(own()).into_iter().collect();
        loadable.absent_driver_libraries = process.absent_driver_libraries().map(str::to_owned).collect();
        let shared = own().filter_map(|object| self.installed.shared_file(&object.path));
        loadable.shared_files =
            shared.unique_by(|file| file.owners.iter().map(|one| one.name.clone()).sorted().collect_vec()).collect();
    }

    pub fn copies(&self, process: &Process) -> Vec<LoadedCopy> {
        let mpis = || [Component::OPENMPI, Component::MPICH].into_iter().flat_map(|mpi| mpi.definition().sonames());
        let copy = |object: &Loaded| {
            let is_known = |name: &&String| KnownLibrary::of(name).is_some() || mpis().contains(name.as_str());
            let soname = object.module.dynamic.soname.as_ref().filter(is_known)?.clone();
            let path = self.tidy(&object.path);
            let wheel = self.installed.owners(&path).first().map(|(owner, _)| *owner);
            // PyTorch's own wheels may hold NVIDIA's libraries, whose versions are not theirs.
            let of_wheel = wheel.filter(|wheel| wheel.name.starts_with("nvidia-")).and_then(|wheel| wheel.release());
            let in_name = || {
                let real = self.root.resolve(&path)?;
                libraries::ending(file_name(&real))?.parse().ok().filter(|number: &Version| number.fields().len() > 2)
            };
            let of_other_wheel = || wheel.is_none().then(|| version_of_wheel_holding(self.scanner, &path))?;
            let version = of_wheel.or_else(in_name).or_else(of_other_wheel);
            Some(LoadedCopy {
                soname,
                rule: object.rule,
                version,
                package: wheel.map(|wheel| wheel.name.clone()),
                path,
            })
        };
        process.objects().filter_map(copy).collect()
    }

    /// The targets that a build was made for.
    ///
    /// A build compiles most source files for one list of targets, and some for a few special ones or a few more. A GPU
    /// is served if it is in that list. It is the list that is both long and often used.
    pub fn main_code<'b>(&self, objects: impl Iterator<Item = &'b Loaded>) -> Option<DeviceCode> {
        let groups =
            objects.flat_map(|object| object.module.device_code.iter().flatten().map(move |group| (object, group)));
        let weight = |group: &CodeGroup| {
            let architectures = group.targets.iter().map(|target| target.sm).unique().count() as u64;
            u64::from(group.sources) * architectures.pow(2)
        };
        let (object, group) = groups.max_by_key(|(_, group)| weight(group))?;
        Some(DeviceCode { path: self.tidy(&object.path), targets: group.targets.clone(), ptx: group.ptx.clone() })
    }
}

/// The CUDA major that the first of these sonames, of those that tell, belongs to.
pub fn cuda_of_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<Version> {
    names.into_iter().find_map(|name| libraries::cuda_of(name)).map(|major| Version::from_fields(&[major]))
}
