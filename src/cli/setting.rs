//! All that a plan is made from, gathered from the flags, the files, the host and the store.

use std::path::{Path, PathBuf};

use super::request::RequestArgs;
use super::{Context, plan};
use crate::host::Facts;
use crate::install::Pins;
use crate::matrix::Matrix;
use crate::plan::{History, Lock, MANIFEST_FILE, Manifest, Pick, Planner, Request, Target};
use crate::recipe::{Recipes, Source};
use crate::stack::lookup::exists;
use crate::stack::{Component, Error, ErrorCode, Requirement, Result};
use crate::store::{EnvName, Receipt};

pub struct Setting {
    pub matrix: Matrix,
    pub recipes: Recipes,
    pub facts: Facts,
    pub target: Target,
    pub request: Request,
    pub history: History,
    /// The manifest's environment, until [`Self::remember`] settles it.
    pub name: Option<EnvName>,
    /// What the manifest asks for apart from versions, where the request is the manifest's.
    pub manifest_settings: Vec<String>,
    pub fresh: bool,
    pub lock: Option<Lock>,
    pub lock_path: PathBuf,
    receipts: Vec<Receipt>,
}

impl Setting {
    /// Under `locked` the lock must exist and agree with the request, and nothing else may be picked.
    pub fn read(args: &RequestArgs, locked: bool, context: &Context) -> Result<Self> {
        let (recipes, (matrix, facts)) =
            rayon::join(|| context.recipes(), || (context.matrix(), args.target.facts(context)));
        let (matrix, recipes, facts) = (matrix?, recipes?, facts?);
        let project = args.project(locked)?;
        let name = project.as_ref().map(|project| project.environment.clone());
        let mut target = args.target.target(&facts, project.as_ref().map(|project| &project.manifest), &matrix)?;
        let (manifest, manifest_path) =
            project.filter(|_| args.uses_manifest()).map(|one| (one.manifest, one.path)).unzip();
        let manifest_settings = manifest.as_ref().map(Manifest::settings).unwrap_or_default();
        let lock_path = args.lock_path(manifest_path.as_deref(), locked)?;
        let follows_lock =
            locked || (!args.upgrade && (manifest.is_some() || args.lock_file.is_some()) && exists(&lock_path)?);
        let lock = follows_lock.then(|| read_lock(&lock_path)).transpose()?;

        if args.fresh {
            target.installs.clear();
        }
        let from_lock = lock.as_ref().filter(|_| locked && args.versions.0.is_empty()).map(|lock| lock.request.clone());
        let request = args.over(manifest.map(|manifest| manifest.request).or(from_lock).unwrap_or_default())?;
        let history =
            History { kept: lock.as_ref().map(Lock::picks).unwrap_or_default(), frozen: locked, ..History::default() };
        let mut setting = Self {
            matrix,
            recipes,
            facts,
            target,
            request,
            history,
            name,
            manifest_settings,
            fresh: args.fresh,
            lock,
            lock_path,
            receipts: Vec::new(),
        };
        if locked {
            setting.hold_to_lock()?;
        }
        Ok(setting)
    }

    /// A lock's own files for the lock's own machine, whatever this one is.
    pub fn of_lock(lock: Lock, lock_path: PathBuf, context: &Context) -> Result<Self> {
        let recipes = context.recipes()?;
        let (target, request) = (Target::of_spec(&lock.target), lock.request.clone());
        let (matrix, facts, history) = (context.matrix()?, Facts::default(), History::default());
        Ok(Self {
            matrix,
            recipes,
            facts,
            target,
            request,
            history,
            name: None,
            manifest_settings: Vec::new(),
            fresh: false,
            lock: Some(lock),
            lock_path,
            receipts: Vec::new(),
        })
    }

    /// `--from host` alone asks for what the host has.
    pub fn require_request(&mut self) -> Result<()> {
        if self.request.versions.is_empty() && self.request.from.is_only_host() {
            self.request.versions = self
                .target
                .whole_components(&self.recipes)
                .into_iter()
                .map(|component| (component, Requirement::default()))
                .collect();
            if self.request.versions.is_empty() {
                return Err(Error::new(
                    ErrorCode::NoRecipe,
                    "this host has no CUDA, NCCL, MPI or NVSHMEM to build with",
                )
                .hint("`gpuenv doctor` shows what was found"));
            }
        }
        if self.request.versions.is_empty() {
            return Err(Error::new(ErrorCode::Usage, "nothing is asked for")
                .hint(format!("name what you want, as in `--cuda 12.4 --nccl`, or write it in a {MANIFEST_FILE}, as in cuda = \"12.4\"")));
        }
        Ok(())
    }

    /// Settles which environment is meant, and lets the plan keep its picks and use the store's packages.
    ///
    /// An upgrade picks anew and asks the clients for the files. Where it is only previewed, nothing is asked, so a
    /// pick that stays the same is taken to keep its files.
    pub fn remember(&mut self, args: &plan::Args, is_preview: bool, context: &Context) -> Result<EnvName> {
        let name = args.name.clone().or(self.name.take()).unwrap_or_default();
        self.name = Some(name.clone());
        if !context.has_store() || (args.request.upgrade && !is_preview) {
            return Ok(name);
        }
        let store = context.store()?;
        let pick = |receipt: &Receipt| Pick {
            component: receipt.component,
            version: receipt.version.clone(),
            build: receipt.build.clone(),
        };
        let own: Vec<Receipt> = store
            .intact(&name)?
            .into_iter()
            .flat_map(|found| found.contents.members)
            .map(|member| member.receipt)
            .collect();
        let kept = own.iter().map(pick).collect();
        self.receipts = own.into_iter().chain(store.usable_packages()?.into_iter().map(|one| one.receipt)).collect();
        if !args.request.upgrade {
            self.history.stored = self.receipts.iter().map(pick).collect();
            if self.lock.is_none() {
                self.history.kept = kept;
            }
        }
        Ok(name)
    }

    /// A lock should serve any host, so it takes a host's copy only where `--from` names that.
    pub fn forget_unnamed_host_copies(&mut self) {
        let is_named = |component: Component| {
            self.request.from.named(component).is_some_and(|sources| sources.contains(&Source::Host))
        };
        self.target.installs.retain(|install| is_named(install.component));
    }

    fn hold_to_lock(&mut self) -> Result<()> {
        let Some(lock) = &self.lock else { return Ok(()) };
        let differences = lock.differences(&self.request, &self.target, &self.recipes);
        if !differences.is_empty() {
            return Err(Lock::refusal(&differences));
        }
        lock.gcc.iter().for_each(|gcc| self.target.set_gcc(gcc));
        Ok(())
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner {
            matrix: &self.matrix,
            recipes: &self.recipes,
            target: &self.target,
            request: &self.request,
            history: &self.history,
        }
    }

    pub fn pins(&self) -> Pins<'_> {
        Pins { lock: self.lock.as_ref(), receipts: &self.receipts }
    }
}

pub fn read_lock(path: &Path) -> Result<Lock> {
    if !exists(path)? {
        return Err(
            Error::new(ErrorCode::NoLock, format!("there is no {}", path.display())).hint("`gpuenv lock` writes it")
        );
    }
    Lock::read(path)
}
