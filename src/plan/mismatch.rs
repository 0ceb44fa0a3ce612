//! How an installed environment differs from its project's manifest and lock. Each difference is one line of text.

use std::collections::BTreeSet;

use super::lock::{Lock, Locked};
use super::manifest::Manifest;
use super::request::Request;
use crate::recipe::{Recipe, Recipes};
use crate::stack::{Component, GpuKind, Requirement, Result};
use crate::store::{Artifact, Contents, Receipt};

impl Manifest {
    /// What the manifest asks for, apart from the versions. If this is unchanged since the install, only the versions
    /// need to be compared, and any flags that were given on top of the manifest still count.
    pub fn settings(&self) -> Vec<String> {
        let Request { versions, from, with, without, .. } = &self.request;
        let lists = [
            ("from", Vec::from(from.clone())),
            ("with", Vec::from_iter(with.clone())),
            ("without", Vec::from_iter(without.clone())),
            ("gpu", self.gpu.list()),
        ];
        let keys = lists.iter().flat_map(|(key, values)| values.iter().map(move |value| format!("{key}={value}")));
        versions.keys().map(ToString::to_string).chain(keys).collect()
    }
}

impl Request {
    pub fn unmet_versions(&self, contents: &Contents) -> Vec<String> {
        let unmet = |(component, wanted): (&Component, &Requirement)| {
            let installed = contents.member(*component).map(|member| &member.receipt);
            let is_met = installed.is_some_and(|receipt| match receipt.origin {
                Some(_) => wanted.matches(&receipt.version),
                None => wanted.matches_release(&receipt.version),
            });
            (!is_met).then(|| format!("it asks for {} {wanted}, and {}", component.title(), has(installed)))
        };
        self.versions.iter().filter_map(unmet).collect()
    }

    /// Compares components, sources, options and GPU architectures. `gpus` are the ones that the manifest names.
    pub fn unmet_settings(&self, contents: &Contents, recipes: &Recipes, gpus: &[u32]) -> Result<Vec<String>> {
        let wanted = self.recipes(recipes)?;
        let mut lines = unwanted(contents, |component| wanted.iter().any(|recipe| recipe.component == component));
        for recipe in wanted {
            match contents.member(recipe.component) {
                Some(member) => lines.extend(self.unmet_by(&member.receipt, recipe, recipes, gpus)),
                None => lines.push(format!("it needs {}, and {}", recipe.component.title(), has(None))),
            }
        }
        Ok(lines)
    }

    fn unmet_by(&self, receipt: &Receipt, recipe: &Recipe, recipes: &Recipes, gpus: &[u32]) -> Option<String> {
        let title = receipt.title();
        if self.from.order(receipt.component).iter().all(|source| source.into_str() != receipt.source) {
            return Some(format!("it does not allow {title} from {}", receipt.source));
        }
        let build = receipt.build.as_ref().and_then(|name| recipe.build(name));
        let options = || self.options(recipe).chain(self.implied_options(recipe, recipes));
        let is_asked = |option: &str| self.option_choice(recipe.component, option) == Some(true);
        let is_due = |option: &&String| is_asked(option) || build.is_some_and(|one| one.options.contains(option));
        if let Some(option) = options().filter(is_due).find(|option| !receipt.options.contains(option)) {
            return Some(format!("it asks for the option {option}, and {title} was installed without it"));
        }
        if let Some(option) = receipt.options.iter().find(|option| options().all(|one| one != *option)) {
            return Some(format!("it does not ask for the option {option}, and {title} was installed with it"));
        }
        let is_served = |sm: &&u32| receipt.cuda_archs.iter().any(|arch| GpuKind::runs(**sm, *arch));
        let unserved = gpus.iter().find(|sm| !receipt.cuda_archs.is_empty() && !is_served(sm))?;
        Some(format!("it names sm_{unserved}, and {title} was not compiled for that"))
    }
}

impl Lock {
    /// A lock for another CPU architecture does not apply to this machine, so it gives no differences.
    pub fn unmet(&self, contents: &Contents) -> Vec<String> {
        if self.target.arch.as_ref().is_some_and(|arch| arch != std::env::consts::ARCH) {
            return Vec::new();
        }
        let unmet = |locked: &Locked| {
            let installed = contents.member(locked.component).map(|member| &member.receipt);
            let title = format!("{} {}", locked.component.title(), locked.version);
            match installed.filter(|receipt| receipt.version == locked.version) {
                Some(receipt) => Some(format!("it pins {title} {}", locked.unmet_by(receipt)?)),
                None => Some(format!("it pins {title}, and {}", has(installed))),
            }
        };
        let others = unwanted(contents, |component| self.packages.iter().any(|locked| locked.component == component));
        self.packages.iter().filter_map(unmet).chain(others).collect()
    }
}

impl Locked {
    fn unmet_by(&self, receipt: &Receipt) -> Option<String> {
        let hashes = |files: &[Artifact]| files.iter().map(|file| file.sha256.clone()).collect::<BTreeSet<_>>();
        if self.source.into_str() != receipt.source {
            Some(format!("from {}, and the one installed is from {}", self.source, receipt.source))
        } else if self.options != receipt.options {
            Some(format!("with the options {:?}, and the one installed has {:?}", self.options, receipt.options))
        } else if self.build != receipt.build || hashes(&self.artifacts) != hashes(&receipt.artifacts) {
            Some("from other files than the one installed".to_owned())
        } else if !receipt.cuda_archs.is_empty() && !self.archs().eq(receipt.cuda_archs.iter().copied()) {
            Some("for other GPUs than the one installed".to_owned())
        } else {
            None
        }
    }
}

fn has(installed: Option<&Receipt>) -> String {
    installed.map_or("none is installed".to_owned(), |receipt| format!("{} is installed", receipt.version))
}

fn unwanted(contents: &Contents, is_wanted: impl Fn(Component) -> bool) -> Vec<String> {
    let others = contents.receipts().filter(|receipt| !is_wanted(receipt.component));
    others.map(|receipt| format!("it has no {}, and {}", receipt.component.title(), has(Some(receipt)))).collect()
}
