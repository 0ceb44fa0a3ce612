//! Follows the binaries of a package that is not a framework.
//!
//! Its Python code may open libraries by path, or import a framework first, and no file says so. Whatever it could load
//! that way counts as loaded: its own libraries, those of its dependencies, and those of the installed frameworks. Code
//! that opens a plain library by path often opens NVIDIA's wheels first, whether or not it requires them.

use std::cell::OnceCell;
use std::path::PathBuf;

use itertools::Itertools;

use super::binary::Binary;
use super::distribution::Distribution;
use super::follower::{Follower, cuda_of_names};
use super::framework::Imported;
use super::installed::framework_of;
use super::model::Loadable;
use super::optional::{self, Outcome};
use crate::host::loader::{LoadError, Process, Visibility};
use crate::host::software::file_name;
use crate::stack::{Component, Version, libraries, normalised};

/// What is asked of a package's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    /// The package must be importable.
    Import,
    /// The same, and the optional files that do not load are listed.
    ImportAndList,
    /// Each file must load.
    Each,
}

pub struct PackageImport<'a> {
    follower: &'a Follower<'a>,
    distribution: &'a Distribution,
    frameworks: &'a [Imported<'a>],
    /// The distribution and all that it depends on, apart from the frameworks.
    related: OnceCell<Vec<&'a Distribution>>,
}

/// The files that Python code may load. NVIDIA's plain libraries are followed from whatever needs them.
pub fn entries<'a>(follower: &Follower, distribution: &'a Distribution) -> Vec<&'a Binary> {
    let entries = distribution.binaries.iter().filter(|binary| binary.is_entry()).collect_vec();
    if distribution.name.starts_with("nvidia-") && !entries.iter().any(|binary| binary.is_extension_module()) {
        return Vec::new();
    }
    let (own, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|binary| follower.suits_python(&binary.path));
    if own.is_empty() { others } else { own }
}

impl<'a> PackageImport<'a> {
    pub fn new(follower: &'a Follower<'a>, distribution: &'a Distribution, frameworks: &'a [Imported<'a>]) -> Self {
        Self { follower, distribution, frameworks, related: OnceCell::new() }
    }

    pub fn follow(&self, python: &Process<'a>, entries: &[&'a Binary], demand: Demand) -> Loadable {
        let (follower, distribution) = (self.follower, self.distribution);
        let modules = entries.iter().map(|one| normalised(one.top_level()));
        let mut loadable = Loadable {
            path: distribution.roots.last().cloned().unwrap_or_default(),
            package: Some(distribution.label()),
            modules: modules.unique().filter(|module| *module != distribution.name).collect(),
            framework: entries.iter().find_map(|binary| follower.extended_by(&binary.path)),
            ..Loadable::default()
        };
        let extended = self.frameworks.iter().find(|one| one.loadable.framework == loadable.framework);
        // If the framework can't be imported, nothing can be said of its extensions.
        let Some(start) = extended.map_or(Some(python), |framework| framework.process.as_ref()) else {
            return loadable;
        };
        let mut outcomes = entries.iter().map(|binary| Outcome { binary, errors: Vec::new() }).collect_vec();
        self.load(start, outcomes.iter_mut().collect(), &mut loadable, entries);
        for other in self.frameworks.iter().filter(|_| extended.is_none()).filter_map(|one| one.process.as_ref()) {
            let failed = outcomes.iter_mut().filter(|one| !one.errors.is_empty()).collect_vec();
            if failed.iter().flat_map(|one| &one.errors).filter_map(LoadError::missing_name).any(|name| other.has(name))
            {
                self.load(other, failed, &mut loadable, entries);
            }
        }
        // The errors of the modules that Python imports are the ones that users see.
        outcomes.sort_by_key(|one| !one.binary.has_python_tag());
        let (faulty, optional) = match demand {
            Demand::Each => (outcomes.iter().collect(), Vec::new()),
            _ => optional::split(follower, distribution, self.frameworks, &outcomes),
        };
        let is_alone = |binary: &&&Binary| entries.iter().filter(|other| other.is_alternative_of(binary)).count() == 1;
        let cuda_of = |binary: &Binary| cuda_of_names(&follower.linker.module(&binary.path).ok()?.dynamic.needed);
        let linked = || {
            faulty
                .iter()
                .map(|one| &one.binary)
                .chain(entries.iter().filter(|one| cuda_of(one).is_some()).filter(is_alone))
                .find_map(|one| cuda_of(one))
        };
        loadable.cuda = self.stated_cuda(loadable.framework).or_else(linked);
        loadable.faults = follower.faults(faulty.iter().flat_map(|one| one.errors.clone()).collect(), false);
        if demand == Demand::ImportAndList {
            loadable.optional_files = optional.iter().map(|one| one.binary.path.clone()).collect();
        }
        loadable.followed = entries.len();
        let has_code = !loadable.device_code.is_empty() || !loadable.damaged_code.is_empty();
        // Only a finding's fix needs these, and they cost further reads.
        if loadable.framework.is_some() || !loadable.faults.is_empty() || has_code {
            loadable.package = Some(distribution.package(follower.root));
            loadable.pins = follower.installed.pins(&[distribution]);
        }
        loadable
    }

