//! Finds the packages in the store that an install can reuse. A package is checked file by file before it is reused, and
//! a damaged package is remembered, so that its replacement can take its place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::progress::Progress;
use crate::stack::{Component, Result};
use crate::store::{Draft, EnvName, Member, Package, Receipt, Reuse, Store};

pub struct InstalledPackages<'a> {
    pub store: &'a Store,
    /// The environment being installed, whose own packages are looked at first.
    environment: Option<&'a EnvName>,
    progress: &'a dyn Progress,
    /// `--fresh`: do not reuse another environment's package that has no file list, and so can't be checked.
    is_fresh: bool,
    checked: Mutex<CheckedPackages>,
}

/// The outcomes so far, so that each package's files are checked only once.
#[derive(Default)]
struct CheckedPackages {
    /// The usable packages, by key.
    valid: BTreeMap<String, Package>,
    /// The ids of the unusable packages.
    invalid: BTreeSet<String>,
    repaired: BTreeSet<Component>,
}

impl<'a> InstalledPackages<'a> {
    pub fn new(store: &'a Store, environment: Option<&'a EnvName>, progress: &'a dyn Progress, is_fresh: bool) -> Self {
        Self { store, environment, progress, is_fresh, checked: Mutex::default() }
    }

    fn checked(&self) -> MutexGuard<'_, CheckedPackages> {
        self.checked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns an undamaged package with this key. `needs` are the packages that it would be used with.
    pub fn find(&self, key: &str, needs: &[&Package], reuse: Reuse) -> Result<Option<Package>> {
        if let Some(package) = self.checked().valid.get(key) {
            return Ok(Some(package.clone()));
        }
        for id in self.store.package_ids(key, self.environment, reuse)? {
            if self.checked().invalid.contains(&id) {
                continue;
            }
            match self.check(&id, needs) {
                Ok(Ok(package)) => {
                    tracing::debug!("reusing the package {id}");
                    return Ok(Some(self.checked().valid.entry(key.to_owned()).or_insert(package).clone()));
                }
                Ok(Err(fault)) => self.progress.note(&format!("{fault}, so it has to be made again")),
                Err(error) if error.is_unreadable() => {
                    self.progress.note(&format!("{error}; that package stays, and another copy has to be made"));
                }
                Err(error) => return Err(error),
            }
            tracing::debug!("the package {id} cannot be reused");
            self.checked().invalid.insert(id);
        }
        Ok(None)
    }

    /// Returns the package, or the reason why it can't be reused.
    fn check(&self, id: &str, needs: &[&Package]) -> Result<Result<Package, String>> {
        let Some(package) = self.store.package(id)? else {
            return Ok(Err(format!("the package {id} is gone or has lost its receipt")));
        };
        let title = package.receipt.title();
        if let Some(damage) = package.damage()? {
            return Ok(Err(format!("{title} {damage}")));
        }
        let is_unlisted = !package.receipt.has_file_list && package.receipt.origin.is_none();
        if self.is_fresh && is_unlisted && !self.is_in_environment(id)? {
            return Ok(Err(format!("{title} has no list of its files to check")));
        }
        // A built package loads the exact copy that it was linked with. So if another copy with the same key has
        // replaced that dependency, the old copy must still be intact.
        for linked in &package.receipt.dependencies {
            let is_replaced = needs.iter().any(|need| need.key() == Package::key_in(linked) && need.id() != *linked);
            if is_replaced && self.check(linked, &[])?.is_err() {
                return Ok(Err(format!("{title} is linked with {linked}, which is damaged")));
            }
        }
        Ok(Ok(package))
    }

    fn is_in_environment(&self, id: &str) -> Result<bool> {
        let own = self.environment.map(|name| self.store.intact(name)).transpose()?.flatten().unwrap_or_default();
        let uses = |member: &Member| member.package == id || member.receipt.dependencies.iter().any(|one| one == id);
        Ok(own.contents.members.iter().any(uses))
    }

    /// Adds a finished package to the store, in place of a damaged package with the same key if possible.
    pub fn publish(&self, draft: Draft, receipt: Receipt) -> Result<Package> {
        let invalid: Vec<String> =
            self.checked().invalid.iter().filter(|id| Package::key_in(id) == draft.key()).cloned().collect();
        let package = self.store.publish(draft, receipt, &invalid)?;
        let is_repair = invalid.contains(&package.id());
        tracing::debug!("{} the package {}", if is_repair { "repaired" } else { "added" }, package.id());
        self.checked().repaired.extend(is_repair.then_some(package.receipt.component));
        Ok(package)
    }

    /// The components whose damaged packages were repaired in place.
    pub fn repaired(&self) -> Vec<Component> {
        self.checked().repaired.iter().copied().collect()
    }
}
