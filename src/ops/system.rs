//! `plan --system` and `install --system`: the parts that need root first, then the rest of the request in the store.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::host::HostSource;
use super::install::{InstallOptions, install_environment};
use super::plan::{FetchOptions, PlanInputs};
use super::plan_options::PlanOptions;
use crate::host::Root;
use crate::host::node::setup;
use crate::install::system::SystemInstaller;
use crate::plan::system::{SystemPlan, SystemPlanner};
use crate::plan::{Planner, Request, SystemOptions};
use crate::recipe::system::SystemRecipes;
use crate::stack::{Component, ErrorCode, FindingId, Requirement, Result};
use crate::store::EnvName;

/// The flags that only `--system` takes.
pub struct SystemFlags {
    pub driver: Option<Requirement>,
    pub ofed: Option<String>,
    pub patches: Vec<PathBuf>,
    pub options: SystemOptions,
}

/// What `install --system` prints.
#[derive(Serialize, JsonSchema)]
pub struct SystemInstalled {
    #[serde(flatten)]
    pub plan: SystemPlan,
    /// Under `--dry-run`, whether it would change anything.
    pub changed: bool,
    pub dry_run: bool,
    /// The environment that holds the steps which went into the store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<EnvName>,
    /// The directory with this run's record, its log and the files that it replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<PathBuf>,
}

pub fn plan_system(
    options: &PlanOptions,
    flags: SystemFlags,
    fetch: &FetchOptions,
    context: &Context,
) -> Result<SystemPlan> {
    SystemInputs::read(options, flags, fetch, context)?.plan()
}

/// `review` shows the plan to the user, before they are asked to confirm it.
pub fn install_system(
    mut options: InstallOptions,
    flags: SystemFlags,
    review: impl Fn(&SystemPlan),
    context: &Context,
) -> Result<SystemInstalled> {
    let dry_run = options.change.dry_run;
    if !options.plan.host.is_live() {
        let message = "install --system changes this machine, so it takes neither --root nor --snapshot";
        return Err(ErrorCode::Usage.error(message).hint("`gpuenv plan --system` takes them, and shows the commands"));
    }
    if !dry_run && !rustix::process::geteuid().is_root() {
        let hint = "run it with sudo; `gpuenv plan --system` shows the commands without";
        return Err(ErrorCode::NeedsRoot.error("install --system needs root; nothing was changed").hint(hint));
    }
    let inputs = SystemInputs::read(&options.plan, flags, &options.fetch, context)?;
    let mut plan = inputs.plan()?;
    let (mut changed, mut record, mut name) = (plan.fits() && plan.due().next().is_some(), None, None);
    if changed && !dry_run {
        record = Some(inputs.store.with_installer(&options.fetch, context, |installer| {
            let (fetcher, progress, variables) = (installer.fetcher, installer.progress, installer.variables);
            let inspect = &|| context.plain_facts();
            let installer = SystemInstaller { planner: inputs.planner(), fetcher, progress, variables, inspect };
            review(&plan);
            installer.check(&plan)?;
            options.change.confirm("Run these commands as root?")?;
            installer.install(&mut plan)
        })?);
        plan.findings.retain(|finding| finding.id != FindingId::SystemChecksum);
    }
    let can_go_on = plan.fits() && !plan.steps.iter().any(|step| step.after_reboot) && !(dry_run && changed);
    if can_go_on && !inputs.store.request.versions.is_empty() {
        // No probe can pass until the new driver is loaded.
        options.verify.take_if(|_| plan.reboot_required);
        // Inspect the node again, and use only those of the plan's copies that are really there.
        let mut store = PlanInputs { request: inputs.store.request, ..PlanInputs::read(&options.plan, context)? };
        let found = store.target.installs.clone();
        plan.apply_to(&mut store.target, &mut store.request);
        store.target.installs.retain(|copy| found.iter().any(|one| one.prefix == copy.prefix));
        let installed = install_environment(&options, store, context)?;
        plan.set_store_plan(installed.plan);
        (changed, name) = (changed || installed.changed, Some(installed.name));
    }
    plan.kind = "install";
    Ok(SystemInstalled { plan, changed, dry_run, name, record })
}

struct SystemInputs {
    /// Its request holds only what goes into the store.
    store: PlanInputs,
    request: Request,
    recipes: SystemRecipes,
}

impl SystemInputs {
    fn read(options: &PlanOptions, flags: SystemFlags, fetch: &FetchOptions, context: &Context) -> Result<Self> {
        if options.locked {
            let hint = "run --system first, then `gpuenv install --locked`";
            return Err(ErrorCode::Usage.error("a lock covers the store, not the system").hint(hint));
        }
        let mut store = PlanInputs::read(options, context)?;
        let recipes = SystemRecipes::load(&context.overlays("recipes/system"), &store.recipes)?;
        let ofed = flags.ofed.map(|text| store.matrix.typed_ofed(&text)).transpose()?;
        store.request.versions.extend(ofed.into_iter().chain(flags.driver.map(|wanted| (Component::DRIVER, wanted))));
        let patches = flags.patches.iter().map(|path| with_digest(path)).collect::<Result<_>>()?;
        store.request.system = SystemOptions { patches, jobs: fetch.jobs(), ..flags.options };
        let mut inputs = Self { request: store.request.split_off_system(&recipes)?, store, recipes };
        // Finding the processes that hold the driver is slow, so it is done only if the driver may be replaced.
        let may_unload = inputs.request.versions.contains_key(&Component::DRIVER);
        let is_snapshot = matches!(options.host, HostSource::Snapshot(_));
        if may_unload && inputs.store.facts.node.is_driver_loaded() && !is_snapshot {
            let root = options.host.root().map_or_else(Root::live, Root::at);
            let holders = setup::holders(&root, &inputs.planner().daemons());
            let setup = &mut inputs.store.facts.node.setup;
            (setup.holders, setup.unread_process) = (Some(holders), root.problems().into_iter().next());
        }
        Ok(inputs)
    }

    fn planner(&self) -> SystemPlanner<'_> {
        let PlanInputs { matrix, facts, target, .. } = &self.store;
        SystemPlanner { matrix, recipes: &self.recipes, facts, target, request: &self.request }
    }

    /// Also plans the store's steps for the machine as it will be, so that a conflict shows before anything is changed.
    fn plan(&self) -> Result<SystemPlan> {
        let mut plan = self.planner().plan()?;
        if !self.store.request.versions.is_empty() && !plan.steps.is_empty() {
            let (mut target, mut request) = (self.store.target.clone(), self.store.request.clone());
            plan.apply_to(&mut target, &mut request);
            plan.set_store_plan(Planner { target: &target, request: &request, ..self.store.planner() }.plan()?);
        }
        Ok(plan)
    }
}

fn with_digest(patch: &Path) -> Result<(PathBuf, String)> {
    let unreadable = |cause| ErrorCode::UnreadableFile.error(format!("--patch: {cause}")).hint("check the path");
    let path = fs_err::canonicalize(patch).map_err(unreadable)?;
    Ok((path, hex::encode(Sha256::digest(fs_err::read(patch).map_err(unreadable)?))))
}