    /// Opens these files in a copy of `start`, and records what they bring.
    fn load(&self, start: &Process<'a>, mut outcomes: Vec<&mut Outcome>, loadable: &mut Loadable, entries: &[&Binary]) {
        let mut process = start.clone();
        outcomes.iter_mut().for_each(|one| one.errors = self.open(&mut process, one.binary));
        self.follower.describe(loadable, &process, start.objects().len());
        // Wheels of other names, such as OpenCV's, share files by design.
        let family = |name: &str| self.follower.installed.get(name)?.cuda_family();
        loadable.shared_files.retain(|file| {
            file.owners.iter().map(|one| family(&one.name)).all_equal_value().is_ok_and(|family| family.is_some())
        });
        self.add_alternative_code(loadable, &process, entries);
        outcomes.retain(|one| one.errors.iter().any(|error| matches!(error, LoadError::Symbols { .. })));
        if !outcomes.is_empty() {
            let mut requesters = outcomes.iter().flat_map(|one| &one.errors).filter_map(LoadError::needed_by);
            self.open_globally(&mut process, requesters.any(|file| file_name(file).starts_with("lib")));
            outcomes.iter_mut().for_each(|one| one.errors = self.open(&mut process, one.binary));
        }
    }

    fn open(&self, process: &mut Process, binary: &Binary) -> Vec<LoadError> {
        let (follower, path) = (self.follower, binary.path.clone());
        let module = follower.linker.module(&path).ok().filter(|_| binary.is_extension_module());
        let is_for_plain_library =
            |name: &str| module.as_ref().is_none_or(|module| module.dynamic.needed.iter().all(|own| own != name));
        let of_nvidia = |name: &str| self.nvidias().find(|one| one.name() == name && follower.root.exists(&one.path));
        let fallback = |name: &str| {
            self.preloaded(name).or_else(|| Some(of_nvidia(name).filter(|_| is_for_plain_library(name))?.path.clone()))
        };
        match process.open(&path, Visibility::Local, &fallback) {
            _ if !follower.suits_python(&path) => vec![LoadError::OtherPython { path }],
            Ok(()) => Vec::new(),
            Err(errors) if follower.root.exists(&path) => {
                errors.into_iter().map(|one| follower.if_listed(one)).collect()
            }
            Err(_) if follower.is_really_gone(&path) => vec![follower.gone(path)],
            Err(_) => Vec::new(),
        }
    }

    /// The libraries in NVIDIA's wheels.
    fn nvidias(&self) -> impl Iterator<Item = &'a Binary> {
        let wheels = self.follower.installed.all.iter().filter(|one| one.name.starts_with("nvidia-"));
        wheels.flat_map(|one| &one.binaries).filter(|one| libraries::is_nvidias(one.name()))
    }

    /// A library that the package's own code may open first: its own, or one of a package that it depends on.
    fn preloaded(&self, name: &str) -> Option<PathBuf> {
        let (Follower { installed, root, .. }, own) = (self.follower, self.distribution);
        let related =
            || self.related.get_or_init(|| installed.closure(own, |needed| framework_of(&needed.name).is_none()));
        let is_related =
            |owner: &Distribution| owner.name == own.name || related().iter().any(|one| one.name == owner.name);
        let copies = installed.named(name).sorted_by_key(|(owner, _)| owner.name != own.name);
        copies
            .filter(|(owner, _)| is_related(owner))
            .map(|(_, binary)| binary.path.clone())
            .find(|path| root.exists(path))
    }

    /// Opens the package's files and its dependencies' libraries with `RTLD_GLOBAL`, as its code may do.
    fn open_globally(&self, process: &mut Process, with_nvidias: bool) {
        let Follower { installed, root, .. } = self.follower;
        let needed = self.distribution.dependencies(root).iter().filter(|needed| framework_of(&needed.name).is_none());
        let libraries = needed.filter_map(|needed| installed.get(&needed.name)).flat_map(|one| &one.binaries);
        let libraries = libraries.filter(|binary| !binary.is_extension_module() && !binary.is_vendored());
        for binary in self.nvidias().filter(|_| with_nvidias).chain(libraries).chain(&self.distribution.binaries) {
            process.open(&binary.path, Visibility::Global, &|name| self.preloaded(name)).ok();
        }
    }

    /// The CUDA release of a framework's companion, from `__version__ = '2.5.1+cu124'` in its `version.py`.
    fn stated_cuda(&self, extended: Option<Component>) -> Option<Version> {
        let Distribution { name, roots, .. } = self.distribution;
        extended?.definition().python.as_ref()?.companions.get(name)?;
        let text = self.follower.root.text(roots.last()?.join(name).join("version.py"))?;
        let digits = Version::leading(text.split_once("+cu")?.1)?.major();
        Some(Version::from_fields(&[digits / 10, digits % 10]))
    }

    /// A GPU is served if any alternative of the file with the main device code has code for it.
    fn add_alternative_code(&self, loadable: &mut Loadable, process: &Process, entries: &[&Binary]) {
        let Some(code) = loadable.device_code.first_mut() else { return };
        let Some(main) = entries.iter().find(|binary| binary.path == code.path) else { return };
        let code_of =
            |binary: &&Binary| self.follower.main_code(process.objects().filter(|one| one.path == binary.path));
        let all = entries.iter().filter(|other| other.is_alternative_of(main)).filter_map(code_of);
        code.targets = all.flat_map(|one| one.targets).chain(code.targets.clone()).sorted().dedup().collect();
    }
}
