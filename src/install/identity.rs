//! Computes a package's key, which is a hash of everything that affects its files. Steps with the same key share one
//! package, so this is also where a plan's existing packages are looked up.
//!
//! A change to what goes into a key makes every store build its packages again.

use sha2::{Digest, Sha256};

use super::installer::{Installer, PackageMap, all_steps, packages_of};
use super::prefix;
use crate::host::software::Install;
use crate::plan::{Plan, Step};
use crate::recipe::Recipe;
use crate::stack::{Component, Result, Version};
use crate::store::{Package, Reuse};

fn key_of(component: Component, version: &Version, parts: &[String]) -> String {
    let hash = hex::encode(Sha256::digest(parts.join("\n")));
    format!("{component}-{version}-{}", &hash[..16])
}

/// The key of a copy on the host. It covers every link, so a file added to or removed from that copy gives a new package.
pub(super) fn host_key(recipe: &Recipe, install: &Install) -> Result<String> {
    let links = prefix::host::links(recipe, install)?;
    let parts = links.iter().map(|(link, target)| format!("{} {}", link.display(), target.display()));
    Ok(key_of(install.component, &install.version, &parts.collect::<Vec<_>>()))
}

impl Installer<'_> {
    /// Finds the plan's packages that the store already has. Under [`Reuse::Claim`], `gc` then leaves them alone.
    pub(super) fn find_existing(&self, plan: &Plan, reuse: Reuse) -> Result<PackageMap> {
        let mut ready = PackageMap::new();
        for step in all_steps(plan) {
            let Some(key) = self.key(step, plan, &ready)? else { continue };
            let package = self.packages.find(&key, &packages_of(&step.needs, &ready), reuse)?;
            ready.extend(package.map(|package| (step.component, package)));
        }
        Ok(ready)
    }

    /// The components whose paths end up in the step's files. A prebuilt binary has none, so environments with
    /// different stacks can share it.
    pub(super) fn dependencies_of(&self, step: &Step, plan: &Plan) -> Vec<Component> {
        let Some(build) = self.build_of(step).filter(|build| build.is_bound_to_stack()) else { return Vec::new() };
        let is_planned = |tool: &&Component| all_steps(plan).any(|other| other.component == **tool);
        let is_extra = |tool: &&Component| **tool != step.component && !step.needs.contains(tool);
        step.needs.iter().chain(build.build_with.keys().filter(is_planned).filter(is_extra)).copied().collect()
    }

    /// Returns `None` until the hashes of the step's files and the packages of its dependencies are known.
    pub(super) fn key(&self, step: &Step, plan: &Plan, ready: &PackageMap) -> Result<Option<String>> {
        if let Some(install) = &step.host {
            return Ok(Some(host_key(self.recipes.existing(step.component)?, install)?));
        }
        let Some(build) = self.build_of(step).filter(|_| !step.artifacts.is_empty()) else { return Ok(None) };
        let arch = std::env::consts::ARCH.to_owned();
        let mut parts = vec![build.name.clone(), build.revision.to_string(), step.options.join(","), arch];
        // The build's revision does not cover the edits that the recipe applies to all its builds.
        let edits = self.recipes.existing(step.component)?.edits.iter();
        parts.extend(edits.filter(|edit| edit.versions.matches(&step.version)).map(|edit| edit.with.clone()));
        parts.extend(step.artifacts.iter().map(|artifact| artifact.sha256.clone()));
        if build.is_bound_to_stack() {
            // Build tools are left out, so that the key is the same whether a tool came from the host or was fetched.
            let keys = step.needs.iter().map(|need| ready.get(need).map(Package::key));
            let Some(keys) = keys.collect::<Option<Vec<String>>>() else { return Ok(None) };
            parts.extend(keys);
            parts.extend(plan.compiler.as_ref().map(|compiler| format!("{} {}", compiler.family, compiler.version)));
            parts.extend(plan.target.glibc.as_ref().map(|glibc| format!("glibc {glibc}")));
            parts.extend(step.cuda_archs.iter().map(|sm| format!("sm_{sm}")));
        }
        Ok(Some(key_of(step.component, &step.version, &parts)))
    }
}
