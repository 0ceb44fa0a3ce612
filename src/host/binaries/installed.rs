//! All the distributions of a Python environment, and which of them a file belongs to.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::distribution::Distribution;
use super::model::{Origin, Package, Pin, SharedFile};
use super::requirement::Dependency;
use super::source_tree;
use crate::host::Root;
use crate::host::software::{Environment, dir_of, file_name, paths_in_path_file};
use crate::stack::normalised;
use crate::stack::{Component, Framework, Version};

/// A conda package's record lists all of its files.
const CONDA_RECORD_LIMIT: u64 = 32 << 20;

pub struct Installed<'a> {
    root: &'a Root,
    conda: Option<&'a Path>,
    /// In the order of `sys.path`, without those that an earlier one of the same name hides.
    pub all: Vec<Distribution>,
    /// By a file's name, the positions of each distribution and binary that has it.
    files: FxHashMap<String, Vec<(usize, usize)>>,
}

impl<'a> Installed<'a> {
    pub fn read(root: &'a Root, environment: &'a Environment) -> Self {
        let listed =
            environment.sites.iter().flat_map(|site| root.list(site).into_iter().map(move |name| (site, name)));
        let listed = listed.collect_vec();
        let mut all: Vec<_> =
            listed.par_iter().filter_map(|(site, name)| Distribution::read(root, site, name)).collect();
        let is_claimed = |name: &String| all.iter().any(|one| one.path_files.contains(name));
        let unclaimed = listed.iter().filter(|(_, name)| name.ends_with(".pth") && !is_claimed(name));
        let by_path_file = |(site, name): &(&PathBuf, String)| {
            paths_in_path_file(site, &root.text(site.join(name)).unwrap_or_default())
        };
        let source_trees = |dirs: Vec<PathBuf>| {
            let dirs =
                dirs.into_iter().filter(|dir| !environment.sites.contains(&root.resolve(dir).unwrap_or_default()));
            dirs.flat_map(|dir| source_packages(root, &dir)).collect_vec()
        };
        all.extend(source_trees(unclaimed.flat_map(by_path_file).collect()));
        all.splice(..0, source_trees(environment.python_path.clone()));
        let all = all.into_iter().unique_by(|one| one.name.clone()).collect_vec();
        let binaries = all.iter().enumerate().flat_map(|(at, one)| {
            one.binaries.iter().enumerate().map(move |(index, binary)| (binary.name().to_owned(), (at, index)))
        });
        let files = binaries.into_group_map().into_iter().collect();
        Self { root, conda: environment.conda.as_deref(), all, files }
    }

    pub fn get(&self, name: &str) -> Option<&Distribution> {
        self.all.iter().find(|one| one.name == name)
    }

    /// The distribution with this name, or else the one that has a module of this name.
    pub fn find(&self, typed: &str) -> Option<&Distribution> {
        let name = normalised(typed);
        let of_framework = Component::frameworks().filter(|(_, framework)| normalised(&framework.module) == name);
        let has_module = |one: &&Distribution| one.top_level(self.root).iter().any(|module| normalised(module) == name);
        let mut of_framework = of_framework.filter_map(|(_, framework)| self.parts_of(framework).first().copied());
        let found = of_framework.next().or_else(|| self.get(&name)).or_else(|| self.all.iter().find(has_module));
        found.or_else(|| self.find(typed.split_once('.')?.0))
    }

    /// A framework's installed distributions. The first gives its version.
    pub fn parts_of(&self, framework: &Framework) -> Vec<&Distribution> {
        let ranked = self.all.iter().filter_map(|one| Some((framework.rank_of(&one.name)?, one)));
        ranked.sorted_by_key(|(rank, _)| *rank).map(|(_, one)| one).collect()
    }

