//! Finds and removes what nothing needs any more. Jobs on other nodes can't be seen, so anything recent counts as in use.
//!
//! Other commands may run meanwhile. So only what was there at the start can be removed, and it is removed in three
//! steps. `gc` unpublishes it, so that no command can newly find it, checks again that nothing needs it, and deletes it.

mod needs;
mod own;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;
use schemars::JsonSchema;
use serde::Serialize;
use walkdir::WalkDir;

use super::disk::{file_name, size_on_disk, unlink};
use super::{Store, age};
use crate::stack::Result;
use crate::stack::lookup::unless_absent;
use needs::StoreIds;
use own::{CACHES, DELETED, is_half_deleted};

#[derive(Clone, Copy)]
pub struct Policy {
    pub older_than: Duration,
    /// Stop keeping the generations that saved dotenv files name.
    pub unpin: bool,
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Collection {
    pub removed: Vec<Garbage>,
    /// What stays because it could not be removed, or because something could not be read.
    pub left: Vec<NotRemoved>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Garbage {
    pub path: PathBuf,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NotRemoved {
    pub path: PathBuf,
    pub reason: String,
}

impl Collection {
    pub fn bytes(&self) -> u64 {
        self.removed.iter().map(|garbage| garbage.bytes).sum()
    }

    /// Returns false if the path could not be removed.
    fn remove(&mut self, path: PathBuf, policy: Policy) -> bool {
        tracing::debug!("nothing needs {}", path.display());
        let bytes = size_on_disk(&path);
        match may_delete(&path).and_then(|()| if policy.dry_run { Ok(()) } else { delete(&path) }) {
            Ok(()) => self.removed.push(Garbage { path, bytes }),
            Err(cause) => return self.leave(path, cause),
        }
        true
    }

    fn leave(&mut self, path: PathBuf, reason: impl ToString) -> bool {
        self.left.push(NotRemoved { path, reason: reason.to_string() });
        false
    }
}

impl Store {
    pub fn collect(&self, policy: Policy) -> Result<Collection> {
        let mut done = Collection::default();
        if !self.is_made()? {
            return Ok(done);
        }
        if policy.unpin && !policy.dry_run {
            self.unpin(None)?;
        }
        let leave_if_unreadable = |area: &str, outcome: Result<()>, done: &mut Collection| match outcome {
            Err(error) if error.is_unreadable() => {
                let reason = "gpuenv cannot tell what is still needed there until the owner makes this readable";
                done.leave(self.dir.join(area), format!("{reason}: {error}"));
                Ok(())
            }
            outcome => outcome,
        };
        leave_if_unreadable("pkgs", self.collect_packages(policy, &mut done), &mut done)?;
        for area in CACHES {
            leave_if_unreadable(area, self.collect_cache(area, policy, &mut done), &mut done)?;
        }
        let leftovers = self.leftovers().map(|paths| paths.into_iter().for_each(|path| _ = done.remove(path, policy)));
        leave_if_unreadable("", leftovers, &mut done)?;
        Ok(done)
    }

    /// Collects generations and packages.
    fn collect_packages(&self, policy: Policy, done: &mut Collection) -> Result<()> {
        let mut unused = StoreIds::default();
        for (area, ids) in [("generations", &mut unused.generations), ("pkgs", &mut unused.packages)] {
            for path in self.own(area)? {
                let id = file_name(&path);
                if is_half_deleted(&path) {
                    done.remove(path, policy);
                } else if !is_young(&path, policy)? && !is_young(&self.retirement_mark(&id), policy)? {
                    ids.insert(id);
                }
            }
        }
        self.mark_needed(&mut unused, !policy.unpin)?;
        unused.packages.retain(|id| match may_delete(&self.in_pkgs(id)) {
            Ok(()) => true,
            Err(cause) => done.leave(self.in_pkgs(id), cause),
        });
        self.mark_needed(&mut unused, !policy.unpin)?;

        for id in unused.generations.clone() {
            let mark = self.retirement_mark(&id);
            // A command may have retired it just now.
            if age(&mark)?.is_some_and(|age| age < policy.older_than || !done.remove(mark, policy)) {
                unused.generations.remove(&id);
            }
        }
        for (link, prefix) in self.package_links()? {
            if unused.packages.contains(&file_name(&prefix)) && !done.remove(link, policy) {
                unused.packages.remove(&file_name(&prefix));
            }
        }
        self.mark_needed(&mut unused, !policy.unpin)?;

        let generations = unused.generations.iter().map(|id| self.generation_dir(id));
        for path in generations.chain(unused.packages.iter().map(|id| self.in_pkgs(id))) {
            done.remove(path, policy);
        }
        Ok(())
    }

    fn collect_cache(&self, area: &str, policy: Policy, done: &mut Collection) -> Result<()> {
        for path in self.own(area)? {
            let is_claimed = || -> Result<bool> {
                Ok(self.all_claims()?.iter().any(|claim| claim.is_live && path.starts_with(&claim.target)))
            };
            if is_half_deleted(&path) || !(is_young(&path, policy)? || is_claimed()?) {
                done.remove(path, policy);
            }
        }
        Ok(())
    }
}

fn is_young(path: &Path, policy: Policy) -> io::Result<bool> {
    Ok(age(path)?.is_some_and(|age| age < policy.older_than))
}

/// This is checked before anything is removed, so that another user's package is left whole and published.
fn may_delete(path: &Path) -> io::Result<()> {
    let tree = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    let inside = tree.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
    for dir in path.parent().map(Path::to_owned).into_iter().chain(inside) {
        let allowed = rustix::fs::access(&dir, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK);
        unless_absent(allowed.map_err(io::Error::from))?;
    }
    Ok(())
}

/// Links are removed, never followed. A directory is renamed first, so that a half-deleted one is never mistaken for whole.
fn delete(path: &Path) -> io::Result<()> {
    if !unless_absent(fs_err::symlink_metadata(path))?.is_some_and(|found| found.is_dir()) {
        return unlink(path);
    }
    let renamed = path.with_file_name(file_name(path) + DELETED);
    let path = match is_half_deleted(path) {
        true => path,
        false => match fs_err::rename(path, &renamed) {
            // On a full disk even a longer name may not fit.
            Err(error) if super::claim::is_full(&error) => path,
            outcome => unless_absent(outcome).map(|_| &renamed)?,
        },
    };
    unless_absent(fs_err::remove_dir_all(path)).map(drop)
}
