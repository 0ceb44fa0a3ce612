//! Makes one package at its final path in the store: unpacks its files, applies the recipe's edits, runs its build
//! steps, checks that the result is complete, and publishes it. For software on the host, the package is only links.

use std::path::Path;

use itertools::Itertools;

use super::build::BuildContext;
use super::checksum::Fetched;
use super::identity::host_key;
use super::installer::{Installer, PackageMap, packages_of};
use super::prefix::{archive, conda, edits, host, layout, wheel};
use super::reuse::InstalledPackages;
use crate::host::software::Install;
use crate::plan::{Plan, Step};
use crate::recipe::{Placeholders, Recipe, Source};
use crate::stack::{Component, ErrorCode, GpuKind, Result};
use crate::store::{Package, Receipt, Reuse};

impl Installer<'_> {
    /// `ready` holds the packages of the step's dependencies, and `jobs` is the number of compilers that may run.
    pub fn make(
        &self,
        step: &Step,
        plan: &Plan,
        ready: &PackageMap,
        files: &[Fetched],
        jobs: usize,
    ) -> Result<Package> {
        let recipe = self.recipes.existing(step.component)?;
        if let Some(install) = &step.host {
            return adopt(&self.packages, recipe, install);
        }
        let (Some(build), Some(key)) = (self.build_of(step), self.key(step, plan, ready)?) else {
            return Err(ErrorCode::Plan.error(format!("{} has no files", step.title())));
        };
        if let Some(package) = self.packages.find(&key, &packages_of(&step.needs, ready), Reuse::Claim)? {
            return Ok(package);
        }
        tracing::debug!("making the package {key} from {}, with {jobs} jobs", step.source);
        let (draft, task) = (self.store.draft(&key)?, self.progress.task(&step.title()));
        let (prefix, dependencies) = (draft.prefix(), packages_of(&self.dependencies_of(step, plan), ready));
        let context = BuildContext { plan, step, recipe, build, dependencies, files, prefix, task: &*task };
        let values = placeholders(&context, jobs);
        self.unpack_and_build(&context, &values)?;
        edits::apply(prefix, &recipe.edits, &step.version, &values)?;
        layout::add_links(prefix, recipe.links.iter().chain(&build.links))?;
        let receipt = receipt(&context, values)?;
        self.packages.publish(draft, receipt)
    }

    fn unpack_and_build(&self, context: &BuildContext, values: &Placeholders) -> Result<()> {
        let BuildContext { step, build, files, prefix, task, .. } = *context;
        let scratch = self.store.scratch()?;
        let sources = scratch.path().join("src");
        let tree = if step.source == Source::Tarball { &sources } else { prefix };
        task.stage("unpacking");
        match step.source {
            Source::Pip => wheel::unpack(files, &build.take, prefix, task)?,
            Source::Conda => {
                self.fetcher.link_conda_packages(files, &prefix.join(conda::DIR), task)?;
                conda::expose(prefix, &build.expose)?;
            }
            _ => {
                let archives: Vec<&Fetched> = files.iter().filter(|file| is_unpacked(step, file)).collect();
                archive::unpack(&archives, scratch.path(), tree, task)?;
            }
        }
        edits::apply(tree, &build.edits, &step.version, values)?;
        self.run_steps(context, values, tree, scratch.path())
    }
}

fn placeholders(context: &BuildContext, jobs: usize) -> Placeholders {
    let BuildContext { plan, step, recipe, build, files, prefix, .. } = *context;
    let mut values = Placeholders::new(recipe, Some(build), &step.version, &step.options);
    values.set("prefix", prefix.display());
    values.set("jobs", jobs);
    values.set("arch", std::env::consts::ARCH);
    values.set("cc", plan.compiler.as_ref().map_or(Path::new("cc"), |compiler| &compiler.cc).display());
    values.set("cxx", plan.compiler.as_ref().map_or(Path::new("c++"), |compiler| &compiler.cxx).display());
    if step.needs.contains(&Component::CUDA) {
        values.set("gencode", GpuKind::gencode(&step.cuda_archs));
        values.set("cuda-archs", step.cuda_archs.iter().join(";"));
    }
    if let Some(file) = files.iter().find(|file| !is_unpacked(step, file)) {
        values.set("download", file.path.display());
    }
    for package in &context.dependencies {
        values.set_component(package.receipt.component, &package.receipt.version, package.prefix.to_str());
    }
    values
}

/// Fails if the finished prefix lacks a file that the recipe promises.
fn receipt(context: &BuildContext, mut values: Placeholders) -> Result<Receipt> {
    let BuildContext { plan, step, recipe, build, prefix, .. } = *context;
    values.set("prefix", Receipt::PREFIX);
    let toolkit = context.dependencies.iter().find(|package| package.receipt.component == Component::CUDA);
    Ok(Receipt {
        provides: layout::check_provides(prefix, recipe.provides.iter().chain(&build.provides), &step.title())?,
        build: step.build.clone(),
        options: step.options.clone(),
        arch: plan.target.arch.clone(),
        cuda_archs: step.cuda_archs.clone(),
        packages: step.packages.clone(),
        artifacts: step.artifacts.clone(),
        dependencies: context.dependencies.iter().map(|package| package.id()).collect(),
        built_for: build.built_for.clone().or_else(|| Some(toolkit?.receipt.version.truncated(2))),
        cuda_aware: step.cuda_aware,
        env: values.fill_values(recipe.env.iter().chain(&build.env)),
        ..Receipt::new(step.component, &step.version, step.source.into_str())
    })
}

fn is_unpacked(step: &Step, file: &Fetched) -> bool {
    step.downloads.iter().all(|fetch| fetch.unpack || fetch.file != file.artifact.file)
}

/// Makes a package out of software on the host, so that an environment can use that software without a download.
pub fn adopt(packages: &InstalledPackages, recipe: &Recipe, install: &Install) -> Result<Package> {
    let (store, key) = (packages.store, host_key(recipe, install)?);
    if let Some(package) = packages.find(&key, &[], Reuse::Claim)? {
        return Ok(package);
    }
    // If an earlier package of this copy recorded a file that is now truncated, don't accept that damage as normal.
    for id in store.package_ids(&key, None, Reuse::Look)? {
        let Ok(Some(earlier)) = store.package(&id) else { continue };
        if let Some(file) = earlier.receipt.cut_short_on_host(&earlier.prefix)? {
            let message = format!("the host's {} has a damaged file, {}", earlier.receipt.title(), file.display());
            let hint = "reinstall it on the host, or add --fresh to do without it";
            return Err(ErrorCode::Incomplete.error(message).hint(hint));
        }
    }
    if let Some(character) = recipe.refused_in(store.path()) {
        let title = recipe.component.title();
        let message = format!("{title} does not work under a path with `{character}`, as the store's is");
        return Err(ErrorCode::StorePath.error(message).hint("GPUENV_HOME chooses another directory for the store"));
    }
    tracing::debug!("linking {key} to the host's copy in {}", install.prefix.display());
    let draft = store.draft(&key)?;
    host::link(recipe, install, draft.prefix())?;
    let mut values = Placeholders::new(recipe, None, &install.version, &[]);
    values.set("prefix", Receipt::PREFIX);
    let receipt = Receipt {
        provides: layout::provided(draft.prefix(), recipe.provides.iter())?.into_iter().flatten().collect(),
        origin: Some(install.prefix.clone()),
        built_for: install.built_for.clone(),
        cuda_aware: install.cuda_aware,
        env: values.fill_values(&recipe.env),
        ..Receipt::new(install.component, &install.version, Source::Host.into_str())
    };
    packages.publish(draft, receipt)
}
