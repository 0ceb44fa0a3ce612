//! The places that are tried for a name, in the order of ld.so(8).

use std::path::{Path, PathBuf};

use super::cache::Hwcaps;
use super::{Loader, Object, Rule};

/// A path to try, the rule that leads to it, and the file whose search path that rule used.
pub(super) type Place = (PathBuf, Rule, Option<PathBuf>);

/// A directory to search, with the subdirectories that come before it. Empty where it does not exist.
pub(super) type Dirs = Vec<PathBuf>;

impl Loader {
    pub(super) fn places<'a>(&'a self, name: &'a str, chain: &'a [Object]) -> impl Iterator<Item = Place> + 'a {
        let asker = chain.first();
        let within = move |dirs: Dirs, rule, owner: Option<&'a Object>| {
            dirs.into_iter().map(move |dir| (dir.join(name), rule, owner.map(|owner| owner.path.clone())))
        };
        let own = move |object: &'a Object, list: &Option<String>, rule| {
            let dirs = list.as_deref().map(|list| self.dirs(list.split(':'), Some(object)));
            within(dirs.unwrap_or_default(), rule, Some(object))
        };
        // A DT_RUNPATH switches off that file's own DT_RPATH, and for its own needs every inherited one too.
        let has_no_runpath = |object: &&Object| object.dynamic.runpath.is_none();
        let inherited = if asker.is_some_and(|asker| !has_no_runpath(&asker)) { &[] } else { chain };
        let rpath =
            inherited.iter().filter(has_no_runpath).flat_map(move |one| own(one, &one.dynamic.rpath, Rule::Rpath));
        let runpath = asker.into_iter().flat_map(move |asker| own(asker, &asker.dynamic.runpath, Rule::Runpath));
        let use_defaults = !asker.is_some_and(|asker| asker.dynamic.no_default_dirs);
        let is_default = |path: &PathBuf| self.system.default_dirs.iter().any(|dir| path.starts_with(dir));
        let cached = self.cached(name).into_iter().filter(move |path| use_defaults || !is_default(path));
        rpath
            .chain(within(self.library_dirs(chain.last()), Rule::LibraryPath, None))
            .chain(runpath)
            .chain(cached.map(|path| (path, Rule::Cache, None)))
            .chain(within(self.default_dirs.clone(), Rule::Default, None).filter(move |_| use_defaults))
    }

    fn library_dirs(&self, program: Option<&Object>) -> Dirs {
        match program {
            Some(_) if self.library_path.iter().any(|entry| entry.contains("ORIGIN")) => {
                self.dirs(self.library_path.iter().map(String::as_str), program)
            }
            _ => self.library_dirs.clone(),
        }
    }

    /// The one entry that the loader takes from its cache. If that file is gone it tries no other.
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

    pub(super) fn dirs<'a>(&self, entries: impl Iterator<Item = &'a str>, owner: Option<&Object>) -> Dirs {
        let dirs = entries.filter_map(|entry| self.expand(entry, owner)).filter(|dir| self.root.exists(dir));
        dirs.flat_map(|dir| self.with_subdirs(dir)).collect()
    }

    pub(super) fn with_subdirs(&self, dir: PathBuf) -> Dirs {
        let (hwcaps, mut dirs) = (dir.join("glibc-hwcaps"), Vec::new());
        if self.root.exists(&hwcaps) {
            dirs.extend(self.system.hwcaps().iter().map(|level| hwcaps.join(level)));
        }
        if self.system.has_legacy_subdirs(&dir) {
            dirs.extend(self.system.legacy_subdirs().iter().map(|subdir| dir.join(subdir)));
        }
        dirs.push(dir);
        dirs
    }

    /// Fills in `$ORIGIN`, `$LIB` and `$PLATFORM`. An empty or relative entry counts from the working directory.
    pub(super) fn expand(&self, entry: &str, owner: Option<&Object>) -> Option<PathBuf> {
        let mut parts = entry.split('$');
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (value, rest) = match ["ORIGIN", "LIB", "PLATFORM"].map(|token| after_token(part, token)) {
                [Some(rest), ..] => (owner?.origin().to_str()?, rest),
                [_, Some(rest), _] => (self.system.lib.as_str(), rest),
                [.., Some(rest)] => (self.system.platform(), rest),
                _ => ("$", part),
            };
            text.extend([value, rest]);
        }
        Some(self.working_dir.join(Path::new(&text)).components().collect())
    }
}

/// What follows `TOKEN` or `{TOKEN}`.
fn after_token<'a>(text: &'a str, token: &str) -> Option<&'a str> {
    match text.strip_prefix('{') {
        Some(braced) => braced.strip_prefix(token)?.strip_prefix('}'),
        None => {
            text.strip_prefix(token).filter(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'))
        }
    }
}
