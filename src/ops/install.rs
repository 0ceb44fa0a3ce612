//! `gpuenv install`: plans a stack, makes its packages in the store, verifies it, and makes it the environment.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::change::ChangeOptions;
use super::context::{Context, note};
use super::plan::{FetchOptions, PlanInputs};
use super::plan_options::PlanOptions;
use super::verify::{ignore, is_failure, run_probes};
use crate::host::software::Install;
use crate::install::{Installer, ResolveMode};
use crate::plan::Plan;
use crate::stack::lookup::exists;
use crate::stack::{Component, Demand, Finding, FindingId, Report, Result, Status, Version};
use crate::store::{Contents, Depth, EnvName, Generation};
use crate::switch::{self, describe_versions};
use crate::verify::{Options, Probe};

/// The probes that test an environment's software.
const SOFTWARE: [Probe; 5] = [Probe::Gpu, Probe::Compile, Probe::Mpi, Probe::Nccl, Probe::Nvshmem];

pub struct InstallOptions {
    pub plan: PlanOptions,
    pub fetch: FetchOptions,
    pub change: ChangeOptions,
    /// `None` under `--no-verify`.
    pub verify: Option<Verification>,
}

/// What the new stack must pass. Each field is the flag of the same name.
pub struct Verification {
    pub probes: Vec<Probe>,
    pub require: Vec<Demand>,
    pub ignore: Vec<String>,
    pub strict: bool,
}

/// What `install` prints: its plan, with the findings of verification added, and what changed.
#[derive(Serialize, JsonSchema)]
pub struct Installed {
    #[serde(flatten)]
    pub plan: Plan,
    pub name: EnvName,
    /// Under `--dry-run`, whether it would change anything.
    pub changed: bool,
    pub dry_run: bool,
    pub verified: bool,
    /// The new stack failed its verification, so the environment is as it was.
    pub rejected: bool,
    /// The components whose damaged files were repaired in place.
    pub repaired: Vec<Component>,
    /// Whether it is the environment that `gpuenv env` follows.
    pub current: bool,
    /// What the environment held before.
    pub before: BTreeMap<Component, Version>,
    /// The components that the environment held and that are no longer asked for.
    pub dropped: Vec<Component>,
    pub reboot_required: bool,
}

impl Installed {
    /// The result before anything has changed.
    fn new(plan: Plan, name: EnvName, before: BTreeMap<Component, Version>, dry_run: bool) -> Self {
        Self {
            dropped: before.keys().filter(|one| plan.fits() && plan.step(**one).is_none()).copied().collect(),
            plan: Plan { kind: "install", ..plan },
            name,
            changed: false,
            dry_run,
            verified: false,
            rejected: false,
            repaired: Vec::new(),
            current: false,
            before,
            reboot_required: false,
        }
    }

    fn reject(&mut self) {
        let summary = format!("the new stack did not pass, so {} keeps {}", self.name, describe_versions(&self.before));
        let finding = Finding::info(FindingId::InstallRejected, self.name.as_str(), summary)
            .fix("To look into the new stack, install it with another --name; its packages are kept")
            .fix("To replace the environment all the same, add --force");
        self.plan.findings.push(finding);
        self.dropped.clear();
        self.rejected = true;
    }
}

pub fn install(options: &InstallOptions, context: &Context) -> Result<Installed> {
    let mut inputs = PlanInputs::read(&options.plan, context)?;
    inputs.require_request()?;
    if !options.plan.host.is_live() {
        // A package links to a host copy's files, so the copy must also exist on this machine.
        let here = context.plain_facts().software.installs;
        let is_here = |copy: &Install| here.iter().any(|one| one.prefix == copy.prefix && one.version == copy.version);
        inputs.target.installs.retain(is_here);
    }
    install_environment(options, inputs, context)
}

