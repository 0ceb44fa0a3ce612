//! `plan --system` and `install --system`.

mod job;

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{exit_code, note};
use super::versions::parser;
use super::{Context, install, plan};
use crate::host::node::Flavour;
use crate::install::system::SystemInstaller;
use crate::plan::system::{SystemPlan, SystemPlanner};
use crate::recipe::system::Repository;
use crate::report;
use crate::report::system::SystemInstalled;
use crate::stack::{Component, Error, ErrorCode, FindingId, Requirement, Result};
use job::Job;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "The system (needs root)")]
pub struct SystemArgs {
    /// Install CUDA, NCCL and rdma-core into the system instead of the store, and allow the flags below. --with and
    /// --without then also take fabric-manager, peermem, gdrdrv, ibgda and memlock
    #[arg(long)]
    system: bool,
    /// Install the GPU driver: a branch such as 535, a release such as 535.261.03, or nothing for one that fits.
    /// --from driver=vendor takes the runfile, and driver=source builds the open modules
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "*", value_parser = parser(Component::DRIVER), requires = "system")]
    install_driver: Option<Requirement>,
    /// Install MLNX_OFED (24.10) or DOCA-OFED (3.2.1), before the driver; with nothing, the newest DOCA-OFED
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "*", requires = "system")]
    install_ofed: Option<String>,
    /// The flavour of the driver's kernel modules: open or proprietary [default: one that the GPUs can use]
    #[arg(long, value_name = "FLAVOUR", requires = "install_driver")]
    modules: Option<Flavour>,
    /// Take the modules that the distribution builds and signs for Secure Boot, instead of DKMS's (Ubuntu)
    #[arg(long, requires = "install_driver")]
    signed: bool,
    /// Build the open modules from source with this patch; repeat it for more
    #[arg(long, value_name = "FILE", requires = "install_driver")]
    patch: Vec<PathBuf>,
    /// Whose packages to take where there is a choice: distribution, nvidia, or local (NVIDIA's one-file repository)
    #[arg(long, value_name = "WHOSE", requires = "system")]
    repository: Option<Repository>,
}

impl SystemArgs {
    pub fn is_on(&self) -> bool {
        self.system
    }
}

pub fn plan(args: plan::Args, context: &Context) -> Result<ExitCode> {
    let plan = Job::read(&args, context)?.whole_plan()?;
    args.output.show(&plan, report::system::text)?;
    Ok(exit_code(plan.status, false))
}

pub fn install(mut args: install::Args, context: &Context) -> Result<ExitCode> {
    refuse_to_start(&args)?;
    let mut job = Job::read(&args.plan, context)?;
    let plan = job.whole_plan()?;
    let has_work = plan.fits() && plan.due().next().is_some();
    let mut done = SystemInstalled { changed: has_work, dry_run: args.change.dry_run, name: None, record: None, plan };
    if has_work && !done.dry_run {
        done.record = Some(carry_out(&args, &job, &mut done.plan, context)?);
    }
    let can_go_on = done.plan.fits() && !done.plan.steps.iter().any(|step| step.after_reboot);
    if can_go_on && job.has_store_part() && !(done.dry_run && has_work) {
        // No probe can pass until the new driver is loaded.
        args.no_verify |= done.plan.reboot_required;
        let name = job.turn_to_store(&args.plan, &done.plan, done.dry_run, context)?;
        let installed = install::environment(&args, &job.setting, name, context)?;
        done.plan.steps.retain(|step| step.system);
        done.plan.add_store_steps(&installed.plan.steps);
        done.plan.add_findings(installed.plan.findings);
        done.changed |= installed.changed;
        done.name = Some(installed.name);
    }
    done.plan.kind = "install";
    args.plan.output.show(&done, report::system::installed)?;
    Ok(exit_code(done.plan.status, false))
}

fn refuse_to_start(args: &install::Args) -> Result<()> {
    if !args.plan.request.target.host.is_live() {
        return Err(Error::new(
            ErrorCode::Usage,
            "install --system changes this machine, so it takes neither --root nor --snapshot",
        )
        .hint("`gpuenv plan --system` takes them, and shows the commands"));
    }
    if !args.change.dry_run && !rustix::process::geteuid().is_root() {
        return Err(Error::new(ErrorCode::NeedsRoot, "install --system needs root; nothing was changed")
            .hint("run it with sudo; `gpuenv plan --system` shows the commands without"));
    }
    Ok(())
}

/// Shows every command, asks, and runs them. Returns the directory of the record.
fn carry_out(args: &install::Args, job: &Job, plan: &mut SystemPlan, context: &Context) -> Result<PathBuf> {
    args.fetch.with_installer(&job.setting, context, |installer| {
        let mut wishes = job.wishes.clone();
        wishes.jobs = installer.jobs;
        let installer = SystemInstaller {
            planner: SystemPlanner { wishes: &wishes, ..job.planner() },
            fetcher: installer.fetcher,
            progress: installer.progress,
            variables: installer.variables,
            inspect: &|| context.plain_facts(),
        };
        *plan = job.with_store_steps(installer.planner.plan()?)?;
        note(report::system::text(plan).trim_end());
        installer.check(plan)?;
        args.change.confirm("Run these commands as root?")?;
        let record = installer.install(plan)?;
        plan.findings.retain(|finding| finding.id != FindingId::SystemChecksum);
        Ok(record)
    })
}
