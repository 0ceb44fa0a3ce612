//! Follows a whole Python environment, or the part of it that one package or module uses.

use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use super::binary::Binary;
use super::distribution::Distribution;
use super::follower::Follower;
use super::framework::{Import, Imported};
use super::imports;
use super::installed::framework_of;
use super::model::{CondaClient, Installer, Kind, Loadable};
use super::package::{Demand, PackageImport, entries};
use crate::host::Target;
use crate::host::loader::{LoadError, Process};
use crate::host::software::{dir_of, file_name};
use crate::stack::{Component, normalised};

/// How many source files of a named package are searched for the other packages that it imports.
const SOURCE_FILES: usize = 400;

/// Python before any import, or why it does not start.
type Python<'a> = Result<Process<'a>, Vec<LoadError>>;

/// The frameworks, and then the other packages.
pub fn follow<'a>(follower: &'a Follower<'a>, target: Option<&Target>) -> Vec<Loadable> {
    let (installed, python) = (follower.installed, follower.python());
    let named = if let Some(Target::Package { name }) = target { installed.get(name) } else { None };
    let is_named = |one: &Distribution| named.is_some_and(|named| named.name == one.name);
    let chosen = match (target, named) {
        (Some(Target::Module { .. }), _) => Vec::new(),
        (_, Some(named)) => installed.closure(named, |needed| needed.only_with.is_none()),
        _ => installed.all.iter().collect(),
    };
    let packages =
        chosen.iter().filter(|one| framework_of(&one.name).is_none()).map(|one| (*one, entries(follower, one)));
    let mut packages = packages.filter(|(one, entries)| !entries.is_empty() || is_named(one)).collect_vec();
    // While the frameworks load, the other threads read the packages' files.
    let files = packages.par_iter().flat_map(|(_, entries)| entries);
    let read_ahead = || files.for_each(|binary| drop(follower.linker.module(&binary.path)));
    let (frameworks, ()) = rayon::join(|| follow_frameworks(follower, &python), read_ahead);
    // If Python itself can't start, one report of that is enough.
    packages.truncate(if python.is_ok() { usize::MAX } else { 1 });
    let follow = |distribution: &Distribution, entries: &[&Binary], demand| match &python {
        Ok(python) => PackageImport::new(follower, distribution, &frameworks).follow(python, entries, demand),
        Err(errors) => {
            let faults = follower.faults(errors.clone(), false);
            Loadable { package: Some(distribution.label()), followed: 1, faults, ..Loadable::default() }
        }
    };
    let demand = |one| if is_named(one) { Demand::ImportAndList } else { Demand::Import };
    let mut others: Vec<Loadable> =
        packages.par_iter().map(|(one, entries)| follow(one, entries, demand(one))).collect();
    let imported = match (target, named) {
        (Some(Target::Script { path }), _) => imports::of_script(follower.root, path),
        (_, Some(named)) => imports::certain(follower.root, named, SOURCE_FILES),
        _ => Default::default(),
    };
    let imported = imported.iter().filter(|name| !name.contains('.')).map(|name| normalised(name)).collect_vec();
    others.iter_mut().for_each(|one| one.is_needed = imported.iter().any(|name| one.is_called(name)));
    if let Some(Target::Module { path }) = target {
        let binary = Binary { path: path.clone(), relative: file_name(path).to_owned(), size: None };
        let loose = Distribution::new(binary.top_level(), dir_of(path), Vec::new());
        let owner = installed.owners(path).first().map_or(&loose, |(owner, _)| owner);
        others.push(Loadable { kind: Kind::Library, path: path.clone(), ..follow(owner, &[&binary], Demand::Each) });
    }
    let used =
        chosen.iter().map(|one| framework_of(&one.name)).chain(others.iter().map(|one| one.framework)).collect_vec();
    let frameworks = frameworks.into_iter().map(|imported| imported.loadable);
    frameworks.filter(|framework| used.contains(&framework.framework)).chain(others).collect()
}

fn follow_frameworks<'a>(follower: &'a Follower<'a>, python: &Python<'a>) -> Vec<Imported<'a>> {
    let imports =
        Component::frameworks().filter_map(|(component, definition)| Import::new(follower, component, definition));
    let imports = imports.collect_vec();
    let mut all: Vec<Imported> = imports.par_iter().map(|import| import.follow(python)).collect();
    // CuPy and ONNX Runtime are often used with the CUDA libraries that PyTorch has loaded before them.
    for (at, import) in imports.iter().enumerate() {
        let missing = || all[at].loadable.faults.iter().filter_map(|fault| fault.error.missing_name());
        let after = |other: &Imported<'a>| {
            let process = other.process.as_ref().filter(|process| missing().any(|name| process.has(name)))?;
            let mut imported = import.follow(&Ok(process.clone()));
            imported.loadable.imported_after = other.loadable.framework;
            imported.loadable.faults.is_empty().then_some(imported)
        };
        if let Some(imported) = all.iter().find_map(after) {
            all[at] = imported;
        }
    }
    all
}

pub fn installer(Follower { root, environment, .. }: &Follower) -> Option<Installer> {
    let client = |prefix: &Path| {
        let history = root.bytes(prefix.join("conda-meta/history"), 4096).unwrap_or_default();
        let history = String::from_utf8_lossy(&history);
        let command = history.lines().find_map(|line| line.strip_prefix("# cmd: ")?.split(' ').next());
        match command.map(|command| file_name(Path::new(command))) {
            _ if root.exists(prefix.join("conda-meta/pixi")) => CondaClient::Pixi,
            Some("micromamba") => CondaClient::Micromamba,
            Some("mamba") => CondaClient::Mamba,
            _ => CondaClient::Conda,
        }
    };
    let conda = environment.conda.as_ref().map(|prefix| (prefix.clone(), client(prefix)));
    Some(Installer { python: environment.interpreter.clone()?, conda })
}
