//! `gpuenv.lock`: a plan with the hash of every file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Pick, Pinning, Plan, Request, Step, TargetSpec};
use crate::recipe::{Build, Recipes, Role, Source};
use crate::stack::document::{Document, Format};
use crate::stack::{Component, Error, ErrorCode, GpuKind, Key, Result, Version, is_sha256};
use crate::store::Artifact;

pub const LOCK_FILE: &str = "gpuenv.lock";
const MEND: &str = "restore the file, or write it anew with `gpuenv lock --upgrade`";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    pub format: Format,
    /// The major release of the GCC that its source builds are made with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcc: Option<Version>,
    pub request: Request,
    pub target: TargetSpec,
    /// The client that `bundle` carries for the conda packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micromamba: Option<Artifact>,
    /// In build order.
    #[serde(default, rename = "package")]
    pub packages: Vec<Locked>,
    /// What builds need where the host lacks it.
    #[serde(default, rename = "tool", skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Locked>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Locked {
    pub component: Component,
    pub version: Version,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(default)]
    pub options: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda_archs: Vec<String>,
    #[serde(default, rename = "artifact", skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
}

impl Locked {
    fn of(step: &Step, recipes: &Recipes) -> Self {
        let mut artifacts = step.artifacts.clone();
        artifacts.sort();
        Self {
            component: step.component,
            version: step.version.clone(),
            source: step.source,
            build: step.build.clone(),
            revision: step.build.as_ref().and_then(|name| Some(recipes.get(step.component)?.build(name)?.revision)),
            options: step.options.clone(),
            cuda_archs: step.cuda_archs.iter().map(u32::to_string).collect(),
            artifacts,
        }
    }

    /// The build that it was made by, or why that is not to be had here.
    pub(super) fn build_in<'r>(&self, recipes: &'r Recipes) -> Result<&'r Build, String> {
        let (name, build_name) =
            (format!("{} {}", self.component.title(), self.version), self.build.as_deref().unwrap_or_default());
        let build = recipes.get(self.component).and_then(|recipe| recipe.build(build_name));
        match build.filter(|build| build.versions.contains(&self.version) && build.from == self.source) {
            None => Err(format!("no recipe here has {name} from {} as the build `{build_name}`", self.source)),
            Some(build) if build.revision < self.revision() => Err(format!(
                "the lock needs revision {} of the recipe of {name}, and this machine has revision {}; a newer gpuenv \
                 or the site's recipes may have it",
                self.revision(),
                build.revision
            )),
            Some(_) if self.artifacts.is_empty() => Err(format!("the lock names no files for {name}")),
            Some(build) => Ok(build),
        }
    }

    pub(super) fn revision(&self) -> u32 {
        self.revision.unwrap_or(1)
    }

    pub(super) fn archs(&self) -> impl Iterator<Item = u32> {
        self.cuda_archs.iter().filter_map(|arch| arch.parse().ok())
    }

    fn pick(&self) -> Pick {
        Pick { component: self.component, version: self.version.clone(), build: self.build.clone() }
    }
}

