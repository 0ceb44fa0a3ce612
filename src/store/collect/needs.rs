//! The mark phase of `gc`: finds everything that environments, claims and pins refer to, directly or not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::own::{is_half_deleted, linked_packages};
use crate::stack::Result;
use crate::store::disk::file_name;
use crate::store::{Store, unless_damaged};

/// The ids of some generations and packages.
#[derive(Clone, Default)]
pub struct StoreIds {
    pub generations: BTreeSet<String>,
    pub packages: BTreeSet<String>,
}

impl Store {
    /// Removes everything that is still needed from `unused`. Anything that is not in `unused` counts as needed.
    ///
    /// It fails if something that is kept can't be read, since that might need anything.
    pub(super) fn mark_needed(&self, unused: &mut StoreIds, keep_pinned: bool) -> Result<()> {
        // The claims come first: a command ends its claims only after an environment has taken over what they held.
        let claimed: Vec<PathBuf> =
            self.all_claims()?.into_iter().filter(|claim| claim.is_live).map(|claim| claim.target).collect();
        let claimed_in = |area: &str| -> Vec<String> {
            let area = self.dir.join(area);
            claimed.iter().filter(|path| path.parent() == Some(&area)).map(|path| file_name(path)).collect()
        };
        let mut generations = BTreeSet::new();
        let mut live = claimed_in("generations");
        for name in self.names()? {
            live.extend(self.generation_id(&name)?);
        }
        for id in live {
            generations.extend(unless_damaged(self.generation(&id))?.and_then(|found| found.contents.previous));
            generations.insert(id);
        }
        generations.extend(self.pins()?.into_iter().filter(|_| keep_pinned).map(|(id, _)| id));
        generations.extend(self.kept("generations", &unused.generations)?);

        // A generation has a copy of each member's receipt, which serves where the package itself can't be read.
        let (mut pending, mut dependencies) = (Vec::new(), BTreeMap::new());
        for id in &generations {
            unused.generations.remove(id);
            pending.extend(linked_packages(&self.generation_dir(id))?);
            for member in unless_damaged(self.generation(id))?.unwrap_or_default().contents.members {
                pending.push(member.package.clone());
                dependencies.insert(member.package, member.receipt.dependencies);
            }
        }
        let recorded = |id: &str| Ok(self.package(id)?.map(|found| found.receipt.dependencies).unwrap_or_default());
        for id in claimed_in("pkgs").into_iter().chain(self.kept("pkgs", &unused.packages)?) {
            unused.packages.remove(&id);
            match recorded(&id) as Result<Vec<String>> {
                // Another user's private package. Where an environment needs it, it is followed from there.
                Err(error) if error.is_unreadable() => {}
                needs => pending.extend(needs?),
            }
        }
        let mut seen = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if seen.insert(id.clone()) {
                unused.packages.remove(&id);
                pending.extend(dependencies.remove(&id).map_or_else(|| recorded(&id), Ok)?);
            }
        }
        Ok(())
    }

    fn kept(&self, area: &str, unused: &BTreeSet<String>) -> Result<Vec<String>> {
        let ids = self.own(area)?.into_iter().filter(|path| !is_half_deleted(path)).map(|path| file_name(&path));
        Ok(ids.filter(|id| !unused.contains(id)).collect())
    }
}