/// Installs the request of `inputs`, verifies it, and makes it the environment that `options` name.
pub fn install_environment(options: &InstallOptions, mut inputs: PlanInputs, context: &Context) -> Result<Installed> {
    let name = inputs.add_store(&options.plan, options.change.dry_run, context)?;
    inputs.with_installer(&options.fetch, context, |installer| {
        let (store, dry_run) = (installer.store, options.change.dry_run);
        let before = store.intact(&name)?;
        let is_up_to_date =
            |plan: &Plan| installer.ready(plan)?.map_or(Ok(false), |new| has_already(before.as_ref(), &new));
        let mut plan = inputs.resolve(installer, if dry_run { ResolveMode::Preview } else { ResolveMode::Install })?;
        // A real upgrade skips releases that cannot be fetched, so its preview must ask the sources too.
        if dry_run && options.plan.upgrade && before.is_some() && plan.fits() && !is_up_to_date(&plan)? {
            plan = inputs.resolve(installer, ResolveMode::Install).unwrap_or(plan);
        }
        let versions = before.as_ref().map(|before| before.contents.versions()).unwrap_or_default();
        let mut installed = Installed::new(plan, name, versions, dry_run);
        if installed.plan.fits() && dry_run {
            installed.changed = !is_up_to_date(&installed.plan)? || store.current()?.is_none();
        } else if installed.plan.fits() {
            carry_out(options, installer, &inputs, &mut installed, context)?;
        }
        installed.current = store.current()?.as_ref() == Some(&installed.name);
        Ok(installed)
    })
}

fn has_already(generation: Option<&Generation>, contents: &Contents) -> Result<bool> {
    let same = generation.filter(|generation| generation.contents.is_same_stack(contents));
    same.map_or(Ok(false), |generation| Ok(generation.damaged_file()?.is_none()))
}

fn carry_out(
    options: &InstallOptions,
    installer: &Installer,
    inputs: &PlanInputs,
    installed: &mut Installed,
    context: &Context,
) -> Result<()> {
    let (store, name) = (installer.store, installed.name.clone());
    let contents = Contents { manifest: inputs.manifest_settings.clone(), ..installer.install(&mut installed.plan)? };
    installed.repaired = installer.packages.repaired();
    installed.changed = !installed.repaired.is_empty();
    let lock = inputs.lock_path.display();
    if options.plan.upgrade && exists(&inputs.lock_path)? {
        note(&format!("{lock} still pins its versions for the next install; `gpuenv lock --upgrade` renews them"));
    } else if inputs.lock.as_ref().is_some_and(|lock| !lock.unmet(&contents).is_empty()) {
        let advice = "`gpuenv lock` renews it";
        note(&format!("warning: {lock} does not pin this stack, which `run` and `env` require; {advice}"));
    }

    let before = store.intact(&name)?;
    let staged = (!has_already(before.as_ref(), &contents)?).then(|| store.stage(&name, contents)).transpose()?;
    let has_passed = match (&options.verify, staged.as_ref().map(|staged| &staged.generation).or(before.as_ref())) {
        (Some(verify), Some(generation)) => verify.passes(generation, installed, context)?,
        _ => true,
    };
    // A stack that failed verification is still installed if it replaces no working one, so that it can be debugged.
    let has_working_stack = || {
        before.as_ref().is_some_and(|old| !switch::stale(old, Depth::KeyFiles).is_ok_and(|faults| !faults.is_empty()))
    };
    match staged {
        Some(_) if !has_passed && !options.change.force && has_working_stack() => installed.reject(),
        Some(staged) => {
            staged.commit()?;
            installed.changed = true;
        }
        None => {}
    }
    if !installed.rejected {
        installed.changed |= store.current()?.is_none() && store.make_current(&name)?;
        installed.plan.findings.extend(context.open_shell_findings(store, &name)?);
    }
    installed.plan.status =
        if has_passed { Report::status_of(&installed.plan.findings).max(Status::Ok) } else { Status::Fail };
    Ok(())
}

impl Verification {
    /// Runs the probes in the generation, and adds their findings to the plan's.
    fn passes(&self, generation: &Generation, installed: &mut Installed, context: &Context) -> Result<bool> {
        note("verifying");
        let probes = if self.probes.is_empty() { SOFTWARE.to_vec() } else { self.probes.clone() };
        let options =
            Options { target_archs: installed.plan.target_archs(), ..Options::requiring(probes, &self.require) };
        let mut findings = run_probes(context, Some((&installed.name, generation)), &options)?.findings;
        ignore(&mut findings, &self.ignore);
        let has_passed = !is_failure(Report::status_of(&findings), self.strict);
        installed.plan.findings.extend(findings);
        installed.verified = true;
        Ok(has_passed)
    }
}