impl Lock {
    /// `plan`'s steps must have their artifacts.
    pub fn of(request: &Request, plan: &Plan, recipes: &Recipes) -> Self {
        let compiles = plan.steps.iter().any(|step| step.source == Source::Tarball);
        let gcc = plan.compiler.as_ref().filter(|compiler| compiles && compiler.family == Key::Gcc);
        Self {
            format: Format,
            gcc: gcc.map(|compiler| compiler.version.truncated(1)),
            micromamba: None,
            request: request.clone(),
            target: plan.target.clone(),
            packages: plan.steps.iter().map(|step| Locked::of(step, recipes)).collect(),
            tools: plan.tools.iter().map(|step| Locked::of(step, recipes)).collect(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let mut lock: Self = document.toml().map_err(|error: Error| match error.code {
            ErrorCode::BadFile => error.hint(MEND),
            _ => error,
        })?;
        for artifact in lock
            .packages
            .iter_mut()
            .chain(&mut lock.tools)
            .flat_map(|locked| &mut locked.artifacts)
            .chain(&mut lock.micromamba)
        {
            // Both become parts of a path in the cache.
            if Path::new(&artifact.file).file_name().is_none_or(|name| *name != *artifact.file)
                || artifact.file.starts_with('-')
            {
                return Err(document.error_about(&artifact.file, &format!("`{}` is not a file's name", artifact.file)));
            }
            if !is_sha256(&artifact.sha256) {
                return Err(document.error_about(
                    &artifact.sha256,
                    &format!("the sha256 of {} is not 64 hexadecimal digits", artifact.file),
                ));
            }
            artifact.sha256.make_ascii_lowercase();
        }
        match lock.request.versions.keys().find(|asked| !lock.versions().contains_key(asked)) {
            Some(lost) => {
                Err(document.error_at(None, &format!("it asks for {lost}, and has no package of it")).hint(MEND))
            }
            None => Ok(lock),
        }
    }

    pub fn text(&self) -> Result<String> {
        let body = toml::to_string(self).map_err(|cause| Error::new(ErrorCode::Io, cause.to_string()))?;
        Ok(format!("# Written by `gpuenv lock`. To change it, edit gpuenv.toml and run that again.\n{body}"))
    }

    pub fn versions(&self) -> BTreeMap<Component, Version> {
        self.packages.iter().map(|locked| (locked.component, locked.version.clone())).collect()
    }

    pub fn picks(&self) -> Vec<Pick> {
        self.packages.iter().chain(&self.tools).map(Locked::pick).collect()
    }

    /// Gives each step that the lock has, with the same options, its files. Where a recipe has been revised since, a
    /// finding of the plan says so. Only [`Pinning::Exact`] can fail.
    pub fn pin(&self, plan: &mut Plan, recipes: &Recipes, pinning: Pinning) -> Result<()> {
        let exactly = pinning == Pinning::Exact;
        for step in plan.steps.iter_mut().chain(&mut plan.tools) {
            let is_same = |locked: &&Locked| locked.pick() == step.pick() && locked.options == step.options;
            let Some(locked) = self.fetched().find(is_same) else { continue };
            match locked.build_in(recipes).and_then(|build| locked.pin_files(step, build, pinning)) {
                Ok(revised) => plan.findings.extend(revised),
                Err(difference) if exactly => return Err(Self::refusal(&[difference])),
                Err(_) => {}
            }
            if exactly {
                step.cuda_archs = locked.archs().collect();
            }
        }
        let differences = if exactly && plan.fits() { self.departures(plan, recipes) } else { Vec::new() };
        if differences.is_empty() { Ok(()) } else { Err(Self::refusal(&differences)) }
    }

    /// What keeps this lock from being followed exactly, as far as can be told before planning.
    pub fn differences(&self, request: &Request, target: &super::Target, recipes: &Recipes) -> Vec<String> {
        let mut lines = self.request_differences(request);
        if let (Some(locked), Some(here)) = (&self.target.arch, &target.spec().arch) {
            lines.extend((locked != here).then(|| format!("the lock is for {locked}, and this machine is {here}")));
        }
        if let Some(gcc) = self
            .gcc
            .as_ref()
            .filter(|gcc| !target.compilers.iter().any(|one| one.family == Key::Gcc && one.version.starts_with(gcc)))
        {
            lines.push(format!("the lock builds with GCC {gcc}, which this machine lacks"));
        }
        for locked in self.packages.iter().filter(|locked| !locked.cuda_archs.is_empty()) {
            let serves = |sm: &u32| locked.archs().any(|arch| GpuKind::runs(*sm, arch));
            let unserved = target.gpus.iter().filter_map(GpuKind::sm).filter(|sm| !serves(sm));
            lines.extend(unserved.map(|sm| {
                format!(
                    "the lock compiles {} for sm_{}, which sm_{sm} cannot run",
                    locked.component.title(),
                    locked.cuda_archs.join(", sm_")
                )
            }));
        }
        let is_here = |locked: &&Locked| {
            target
                .installs
                .iter()
                .any(|install| install.component == locked.component && install.version == locked.version)
        };
        let absent = self.packages.iter().filter(|locked| locked.source == Source::Host && !is_here(locked));
        lines.extend(absent.map(|locked| {
            format!("the lock takes {} {} from the host, which lacks it", locked.component.title(), locked.version)
        }));
        for recipe in self.packages.iter().filter_map(|locked| recipes.get(locked.component)) {
            let is_lacking = |role: &&Role| !self.packages.iter().any(|locked| role.is_filled_by(locked.component));
            let lacking = self.request.needs(recipe).filter(is_lacking);
            lines.extend(
                lacking.map(|role| format!("{} needs {}, which the lock lacks", recipe.component, role.name())),
            );
        }
        lines.extend(self.fetched().filter_map(|locked| locked.build_in(recipes).err()));
        lines
    }

    /// The packages and tools that have files.
    pub fn fetched(&self) -> impl Iterator<Item = &Locked> {
        self.packages.iter().chain(&self.tools).filter(|locked| locked.source != Source::Host)
    }

    pub fn refusal(differences: &[String]) -> Error {
        Error::new(
            ErrorCode::LockMismatch,
            format!("the lock cannot be followed exactly:\n  {}", differences.join("\n  ")),
        )
        .hint("`gpuenv lock` brings it up to date")
    }

    /// How a pinned plan differs from the lock.
    fn departures(&self, plan: &Plan, recipes: &Recipes) -> Vec<String> {
        let planned: Vec<Locked> = plan.steps.iter().map(|step| Locked::of(step, recipes)).collect();
        let is_locked = |one: &Locked| {
            self.packages.iter().any(|locked| locked.pick() == one.pick() && locked.options == one.options)
        };
        let added = planned
            .iter()
            .filter(|one| !is_locked(one))
            .map(|one| format!("{} is needed with the options {:?}, unlike in the lock", one.component, one.options));
        let dropped = self.packages.iter().filter(|locked| plan.step(locked.component).is_none());
        let unpinned = plan.steps.iter().flat_map(|step| {
            step.downloads.iter().filter(|fetch| step.artifacts.iter().all(|one| one.file != fetch.file))
        });
        let lines =
            added.chain(dropped.map(|locked| format!("the lock has {}, which nothing asks for", locked.component)));
        lines.chain(unpinned.map(|fetch| format!("the lock lacks {}", fetch.file))).collect()
    }

    fn request_differences(&self, request: &Request) -> Vec<String> {
        let components: BTreeSet<&Component> = request.versions.keys().chain(self.request.versions.keys()).collect();
        let spell = |request: &Request, component| {
            request.versions.get(component).map_or("nothing".to_owned(), ToString::to_string)
        };
        let differs = |component: &&Component| request.versions.get(component) != self.request.versions.get(component);
        let line = |component| {
            format!(
                "{component}: {} is asked for, and the lock was made for {}",
                spell(request, component),
                spell(&self.request, component)
            )
        };
        let mut lines: Vec<String> = components.into_iter().filter(differs).map(line).collect();
        if request.from != self.request.from {
            lines.push(format!(
                "from: {:?} is asked for, and the lock was made for {:?}",
                Vec::from(request.from.clone()),
                Vec::from(self.request.from.clone())
            ));
        }
        for (key, asked, locked) in
            [("with", &request.with, &self.request.with), ("without", &request.without, &self.request.without)]
        {
            lines.extend(
                (asked != locked)
                    .then(|| format!("{key}: {asked:?} is asked for, and the lock was made for {locked:?}")),
            );
        }
        lines
    }
}
