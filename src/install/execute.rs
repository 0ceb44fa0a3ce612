//! Carries out a plan. `install` fetches the files of every package that the store lacks, and then makes those packages
//! in the order of their dependencies, several at a time. `lock` and `bundle` only fetch, to pin or to copy the files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use itertools::Itertools;

use super::checksum::{Fetched, sha256_of};
use super::installer::{Installer, PackageMap, all_steps, switched_compiler};
use crate::plan::{Lock, Plan, Request, Step};
use crate::process::in_parallel;
use crate::recipe::Source;
use crate::stack::{Component, ErrorCode, Result};
use crate::store::{Artifact, Contents, Member, Reuse};

impl Installer<'_> {
    /// Makes every package that the store lacks, and returns what the environment would hold. Changes no environment.
    pub fn install(&self, plan: &mut Plan) -> Result<Contents> {
        let ready = self.find_existing(plan, Reuse::Claim)?;
        self.preflight(plan, &ready)?;
        let files = self.fetch(plan, |step| !ready.contains_key(&step.component))?;
        // Fetching has revealed more hashes, and so more keys that the store may already have.
        let mut ready = self.find_existing(plan, Reuse::Claim)?;
        while let batch @ [_, ..] = self.next_batch(plan, &ready).as_slice() {
            let compiling = batch.iter().filter(|step| step.source == Source::Tarball).count();
            let jobs = (self.jobs / compiling.max(1)).max(1);
            let make = |step: &&Step| {
                let own = files.get(&step.component).map_or(&[][..], Vec::as_slice);
                self.make(step, plan, &ready, own, jobs).inspect_err(|error| {
                    // Report the failure now, because the other builds may take hours. Their packages are kept for the
                    // next run, so they are not stopped.
                    if compiling > 1 {
                        self.progress.note(&format!("{}\nThe other builds go on; Ctrl-C ends them.", error.message));
                    }
                })
            };
            let packages = in_parallel(batch, batch.len(), make).into_iter().collect::<Result<Vec<_>>>()?;
            ready.extend(packages.into_iter().map(|package| (package.receipt.component, package)));
        }
        contents(plan, &ready).ok_or_else(|| ErrorCode::Plan.error("the plan's steps wait for each other"))
    }

    /// Returns what the environment would hold, if the store has every package already. Changes nothing, and fails
    /// the same preflight checks as [`Self::install`].
    pub fn ready(&self, plan: &Plan) -> Result<Option<Contents>> {
        let ready = self.find_existing(plan, Reuse::Look)?;
        self.preflight(plan, &ready)?;
        Ok(contents(plan, &ready))
    }

    /// Fetches the files of the `wanted` steps, and records their hashes in the plan.
    pub fn fetch(&self, plan: &mut Plan, wanted: impl Fn(&Step) -> bool) -> Result<BTreeMap<Component, Vec<Fetched>>> {
        let steps = plan.tools.iter_mut().chain(&mut plan.steps);
        let steps: Vec<&mut Step> = steps.filter(|step| step.source != Source::Host && wanted(step)).collect();
        let downloads = steps.iter().flat_map(|step| step.downloads.iter().map(|fetch| (fetch, &step.artifacts[..])));
        self.fetcher.require_checksums(downloads)?;
        let results =
            in_parallel(&steps, steps.len(), |step| self.fetcher.files(step, &*self.progress.task(&step.title())));
        let mut files = BTreeMap::new();
        for (step, fetched) in steps.into_iter().zip(results) {
            let fetched = fetched?;
            step.artifacts = fetched.iter().map(|one| one.artifact.clone()).sorted().collect();
            files.insert(step.component, fetched);
        }
        Ok(files)
    }

    /// Returns the steps that can start now, with no more builds among them than there are jobs.
    fn next_batch<'p>(&self, plan: &'p Plan, ready: &PackageMap) -> Vec<&'p Step> {
        let can_start = |step: &&Step| {
            !ready.contains_key(&step.component)
                && self.dependencies_of(step, plan).iter().all(|need| ready.contains_key(need))
        };
        let (builds, others): (Vec<&Step>, Vec<&Step>) =
            all_steps(plan).filter(can_start).partition(|step| step.source == Source::Tarball);
        // Binary packages go first, in batches of their own. In a batch with a long build, they would hold back
        // everything that depends on them.
        if others.is_empty() { builds.into_iter().take(self.jobs).collect() } else { others }
    }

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

fn contents(plan: &Plan, ready: &PackageMap) -> Option<Contents> {
    Some(Contents {
        members: plan.steps.iter().map(|step| ready.get(&step.component).map(Member::from)).collect::<Option<_>>()?,
        compiler: switched_compiler(plan).cloned(),
        cuda_archs: plan.cuda_archs(),
        ..Contents::default()
    })
}
