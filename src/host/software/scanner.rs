//! The state that every part of the software inspection shares: the root, the variables, `PATH` and the loader.

use std::hash::Hash;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::Access;

use super::model::{Install, Software};
use crate::host::loader::Loader;
use crate::host::node::process_dir;
use crate::host::{Root, Scope, Topic, Variables};
use crate::stack::Component;

const MAPS_LIMIT: u64 = 64 << 20;

pub struct Scanner<'a> {
    pub root: &'a Root,
    pub scope: &'a Scope,
    pub variables: &'a Variables,
    pub loader: Loader,
    /// The existing directories of `PATH`.
    pub path: Vec<PathBuf>,
    /// The libraries in the memory of the process that is being inspected.
    pub mapped: Vec<Mapped>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Mapped {
    pub path: PathBuf,
    /// The file was removed or replaced since, so the file at this path may be another.
    pub deleted: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(root: &'a Root, scope: &'a Scope, variables: &'a Variables) -> Self {
        let dirs = variables.get("PATH").into_iter().flat_map(|list| list.split(':')).map(PathBuf::from);
        Self {
            root,
            scope,
            variables,
            loader: Loader::of_process(root, variables, scope.pid),
            path: distinct(dirs.filter(|dir| dir.is_absolute() && root.exists(dir))),
            mapped: scope.pid.map(|pid| mapped(&root.about(Topic::Variables), pid)).unwrap_or_default(),
        }
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The program that a shell would run by this name.
    pub fn which(&self, name: &str) -> Option<PathBuf> {
        self.path.iter().map(|dir| dir.join(name)).find(|path| self.is_program(path))
    }

    pub fn is_program(&self, path: &Path) -> bool {
        let Some(file) = self.root.metadata(path).filter(|file| file.is_file()) else { return false };
        let may_run = self.root.real(path).is_some_and(|real| rustix::fs::access(real, Access::EXEC_OK).is_ok());
        // An image may be mounted noexec. A file that can be neither run nor read is recorded as unreadable.
        (may_run || self.root.open(path).is_some()) && file.permissions().mode() & 0o111 != 0
    }

    /// The path of `name` in the first of `dirs` that has it.
    pub fn first_in(&self, dirs: &[PathBuf], name: &str) -> Option<PathBuf> {
        dirs.iter().map(|dir| dir.join(name)).find(|path| self.root.exists(path))
    }

    /// The path with its links resolved, or unchanged if they are broken.
    pub fn real(&self, path: &Path) -> PathBuf {
        self.root.resolve(path).unwrap_or_else(|| path.to_owned())
    }
}

/// The copy of `component` that a program or library belongs to.
/// A store package that links to the host's files owns the links, and the host's copy owns the files.
pub fn owner<'a>(scanner: &Scanner, software: &'a Software, component: Component, file: &Path) -> Option<&'a Install> {
    let holding = |dir: PathBuf| {
        let holds = |install: &&Install| install.bin.iter().chain(&install.lib).any(|own| scanner.real(own) == dir);
        software.all(component).find(holds)
    };
    let real = scanner.real(file);
    let above = || software.all(component).find(|install| !install.shared && real.starts_with(&install.prefix));
    holding(scanner.real(dir_of(file))).or_else(|| holding(dir_of(&real).to_owned())).or_else(above)
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn dir_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Removes duplicates and keeps the order.
pub fn distinct<T: Clone + Eq + Hash>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    values.into_iter().unique().collect()
}

fn mapped(root: &Root, pid: u32) -> Vec<Mapped> {
    let Some(maps) = root.open(process_dir(Some(pid)).join("maps")) else { return Vec::new() };
    let lines = BufReader::new(maps.take(MAPS_LIMIT)).split(b'\n').map_while(Result::ok);
    distinct(lines.filter_map(|line| String::from_utf8(line).ok()).filter_map(|line| {
        let named = line.get(line.find('/')?..).filter(|named| named.contains(".so"))?;
        let path = named.trim_end_matches(" (deleted)");
        Some(Mapped { path: path.into(), deleted: path != named })
    }))
}
