//! Reads and writes `gpuenv.lock`, which records a plan with the hash of every file, and compares it with a request.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::{Itertools, izip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::model::{Pick, Plan, Step};
use super::request::Request;
use super::target::{Target, TargetSpec};
use crate::recipe::{Build, Recipes, Role, Source};
use crate::stack::document::{Document, Format};
use crate::stack::{Component, Error, ErrorCode, GpuKind, Key, Result, Version, is_sha256};
use crate::store::Artifact;

pub const LOCK_FILE: &str = "gpuenv.lock";
const REPAIR_HINT: &str = "restore the file, or write it again with `gpuenv lock --upgrade`";

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    pub format: Format,
    /// The major release of the GCC that its source builds are made with.
    pub gcc: Option<Version>,
    pub request: Request,
    pub target: TargetSpec,
    /// The client that `bundle` carries for the conda packages.
    pub micromamba: Option<Artifact>,
    /// In build order.
    #[serde(default, rename = "package")]
    pub packages: Vec<Locked>,
    /// The build tools, for hosts that lack them.
    #[serde(default, rename = "tool", skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Locked>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Locked {
    pub component: Component,
    pub version: Version,
    pub source: Source,
    pub build: Option<String>,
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
        Self {
            component: step.component,
            version: step.version.clone(),
            source: step.source,
            build: step.build.clone(),
            revision: step.build.as_ref().and_then(|name| Some(recipes.get(step.component)?.build(name)?.revision)),
            options: step.options.clone(),
            cuda_archs: step.cuda_archs.iter().map(u32::to_string).collect(),
            artifacts: step.artifacts.iter().cloned().sorted().collect(),
        }
    }

    /// The recipe's build that this package was locked with, or the reason why this machine cannot use that build.
    pub(super) fn build_in<'r>(&self, recipes: &'r Recipes) -> Result<&'r Build, String> {
        let name = format!("{} {}", self.component.title(), self.version);
        let build_name = self.build.as_deref().unwrap_or_default();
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

    pub(super) fn pick(&self) -> Pick {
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
        let with_hint = |error: Error| if error.code == ErrorCode::BadFile { error.hint(REPAIR_HINT) } else { error };
        let mut lock: Self = document.toml().map_err(with_hint)?;
        let artifacts = lock.packages.iter_mut().chain(&mut lock.tools).flat_map(|locked| &mut locked.artifacts);
        for Artifact { file, sha256, .. } in artifacts.chain(&mut lock.micromamba) {
            // The name and the hash both become parts of a path in the cache.
            if Path::new(file).file_name().is_none_or(|name| *name != **file) || file.starts_with('-') {
                return Err(document.error_about(file, &format!("`{file}` is not a file's name")));
            }
            if !is_sha256(sha256) {
                return Err(document.error_about(sha256, &format!("the sha256 of {file} is not 64 hexadecimal digits")));
            }
            sha256.make_ascii_lowercase();
        }
        if let Some(lost) = lock.request.versions.keys().find(|asked| !lock.versions().contains_key(asked)) {
            let cause = format!("it asks for {lost}, and has no package of it");
            return Err(document.error_at(None, &cause).hint(REPAIR_HINT));
        }
        Ok(lock)
    }

    pub fn text(&self) -> Result<String> {
        let body = toml::to_string(self).map_err(|cause| ErrorCode::Io.error(cause.to_string()))?;
        Ok(format!("# Written by `gpuenv lock`. To change it, edit gpuenv.toml and run that again.\n{body}"))
    }

    pub fn versions(&self) -> BTreeMap<Component, Version> {
        self.packages.iter().map(|locked| (locked.component, locked.version.clone())).collect()
    }

    pub fn picks(&self) -> Vec<Pick> {
        self.packages.iter().chain(&self.tools).map(Locked::pick).collect()
    }

    /// The reasons why this lock cannot be followed exactly, as far as they are known before planning.
    pub fn differences(&self, request: &Request, target: &Target, recipes: &Recipes) -> Vec<String> {
        let mut lines = self.request_differences(request);
        if let (Some(locked), Some(here)) = (&self.target.arch, &target.spec().arch) {
            lines.extend((locked != here).then(|| format!("the lock is for {locked}, and this machine is {here}")));
        }
        let has_gcc = |gcc| target.compilers.iter().any(|one| one.family == Key::Gcc && one.version.starts_with(gcc));
        if let Some(gcc) = self.gcc.as_ref().filter(|gcc| !has_gcc(gcc)) {
            lines.push(format!("the lock builds with GCC {gcc}, which this machine lacks"));
        }
        for locked in self.packages.iter().filter(|locked| !locked.cuda_archs.is_empty()) {
            let (title, archs) = (locked.component.title(), locked.cuda_archs.join(", sm_"));
            let serves = |sm: &u32| locked.archs().any(|arch| GpuKind::runs(*sm, arch));
            for sm in target.gpus.iter().filter_map(GpuKind::sm).filter(|sm| !serves(sm)) {
                lines.push(format!("the lock compiles {title} for sm_{archs}, which sm_{sm} cannot run"));
            }
        }
        for Locked { component, version, .. } in self.packages.iter().filter(|locked| locked.source == Source::Host) {
            if !target.installs.iter().any(|install| install.component == *component && install.version == *version) {
                lines.push(format!("the lock takes {} {version} from the host, which lacks it", component.title()));
            }
        }
        for recipe in self.packages.iter().filter_map(|locked| recipes.get(locked.component)) {
            let is_lacking = |role: &&Role| !self.packages.iter().any(|locked| role.is_filled_by(locked.component));
            for role in self.request.needs(recipe).filter(is_lacking) {
                lines.push(format!("{} needs {}, which the lock lacks", recipe.component, role.name()));
            }
        }
        lines.extend(self.fetched().filter_map(|locked| locked.build_in(recipes).err()));
        lines
    }

    /// The packages and tools that have files.
    pub fn fetched(&self) -> impl Iterator<Item = &Locked> {
        self.packages.iter().chain(&self.tools).filter(|locked| locked.source != Source::Host)
    }

    pub fn refusal(differences: &[String]) -> Error {
        let message = format!("the lock cannot be followed exactly:\n  {}", differences.join("\n  "));
        ErrorCode::LockMismatch.error(message).hint("`gpuenv lock` brings it up to date")
    }

    fn request_differences(&self, asked: &Request) -> Vec<String> {
        let version = |request: &Request, one| request.versions.get(&one).map_or("nothing".into(), ToString::to_string);
        let locked = &self.request;
        let changed = Component::all().filter(|one| asked.versions.get(one) != locked.versions.get(one));
        let versions = changed.map(|one| (one.name(), version(asked, one), version(locked, one)));
        let spell = |one: &Request| {
            [format!("{:?}", Vec::from(one.from.clone())), format!("{:?}", one.with), format!("{:?}", one.without)]
        };
        let lists = izip!(["from", "with", "without"], spell(asked), spell(locked)).filter(|(_, new, old)| new != old);
        let line = |(key, new, old)| format!("{key}: {new} is asked for, and the lock was made for {old}");
        versions.chain(lists).map(line).collect()
    }
}
