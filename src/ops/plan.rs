//! `gpuenv plan`, and the set-up that it shares with `install`, `lock` and `bundle`: gathers the planner's inputs from
//! the options, the project, the host and the store, and makes an installer for them.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::context::Context;
use super::plan_options::{PlanOptions, read_lock};
use crate::host::Facts;
use crate::install::fetch::{FetchSettings, Fetcher, with_encoded_credentials};
use crate::install::{InstalledPackages, Installer, Progress, ResolveMode};
use crate::matrix::Matrix;
use crate::plan::{History, Lock, MANIFEST_FILE, Manifest, Pick, Plan, Planner, Request, Target};
use crate::recipe::Recipes;
use crate::stack::lookup::exists;
use crate::stack::{ErrorCode, Requirement, Result};
use crate::store::{EnvName, Receipt};

/// The plan that `install` would carry out. It changes nothing and uses no network.
pub fn plan(options: &PlanOptions, fetch: &FetchOptions, context: &Context) -> Result<Plan> {
    let mut inputs = PlanInputs::read(options, context)?;
    inputs.require_request()?;
    inputs.add_store(options, true, context)?;
    if !context.has_store() {
        return inputs.planner().plan();
    }
    inputs.with_installer(fetch, context, |installer| inputs.resolve(installer, ResolveMode::Preview))
}

/// How files are fetched and built, and where the progress is shown.
pub struct FetchOptions {
    pub settings: FetchSettings,
    pub jobs: Option<NonZeroUsize>,
    pub progress: Box<dyn Progress>,
}

