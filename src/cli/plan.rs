use std::process::ExitCode;

use super::fetching::FetchArgs;
use super::output::{Output, exit_code};
use super::request::RequestArgs;
use super::setting::Setting;
use super::system::SystemArgs;
use super::{Context, system};
use crate::install::Purpose;
use crate::report;
use crate::stack::Result;
use crate::store::EnvName;

/// Pick versions that fit, and show the steps; changes nothing and needs no network
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv plan --nvshmem 2.9 --driver 535 --gpu A100 --gcc 11")]
pub struct Args {
    /// The environment, whose earlier picks are kept [default: the manifest's, else default]
    #[arg(long, value_name = "ENV")]
    pub name: Option<EnvName>,
    /// Follow gpuenv.lock exactly, or refuse
    #[arg(long, conflicts_with = "upgrade")]
    pub locked: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub request: RequestArgs,
    #[command(flatten)]
    pub system: SystemArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    if args.system.is_on() {
        return system::plan(args, context);
    }
    let (setting, _) = args.setting(true, context)?;
    let plan = match context.has_store() {
        true => FetchArgs::default().with_installer(&setting, context, |installer| {
            installer.settle(&setting.planner(), setting.pins(), Purpose::Preview)
        })?,
        false => setting.planner().plan()?,
    };
    args.output.show(&plan, report::plan::text)?;
    Ok(exit_code(plan.status, false))
}

impl Args {
    /// The same for `plan` and `install`, so that the one shows what the other does.
    pub fn setting(&self, is_preview: bool, context: &Context) -> Result<(Setting, EnvName)> {
        let mut setting = Setting::read(&self.request, self.locked, context)?;
        setting.require_request()?;
        let name = setting.remember(self, is_preview, context)?;
        Ok((setting, name))
    }
}