    /// Each binary with this file name, and its distribution.
    pub fn named(&self, name: &str) -> impl Iterator<Item = (&Distribution, &Binary)> + use<'_> {
        self.files.get(name).into_iter().flatten().map(|(at, index)| (&self.all[*at], &self.all[*at].binaries[*index]))
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.all.iter().flat_map(|one| &one.binaries)
    }

    /// The distributions that list a file. If there are several, the one whose file it is now comes first.
    pub fn owners(&self, file: &Path) -> Vec<(&Distribution, &Binary)> {
        let mut owners = self.named(file_name(file)).collect_vec();
        // The file itself may be a link into an installer's cache.
        let dir = owners.first().and_then(|_| self.root.resolve(dir_of(file)));
        owners.retain(|(_, binary)| binary.path == file || Some(dir_of(&binary.path)) == dir.as_deref());
        if owners.len() > 1 {
            let size = self.root.metadata(file).map(|file| file.len());
            owners.sort_by_key(|(_, binary)| binary.size != size);
        }
        owners
    }

    pub fn package_of(&self, file: &Path) -> Option<Package> {
        let package = self.owners(file).first().map(|(owner, _)| owner.package(self.root));
        // conda has names of its own, such as `pytorch`.
        let in_conda =
            package.as_ref().is_none_or(|package| package.origin == Origin::Conda).then(|| self.conda_package_of(file));
        in_conda.flatten().or(package)
    }

    fn conda_package_of(&self, file: &Path) -> Option<Package> {
        let (prefix, real) = (self.conda?, self.root.resolve(dir_of(file))?.join(file_name(file)));
        let (entry, dir) = (format!("\"{}\"", real.strip_prefix(prefix).ok()?.display()), prefix.join("conda-meta"));
        let lists_it = |record: &String| {
            let text = self.root.bytes(dir.join(record), CONDA_RECORD_LIMIT).unwrap_or_default();
            record.ends_with(".json") && memchr::memmem::find(&text, entry.as_bytes()).is_some()
        };
        let record = self.root.list(&dir).into_iter().find(lists_it)?;
        let (_build, version, name) = record.rsplitn(3, '-').collect_tuple()?;
        Some(Package {
            name: name.into(),
            version: version.into(),
            release: Version::leading(version),
            origin: Origin::Conda,
            ..Package::default()
        })
    }

    /// The file, if several wheels have installed different contents at its path.
    pub fn shared_file(&self, file: &Path) -> Option<SharedFile> {
        self.named(file_name(file)).nth(1)?;
        let owners = self.owners(file);
        let (first, binary) = owners.first().filter(|_| !owners.iter().map(|(_, binary)| binary.size).all_equal())?;
        let is_first_ones = binary.size == self.root.metadata(file).map(|file| file.len());
        Some(SharedFile {
            path: binary.path.clone(),
            owners: owners.iter().map(|(owner, _)| owner.package(self.root)).collect(),
            written_by: is_first_ones.then(|| first.name.clone()),
        })
    }

    /// `start` and the installed distributions that it requires, directly or by way of others that `follows` accepts.
    pub fn closure<'b>(
        &'b self,
        start: &'b Distribution,
        follows: impl Fn(&Dependency) -> bool,
    ) -> Vec<&'b Distribution> {
        let (mut found, mut next) = (vec![start], 0);
        while let Some(one) = found.get(next).copied() {
            for required in
                one.dependencies(self.root).iter().filter(|one| follows(one)).filter_map(|one| self.get(&one.name))
            {
                found.extend(Some(required).filter(|new| found.iter().all(|old| old.name != new.name)));
            }
            next += 1;
        }
        found
    }

    /// What these distributions require of the frameworks and of NVIDIA's wheels. That includes what they ask for by
    /// way of another's extras, as PyTorch does with `cuda-toolkit[cublas]`.
    pub fn pins(&self, of: &[&Distribution]) -> Vec<Pin> {
        let direct = of.iter().flat_map(|one| one.dependencies(self.root).iter().map(move |needed| (*one, needed)));
        let direct = direct.sorted_by_key(|(_, needed)| needed.only_with.is_some()).collect_vec();
        let by_extras = direct.iter().filter(|(_, needed)| !needed.extras.is_empty()).flat_map(|(by, needed)| {
            let all = self.get(&needed.name).map(|one| one.dependencies(self.root)).unwrap_or_default();
            let is_asked =
                |one: &&Dependency| one.only_with.as_ref().is_some_and(|extra| needed.extras.contains(extra));
            all.iter().filter(is_asked).map(|one| (*by, one))
        });
        let pin = |(by, needed): (&Distribution, &Dependency)| {
            let installed = self.get(&needed.name).map(|one| one.version.clone());
            let is_own = framework_of(&needed.name).is_some_and(|own| framework_of(&by.name) == Some(own));
            Pin {
                name: needed.name.clone(),
                specifier: needed.specifier.clone(),
                least: needed.least(),
                by: by.name.clone(),
                is_met: installed.as_ref().is_some_and(|version| needed.allows(version)),
                is_enforced: is_own && needed.only_with.is_none(),
                installed,
            }
        };
        let matters = |name: &str| name.starts_with("nvidia-") || framework_of(name).is_some();
        let all = direct.iter().copied().chain(by_extras).filter(|(_, needed)| matters(&needed.name));
        all.unique_by(|(_, needed)| &needed.name).map(pin).collect()
    }
}

/// The framework that a distribution of this name is a part of.
pub fn framework_of(distribution: &str) -> Option<Component> {
    Component::frameworks()
        .find(|(_, framework)| framework.rank_of(distribution).is_some())
        .map(|(component, _)| component)
}

/// The packages with binaries in a directory that has no installer's metadata. An egg is one distribution.
fn source_packages(root: &Root, dir: &Path) -> Vec<Distribution> {
    let modules = source_tree::modules_in(root, dir).into_iter().unique();
    let modules = modules
        .map(|module| (source_tree::binaries(root, dir, &module), module))
        .filter(|(found, _)| !found.is_empty());
    let mut fields = file_name(dir).strip_suffix(".egg").into_iter().flat_map(|name| name.split('-'));
    match fields.next_tuple() {
        Some((name, version)) => {
            let mut egg = Distribution::new(name, dir, modules.flat_map(|(found, _)| found).collect());
            egg.version = version.to_owned();
            vec![egg]
        }
        None => {
            let with_version = |(found, module): (_, String)| {
                let stated = root.text(dir.join(&module).join("version.py")).unwrap_or_default();
                let stated =
                    stated.lines().find_map(|line| line.strip_prefix("__version__")?.split(['\'', '"']).nth(1));
                let mut package = Distribution::new(&module, dir, found);
                package.version = stated.unwrap_or_default().to_owned();
                package
            };
            modules.map(with_version).collect()
        }
    }
}
