//! Finds the packages of the store that an install can reuse, and remembers those that it can't.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Progress;
use crate::stack::{Component, Result};
use crate::store::{Draft, EnvName, Package, Receipt, Reuse, Store};

pub struct Stock<'a> {
    pub store: &'a Store,
    /// The environment being installed, whose own packages are looked at first.
    environment: Option<&'a EnvName>,
    progress: &'a dyn Progress,
    /// Whether a package with no list of its files, which can't be checked, may go into another environment.
    shares_unlisted: bool,
    seen: Mutex<Seen>,
}

/// Each package's files are checked once.
#[derive(Default)]
struct Seen {
    /// By key.
    fit: BTreeMap<String, Package>,
    /// By id.
    unfit: BTreeSet<String>,
    repaired: BTreeSet<Component>,
}

impl<'a> Stock<'a> {
    pub fn new(store: &'a Store, environment: Option<&'a EnvName>, progress: &'a dyn Progress) -> Self {
        Self { store, environment, progress, shares_unlisted: true, seen: Mutex::default() }
    }

    /// Under `--fresh`, a package that can't be checked is made again.
    pub fn fresh(self, is_fresh: bool) -> Self {
        Self { shares_unlisted: !is_fresh, ..self }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A package of this key whose every file is whole. `needs` are the packages that it would be used with.
    pub fn find(&self, key: &str, needs: &[&Package], reuse: Reuse) -> Result<Option<Package>> {
        if let Some(package) = self.seen().fit.get(key) {
            return Ok(Some(package.clone()));
        }
        for id in self.store.package_ids(key, self.environment, reuse)? {
            if self.seen().unfit.contains(&id) {
                continue;
            }
            match self.examine(&id, needs) {
                Ok(Ok(package)) => return Ok(Some(self.seen().fit.entry(key.to_owned()).or_insert(package).clone())),
                Ok(Err(fault)) => self.progress.note(&format!("{fault}, so it has to be made again")),
                Err(error) if error.is_unreadable() => {
                    self.progress.note(&format!("{error}; that package stays, and another copy has to be made"));
                }
                Err(error) => return Err(error),
            }
            self.seen().unfit.insert(id);
        }
        Ok(None)
    }

    /// The package, or what is wrong with it.
    fn examine(&self, id: &str, needs: &[&Package]) -> Result<Result<Package, String>> {
        let Some(package) = self.store.package(id)? else {
            return Ok(Err(format!("the package {id} is gone or has lost its receipt")));
        };
        let title = package.receipt.title();
        if let Some(damage) = package.damage()? {
            return Ok(Err(format!("{title} {damage}")));
        }
        if !package.receipt.has_file_list
            && package.receipt.origin.is_none()
            && !self.shares_unlisted
            && !self.is_own(id)?
        {
            return Ok(Err(format!("{title} has no list of its files to check")));
        }
        // A build loads the very copy that it was linked with, even where another of that key has taken its place.
        for linked in &package.receipt.dependencies {
            let is_replaced = needs.iter().any(|need| need.key() == Package::key_in(linked) && need.id() != *linked);
            if is_replaced && self.examine(linked, &[])?.is_err() {
                return Ok(Err(format!("{title} is linked with {linked}, which is damaged")));
            }
        }
        Ok(Ok(package))
    }

    fn is_own(&self, id: &str) -> Result<bool> {
        let own = self.environment.map(|name| self.store.intact(name)).transpose()?.flatten().unwrap_or_default();
        Ok(own
            .contents
            .members
            .iter()
            .any(|member| member.package == id || member.receipt.dependencies.iter().any(|one| one == id)))
    }

    pub fn publish(&self, draft: Draft, receipt: Receipt) -> Result<Package> {
        let unfit: Vec<String> =
            self.seen().unfit.iter().filter(|id| Package::key_in(id) == draft.key()).cloned().collect();
        let package = self.store.publish(draft, receipt, &unfit)?;
        self.seen().repaired.extend(unfit.contains(&package.id()).then_some(package.receipt.component));
        Ok(package)
    }

    /// The components whose damaged packages have been put right in place.
    pub fn repaired(&self) -> Vec<Component> {
        self.seen().repaired.iter().copied().collect()
    }
}
