//! Carries out a plan: fetches its files, and makes its packages in the store.

mod adopt;
mod bundle;
pub mod fetch;
mod identity;
pub mod make;
mod preflight;
mod progress;
mod settle;
mod stock;
pub mod system;

use std::collections::BTreeMap;

use crate::host::Variables;
use crate::plan::{Plan, Step};
use crate::recipe::{Build, Recipes, Source};
use crate::stack::{Component, Error, ErrorCode, Result};
use crate::store::{Contents, Member, Package, Reuse, Store};
use fetch::{Fetched, Fetcher};

pub use adopt::adopt;
pub use progress::{Progress, Task};
pub use settle::{Pins, Purpose};
pub use stock::Stock;

pub struct Installer<'a> {
    pub store: &'a Store,
    pub stock: Stock<'a>,
    pub recipes: &'a Recipes,
    pub fetcher: &'a Fetcher<'a>,
    pub progress: &'a dyn Progress,
    /// The user's variables, with no environment of gpuenv's active.
    pub variables: &'a Variables,
    /// How many compilers may run at once, over all builds.
    pub jobs: usize,
}

/// The packages of a plan's steps and tools, as far as they exist.
type Made = BTreeMap<Component, Package>;

impl Installer<'_> {
    /// Makes every package that the store lacks. No environment changes.
    pub fn install(&self, plan: &mut Plan) -> Result<Contents> {
        let made = self.in_store(plan)?;
        self.preflight(plan, &made)?;
        let files = self.fetch(plan, |step| !made.contains_key(&step.component))?;
        let mut made = self.in_store(plan)?;
        while let batch @ [_, ..] = self.next_batch(plan, &made).as_slice() {
            let compiling = batch.iter().filter(|step| step.source == Source::Tarball).count();
            let jobs = (self.jobs / compiling.max(1)).max(1);
            let make = |step: &&Step| {
                let own = files.get(&step.component).map_or(&[][..], Vec::as_slice);
                self.make(step, plan, &made, own, jobs).inspect_err(|error| {
                    // The other builds may take hours, and their packages are kept for the next run.
                    if compiling > 1 {
                        self.progress.note(&format!("{}\nThe other builds go on; Ctrl-C ends them.", error.message));
                    }
                })
            };
            let packages = in_parallel(batch, make).into_iter().collect::<Result<Vec<_>>>()?;
            made.extend(packages.into_iter().map(|package| (package.receipt.component, package)));
        }
        contents(plan, &made).ok_or_else(|| Error::new(ErrorCode::Plan, "the plan's steps wait for each other"))
    }

    /// What the environment would hold, where the store has all of it already. It refuses as `install` would.
    pub fn ready(&self, plan: &Plan) -> Result<Option<Contents>> {
        let made = self.found(plan, Reuse::Look)?;
        self.preflight(plan, &made)?;
        Ok(contents(plan, &made))
    }

    /// Gets the files of the `wanted` steps, and fixes them in the plan.
    pub fn fetch(&self, plan: &mut Plan, wanted: impl Fn(&Step) -> bool) -> Result<BTreeMap<Component, Vec<Fetched>>> {
        let steps: Vec<&mut Step> = plan
            .tools
            .iter_mut()
            .chain(&mut plan.steps)
            .filter(|step| step.source != Source::Host && wanted(step))
            .collect();
        self.fetcher.require_checksums(
            steps.iter().flat_map(|step| step.downloads.iter().map(|fetch| (fetch, &step.artifacts[..]))),
        )?;
        let results = in_parallel(&steps, |step| self.fetcher.files(step, &*self.progress.task(&step.title())));
        let mut files = BTreeMap::new();
        for (step, fetched) in steps.into_iter().zip(results) {
            let fetched = fetched?;
            step.artifacts = fetched.iter().map(|one| one.artifact.clone()).collect();
            step.artifacts.sort();
            files.insert(step.component, fetched);
        }
        Ok(files)
    }

    /// The packages that need not be made. `gc` is kept from them.
    fn in_store(&self, plan: &Plan) -> Result<Made> {
        self.found(plan, Reuse::Claim)
    }

    fn found(&self, plan: &Plan, reuse: Reuse) -> Result<Made> {
        let mut made = Made::new();
        for step in plan.tools.iter().chain(&plan.steps) {
            let Some(key) = self.key(step, plan, &made)? else { continue };
            let package = self.stock.find(&key, &needs_of(step, &made), reuse)?;
            made.extend(package.map(|package| (step.component, package)));
        }
        Ok(made)
    }

    /// The steps that can start now, with no more builds among them than there are jobs.
    fn next_batch<'p>(&self, plan: &'p Plan, made: &Made) -> Vec<&'p Step> {
        let can_start = |step: &&Step| {
            !made.contains_key(&step.component) && self.bound_to(step, plan).iter().all(|need| made.contains_key(need))
        };
        let (builds, others): (Vec<&Step>, Vec<&Step>) =
            plan.tools.iter().chain(&plan.steps).filter(can_start).partition(|step| step.source == Source::Tarball);
        // The others are quick, and would hold a long build's neighbours back if they shared its batch.
        if others.is_empty() { builds.into_iter().take(self.jobs).collect() } else { others }
    }

    fn build_of(&self, step: &Step) -> Option<&Build> {
        self.recipes.get(step.component)?.build(step.build.as_ref()?)
    }
}

fn needs_of<'m>(step: &Step, made: &'m Made) -> Vec<&'m Package> {
    step.needs.iter().filter_map(|need| made.get(need)).collect()
}

fn contents(plan: &Plan, made: &Made) -> Option<Contents> {
    Some(Contents {
        members: plan.steps.iter().map(|step| made.get(&step.component).map(Member::from)).collect::<Option<_>>()?,
        compiler: plan.compiler.clone().filter(|compiler| plan.switches_compiler && compiler.cxx.is_absolute()),
        cuda_archs: plan.cuda_archs(),
        ..Contents::default()
    })
}

/// A thread for each item: the work mostly waits for the network or for a child.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