impl FetchOptions {
    pub(super) fn jobs(&self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

#[derive(Default)]
pub struct PlanInputs {
    pub matrix: Matrix,
    pub recipes: Recipes,
    pub facts: Facts,
    pub target: Target,
    pub request: Request,
    pub history: History,
    /// The manifest's environment, until [`Self::add_store`] decides which environment is meant.
    pub name: Option<EnvName>,
    /// [`Manifest::settings`], if the request is the manifest's.
    pub manifest_settings: Vec<String>,
    pub fresh: bool,
    pub lock: Option<Lock>,
    pub lock_path: PathBuf,
    /// The environment's packages first, then the rest of the store's.
    pub receipts: Vec<Receipt>,
}

impl PlanInputs {
    /// Under `--locked`, the lock must exist and agree with the request, and nothing else may be picked.
    pub fn read(options: &PlanOptions, context: &Context) -> Result<Self> {
        let (recipes, (matrix, facts)) =
            rayon::join(|| context.recipes(), || (context.matrix(), options.host.plain_facts(context)));
        let (matrix, recipes, facts, project) = (matrix?, recipes?, facts?, options.project()?);
        let (name, locked) = (project.as_ref().map(|project| project.environment.clone()), options.locked);
        let mut target =
            options.target(&facts, project.as_ref().map_or(&Manifest::default(), |one| &one.manifest), &matrix)?;
        if options.fresh {
            target.installs.clear();
        }
        // Version flags replace the manifest's request, unless `--manifest` names the file.
        let project = project.filter(|_| options.manifest.is_some() || options.versions.is_empty());
        let (manifest, manifest_path) = project.map(|project| (project.manifest, project.path)).unzip();
        let manifest_settings = manifest.as_ref().map(Manifest::settings).unwrap_or_default();
        let lock_path = options.lock_path(manifest_path.as_deref())?;
        let may_have_lock = !options.upgrade && (manifest.is_some() || options.lock_file.is_some());
        let lock = (locked || (may_have_lock && exists(&lock_path)?)).then(|| read_lock(&lock_path)).transpose()?;
        let of_lock = lock.as_ref().filter(|_| locked && options.versions.is_empty()).map(|lock| lock.request.clone());
        let request = options.over(manifest.map(|manifest| manifest.request).or(of_lock).unwrap_or_default())?;
        tracing::debug!(manifest = ?manifest_path, lock = ?lock.as_ref().map(|_| &lock_path), "read the request");
        if let Some(lock) = lock.as_ref().filter(|_| locked) {
            let differences = lock.differences(&request, &target, &recipes);
            if !differences.is_empty() {
                return Err(Lock::refusal(&differences));
            }
            lock.gcc.iter().for_each(|gcc| target.set_gcc(gcc));
        }
        let history =
            History { kept: lock.iter().flat_map(Lock::picks).collect(), frozen: locked, ..History::default() };
        let files = Self { name, manifest_settings, lock, lock_path, ..Self::default() };
        Ok(Self { matrix, recipes, facts, target, request, history, fresh: options.fresh, ..files })
    }

    /// Fails if nothing is asked for. `--from host` alone asks for what the host has.
    pub fn require_request(&mut self) -> Result<()> {
        if !self.request.versions.is_empty() {
            return Ok(());
        }
        if !self.request.from.is_only_host() {
            return Err(ErrorCode::Usage.error("nothing is asked for")
                .hint(format!("name what you want, as in `--cuda 12.4 --nccl`, or write it in a {MANIFEST_FILE}, as in cuda = \"12.4\"")));
        }
        let on_host = self.target.host_components(&self.recipes);
        if on_host.is_empty() {
            let message = "this host has no CUDA, NCCL, MPI or NVSHMEM to build with";
            return Err(ErrorCode::NoRecipe.error(message).hint("`gpuenv doctor` shows what was found"));
        }
        self.request.versions.extend(on_host.into_iter().map(|component| (component, Requirement::default())));
        Ok(())
    }

    /// Decides which environment is meant, and lets the plan keep that environment's picks and use the store's packages.
    ///
    /// An upgrade chooses again and asks pip and conda for the files. A preview asks nothing, so it assumes that an
    /// unchanged pick keeps its files.
    pub fn add_store(&mut self, options: &PlanOptions, is_preview: bool, context: &Context) -> Result<EnvName> {
        let name = options.name.clone().or(self.name.take()).unwrap_or_default();
        self.name = Some(name.clone());
        if !context.has_store() || (options.upgrade && !is_preview) {
            return Ok(name);
        }
        let store = context.store()?;
        let pick =
            |one: &Receipt| Pick { component: one.component, version: one.version.clone(), build: one.build.clone() };
        let members = store.intact(&name)?.into_iter().flat_map(|generation| generation.contents.members);
        self.receipts = members.map(|member| member.receipt).collect();
        if !options.upgrade && self.lock.is_none() {
            self.history.kept = self.receipts.iter().map(pick).collect();
        }
        self.receipts.extend(store.usable_packages()?.into_iter().map(|package| package.receipt));
        if !options.upgrade {
            self.history.stored = self.receipts.iter().map(pick).collect();
        }
        Ok(name)
    }

    pub fn planner(&self) -> Planner<'_> {
        let Self { matrix, recipes, target, request, history, .. } = self;
        Planner { matrix, recipes, target, request, history }
    }

    pub fn resolve(&self, installer: &Installer, mode: ResolveMode) -> Result<Plan> {
        installer.resolve(&self.planner(), self.lock.as_ref(), &self.receipts, mode)
    }

    pub fn with_installer<T>(
        &self,
        options: &FetchOptions,
        context: &Context,
        work: impl FnOnce(&Installer) -> Result<T>,
    ) -> Result<T> {
        let (store, variables) = (&context.store()?, &with_encoded_credentials(context.plain_variables()));
        let micromamba = self.lock.as_ref().and_then(|lock| lock.micromamba.clone());
        let settings = FetchSettings { micromamba, ..options.settings.clone() };
        let (fetcher, progress) = (&Fetcher::new(store, settings, variables, self.target.spec())?, &*options.progress);
        let packages = InstalledPackages::new(store, self.name.as_ref(), progress, self.fresh);
        work(&Installer { store, packages, recipes: &self.recipes, fetcher, progress, variables, jobs: options.jobs() })
    }
}
