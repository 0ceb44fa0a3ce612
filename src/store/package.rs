//! Immutable packages. Builds write their prefix into their files, so each is made at its final path.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::disk::{entries, file_name, link_name, relink, sync_directory, write_json};
use super::{Depth, EnvName, FileList, Receipt, Store, Temporary, read_record, unless_damaged};
use crate::stack::{RECEIPT, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    pub prefix: PathBuf,
    pub receipt: Receipt,
}

impl Package {
    /// Its directory's name, `<key>-<random>`.
    pub fn id(&self) -> String {
        file_name(&self.prefix)
    }

    pub fn key(&self) -> String {
        Self::key_in(&self.id()).to_owned()
    }

    pub fn key_in(id: &str) -> &str {
        id.rsplit_once('-').map_or(id, |(key, _)| key)
    }

    pub fn damage(&self) -> Result<Option<String>> {
        self.receipt.damage(&self.prefix, Depth::AllFiles)
    }
}

/// Whether to claim a package that is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// A dry run, which writes nothing.
    Look,
    /// `gc` must keep the package for as long as the store is open.
    Claim,
}

/// A package being made. Dropping it removes it.
pub struct Draft {
    dir: Temporary,
    key: String,
}

impl Draft {
    pub fn prefix(&self) -> &Path {
        self.dir.path()
    }

    pub fn key(&self) -> &str {
        &self.key
    }
}

impl Store {
    pub(super) fn in_pkgs(&self, name: &str) -> PathBuf {
        self.dir.join("pkgs").join(name)
    }

    /// Reads a package by its id, without checking its files. `None` where it has no receipt.
    pub fn package(&self, id: &str) -> Result<Option<Package>> {
        let prefix = self.in_pkgs(id);
        Ok(unless_damaged(read_record(&prefix.join(RECEIPT)))?.map(|receipt| Package { receipt, prefix }))
    }

    /// The ids of the packages with this key: first the environment's own, and then the published one.
    pub fn package_ids(&self, key: &str, environment: Option<&EnvName>, reuse: Reuse) -> Result<Vec<String>> {
        let find = || -> Result<Vec<String>> {
            let own = environment.map(|name| self.intact(name)).transpose()?.flatten().unwrap_or_default();
            let own = own.contents.members.into_iter().map(|member| member.package);
            Ok(own.filter(|id| Package::key_in(id) == key).chain(link_name(&self.in_pkgs(key))?).dedup().collect())
        };
        let mut ids = find()?;
        if reuse == Reuse::Claim && !ids.is_empty() {
            ids.iter().try_for_each(|id| self.claim(&self.in_pkgs(id)))?;
            let confirmed = find()?;
            ids.retain(|id| confirmed.contains(id));
        }
        Ok(ids)
    }

    /// The published packages whose `provides` files this user can see. Their other files are not checked.
    pub fn usable_packages(&self) -> Result<Vec<Package>> {
        let mut usable = Vec::new();
        for link in entries(&self.dir.join("pkgs"))? {
            let Some(id) = link_name(&link)? else { continue };
            match self.package(&id) {
                // An install that needs another user's private package says so.
                Err(error) if error.is_unreadable() => {}
                found => usable.extend(found?),
            }
        }
        usable.retain(|one| one.receipt.provides.iter().all(|file| one.prefix.join(file).metadata().is_ok()));
        Ok(usable)
    }

    pub fn draft(&self, key: &str) -> Result<Draft> {
        Ok(Draft { dir: self.unique_dir("pkgs", key)?, key: key.to_owned() })
    }

    /// Makes the draft the package of its key, once all its files are on the disk. The loser of a race gets the
    /// winner's package.
    ///
    /// `unfit` are the existing packages of that key that could not be used. A damaged one is repaired with the
    /// draft's files where they fit, so that all the environments, builds and jobs that refer to it are whole again.
    pub fn publish(&self, draft: Draft, receipt: Receipt, unfit: &[String]) -> Result<Package> {
        let files = FileList::record(draft.prefix())?;
        let mut repaired = unfit.iter().map(|id| self.repair(id, &files, draft.prefix()));
        // Where a repair fails, as it does on another user's package, the draft takes that package's place.
        if let Some(package) = repaired.find_map(|outcome| outcome.ok().flatten()) {
            return Ok(package);
        }
        let receipt = Receipt { key_files: receipt.find_key_files(draft.prefix())?, has_file_list: true, ..receipt };
        write_json(&draft.prefix().join(RECEIPT), &receipt)?;
        sync_directory(draft.prefix())?;
        let (link, id) = (self.in_pkgs(&draft.key), file_name(draft.prefix()));
        match fs_err::os::unix::fs::symlink(&id, &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                // NFS can report a link that this very call made as existing already.
                let mut others = self.package_ids(&draft.key, None, Reuse::Claim)?;
                others.retain(|other| *other != id && !unfit.contains(other));
                let winner = others.iter().find_map(|other| self.package(other).ok().flatten());
                match winner.filter(|winner| matches!(winner.damage(), Ok(None))) {
                    Some(winner) => return Ok(winner),
                    None => relink(&link, Path::new(&id))?,
                }
            }
            other => other?,
        }
        let package = Package { prefix: draft.dir.keep(), receipt };
        sync_directory(&self.dir.join("pkgs"))?;
        Ok(package)
    }

    fn repair(&self, id: &str, fresh: &FileList, fresh_prefix: &Path) -> Result<Option<Package>> {
        let Some((package, files)) = self.package(id)?.zip(FileList::read(&self.in_pkgs(id))?) else { return Ok(None) };
        let is_repaired = package.damage()?.is_some()
            && files.repair(&package.prefix, (fresh, fresh_prefix))?
            && package.damage()?.is_none();
        Ok(is_repaired.then_some(package))
    }
}
