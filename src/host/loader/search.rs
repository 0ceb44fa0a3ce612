//! Searches for a library in the order that ld.so(8) documents.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tracing::debug;

use super::cache::{Cache, Hwcaps};
use super::candidate::CACHE;
use super::{Candidate, Elf, ElfError, LoadStatus, Object, SearchRule, System};
use crate::host::node::process_dir;
use crate::host::{ProblemKind, Root, Topic, Variables};

const CACHE_LIMIT: u64 = 16 << 20;

/// A path to try, the rule that produced it, and the file whose search path that rule used.
type SearchPath = (PathBuf, SearchRule, Option<PathBuf>);

/// Existing directories to search, each preceded by its hardware-specific subdirectories.
type Dirs = Vec<PathBuf>;

pub struct Loader {
    pub(super) root: Root,
    pub system: System,
    cache: Cache,
    pub working_dir: PathBuf,
    preload: Vec<(String, SearchRule)>,
    library_path: Vec<String>,
    library_dirs: Dirs,
    default_dirs: Dirs,
    /// What each directory of a search path expands to. The libraries of one package share their search path.
    expanded: Memo<Dirs>,
    fits: Memo<LoadStatus>,
}

/// Remembers an answer for each path.
struct Memo<T>(Mutex<FxHashMap<PathBuf, T>>);

impl<T: Clone> Memo<T> {
    fn get(&self, path: &Path, find: impl FnOnce() -> T) -> T {
        let answers = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = answers().get(path).cloned();
        known.unwrap_or_else(|| {
            let answer = find();
            answers().insert(path.to_owned(), answer.clone());
            answer
        })
    }
}

