//! A model of glibc's ld.so: which file a library's name leads to, and by which rule. Nothing is loaded.

mod cache;
mod check;
mod elf;
mod program;
mod search;
mod system;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Root, Topic, Variables};
use cache::Cache;

pub use check::LoadError;
pub use elf::{Dynamic, Elf, Refusal};
pub use program::{Chain, Object};
pub use system::System;

const CACHE: &str = "/etc/ld.so.cache";
const CACHE_LIMIT: u64 = 16 << 20;

/// How a file comes to be loaded, from the first rule to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// A running process has it in its memory.
    Mapped,
    Preload,
    PreloadFile,
    /// It is named by its path, so there is no search.
    Path,
    Rpath,
    LibraryPath,
    Runpath,
    Cache,
    Default,
}

impl Rule {
    pub fn is_preload(self) -> bool {
        matches!(self, Self::Preload | Self::PreloadFile)
    }

    /// The variable, tag or file behind it.
    pub fn source(self) -> &'static str {
        match self {
            Self::Mapped => "the process's memory map",
            Self::Preload => "LD_PRELOAD",
            Self::PreloadFile => "/etc/ld.so.preload",
            Self::Path => "its full path",
            Self::Rpath => "DT_RPATH",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::Runpath => "DT_RUNPATH",
            Self::Cache => CACHE,
            Self::Default => "a default directory",
        }
    }
}

/// What the loader makes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Loads,
    /// It is cut short or is no library. The search ends here, and the program does not start.
    Damaged,
    /// It is for another machine or word size, and is passed over.
    Foreign,
    /// It is closed to this user, and is passed over.
    Unreadable,
}

/// A file that the search comes upon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// As the loader names it, with its links not followed.
    pub path: PathBuf,
    pub rule: Rule,
    /// The file whose `DT_RPATH` or `DT_RUNPATH` led here.
    pub through: Option<PathBuf>,
    pub fit: Fit,
}

impl Candidate {
    pub fn ends_the_search(&self) -> bool {
        matches!(self.fit, Fit::Loads | Fit::Damaged)
    }
}

pub struct Loader {
    root: Root,
    pub system: System,
    cache: Cache,
    working_dir: PathBuf,
    preload: Vec<(String, Rule)>,
    library_path: Vec<String>,
    library_dirs: search::Dirs,
    default_dirs: search::Dirs,
}

impl Loader {
    /// Relative entries of a search path count from the working directory of this process.
    pub fn of_process(root: &Root, variables: &Variables, pid: Option<u32>) -> Self {
        let root = &root.about(Topic::Libraries);
        let variable = |name| variables.get(name).map_or("", String::as_str);
        let process = pid.map_or("self".to_owned(), |pid| pid.to_string());
        let working_dir = root.about(Topic::Process).read_link(format!("/proc/{process}/cwd"));
        let preload_file = root.text("/etc/ld.so.preload").unwrap_or_default();
        let listed = preload_file.lines().filter_map(|line| line.split('#').next());
        let listed = listed.flat_map(|line| line.split([' ', '\t', ':'])).map(|name| (name, Rule::PreloadFile));
        let preload = variable("LD_PRELOAD").split([' ', ':']).map(|name| (name, Rule::Preload)).chain(listed);
        let library_path = Some(variable("LD_LIBRARY_PATH")).filter(|list| !list.is_empty());
        let mut loader = Self {
            root: root.clone(),
            system: System::read(root),
            cache: Cache::parse(root.bytes(CACHE, CACHE_LIMIT).unwrap_or_default()),
            working_dir: working_dir.unwrap_or_else(|| Path::new("/").join(variable("PWD"))),
            preload: preload.filter(|(name, _)| !name.is_empty()).map(|(name, rule)| (name.to_owned(), rule)).collect(),
            library_path: library_path.iter().flat_map(|list| list.split([':', ';'])).map(str::to_owned).collect(),
            library_dirs: Vec::new(),
            default_dirs: Vec::new(),
        };
        if loader.cache.is_damaged() {
            root.report(CACHE, crate::host::Trouble::Damaged);
        }
        loader.library_dirs = loader.dirs(loader.library_path.iter().map(String::as_str), None);
        loader.default_dirs = loader.dirs(loader.system.default_dirs.iter().filter_map(|path| path.to_str()), None);
        loader
    }

    /// Where the search for `name` ends for a program with no search path of its own. Mind its `fit`.
    pub fn find(&self, name: &str) -> Option<Candidate> {
        self.find_for(name, &[])
    }

    /// The same, where the first file of `chain` asks for it.
    pub fn find_for(&self, name: &str, chain: &[Object]) -> Option<Candidate> {
        self.candidates(name, chain).find(Candidate::ends_the_search)
    }

    /// Every file that the search for `name` could come upon, in its order. One file may come by several rules.
    pub fn candidates<'a>(&'a self, name: &'a str, chain: &'a [Object]) -> impl Iterator<Item = Candidate> + 'a {
        let preloaded = self.preloaded(chain).into_iter().filter(move |(_, names)| names.iter().any(|one| one == name));
        preloaded.map(|(found, _)| found).chain(self.searched(name, chain))
    }

    /// The names and paths in `ld.so.cache` that are for this machine and start with `prefix`.
    pub fn cache_entries<'a>(&'a self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a Path)> {
        let entries = self.cache.entries(prefix).filter(|entry| entry.flags == self.system.machine.cache_flags);
        entries.map(|entry| (entry.name, entry.path))
    }

    /// The existing directories of `LD_LIBRARY_PATH`.
    pub fn library_path(&self) -> &[PathBuf] {
        &self.library_dirs
    }

    pub fn fit(&self, path: &Path) -> Fit {
        match self.open(path) {
            Ok(elf) if elf.is_shared => Fit::Loads,
            Ok(_) | Err(Refusal::Damaged) => Fit::Damaged,
            Err(Refusal::Foreign) => Fit::Foreign,
            Err(Refusal::Unreadable) => Fit::Unreadable,
        }
    }

    fn searched<'a>(&'a self, name: &'a str, chain: &'a [Object]) -> impl Iterator<Item = Candidate> + 'a {
        let is_path = name.contains('/');
        let named = is_path.then(|| Some((self.expand(name, chain.first())?, Rule::Path, None))).flatten();
        let places = named.into_iter().chain((!is_path).then(|| self.places(name, chain)).into_iter().flatten());
        let existing = places.filter(|(path, ..)| self.root.exists(path));
        existing.map(|(path, rule, through)| Candidate { fit: self.fit(&path), path, rule, through })
    }

    /// The preloaded files, each with the names that it answers to. One that cannot load is ignored.
    fn preloaded(&self, chain: &[Object]) -> Vec<(Candidate, Vec<String>)> {
        let program = chain.last().map(std::slice::from_ref).unwrap_or_default();
        let load = |(name, rule): &(String, Rule)| {
            let found = self.searched(name, program).find(Candidate::ends_the_search)?;
            let soname = self.object(&found.path).ok()?.dynamic.soname;
            let names = soname.into_iter().chain([name.clone()]).collect();
            Some((Candidate { rule: *rule, through: None, ..found }, names))
        };
        self.preload.iter().filter_map(load).collect()
    }
}
