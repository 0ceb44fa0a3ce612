//! Adds to a load error what doctor needs to name its cause: the packages of its files, and the other copies of its
//! library.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::distribution::Distribution;
use super::follower::Follower;
use super::model::{Fault, Origin};
use crate::host::loader::LoadError;
use crate::host::software::file_name;
use crate::stack::libraries::KnownLibrary;

impl Follower<'_> {
    /// One fault for each library that is at fault.
    pub fn faults(&self, errors: Vec<LoadError>, on_gpu_use: bool) -> Vec<Fault> {
        let key = |error: &LoadError| error.missing_name().map(Path::new).or(error.faulty_file()).map(Path::to_owned);
        errors.into_iter().unique_by(key).map(|error| self.fault(error, on_gpu_use)).collect()
    }

    fn fault(&self, error: LoadError, on_gpu_use: bool) -> Fault {
        let mut error = self.if_listed(error);
        error.change_paths(|path| self.tidy(path));
        let file = error.faulty_file();
        let name = error.missing_name().or(error.provider().map(|provider| file_name(&provider.path)));
        Fault {
            on_gpu_use,
            requester: error.needed_by().and_then(|file| self.installed.package_of(file)),
            owner: file.and_then(|file| self.installed.package_of(file)),
            unmet_requirement: self.unmet_requirement(&error),
            other_copy: name.and_then(|name| self.other_copy(name, &error)),
            other_release: error.missing_name().and_then(|name| self.other_release(name)),
            error,
        }
    }

    /// The error for a file that a package lists and that can't be found.
    pub fn gone(&self, path: PathBuf) -> LoadError {
        let probe = self.root.unrecorded();
        let is_hidden = probe.exists(&path) || !probe.problems().is_empty();
        if is_hidden { LoadError::Unreadable { path } } else { LoadError::Gone { path } }
    }

    /// conda moves files between the packages that it splits a project into, so `RECORD` may list some that never were.
    pub fn is_really_gone(&self, file: &Path) -> bool {
        self.installed.owners(file).first().is_some_and(|(owner, _)| owner.origin(self.root) != Origin::Conda)
    }

    /// Turns a library that is not found into a file that is gone, if a package should have it: the requester's own
    /// package, or else every package that lists that name.
    pub fn if_listed(&self, error: LoadError) -> LoadError {
        let LoadError::NotFound { name, needed_by } = &error else { return error };
        let owners = needed_by.as_deref().map(|file| self.installed.owners(file)).unwrap_or_default();
        let is_own = |one: &Distribution| owners.iter().any(|(owner, _)| owner.name == one.name);
        let listed = self.installed.named(name).max_set_by_key(|(one, _)| is_own(one));
        let is_gone = |path: &PathBuf| !self.root.exists(path) && self.is_really_gone(path);
        let are_all_gone = listed.iter().all(|(_, binary)| is_gone(&binary.path));
        listed.first().filter(|_| are_all_gone).map_or(error, |(_, binary)| self.gone(binary.path.clone()))
    }

    /// A requirement that is not installed, and that shares a word with a library, as `pyqt5-qt5` does with
    /// `libQt5Core.so.5`.
    pub fn missing_requirement(&self, of: &Distribution, library: &str) -> Option<String> {
        let library = library.to_lowercase();
        let is_telling = |word: &&str| word.len() > 2 && !["lib", "cuda", "python"].contains(word);
        let is_its = |name: &str| name.split('-').filter(is_telling).any(|word| library.contains(word));
        let mut required = of.dependencies(self.root).iter().filter(|one| one.always_applies);
        required.find(|one| is_its(&one.name) && self.installed.get(&one.name).is_none()).map(ToString::to_string)
    }

    fn unmet_requirement(&self, error: &LoadError) -> Option<String> {
        let (requester, _) = *self.installed.owners(error.needed_by()?).first()?;
        if let Some(name) = error.missing_name() {
            // NVIDIA's wheels are often required by way of an extra of cuda-toolkit.
            let by_extra = || {
                let (known, pins) = (KnownLibrary::of(name)?, self.installed.pins(&[requester]));
                pins.iter().find(|pin| pin.installed.is_none() && known.is_in_wheel(&pin.name)).map(ToString::to_string)
            };
            return self.missing_requirement(requester, name).or_else(by_extra);
        }
        let owners = error.provider().map(|provider| self.installed.owners(&provider.path));
        let is_involved = |one: &&Distribution| match &owners {
            Some(owners) => owners.iter().any(|(owner, _)| owner.name == one.name),
            None => !one.binaries.is_empty(),
        };
        let mut required = requester.dependencies(self.root).iter().filter(|one| one.always_applies);
        let installed = |name: &str| self.installed.get(name).filter(is_involved);
        required
            .find(|needed| installed(&needed.name).is_some_and(|one| !needed.allows(&one.version)))
            .map(ToString::to_string)
    }

    /// The directories that hold a component's copy or the environment's own libraries, searched or not.
    fn known_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let installs = self.software.installs.iter().sorted_by_key(|install| !install.active);
        let of_environment = self.environment.prefixes.first().map(|prefix| prefix.join("lib"));
        of_environment.into_iter().chain(installs.flat_map(|install| install.lib.clone()))
    }

    /// A file of this name, besides the one that failed, that has what is missing as far as one can tell.
    fn other_copy(&self, name: &str, error: &LoadError) -> Option<PathBuf> {
        let in_wheels = self.installed.named(name).map(|(_, binary)| binary.path.clone());
        let chain = Vec::from_iter(error.needed_by().and_then(|file| self.linker.loader.object(file).ok()));
        let searched = self.linker.loader.candidates(name, &chain).map(|found| found.path);
        let failed = error.provider().and_then(|provider| self.root.resolve(&provider.path));
        in_wheels.chain(self.known_dirs().map(|dir| dir.join(name))).chain(searched).find(|path| {
            self.root.resolve(path) != failed && self.linker.module(path).is_ok_and(|module| module.would_cure(error))
        })
    }

    fn other_release(&self, name: &str) -> Option<PathBuf> {
        let start = format!("{}.so.", name.split_once(".so.")?.0);
        let in_wheels = self.installed.binaries().filter(|binary| binary.name().starts_with(&start));
        let cached = self.linker.loader.cache_entries(&start).map(|(_, path)| path.to_owned());
        let dirs = self.linker.loader.library_path().iter().cloned().chain(self.known_dirs());
        let in_dirs = dirs.flat_map(|dir| self.root.glob(dir, &format!("{start}*")));
        let mut all = in_wheels.map(|binary| binary.path.clone()).chain(cached).chain(in_dirs);
        all.find(|path| !file_name(path).starts_with(name) && self.root.exists(path))
    }
}
