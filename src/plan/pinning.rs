//! Pins a plan's steps to the files that a lock names.
//!
//! A lock promises the same upstream files, but not the same recipe, because a lock must outlast fixes to gpuenv's
//! recipes. So a step whose recipe has a later revision is built by that revision, from the locked files.

use itertools::Itertools;

use super::lock::{Lock, Locked};
use super::model::{Fetch, Plan, Step};
use crate::recipe::{Build, Recipes, Source};
use crate::stack::{Finding, FindingId, Result, wheel_name};
use crate::store::Artifact;

/// How closely a plan keeps to a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pinning {
    /// `--locked`: the lock is followed or refused.
    Exact,
    /// Each step that the lock also has uses the locked files.
    Preferred,
    /// The lock is being rewritten, so a revised recipe gets the files that its current revision asks for.
    Renewing,
}

impl Lock {
    /// Gives each step that the lock has, with the same options, its files. Where a recipe has been revised since, a
    /// finding of the plan says so. Only [`Pinning::Exact`] can fail.
    pub fn pin(&self, plan: &mut Plan, recipes: &Recipes, pinning: Pinning) -> Result<()> {
        let exactly = pinning == Pinning::Exact;
        for step in plan.steps.iter_mut().chain(&mut plan.tools) {
            let Some(locked) = self.fetched().find(|locked| locked.describes(step)) else { continue };
            match locked.build_in(recipes).and_then(|build| locked.pin_files(step, build, pinning)) {
                Ok(revised) => plan.findings.extend(revised),
                Err(difference) if exactly => return Err(Self::refusal(&[difference])),
                Err(_) => {}
            }
            if exactly {
                step.cuda_archs = locked.archs().collect();
            }
        }
        let differences = if exactly && plan.fits() { self.departures(plan) } else { Vec::new() };
        if differences.is_empty() { Ok(()) } else { Err(Self::refusal(&differences)) }
    }

    /// How a pinned plan differs from the lock.
    fn departures(&self, plan: &Plan) -> Vec<String> {
        let mut lines = Vec::new();
        for step in plan.steps.iter().filter(|step| !self.packages.iter().any(|locked| locked.describes(step))) {
            lines.push(format!("{} is needed with the options {:?}, unlike in the lock", step.component, step.options));
        }
        let dropped = self.packages.iter().filter(|locked| plan.step(locked.component).is_none());
        lines.extend(dropped.map(|locked| format!("the lock has {}, which nothing asks for", locked.component)));
        for step in &plan.steps {
            let unpinned = step.downloads.iter().filter(|one| step.artifacts.iter().all(|file| file.file != one.file));
            lines.extend(unpinned.map(|fetch| format!("the lock lacks {}", fetch.file)));
        }
        lines
    }
}

impl Locked {
    fn describes(&self, step: &Step) -> bool {
        self.pick() == step.pick() && self.options == step.options
    }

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
            // Conda solved the earlier specs to get these files, so they must not be recorded as solving the new specs.
            Source::Conda => pinned.packages.clear(),
            _ => pinned.downloads = self.artifacts.iter().map(|one| download_of(one, step)).try_collect()?,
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
        let changes = build.changes_since(self.revision()).cloned().chain(left_out).join("; ");
        let (title, new, old) = (step.title(), build.revision, self.revision());
        let summary = format!(
            "{title} comes from the locked files, but is {made} by revision {new} of its recipe instead of revision \
             {old}{}{changes}",
            if changes.is_empty() { "" } else { ": " },
        );
        Finding::info(FindingId::LockRevised, step.component.name(), summary)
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