impl Loader {
    /// The loader as the process `pid` sees it. Relative search paths start at that process's working directory.
    pub fn of_process(root: &Root, variables: &Variables, pid: Option<u32>) -> Self {
        let root = &root.about(Topic::Libraries);
        let variable = |name| variables.get(name).map_or("", String::as_str);
        let working_dir = root.about(Topic::Process).read_link(process_dir(pid).join("cwd"));
        let preload_file = root.text("/etc/ld.so.preload").unwrap_or_default();
        let listed = preload_file.lines().filter_map(|line| line.split('#').next());
        let listed = listed.flat_map(|line| line.split([' ', '\t', ':'])).map(|name| (name, SearchRule::PreloadFile));
        let preload = variable("LD_PRELOAD").split([' ', ':']).map(|name| (name, SearchRule::Preload)).chain(listed);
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
            expanded: Memo(Mutex::default()),
            fits: Memo(Mutex::default()),
        };
        if loader.cache.is_damaged() {
            root.report(CACHE, ProblemKind::Damaged);
        }
        loader.library_dirs = loader.dirs(loader.library_path.iter().map(String::as_str), None);
        loader.default_dirs = loader.dirs(loader.system.default_dirs.iter().filter_map(|path| path.to_str()), None);
        loader
    }

    /// The file at which the search for `name` ends, for a program without its own search path. It may be damaged.
    pub fn find(&self, name: &str) -> Option<Candidate> {
        self.find_for(name, &[])
    }

    /// Like [`Self::find`], when the first file of `chain` requests the library.
    pub fn find_for(&self, name: &str, chain: &[Object]) -> Option<Candidate> {
        let log = |Candidate { path, rule, fit, .. }: &Candidate| debug!(?rule, ?fit, "{name}: {}", path.display());
        let found = self.candidates(name, chain).inspect(log).find(Candidate::ends_the_search);
        if found.is_none() {
            debug!("{name}: not found");
        }
        found
    }

    /// Every file that the search for `name` could reach, in order. Several rules may lead to the same file.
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

    pub fn fit(&self, path: &Path) -> LoadStatus {
        self.fits.get(path, || match self.open(path) {
            Ok(elf) if elf.is_shared => LoadStatus::Loads,
            Ok(_) | Err(ElfError::Damaged) => LoadStatus::Damaged,
            Err(ElfError::Foreign) => LoadStatus::Foreign,
            Err(ElfError::Unreadable) => LoadStatus::Unreadable,
        })
    }

    fn searched<'a>(&'a self, name: &'a str, chain: &'a [Object]) -> impl Iterator<Item = Candidate> + 'a {
        let is_path = name.contains('/');
        let named = is_path.then(|| Some((self.expand(name, chain.first())?, SearchRule::Path, None))).flatten();
        let search_paths =
            named.into_iter().chain((!is_path).then(|| self.search_paths(name, chain)).into_iter().flatten());
        let existing = search_paths.filter(|(path, ..)| self.root.exists(path));
        existing.map(|(path, rule, through)| Candidate { fit: self.fit(&path), path, rule, through })
    }

    /// The preloaded files, each with the names that it satisfies. A file that cannot load is ignored.
    pub(super) fn preloaded(&self, chain: &[Object]) -> Vec<(Candidate, Vec<String>)> {
        let program = chain.last().map(std::slice::from_ref).unwrap_or_default();
        let load = |(name, rule): &(String, SearchRule)| {
            let found = self.searched(name, program).find(Candidate::ends_the_search)?;
            let soname = self.object(&found.path).ok()?.dynamic.soname;
            let names = soname.into_iter().chain([name.clone()]).collect();
            Some((Candidate { rule: *rule, through: None, ..found }, names))
        };
        self.preload.iter().filter_map(load).collect()
    }

    /// Opens a program as the kernel does, so its `$ORIGIN` is its directory after links are resolved.
    pub fn program(&self, path: &Path) -> Result<Object, ElfError> {
        self.object(&self.root.resolve(path).ok_or(ElfError::Unreadable)?)
    }

    /// Opens a library by its path, so its `$ORIGIN` is the directory in that path.
    pub fn object(&self, path: &Path) -> Result<Object, ElfError> {
        Ok(Object { path: path.to_owned(), dynamic: self.open(path)?.dynamic })
    }

    pub(super) fn open(&self, path: &Path) -> Result<Elf, ElfError> {
        let elf = Elf::open(&self.root, path)?;
        if elf.machine == self.system.machine.elf { Ok(elf) } else { Err(ElfError::Foreign) }
    }

    fn search_paths<'a>(&'a self, name: &'a str, chain: &'a [Object]) -> impl Iterator<Item = SearchPath> + 'a {
        let requester = chain.first();
        let within = move |dirs: Dirs, rule, owner: Option<&'a Object>| {
            dirs.into_iter().map(move |dir| (dir.join(name), rule, owner.map(|owner| owner.path.clone())))
        };
        let own = move |object: &'a Object, list: &Option<String>, rule| {
            let dirs = list.as_deref().map(|list| self.dirs(list.split(':'), Some(object)));
            within(dirs.unwrap_or_default(), rule, Some(object))
        };
        // A DT_RUNPATH disables the file's own DT_RPATH. For that file's dependencies, it disables inherited ones too.
        let has_no_runpath = |object: &&Object| object.dynamic.runpath.is_none();
        let inherited = if requester.is_some_and(|requester| !has_no_runpath(&requester)) { &[] } else { chain };
        let inherited = inherited.iter().filter(has_no_runpath);
        let rpath = inherited.flat_map(move |one| own(one, &one.dynamic.rpath, SearchRule::Rpath));
        let runpath = requester.into_iter().flat_map(move |one| own(one, &one.dynamic.runpath, SearchRule::Runpath));
        let use_defaults = !requester.is_some_and(|requester| requester.dynamic.no_default_dirs);
        let is_default = |path: &PathBuf| self.system.default_dirs.iter().any(|dir| path.starts_with(dir));
        let cached = self.cached(name).into_iter().filter(move |path| use_defaults || !is_default(path));
        rpath
            .chain(within(self.library_dirs(chain.last()), SearchRule::LibraryPath, None))
            .chain(runpath)
            .chain(cached.map(|path| (path, SearchRule::Cache, None)))
            .chain(within(self.default_dirs.clone(), SearchRule::Default, None).filter(move |_| use_defaults))
    }

    fn library_dirs(&self, program: Option<&Object>) -> Dirs {
        match program {
            Some(_) if self.library_path.iter().any(|entry| entry.contains("ORIGIN")) => {
                self.dirs(self.library_path.iter().map(String::as_str), program)
            }
            _ => self.library_dirs.clone(),
        }
    }

    /// The single entry that the loader takes from its cache. If that file is missing, the loader tries no other entry.
    fn cached(&self, name: &str) -> Option<PathBuf> {
        let entries = self.cache.entries(name);
        let ranked = entries.filter(|entry| entry.name == name && entry.flags == self.system.machine.cache_flags);
        let ranked = ranked.filter_map(|entry| {
            let rank = match entry.hwcaps {
                Hwcaps::Named(_) if !self.cache.offers_hwcaps() => return None,
                Hwcaps::Named(level) => (0, self.system.hwcaps().iter().position(|usable| *usable == level)?),
                Hwcaps::Legacy => {
                    let dir = entry.path.parent()?;
                    (1, self.system.legacy_subdirs().iter().position(|usable| dir.ends_with(usable))?)
                }
                Hwcaps::Any => (2, 0),
            };
            Some((rank, entry.path))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path.to_owned())
    }

    fn dirs<'a>(&self, entries: impl Iterator<Item = &'a str>, owner: Option<&Object>) -> Dirs {
        let dirs = entries.filter_map(|entry| self.expand(entry, owner));
        dirs.flat_map(|dir| self.expanded.get(&dir, || self.with_subdirs(&dir))).collect()
    }

    fn with_subdirs(&self, dir: &Path) -> Dirs {
        if !self.root.exists(dir) {
            return Vec::new();
        }
        let (hwcaps, mut dirs) = (dir.join("glibc-hwcaps"), Vec::new());
        if self.root.exists(&hwcaps) {
            dirs.extend(self.system.hwcaps().iter().map(|level| hwcaps.join(level)));
        }
        if self.system.has_legacy_subdirs(dir) {
            dirs.extend(self.system.legacy_subdirs().iter().map(|subdir| dir.join(subdir)));
        }
        dirs.push(dir.to_owned());
        dirs
    }

    /// Expands `$ORIGIN`, `$LIB` and `$PLATFORM`. An empty or relative entry is relative to the working directory.
    fn expand(&self, entry: &str, owner: Option<&Object>) -> Option<PathBuf> {
        let origin = owner.map(|owner| owner.path.parent().unwrap_or(&owner.path));
        let mut parts = entry.split('$');
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (value, rest) = match ["ORIGIN", "LIB", "PLATFORM"].map(|token| after_token(part, token)) {
                [Some(rest), ..] => (origin?.to_str()?, rest),
                [_, Some(rest), _] => (self.system.lib.as_str(), rest),
                [.., Some(rest)] => (self.system.platform(), rest),
                _ => ("$", part),
            };
            text.extend([value, rest]);
        }
        Some(self.working_dir.join(Path::new(&text)).components().collect())
    }
}

/// Returns the text after a leading `TOKEN` or `{TOKEN}`.
fn after_token<'a>(text: &'a str, token: &str) -> Option<&'a str> {
    let ends_there = |rest: &&str| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    match text.strip_prefix('{') {
        Some(braced) => braced.strip_prefix(token)?.strip_prefix('}'),
        None => text.strip_prefix(token).filter(ends_there),
    }
}
