//! What makes two packages the same: the key, and the receipt that goes with it.

use sha2::{Digest, Sha256};

use super::{Installer, Made, adopt};
use crate::plan::{Plan, Step};
use crate::recipe::{Build, Placeholders, Recipe};
use crate::stack::{Component, Result, Version};
use crate::store::{Package, Receipt};

pub(super) fn key_of(component: Component, version: &Version, parts: &[String]) -> String {
    let hash = hex::encode(Sha256::digest(parts.join("\n")));
    format!("{component}-{version}-{}", &hash[..16])
}

impl Installer<'_> {
    /// The packages that a step's files will refer to. A plain binary refers to none, so environments share it.
    pub(super) fn bound_to(&self, step: &Step, plan: &Plan) -> Vec<Component> {
        let Some(build) = self.build_of(step).filter(|build| build.is_bound_to_stack()) else { return Vec::new() };
        let is_planned =
            |tool: &&Component| plan.tools.iter().chain(&plan.steps).any(|other| other.component == **tool);
        let tools = build
            .build_with
            .keys()
            .filter(is_planned)
            .filter(|tool| **tool != step.component && !step.needs.contains(tool));
        step.needs.iter().chain(tools).copied().collect()
    }

    /// `None` until the step's files and the packages that it is bound to are known.
    pub(super) fn key(&self, step: &Step, plan: &Plan, made: &Made) -> Result<Option<String>> {
        if let Some(install) = &step.host {
            return Ok(Some(adopt::key(self.recipes.existing(step.component)?, install)?));
        }
        let Some(build) = self.build_of(step).filter(|_| !step.artifacts.is_empty()) else { return Ok(None) };
        let mut parts = vec![
            build.name.clone(),
            build.revision.to_string(),
            step.options.join(","),
            std::env::consts::ARCH.to_owned(),
        ];
        // The recipe's own edits belong to no build, and so to no revision.
        let edits = self.recipes.existing(step.component)?.edits.iter();
        parts.extend(edits.filter(|edit| edit.versions.matches(&step.version)).map(|edit| edit.with.clone()));
        parts.extend(step.artifacts.iter().map(|artifact| artifact.sha256.clone()));
        if build.is_bound_to_stack() {
            // Tools are left out: a package does not depend on whether the host had its own.
            let keys = step.needs.iter().map(|need| made.get(need).map(Package::key));
            let Some(keys) = keys.collect::<Option<Vec<String>>>() else { return Ok(None) };
            parts.extend(keys);
            parts.extend(plan.compiler.as_ref().map(|compiler| format!("{} {}", compiler.family, compiler.version)));
            parts.extend(plan.target.glibc.as_ref().map(|glibc| format!("glibc {glibc}")));
            parts.extend(step.cuda_archs.iter().map(|sm| format!("sm_{sm}")));
        }
        Ok(Some(key_of(step.component, &step.version, &parts)))
    }

    pub(super) fn receipt(
        &self,
        step: &Step,
        (recipe, build): (&Recipe, &Build),
        plan: &Plan,
        made: &Made,
        values: &Placeholders,
    ) -> Receipt {
        let mut values = values.clone();
        values.set("prefix", Receipt::PREFIX);
        let bound: Vec<&Package> = self.bound_to(step, plan).iter().filter_map(|need| made.get(need)).collect();
        let toolkit = bound.iter().find(|package| package.receipt.component == Component::CUDA);
        Receipt {
            build: step.build.clone(),
            options: step.options.clone(),
            arch: plan.target.arch.clone(),
            cuda_archs: step.cuda_archs.clone(),
            packages: step.packages.clone(),
            artifacts: step.artifacts.clone(),
            dependencies: bound.iter().map(|package| package.id()).collect(),
            built_for: build.built_for.clone().or_else(|| Some(toolkit?.receipt.version.truncated(2))),
            cuda_aware: step.cuda_aware,
            env: values.fill_values(recipe.env.iter().chain(&build.env)),
            ..Receipt::new(step.component, &step.version, step.source.into_str())
        }
    }
}
