//! Follows what a program or a Python import would load, without running anything.
//!
//! `installed` lists a Python environment's distributions. `framework` and `package` load their files into simulated
//! processes, and `follower` turns each process into facts. `target` works out what `--for` names.

mod distribution;
mod follower;
mod framework;
mod imports;
mod installed;
mod model;
mod package;
mod requirement;
mod source_tree;
mod target;

use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use super::loader::{Elf, Linker, LoadError, Process, Visibility};
use super::software::{Environment, Scanner, Software, file_name};
use super::{Root, Scope, Target, Variables};
use crate::stack::{Component, libraries};
use distribution::{Binary, Distribution};
use follower::{Follower, cuda_of_names};
use framework::{Import, Imported};
use installed::{Installed, framework_of};

pub use model::{
    Binaries, CondaClient, DeviceCode, Fault, Installer, Kind, Loadable, LoadedCopy, Origin, Package, Pin, SharedFile,
};
pub use target::select_target;

/// On NFS the threads mostly wait, so their number does not depend on the processors.
const THREADS: usize = 8;

/// Whether there is anything to follow. The system's own Python counts only if it has a framework.
pub(super) fn is_wanted(scope: &Scope, software: &Software) -> bool {
    scope.target.is_some() || software.python.has_own_packages
}

pub(super) fn inspect(root: &Root, scope: &Scope, variables: &Variables, software: &Software) -> Binaries {
    // Wheels keep their builders' directories in their search paths. That these can't be read is no problem of the host.
    let root = &root.unrecorded();
    let scanner = &Scanner::new(root, scope, variables);
    let inspect = || {
        let environment = &Environment::find(scanner);
        let (installed, linker) = (&Installed::read(root, environment), &Linker::new(&scanner.loader));
        let follower = Follower { root, scanner, software, environment, installed, linker };
        let compiler = libraries::compiler_wheels();
        let compiler =
            compiler.iter().filter(|_| installed.get(&compiler[0]).is_some()).filter_map(|name| installed.get(name));
        Binaries {
            target: scope.target.clone(),
            installer: installer(&follower),
            loadables: match &scope.target {
                Some(Target::Program { path }) => vec![follow_file(&follower, path, Kind::Program)],
                Some(Target::Library { path }) => vec![follow_file(&follower, path, Kind::Library)],
                target => follow_python(&follower, target.as_ref()),
            },
            compiler_wheels: compiler.map(|wheel| wheel.package(root)).collect(),
            timed_out: false,
        }
    };
    rayon::ThreadPoolBuilder::new()
        .num_threads(THREADS)
        .build()
        .map_or_else(|_| inspect(), |pool| pool.install(inspect))
}

fn follow_file(follower: &Follower, path: &Path, kind: Kind) -> Loadable {
    let mut process = Process::new(follower.linker).assuming_driver();
    let loader =
        Elf::open(follower.root, path).ok().and_then(|elf| elf.interpreter()).filter(|_| kind == Kind::Program);
    let started = match (kind, loader) {
        // A copy of part of a system may lack glibc's loader too. Any other, such as musl's, must be there.
        (_, Some(loader))
            if !follower.root.exists(&loader)
                && (follower.root.is_running()
                    || follower.software.glibc.is_some() && !file_name(&loader).starts_with("ld-linux")) =>
        {
            Err(vec![LoadError::NotFound { name: loader.display().to_string(), needed_by: Some(path.to_owned()) }])
        }
        (Kind::Program, _) => process.start(Some(path)),
        _ => process.start(None).and_then(|()| process.open(path, Visibility::Local, &|_| None)),
    };
    let mut loadable = Loadable { kind, path: path.to_owned(), followed: 1, ..Loadable::default() };
    let own = follower.linker.module(path).ok();
    let modules = own.iter().chain(process.objects().map(|object| &object.module));
    loadable.cuda = cuda_of_names(modules.flat_map(|module| &module.dynamic.needed));
    if let Err(errors) = started {
        return Loadable { faults: follower.faults(errors, false), ..loadable };
    }
    loadable.faults = follower.faults(follower.open_parts(&mut process), true);
    follower.describe(&mut loadable, &process, 0);
    // The file's own kernels must run, whatever its libraries hold.
    let own =
        process.objects().filter(|object| own.as_ref().is_some_and(|own| std::sync::Arc::ptr_eq(own, &object.module)));
    loadable.device_code =
        follower.main_code(own).into_iter().chain(loadable.device_code).unique_by(|code| code.path.clone()).collect();
    Loadable { libraries: follower.copies(&process), ..loadable }
}

