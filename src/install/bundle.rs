//! Pins a plan's files for a lock, and copies them into a directory that serves as a mirror.

use std::collections::BTreeSet;
use std::path::Path;

use super::Installer;
use super::fetch::{Fetched, sha256_of};
use crate::plan::{Lock, Plan, Request};
use crate::recipe::Source;
use crate::stack::Result;
use crate::store::Artifact;

impl Installer<'_> {
    /// Fetches only what has no known hash yet.
    pub fn lock(&self, request: &Request, plan: &mut Plan) -> Result<Lock> {
        self.fetch(plan, |step| step.artifacts.is_empty())?;
        let micromamba = self.micromamba(plan)?.map(|fetched| fetched.artifact);
        Ok(Lock { micromamba, ..Lock::of(request, plan, self.recipes) })
    }

    /// True where `dir` lacked any of the lock's files.
    pub fn bundle(&self, lock: &Lock, plan: &mut Plan, dir: &Path, dry_run: bool) -> Result<bool> {
        let is_there =
            |artifact: &&Artifact| sha256_of(&dir.join(&artifact.file)).is_ok_and(|hash| hash == artifact.sha256);
        let pinned = lock.fetched().flat_map(|locked| &locked.artifacts).chain(&lock.micromamba);
        let lacking: BTreeSet<&Artifact> = pinned.filter(|artifact| !is_there(artifact)).collect();
        if dry_run || lacking.is_empty() {
            return Ok(!lacking.is_empty());
        }
        let files = self.fetch(plan, |step| step.artifacts.iter().any(|artifact| lacking.contains(artifact)))?;
        fs_err::create_dir_all(dir)?;
        for file in
            files.into_values().flatten().chain(self.micromamba(plan)?).filter(|file| lacking.contains(&file.artifact))
        {
            let partial = tempfile::NamedTempFile::new_in(dir)?;
            fs_err::copy(&file.path, partial.path())?;
            partial.persist(dir.join(&file.artifact.file)).map_err(std::io::Error::from)?;
        }
        Ok(true)
    }

    /// Conda packages need a client, and an air-gapped node may have none.
    fn micromamba(&self, plan: &Plan) -> Result<Option<Fetched>> {
        let uses_conda = plan.steps.iter().chain(&plan.tools).any(|step| step.source == Source::Conda);
        uses_conda.then(|| self.fetcher.micromamba(&*self.progress.task("micromamba"))).transpose()
    }
}
