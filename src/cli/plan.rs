use std::process::ExitCode;

use super::fetching::FetchArgs;
use super::output::{Output, exit_code};
use super::request::RequestArgs;
use super::system::SystemArgs;
use crate::ops::{self, Context, PlanOptions, SystemFlags};
use crate::report;
use crate::stack::Result;
use crate::store::EnvName;

/// Pick versions that fit, and show the steps; changes nothing and needs no network
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv plan --nvshmem 2.9 --driver 535 --gpu A100 --gcc 11")]
pub struct Args {
    /// The environment, whose earlier picks are kept [default: the manifest's, else default]
    #[arg(long, value_name = "ENV")]
    name: Option<EnvName>,
    /// Follow gpuenv.lock exactly, or refuse
    #[arg(long, conflicts_with = "upgrade")]
    locked: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    system: SystemArgs,
}

impl Args {
    /// `install` takes the same flags, so that `plan` shows what it would do.
    pub fn parts(self) -> (PlanOptions, Option<SystemFlags>, Output) {
        let Self { name, locked, output, request, system } = self;
        (PlanOptions { name, locked, ..request.options() }, system.flags(), output)
    }
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let ((options, system, output), fetch) = (args.parts(), FetchArgs::default().options());
    let status = if let Some(flags) = system {
        let plan = ops::plan_system(&options, flags, &fetch, context)?;
        output.show(&plan, report::system::text).map(|()| plan.status)
    } else {
        let plan = ops::plan(&options, &fetch, context)?;
        output.show(&plan, report::plan::text).map(|()| plan.status)
    };
    Ok(exit_code(status?, false))
}