fn follow_python<'a>(follower: &'a Follower<'a>, target: Option<&Target>) -> Vec<Loadable> {
    let installed = follower.installed;
    let named = if let Some(Target::Package { name }) = target { installed.get(name) } else { None };
    let chosen = match (target, named) {
        (Some(Target::Module { .. }), _) => Vec::new(),
        (_, Some(named)) => installed.closure(named, |needed| needed.only_with.is_none()),
        _ => installed.all.iter().collect(),
    };
    let python = follower.python();
    let packages = chosen.iter().filter(|one| framework_of(&one.name).is_none());
    let packages = packages.map(|one| (*one, package::Package::entries(follower, one)));
    let packages = packages
        .filter(|(one, entries)| !entries.is_empty() || named.is_some_and(|named| named.name == one.name))
        .collect_vec();
    // While the frameworks load, the other threads read the packages' files.
    let read_ahead = || {
        packages
            .par_iter()
            .flat_map(|(_, entries)| entries)
            .for_each(|binary| drop(follower.linker.module(&binary.path)))
    };
    let (frameworks, ()) = rayon::join(|| follow_frameworks(follower, &python), read_ahead);
    let follow = |distribution: &Distribution, entries: &[&Binary], is_named| match &python {
        Ok(python) => {
            package::Package { follower, distribution, python, frameworks: &frameworks }.follow(entries, is_named)
        }
        Err(errors) => Loadable {
            package: Some(distribution.label()),
            followed: 1,
            faults: follower.faults(errors.clone(), false),
            ..Loadable::default()
        },
    };
    // If Python itself can't start, one report of that is enough.
    let count = if python.is_ok() { packages.len() } else { usize::from(frameworks.is_empty()) };
    let mut others: Vec<Loadable> =
        packages.par_iter().take(count).map(|(one, entries)| follow(one, entries, false)).collect();
    if let Some(Target::Module { path }) = target {
        let binary = Binary { path: path.clone(), relative: file_name(path).to_owned(), size: None };
        let loose = Distribution::new(binary.top_level(), path.parent().unwrap_or(path), Vec::new());
        let owner = installed.owners(path).first().map_or(&loose, |(owner, _)| owner);
        others.push(Loadable { kind: Kind::Library, path: path.clone(), ..follow(owner, &[&binary], true) });
    }
    let is_used = |framework: &Loadable| {
        chosen.iter().any(|one| framework_of(&one.name) == framework.framework)
            || others.iter().any(|one| one.framework == framework.framework)
    };
    let frameworks = frameworks.into_iter().map(|imported| imported.loadable).filter(is_used).collect_vec();
    frameworks.into_iter().chain(others).collect()
}

fn follow_frameworks<'a>(
    follower: &'a Follower<'a>,
    python: &Result<Process<'a>, Vec<LoadError>>,
) -> Vec<Imported<'a>> {
    let imports = Component::frameworks()
        .filter_map(|(component, definition)| Import::new(follower, component, definition))
        .collect_vec();
    let mut all: Vec<Imported> = imports.par_iter().map(|import| import.follow(python)).collect();
    // CuPy and ONNX Runtime are often used with the CUDA libraries that PyTorch has loaded before them.
    for (at, import) in imports.iter().enumerate() {
        let lacks = |process: &Process| {
            all[at]
                .loadable
                .faults
                .iter()
                .any(|fault| matches!(&fault.error, LoadError::NotFound { name, .. } if process.has(name)))
        };
        let helpers =
            all.iter().filter_map(|other| Some((other.loadable.framework, other.process.clone().filter(lacks)?)));
        let mut retried = helpers.map(|(helper, process)| (helper, import.follow(&Ok(process))));
        if let Some((imported_after, mut imported)) = retried.find(|(_, imported)| imported.loadable.faults.is_empty())
        {
            imported.loadable.imported_after = imported_after;
            all[at] = imported;
        }
    }
    all
}

fn installer(Follower { root, environment, software, .. }: &Follower) -> Option<Installer> {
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
    Some(Installer {
        python: environment.interpreter.clone().or_else(|| Some(environment.prefixes.first()?.join("bin/python")))?,
        uses_uv: software.python.needs_uv,
        conda: environment
            .conda
            .clone()
            .map(|prefix| (client(&prefix), prefix))
            .map(|(client, prefix)| (prefix, client)),
    })
}
