//! Follows the binaries of a package that is not a framework, and tells a broken package from a healthy one whose
//! optional modules do not load.
//!
//! A file that does not load is a fault if any of these holds:
//! - the package's source is certain to import it;
//! - it is an extension of a framework, and was built for another release or CUDA of it;
//! - it is damaged;
//! - none of the package's files loads.
//!
//! Files whose paths differ only in their numbers, such as one for each CUDA or FFmpeg, are alternatives.

use std::cell::LazyCell;
use std::path::PathBuf;

use itertools::Itertools;
use regex::regex;

use super::distribution::{Binary, Distribution};
use super::follower::{Follower, cuda_of_names};
use super::framework::Imported;
use super::imports;
use super::installed::framework_of;
use super::model::{Loadable, Origin};
use crate::host::loader::{LoadError, Process, Visibility};
use crate::stack::normalised;
use crate::stack::{Component, Version, libraries};

/// A file, and why it does not load. The list is empty if it does.
type Outcome<'a> = (&'a Binary, Vec<LoadError>);

pub struct Package<'a> {
    pub follower: &'a Follower<'a>,
    pub distribution: &'a Distribution,
    pub python: &'a Process<'a>,
    pub frameworks: &'a [Imported<'a>],
}

impl<'a> Package<'a> {
    /// The files that Python code may load. NVIDIA's plain libraries are followed from whatever needs them.
    pub fn entries(follower: &Follower, distribution: &'a Distribution) -> Vec<&'a Binary> {
        let entries = distribution.binaries.iter().filter(|binary| binary.is_entry()).collect_vec();
        if distribution.name.starts_with("nvidia-") && !entries.iter().any(|binary| binary.is_extension_module()) {
            return Vec::new();
        }
        let (own, others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|binary| follower.suits_python(&binary.path));
        if own.is_empty() { others } else { own }
    }

    /// Follows these of the package's files. With `is_named`, each of them has to load.
    pub fn follow(&self, entries: &[&'a Binary], is_named: bool) -> Loadable {
        let (follower, distribution) = (self.follower, self.distribution);
        let modules = distribution.binaries.iter().filter(|one| one.is_entry()).map(|one| normalised(one.top_level()));
        let mut loadable = Loadable {
            path: distribution.roots.last().cloned().unwrap_or_default(),
            package: Some(distribution.label()),
            modules: modules.unique().filter(|module| *module != distribution.name).collect(),
            framework: entries.iter().find_map(|binary| self.extended_by(binary)),
            ..Loadable::default()
        };
        let extended = self.frameworks.iter().find(|one| one.loadable.framework == loadable.framework);
        // If the framework can't be imported, nothing can be said of its extensions.
        let Some(start) = extended.map_or(Some(self.python), |framework| framework.process.as_ref()) else {
            return loadable;
        };
        let mut process = start.clone();
        let mut outcomes = entries.iter().map(|binary| (*binary, self.open(&mut process, binary))).collect_vec();
        self.retry(&mut process, &mut outcomes);
        follower.describe(&mut loadable, &process, start.objects().len());
        for other in self.frameworks.iter().filter(|_| extended.is_none()).filter_map(|one| one.process.as_ref()) {
            // Many packages import a framework first, and then use the CUDA libraries that it has loaded.
            let is_helped = |errors: &[LoadError]| {
                errors.iter().any(|one| matches!(one, LoadError::NotFound { name, .. } if other.has(name)))
            };
            if outcomes.iter().any(|(_, errors)| is_helped(errors)) {
                process = other.clone();
                outcomes
                    .iter_mut()
                    .filter(|(_, errors)| !errors.is_empty())
                    .for_each(|(binary, errors)| *errors = self.open(&mut process, binary));
                follower.describe(&mut loadable, &process, other.objects().len());
            }
        }
        self.add_alternative_code(&mut loadable, &process, entries);
        // Wheels of other names, such as OpenCV's, share files by design.
        loadable.shared_files.retain(|file| file.owners.iter().map(|owner| without_cuda(&owner.name)).all_equal());
        let faulty = if is_named { outcomes.iter().collect() } else { self.faulty(&outcomes) };
        let telling = faulty
            .iter()
            .map(|(binary, _)| *binary)
            .chain(entries.iter().copied().filter(|one| alternatives(one, entries).count() == 1));
        loadable.cuda = telling
            .filter_map(|binary| follower.linker.module(&binary.path).ok())
            .find_map(|module| cuda_of_names(&module.dynamic.needed));
        loadable.cuda = self.stated_cuda(loadable.framework).or(loadable.cuda);
        loadable.faults = follower.faults(faulty.into_iter().flat_map(|(_, errors)| errors.clone()).collect(), false);
        loadable.followed = entries.len();
        if loadable.framework.is_some()
            || !loadable.faults.is_empty()
            || !loadable.device_code.is_empty()
            || !loadable.damaged_code.is_empty()
        {
            loadable.package = Some(distribution.package(follower.root));
            loadable.pins = follower.installed.pins(&[distribution]);
        }
        loadable
    }

    /// The CUDA release of a framework's companion, from `__version__ = '2.5.1+cu124'` in its `version.py`.
    fn stated_cuda(&self, extended: Option<Component>) -> Option<Version> {
        let Distribution { name, roots, .. } = self.distribution;
        extended?.definition().python.as_ref()?.companions.get(name)?;
        let text = self.follower.root.text(roots.last()?.join(name).join("version.py"))?;
        let digits = text.split_once("+cu")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()?;
        Some(Version::from_fields(&[digits / 10, digits % 10]))
    }

    /// The framework whose libraries a file links with.
    fn extended_by(&self, binary: &Binary) -> Option<Component> {
        let module = self.follower.linker.module(&binary.path).ok()?;
        let mut frameworks = Component::frameworks();
        frameworks
            .find(|(_, framework)| module.dynamic.needed.iter().any(|name| framework.has_library(name)))
            .map(|(one, _)| one)
    }

    fn open(&self, process: &mut Process, binary: &Binary) -> Vec<LoadError> {
        let (follower, path) = (self.follower, binary.path.clone());
        match process.open(&path, Visibility::Local, &|name| self.preloaded(name)) {
            _ if !follower.suits_python(&path) => vec![LoadError::OtherPython { path }],
            Ok(()) => Vec::new(),
            Err(errors) if follower.root.exists(&path) => errors,
            Err(_) if follower.is_really_gone(&path) => vec![LoadError::Gone { path }],
            Err(_) => Vec::new(),
        }
    }

    /// A library that the package's own code may open first: its own, or one of a package that it depends on.
    fn preloaded(&self, name: &str) -> Option<PathBuf> {
        let Follower { installed, root, .. } = self.follower;
        let related =
            LazyCell::new(|| installed.closure(self.distribution, |needed| framework_of(&needed.name).is_none()));
        let copies = installed.named(name).sorted_by_key(|(owner, _)| owner.name != self.distribution.name);
        let is_related = |owner: &Distribution| {
            owner.name == self.distribution.name || related.iter().any(|one| one.name == owner.name)
        };
        copies
            .filter(|(owner, _)| is_related(owner))
            .map(|(_, binary)| binary.path.clone())
            .find(|path| root.exists(path))
    }

    /// Tries the files that lack symbols again, after opening the package's other files and its dependencies'
    /// libraries with `RTLD_GLOBAL`, as its code may do.
    fn retry(&self, process: &mut Process<'a>, outcomes: &mut [Outcome]) {
        let Follower { installed, root, .. } = self.follower;
        let lacks_symbols = |errors: &[LoadError]| errors.iter().any(|one| matches!(one, LoadError::Symbols { .. }));
        if !outcomes.iter().any(|(_, errors)| lacks_symbols(errors)) {
            return;
        }
        let needed = self.distribution.dependencies(root).iter().filter(|needed| framework_of(&needed.name).is_none());
        let libraries = needed.filter_map(|needed| installed.get(&needed.name)).flat_map(|one| &one.binaries);
        let libraries = libraries.filter(|binary| !binary.is_extension_module() && !binary.relative.contains(".libs/"));
        let mut wider = process.clone();
        for binary in self.distribution.binaries.iter().chain(libraries) {
            wider.open(&binary.path, Visibility::Global, &|name| self.preloaded(name)).ok();
        }
        for (binary, errors) in outcomes.iter_mut().filter(|(_, errors)| lacks_symbols(errors)) {
            *errors = self.open(&mut wider, binary);
        }
    }

    /// The files whose failure to load is a fault of the package.
    fn faulty<'b>(&self, outcomes: &'b [Outcome<'a>]) -> Vec<&'b Outcome<'a>> {
        let Follower { installed, root, .. } = self.follower;
        let (name, entries) = (&self.distribution.name, outcomes.iter().map(|(binary, _)| *binary).collect_vec());
        let loads = |binary: &Binary| outcomes.iter().any(|(one, errors)| one.path == binary.path && errors.is_empty());
        let failed =
            outcomes.iter().filter(|(binary, errors)| !errors.is_empty() && !self.is_no_library(binary, errors));
        // Some projects install their builds for CUDA 12 and 13 side by side, and choose one.
        let has_twin = LazyCell::new(|| {
            installed.all.iter().any(|other| {
                other.name != *name
                    && without_cuda(name) != name
                    && without_cuda(&other.name) == without_cuda(name)
                    && without_cuda(&other.name) != other.name
            })
        });
        let none_loads = outcomes.iter().all(|(_, errors)| !errors.is_empty())
            && entries.iter().any(|one| one.is_extension_module());
        let certain = LazyCell::new(|| imports::certain(root, self.distribution));
        let is_fault = |(binary, errors): &&Outcome| {
            let is_alone = alternatives(binary, &entries).count() == 1;
            errors.iter().any(|error| matches!(error, LoadError::Damaged { .. }))
                || (!*has_twin
                    && ((is_alone && none_loads)
                        || (!alternatives(binary, &entries).any(loads)
                            && self.is_for_another_framework(binary, errors, is_alone))
                        || (binary.is_extension_module() && certain.contains(&binary.module()))))
        };
        failed.filter(is_fault).collect()
    }

    /// Whether a file was shipped as something else than a library for this machine, such as a linker script.
    fn is_no_library(&self, binary: &Binary, errors: &[LoadError]) -> bool {
        let root = self.follower.root;
        let is_itself = errors
            .iter()
            .all(|error| error.unusable_file().is_some_and(|file| root.resolve(&binary.path).as_deref() == Some(file)));
        let is_as_shipped =
            || binary.size.is_some() && root.metadata(&binary.path).map(|file| file.len()) == binary.size;
        is_itself
            && !binary.name().contains(".cpython-")
            && !binary.name().contains(".abi3.")
            && match errors {
                [LoadError::Damaged { .. }] => is_as_shipped() || self.distribution.origin(root) == Origin::Conda,
                _ => matches!(errors, [LoadError::Foreign { .. }]),
            }
    }

    /// Whether a file's errors show that it was built for another release or CUDA of an installed framework.
    fn is_for_another_framework(&self, binary: &Binary, errors: &[LoadError], is_alone: bool) -> bool {
        let extended = self.extended_by(binary);
        let mut required =
            self.distribution.dependencies(self.follower.root).iter().filter(|needed| needed.only_with.is_none());
        let wanted = extended.or_else(|| required.find_map(|needed| framework_of(&needed.name)).filter(|_| !is_alone));
        let Some(framework) = self.frameworks.iter().find(|one| one.loadable.framework == wanted) else { return false };
        let cuda = framework.loadable.cuda.as_ref().map(|cuda| cuda.major());
        let definition = wanted.and_then(|component| component.definition().python.as_ref());
        // A package with one file for each release of the framework has a fallback for the others.
        let is_for_one_release = !is_alone && regex!("torch[-_]?[0-9]").is_match(binary.name());
        let is_mismatch = |error: &LoadError| match error {
            LoadError::NotFound { name, .. } if definition.is_some_and(|one| one.has_library(name)) => is_alone,
            LoadError::NotFound { name, .. } => {
                libraries::cuda_of(name).is_some_and(|own| cuda.is_some_and(|cuda| cuda != own))
            }
            LoadError::Symbols { .. } | LoadError::Version { .. } => extended.is_some(),
            _ => false,
        };
        // An optional module may also need a library that nobody has installed.
        let is_optional = |error: &LoadError| matches!(error, LoadError::NotFound { name, .. } if !is_mismatch(error) && !libraries::is_nvidias(name));
        !is_for_one_release && errors.iter().any(is_mismatch) && !errors.iter().any(is_optional)
    }

    /// A GPU is served if any alternative of the file with the main device code has code for it.
    fn add_alternative_code(&self, loadable: &mut Loadable, process: &Process, entries: &[&Binary]) {
        let Some(code) = loadable.device_code.first_mut() else { return };
        let Some(main) = entries.iter().find(|binary| binary.path == code.path) else { return };
        for other in alternatives(main, entries) {
            let of_other = self.follower.main_code(process.objects().filter(|object| object.path == other.path));
            code.targets = code
                .targets
                .drain(..)
                .chain(of_other.into_iter().flat_map(|one| one.targets))
                .sorted()
                .dedup()
                .collect();
        }
    }
}

/// The files, `binary` among them, whose paths differ from its path only in their numbers.
fn alternatives<'a>(binary: &'a Binary, among: &'a [&'a Binary]) -> impl Iterator<Item = &'a Binary> {
    let letters = |binary: &'a Binary| binary.relative.bytes().filter(|byte| !byte.is_ascii_digit());
    among.iter().copied().filter(move |other| letters(other).rev().eq(letters(binary).rev()))
}

/// `nixl` of `nixl-cu12`.
fn without_cuda(name: &str) -> &str {
    regex!("-cu(da)?[0-9]+x?$").find(name).map_or(name, |ending| &name[..ending.start()])
}
