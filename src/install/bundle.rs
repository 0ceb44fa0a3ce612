//! The fetching that `lock` and `bundle` do: one pins the hash of each file of a plan, and the other copies those files
//! into a directory that serves as a mirror.

use std::collections::BTreeSet;
use std::path::Path;

use super::checksum::{Fetched, sha256_of};
use super::installer::{Installer, all_steps};
use crate::plan::{Lock, Plan, Request};
use crate::recipe::Source;
use crate::stack::Result;
use crate::store::Artifact;

impl Installer<'_> {
    /// Returns the lock of a plan. Fetches only the files whose hashes are not known yet.
    pub fn lock(&self, request: &Request, plan: &mut Plan) -> Result<Lock> {
        self.fetch(plan, |step| step.artifacts.is_empty())?;
        let micromamba = self.micromamba(plan)?.map(|fetched| fetched.artifact);
        Ok(Lock { micromamba, ..Lock::of(request, plan, self.recipes) })
    }

    /// Copies the lock's files into `dir`. Returns whether any was missing.
    pub fn bundle(&self, lock: &Lock, plan: &mut Plan, dir: &Path, dry_run: bool) -> Result<bool> {
        let is_there =
            |artifact: &&Artifact| sha256_of(&dir.join(&artifact.file)).is_ok_and(|hash| hash == artifact.sha256);
        let pinned = lock.fetched().flat_map(|locked| &locked.artifacts).chain(&lock.micromamba);
        let missing: BTreeSet<&Artifact> = pinned.filter(|artifact| !is_there(artifact)).collect();
        if dry_run || missing.is_empty() {
            return Ok(!missing.is_empty());
        }
        let files = self.fetch(plan, |step| step.artifacts.iter().any(|artifact| missing.contains(artifact)))?;
        fs_err::create_dir_all(dir)?;
        let files = files.into_values().flatten().chain(self.micromamba(plan)?);
        for file in files.filter(|file| missing.contains(&file.artifact)) {
            let partial = tempfile::NamedTempFile::new_in(dir)?;
            fs_err::copy(&file.path, partial.path())?;
            partial.persist(dir.join(&file.artifact.file)).map_err(std::io::Error::from)?;
        }
        Ok(true)
    }

    /// Fetches micromamba if the plan uses conda, because an air-gapped node may have no conda client.
    fn micromamba(&self, plan: &Plan) -> Result<Option<Fetched>> {
        let uses_conda = all_steps(plan).any(|step| step.source == Source::Conda);
        uses_conda.then(|| self.fetcher.micromamba(&*self.progress.task("micromamba"))).transpose()
    }
}
