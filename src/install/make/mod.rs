//! Makes one package from its files, at its final path in the store.

mod archive;
mod build;
mod conda;
mod edits;
mod host;
mod layout;
mod meter;
mod wheel;

use std::path::Path;

use super::fetch::Fetched;
use super::{Installer, Made, Task};
use crate::plan::{Plan, Step};
use crate::recipe::{Build, Placeholders, Source};
use crate::stack::{Component, Error, ErrorCode, GpuKind, Result};
use crate::store::{Package, Receipt, Reuse};

pub use archive::unpack;
pub use conda::unpack_program as unpack_conda_program;
pub use host::{link as link_host, links as host_links};
pub use layout::provided;

/// One package in the making.
struct Job<'a> {
    step: &'a Step,
    build: &'a Build,
    files: &'a [Fetched],
    prefix: &'a Path,
    values: &'a Placeholders,
    task: &'a dyn Task,
}

impl Installer<'_> {
    pub(super) fn make(
        &self,
        step: &Step,
        plan: &Plan,
        made: &Made,
        files: &[Fetched],
        jobs: usize,
    ) -> Result<Package> {
        let recipe = self.recipes.existing(step.component)?;
        if let Some(install) = &step.host {
            return super::adopt(&self.stock, recipe, install);
        }
        let (Some(build), Some(key)) = (self.build_of(step), self.key(step, plan, made)?) else {
            return Err(Error::new(ErrorCode::Plan, format!("{} has no files", step.title())));
        };
        if let Some(package) = self.stock.find(&key, &super::needs_of(step, made), Reuse::Claim)? {
            return Ok(package);
        }
        let (draft, task) = (self.store.draft(&key)?, self.progress.task(&step.title()));
        let prefix = draft.prefix();
        let values = self.placeholders(step, plan, made, files, prefix, jobs)?;
        self.assemble(&Job { step, build, files, prefix, values: &values, task: &*task }, plan, made)?;
        edits::apply(prefix, &recipe.edits, &step.version, &values)?;
        layout::add_links(prefix, recipe.links.iter().chain(&build.links))?;
        let provides = layout::check_provides(prefix, recipe.provides.iter().chain(&build.provides), &step.title())?;
        self.stock.publish(draft, Receipt { provides, ..self.receipt(step, (recipe, build), plan, made, &values) })
    }

    fn assemble(&self, job: &Job, plan: &Plan, made: &Made) -> Result<()> {
        let scratch = self.store.scratch()?;
        let sources = scratch.path().join("src");
        let tree = if job.step.source == Source::Tarball { &sources } else { job.prefix };
        job.task.stage("unpacking");
        match job.step.source {
            Source::Pip => wheel::unpack(job.files, &job.build.take, job.prefix, job.task)?,
            Source::Conda => {
                self.fetcher.link_conda_packages(job.files, &job.prefix.join(conda::DIR), job.task)?;
                conda::expose(job.prefix, &job.build.expose)?;
            }
            _ => {
                let archives: Vec<&Fetched> = job.files.iter().filter(|file| is_unpacked(job.step, file)).collect();
                unpack(&archives, scratch.path(), tree, job.task)?;
            }
        }
        edits::apply(tree, &job.build.edits, &job.step.version, job.values)?;
        self.run_steps(job, plan, made, tree, scratch.path())
    }

    fn placeholders(
        &self,
        step: &Step,
        plan: &Plan,
        made: &Made,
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
        for package in self.bound_to(step, plan).iter().filter_map(|need| made.get(need)) {
            values.set_component(package.receipt.component, &package.receipt.version, package.prefix.to_str());
        }
        Ok(values)
    }
}

fn is_unpacked(step: &Step, file: &Fetched) -> bool {
    step.downloads.iter().all(|fetch| fetch.unpack || fetch.file != file.artifact.file)
}
