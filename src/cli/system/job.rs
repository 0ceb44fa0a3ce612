//! Splits a request into what goes into the system and what still goes into the store.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::SystemArgs;
use crate::cli::setting::Setting;
use crate::cli::{Context, plan};
use crate::host::Root;
use crate::host::node::setup;
use crate::matrix::Matrix;
use crate::plan::system::{SystemPlan, SystemPlanner, Wishes};
use crate::plan::{Planner, Request, Sources, Target};
use crate::recipe::system::{Part, SystemRecipes};
use crate::stack::{Component, Error, ErrorCode, Requirement, Result};
use crate::store::EnvName;

pub struct Job {
    /// Its request holds only what goes into the store.
    pub setting: Setting,
    pub wishes: Wishes,
    recipes: SystemRecipes,
}

impl Job {
    pub fn read(args: &plan::Args, context: &Context) -> Result<Self> {
        if args.locked {
            return Err(Error::new(ErrorCode::Usage, "a lock covers the store, not the system")
                .hint("run --system first, then `gpuenv install --locked`"));
        }
        let mut setting = Setting::read(&args.request, false, context)?;
        let recipes = SystemRecipes::load(&context.overlays("recipes/system"), &setting.recipes)?;
        let mut wishes = args.system.wishes(&setting.matrix)?;
        take_parts(&mut setting.request, &recipes, &mut wishes)?;
        let mut job = Self { setting, wishes, recipes };
        let host = &args.request.target.host;
        if job.wishes.versions.contains_key(&Part::Driver)
            && job.setting.facts.node.is_driver_loaded()
            && host.snapshot.is_none()
        {
            let root = host.root.as_ref().map_or_else(Root::live, Root::at);
            job.setting.facts.node.setup.holders = Some(setup::holders(&root, &job.planner().daemons()));
            job.setting.facts.node.setup.unread_process = root.problems().into_iter().next();
        }
        Ok(job)
    }

    pub fn planner(&self) -> SystemPlanner<'_> {
        let Setting { matrix, facts, target, .. } = &self.setting;
        SystemPlanner { matrix, recipes: &self.recipes, facts, target, wishes: &self.wishes }
    }

    pub fn has_store_part(&self) -> bool {
        !self.setting.request.versions.is_empty()
    }

    pub fn whole_plan(&self) -> Result<SystemPlan> {
        self.with_store_steps(self.planner().plan()?)
    }

    /// Plans the store's part for the machine as it will be, so that a misfit shows before anything is changed.
    pub fn with_store_steps(&self, mut plan: SystemPlan) -> Result<SystemPlan> {
        if self.has_store_part() && !plan.steps.is_empty() {
            let (target, request) = (plan.target_afterwards(self.setting.target.clone()), self.store_request(&plan)?);
            let in_store = Planner { target: &target, request: &request, ..self.setting.planner() }.plan()?;
            plan.add_store_steps(&in_store.steps);
            plan.add_findings(in_store.findings);
        }
        Ok(plan)
    }

    /// Makes the setting that of a plain install, on the node as the system steps have left it.
    pub fn turn_to_store(
        &mut self,
        args: &plan::Args,
        plan: &SystemPlan,
        is_preview: bool,
        context: &Context,
    ) -> Result<EnvName> {
        let request = self.store_request(plan)?;
        let mut setting = Setting::read(&args.request, false, context)?;
        let now: Target = setting.target.clone();
        setting.target = plan.target_afterwards(now.clone());
        setting.target.installs.retain(|install| now.installs.iter().any(|one| one.prefix == install.prefix));
        setting.request = request;
        let name = setting.remember(args, is_preview, context)?;
        self.setting = setting;
        Ok(name)
    }

    /// The environment takes the system's CUDA and NCCL.
    fn store_request(&self, plan: &SystemPlan) -> Result<Request> {
        let mut request = self.setting.request.clone();
        let mut sources = Vec::from(request.from.clone());
        for component in [Component::CUDA, Component::NCCL] {
            if plan.steps.iter().any(|step| step.system && step.component == component.name()) {
                request.versions.insert(component, Requirement::default());
                sources.retain(|entry| !entry.starts_with(&format!("{component}=")));
                sources.push(format!("{component}=host"));
            }
        }
        request.from = Sources::try_from(sources).map_err(|cause| Error::new(ErrorCode::Usage, cause))?;
        Ok(request)
    }
}

