//! Makes one package at its final path in the store: unpacks its files, applies the recipe's edits, runs its build
//! steps, checks that the result is complete, and publishes it.

use std::path::Path;

use super::adopt::adopt;
use super::build::BuildContext;
use super::checksum::Fetched;
use super::installer::{Installer, PackageMap};
use super::prefix::{archive, conda, edits, layout, wheel};
use crate::plan::{Plan, Step};
use crate::recipe::{Placeholders, Source};
use crate::stack::{Component, ErrorCode, GpuKind, Result};
use crate::store::{Package, Receipt, Reuse};

impl Installer<'_> {
    /// `ready` holds the packages of the step's dependencies, and `jobs` is the number of compilers that may run.
    pub(super) fn make(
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
        if let Some(package) = self.find_package(step, &key, ready, Reuse::Claim)? {
            return Ok(package);
        }
        tracing::debug!("making the package {key} from {}, with {jobs} jobs", step.source);
        let (draft, task) = (self.store.draft(&key)?, self.progress.task(&step.title()));
        let prefix = draft.prefix();
        let values = self.placeholders(step, plan, ready, files, prefix, jobs)?;
        self.unpack_and_build(&BuildContext {
            step,
            build,
            files,
            prefix,
            values: &values,
            task: &*task,
            plan,
            ready,
        })?;
        edits::apply(prefix, &recipe.edits, &step.version, &values)?;
        layout::add_links(prefix, recipe.links.iter().chain(&build.links))?;
        let provides = layout::check_provides(prefix, recipe.provides.iter().chain(&build.provides), &step.title())?;
        self.packages.publish(draft, Receipt { provides, ..self.receipt(step, (recipe, build), plan, ready, &values) })
    }

    fn unpack_and_build(&self, context: &BuildContext) -> Result<()> {
        let scratch = self.store.scratch()?;
        let sources = scratch.path().join("src");
        let tree = if context.step.source == Source::Tarball { &sources } else { context.prefix };
        context.task.stage("unpacking");
        match context.step.source {
            Source::Pip => wheel::unpack(context.files, &context.build.take, context.prefix, context.task)?,
            Source::Conda => {
                self.fetcher.link_conda_packages(context.files, &context.prefix.join(conda::DIR), context.task)?;
                conda::expose(context.prefix, &context.build.expose)?;
            }
            _ => {
                let archives: Vec<&Fetched> =
                    context.files.iter().filter(|file| is_unpacked(context.step, file)).collect();
                archive::unpack(&archives, scratch.path(), tree, context.task)?;
            }
        }
        edits::apply(tree, &context.build.edits, &context.step.version, context.values)?;
        self.run_steps(context, tree, scratch.path())
    }

    fn placeholders(
        &self,
        step: &Step,
        plan: &Plan,
        ready: &PackageMap,
        files: &[Fetched],
        prefix: &Path,
        jobs: usize,
    ) -> Result<Placeholders> {
        let mut values = Placeholders::new(
            self.recipes.existing(step.component)?,
            self.build_of(step),
            &step.version,
            &step.options,
        );
        values.set("prefix", prefix.display());
        values.set("jobs", jobs);
        values.set("arch", std::env::consts::ARCH);
        values.set("cc", plan.compiler.as_ref().map_or(Path::new("cc"), |compiler| &compiler.cc).display());
        values.set("cxx", plan.compiler.as_ref().map_or(Path::new("c++"), |compiler| &compiler.cxx).display());
        if step.needs.contains(&Component::CUDA) {
            values.set("gencode", GpuKind::gencode(&step.cuda_archs));
            values.set("cuda-archs", step.cuda_archs.iter().map(u32::to_string).collect::<Vec<_>>().join(";"));
        }
        if let Some(file) = files.iter().find(|file| !is_unpacked(step, file)) {
            values.set("download", file.path.display());
        }
        for package in self.dependencies_of(step, plan).iter().filter_map(|need| ready.get(need)) {
            values.set_component(package.receipt.component, &package.receipt.version, package.prefix.to_str());
        }
        Ok(values)
    }
}

fn is_unpacked(step: &Step, file: &Fetched) -> bool {
    step.downloads.iter().all(|fetch| fetch.unpack || fetch.file != file.artifact.file)
}
