//! `gpuenv install`, and `gpuenv plan`, which takes the same request and shows what `install` would do.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::ChangeArgs;
use super::output::Output;
use super::request::{FetchArgs, RequestArgs, parser};
use crate::host::node::Flavour;
use crate::ops::{self, Context, InstallOptions, PlanOptions, SystemFlags, Verification, note};
use crate::plan::SystemOptions;
use crate::recipe::system::Repository;
use crate::report;
use crate::stack::{Component, Demand, Requirement, Result};
use crate::store::EnvName;
use crate::verify::Probe;

/// Plan a stack, install it into an environment without root, and verify it
///
/// The request describes the whole environment, so a component that it leaves out is dropped.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv install --cuda 13.0 --nccl 2.28 --nvshmem 3.4 --openmpi 4.1 --name dev")]
pub struct InstallArgs {
    /// Do not run the probes
    #[arg(long, conflicts_with = "VerifyArgs")]
    no_verify: bool,
    /// Replace the environment even with a stack that fails its verification
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    fetch: FetchArgs,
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
    /// Fail unless this is shown to work: gpu, gpus=8, rdma, rdma-ports=8, gpudirect, mpi, nvshmem, nccl>=2.19
    #[arg(long, value_name = "WHAT")]
    require: Vec<Demand>,
    /// Show this finding as info, so that it cannot warn or fail
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,
    /// Fail on a probe's warning too, or if no probe could run
    #[arg(long)]
    strict: bool,
}

pub fn install(args: InstallArgs, context: &Context) -> Result<ExitCode> {
    let ((plan, system, output), VerifyArgs { probes, require, ignore, strict }) = (args.plan.parts(), args.verify);
    let verify = (!args.no_verify).then_some(Verification { probes, require, ignore, strict });
    let options = InstallOptions { plan, fetch: args.fetch.options(), change: args.change.options(args.force), verify };
    if let Some(flags) = system {
        let review = |plan: &_| note(report::system::text(plan).trim_end());
        let installed = ops::install_system(options, flags, review, context)?;
        return output.finish(&installed, report::system::installed, installed.plan.status);
    }
    let installed = ops::install(&options, context)?;
    output.finish(&installed, report::plan::installed, installed.plan.status)
}

/// Pick versions that fit, and show the steps; changes nothing and needs no network
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv plan --nvshmem 2.9 --driver 535 --gpu A100 --gcc 11")]
pub struct PlanArgs {
    /// The environment; versions that it has are kept if they still fit [default: the manifest's, else default]
    #[arg(long, value_name = "ENV")]
    name: Option<EnvName>,
    /// Use exactly what gpuenv.lock pins, and fail if that is not possible
    #[arg(long, conflicts_with = "upgrade")]
    locked: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    system: SystemArgs,
}

impl PlanArgs {
    fn parts(self) -> (PlanOptions, Option<SystemFlags>, Output) {
        let Self { name, locked, output, request, system } = self;
        (PlanOptions { name, locked, ..request.options() }, system.flags(), output)
    }
}

pub fn plan(args: PlanArgs, context: &Context) -> Result<ExitCode> {
    let ((options, system, output), fetch) = (args.parts(), FetchArgs::default().options());
    if let Some(flags) = system {
        let plan = ops::plan_system(&options, flags, &fetch, context)?;
        return output.finish(&plan, report::system::text, plan.status);
    }
    let plan = ops::plan(&options, &fetch, context)?;
    output.finish(&plan, report::plan::text, plan.status)
}

#[derive(clap::Args)]
#[command(next_help_heading = "The system (needs root)")]
struct SystemArgs {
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
    /// Use the modules that the distribution builds and signs for Secure Boot, instead of building with DKMS (Ubuntu)
    #[arg(long, requires = "install_driver")]
    signed: bool,
    /// Build the open modules from source with this patch; repeat it for more
    #[arg(long, value_name = "FILE", requires = "install_driver")]
    patch: Vec<PathBuf>,
    /// The repository to prefer if several have a package: distribution, nvidia, or local (NVIDIA's one-file repository)
    #[arg(long, value_name = "WHOSE", requires = "system")]
    repository: Option<Repository>,
}

impl SystemArgs {
    /// `None` without `--system`.
    fn flags(self) -> Option<SystemFlags> {
        let Self { system, install_driver: driver, install_ofed: ofed, modules, signed, patch, repository } = self;
        let options = SystemOptions { repository, flavour: modules, signed, ..SystemOptions::default() };
        system.then_some(SystemFlags { driver, ofed, patches: patch, options })
    }
}