impl SystemArgs {
    fn wishes(&self, matrix: &Matrix) -> Result<Wishes> {
        let ofed = self.install_ofed.as_deref().map(|text| matrix.typed_ofed(text)).transpose()?;
        let ofed = ofed.map(|(component, wanted)| {
            (if component == Component::OFED { Part::Ofed } else { Part::DocaOfed }, wanted)
        });
        Ok(Wishes {
            versions: ofed
                .into_iter()
                .chain(self.install_driver.clone().map(|wanted| (Part::Driver, wanted)))
                .collect(),
            repository: self.repository,
            flavour: self.modules,
            signed: self.signed,
            patches: self.patch.iter().map(|path| with_digest(path)).collect::<Result<_>>()?,
            jobs: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            ..Wishes::default()
        })
    }
}

fn with_digest(patch: &Path) -> Result<(PathBuf, String)> {
    let unreadable = |cause: std::io::Error| {
        Error::new(ErrorCode::UnreadableFile, format!("--patch: {cause}")).hint("check the path")
    };
    Ok((
        fs_err::canonicalize(patch).map_err(unreadable)?,
        hex::encode(Sha256::digest(fs_err::read(patch).map_err(unreadable)?)),
    ))
}

/// Moves from the request to the wishes what a system recipe installs from a source that `--from` allows.
fn take_parts(request: &mut Request, recipes: &SystemRecipes, wishes: &mut Wishes) -> Result<()> {
    let is_for_system = |part: Part, component| {
        request.from.named(component).is_none_or(|sources| recipes.ways(part).any(|way| sources.contains(&way.from)))
    };
    let has_cuda = is_for_system(Part::Cuda, Component::CUDA);
    let parts = [
        (Part::RdmaCore, is_for_system(Part::RdmaCore, Component::RDMA_CORE)),
        (Part::Cuda, has_cuda),
        (Part::Nccl, has_cuda && is_for_system(Part::Nccl, Component::NCCL)),
    ];
    for (part, _) in parts.into_iter().filter(|(_, is_taken)| *is_taken) {
        wishes
            .versions
            .extend(part.component().and_then(|component| Some((part, request.versions.remove(&component)?))));
    }
    if wishes.versions.contains_key(&Part::Nccl) {
        wishes.versions.entry(Part::Cuda).or_default();
    }
    wishes.from = request.from.clone();
    wishes.with = take_options(request)?;
    if wishes.with.get(&Part::Gdrdrv) != Some(&false) {
        wishes.versions.extend(request.versions.get(&Component::GDRCOPY).map(|wanted| (Part::Gdrdrv, wanted.clone())));
    }
    if wishes.versions.contains_key(&Part::RdmaCore) && wishes.versions.keys().any(|part| part.is_ofed()) {
        return Err(Error::new(ErrorCode::Usage, "OFED brings its own rdma-core")
            .hint("leave out --rdma-core or --install-ofed"));
    }
    if wishes.versions.is_empty() && !wishes.with.values().any(|wanted| *wanted) {
        return Err(Error::new(ErrorCode::Usage, "nothing is asked of the system")
            .hint("add --install-driver, --install-ofed, --cuda, --nccl, --rdma-core or --with; --driver and --ofed only describe a machine"));
    }
    Ok(())
}

fn take_options(request: &mut Request) -> Result<BTreeMap<Part, bool>> {
    // NVSHMEM has an option of this name too.
    let is_shared = |part| part == Part::Ibgda && request.versions.contains_key(&Component::NVSHMEM);
    let mut taken = BTreeMap::new();
    for part in Part::OPTIONAL {
        for (names, stance) in [(&mut request.with, true), (&mut request.without, false)] {
            if names.contains(part.into_str()) {
                taken.insert(part, stance);
                names.retain(|name| name != part.into_str() || is_shared(part));
            }
        }
    }
    match request.with.iter().chain(&request.without).next().filter(|_| request.versions.is_empty()) {
        Some(unknown) => {
            Err(Error::new(ErrorCode::UnknownOption, format!("no step of this plan has the option `{unknown}`"))
                .hint(format!("the options are {}", Part::OPTIONAL.map(<&str>::from).join(", "))))
        }
        None => Ok(taken),
    }
}
