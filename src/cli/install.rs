use std::process::ExitCode;

use super::change::ChangeArgs;
use super::fetching::FetchArgs;
use super::output::{exit_code, note};
use super::setting::Setting;
use super::{Context, plan, system, verify};
use crate::install::{Installer, Purpose};
use crate::plan::Plan;
use crate::report::plan::Installed;
use crate::stack::lookup::exists;
use crate::stack::{Demand, Finding, Report, Result, Status};
use crate::store::{Contents, Depth, EnvName, Generation};
use crate::verify::{Options, Probe};
use crate::{report, switch};

/// The probes that test an environment's software.
const SOFTWARE: [Probe; 5] = [Probe::Gpu, Probe::Compile, Probe::Mpi, Probe::Nccl, Probe::Nvshmem];

/// Plan a stack, install it with no root, verify it, and make it the environment's
///
/// The request states the whole environment: what is no longer asked for is dropped.
#[derive(clap::Args)]
#[group(id = "install")]
#[command(after_help = "Example:\n  gpuenv install --cuda 13.0 --nccl 2.28 --nvshmem 3.4 --openmpi 4.1 --name dev")]
pub struct Args {
    /// Do not run the probes
    #[arg(long, conflicts_with = "VerifyArgs")]
    pub no_verify: bool,
    /// Replace the environment even with a stack that fails its verification
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub change: ChangeArgs,
    #[command(flatten)]
    pub plan: plan::Args,
    #[command(flatten)]
    pub fetch: FetchArgs,
    #[command(flatten)]
    verify: VerifyArgs,
}

#[derive(clap::Args)]
#[group(conflicts_with = "system")]
#[command(next_help_heading = "What the stack must pass, as for `gpuenv verify`")]
struct VerifyArgs {
    /// The probes to run [default: gpu,compile,mpi,nccl,nvshmem]
    #[arg(long, value_name = "PROBE,...", value_delimiter = ',')]
    probes: Vec<Probe>,
    /// Fail unless it is shown to work: gpu, gpus=8, rdma, rdma-ports=8, gpudirect, mpi, nvshmem, nccl>=2.19
    #[arg(long, value_name = "WHAT")]
    require: Vec<Demand>,
    /// Show this finding as info, so that it cannot warn or fail
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,
    /// Fail on a probe's warning too, and where no probe could run
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    if args.plan.system.is_on() {
        return system::install(args, context);
    }
    let (mut setting, name) = args.plan.setting(args.change.dry_run, context)?;
    if !args.plan.request.target.host.is_live() {
        // A package links to the host's files, so they must be here as well as there.
        let here = context.plain_facts().software.installs;
        setting.target.installs.retain(|install| {
            here.iter().any(|one| (&one.prefix, &one.version) == (&install.prefix, &install.version))
        });
    }
    let installed = environment(&args, &setting, name, context)?;
    args.plan.output.show(&installed, report::plan::installed)?;
    Ok(exit_code(installed.plan.status, false))
}

/// Installs the setting's request, verifies it, and makes it the environment `name`.
pub fn environment(args: &Args, setting: &Setting, name: EnvName, context: &Context) -> Result<Installed> {
    args.fetch.with_installer(setting, context, |installer| {
        let (store, dry_run) = (installer.store, args.change.dry_run);
        let settle = |purpose| installer.settle(&setting.planner(), setting.pins(), purpose);
        let before = store.intact(&name)?;
        let is_up_to_date = |plan: &Plan| match installer.ready(plan)? {
            Some(contents) => has_already(before.as_ref(), &contents),
            None => Ok(false),
        };
        let mut plan = settle(if dry_run { Purpose::Preview } else { Purpose::Install })?;
        // The real upgrade passes over releases that are out of reach, so this asks the sources too.
        if dry_run && args.plan.request.upgrade && before.is_some() && plan.fits() && !is_up_to_date(&plan)? {
            plan = settle(Purpose::Install).unwrap_or(plan);
        }
        let versions = before.as_ref().map(|before| before.contents.versions()).unwrap_or_default();
        let mut installed = Installed::new(plan, name, versions, dry_run);
        if installed.plan.fits() && dry_run {
            installed.changed = !is_up_to_date(&installed.plan)? || store.current()?.is_none();
        } else if installed.plan.fits() {
            carry_out(args, installer, setting, &mut installed, context)?;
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
    args: &Args,
    installer: &Installer,
    setting: &Setting,
    installed: &mut Installed,
    context: &Context,
) -> Result<()> {
    let (store, name) = (installer.store, installed.name.clone());
    let contents = Contents { manifest: setting.manifest_settings.clone(), ..installer.install(&mut installed.plan)? };
    installed.repaired = installer.stock.repaired();
    installed.changed = !installed.repaired.is_empty();
    let lock = setting.lock_path.display();
    if args.plan.request.upgrade && exists(&setting.lock_path)? {
        note(&format!("{lock} keeps its picks for the next install; `gpuenv lock --upgrade` renews them"));
    } else if setting.lock.as_ref().is_some_and(|lock| !lock.unmet(&contents).is_empty()) {
        note(&format!(
            "warning: {lock} does not pin this stack, which `run` and `env` require; `gpuenv lock` renews it"
        ));
    }

    let before = store.intact(&name)?;
    let staged = (!has_already(before.as_ref(), &contents)?).then(|| store.stage(&name, contents)).transpose()?;
    let has_passed = match staged.as_ref().map(|staged| &staged.generation).or(before.as_ref()) {
        Some(generation) if !args.no_verify => args.verify.passes(generation, installed, context)?,
        _ => true,
    };
    // Where no working stack is at stake, one that has failed is installed, so that it can be looked into.
    let is_at_stake = || {
        before.as_ref().is_some_and(|old| !switch::stale(old, Depth::KeyFiles).is_ok_and(|faults| !faults.is_empty()))
    };
    match staged {
        Some(_) if !has_passed && !args.force && is_at_stake() => installed.reject(),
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

impl VerifyArgs {
    /// Runs the probes in the generation, and adds their findings to the plan's.
    fn passes(&self, generation: &Generation, installed: &mut Installed, context: &Context) -> Result<bool> {
        note("verifying");
        let probes = if self.probes.is_empty() { SOFTWARE.to_vec() } else { self.probes.clone() };
        let options =
            Options { target_archs: installed.plan.target_archs(), ..Options::requiring(probes, &self.require) };
        let mut findings = verify::probed(context, Some((&installed.name, generation)), &options)?.findings;
        findings.iter_mut().filter(|finding| Finding::is_listed(finding.id, &self.ignore)).for_each(Finding::ignore);
        let has_passed = exit_code(Report::status_of(&findings), self.strict) == ExitCode::SUCCESS;
        installed.plan.findings.extend(findings);
        installed.verified = true;
        Ok(has_passed)
    }
}
