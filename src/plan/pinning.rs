//! Holds a step to the files that a lock names.
//!
//! A lock promises the same upstream files, and not the same recipe: gpuenv mends its recipes, and a lock has to
//! outlast that. So a step whose recipe has a later revision is made the present way, from the locked files.

use super::lock::Locked;
use super::{Fetch, Step};
use crate::recipe::{Build, Source};
use crate::stack::{Finding, FindingId, Status, wheel_name};
use crate::store::Artifact;

/// How closely a plan keeps to a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pinning {
    /// `--locked`: the lock is followed or refused.
    Exact,
    /// Its files serve each step that it has.
    Preferred,
    /// The lock is being written anew, so a revised recipe gets the files that it asks for now.
    Renewing,
}

impl Locked {
    /// Gives `step` these files, and returns a finding where `build` is a later revision. The error is the reason why
    /// the files no longer serve; `step` is then unchanged.
    pub(super) fn pin_files(
        &self,
        step: &mut Step,
        build: &Build,
        pinning: Pinning,
    ) -> Result<Option<Finding>, String> {
        if build.revision == self.revision() {
            step.artifacts.clone_from(&self.artifacts);
            return Ok(None);
        }
        let mut pinned = Step { artifacts: self.artifacts.clone(), ..step.clone() };
        match step.source {
            Source::Pip => pinned.packages = self.artifacts.iter().filter_map(wheel_requirement).collect(),
            // The locked files are the solution of earlier specs, and must not pass for that of the present ones.
            Source::Conda => pinned.packages.clear(),
            _ => {
                pinned.downloads = self.artifacts.iter().map(|one| download_of(one, step)).collect::<Result<_, _>>()?
            }
        }
        let left_out = left_out(step, &pinned);
        if pinning == Pinning::Renewing {
            if left_out.is_empty() && step.source != Source::Conda {
                step.artifacts = pinned.artifacts;
            }
            return Ok(None);
        }
        *step = pinned;
        Ok(Some(self.revised(step, build, &left_out)))
    }

    fn revised(&self, step: &Step, build: &Build, left_out: &[String]) -> Finding {
        let made = if step.source == Source::Tarball { "built" } else { "laid out" };
        let left_out = left_out.iter().map(|name| format!("{name} is left out, since the lock does not have it"));
        let changes: Vec<String> = build.changes_since(self.revision()).cloned().chain(left_out).collect();
        let summary = format!(
            "{} comes from the locked files, but is {made} by revision {} of its recipe instead of revision {}{}{}",
            step.title(),
            build.revision,
            self.revision(),
            if changes.is_empty() { "" } else { ": " },
            changes.join("; ")
        );
        Finding::new(Status::Info, FindingId::LockRevised, step.component.name(), summary)
            .fix("`gpuenv lock` records the new revision")
    }
}

/// A wheel's file name starts with its package's name and version.
fn wheel_requirement(wheel: &Artifact) -> Option<String> {
    let mut parts = wheel.file.split('-');
    Some(format!("{}=={}", parts.next()?.replace('_', "-"), parts.next()?))
}

/// The recipe's download of a locked file, which the recipe may since have given another name.
fn download_of(locked: &Artifact, step: &Step) -> Result<Fetch, String> {
    let by_name = step.downloads.iter().find(|fetch| fetch.file == locked.file);
    let found = by_name.or_else(|| step.downloads.iter().find(|fetch| fetch.sha256.as_ref() == Some(&locked.sha256)));
    let found = found.ok_or_else(|| format!("the recipe of {} no longer has {}", step.title(), locked.file))?;
    Ok(Fetch { file: locked.file.clone(), ..found.clone() })
}

/// The wheels and downloads that the recipe asks for and the lock lacks.
fn left_out(planned: &Step, pinned: &Step) -> Vec<String> {
    let is_pinned = |wanted: &&String| pinned.packages.iter().any(|one| wheel_name(one) == wheel_name(wanted));
    let wheels = planned.packages.iter().filter(|wanted| planned.source == Source::Pip && !is_pinned(wanted));
    let downloads = planned.downloads.iter().filter(|wanted| pinned.downloads.iter().all(|one| one.url != wanted.url));
    wheels.chain(downloads.map(|fetch| &fetch.file)).cloned().collect()
}
