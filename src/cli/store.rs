//! `gpuenv list` and `gc`, which show and clean the store.

use std::process::ExitCode;
use std::time::Duration;

use super::flags::{ChangeArgs, HostArgs};
use super::output::Output;
use crate::ops::{self, Context};
use crate::report;
use crate::stack::Result;
use crate::store::Policy;

/// Show the environments and every CUDA toolkit on the host, and whether the driver can run each
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv list")]
pub struct ListArgs {
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    output: Output,
}

pub fn list(args: ListArgs, context: &Context) -> Result<ExitCode> {
    args.output.show(&ops::list(context, &args.host.source())?, report::store::listing)?;
    Ok(ExitCode::SUCCESS)
}

/// Delete the packages and files that no environment needs
///
/// gpuenv can't see jobs on other nodes, so it keeps each environment's last two generations, anything that was retired
/// or started recently, and the packages that those need.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv gc --older-than 7d")]
pub struct GcArgs {
    /// Keep what is younger than this, such as 12h or 30d
    #[arg(long, value_name = "AGE", default_value = "30d", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Also delete the earlier generations that are kept because dotenv files point to them
    #[arg(long)]
    unpin: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn gc(args: GcArgs, context: &Context) -> Result<ExitCode> {
    let policy = Policy { older_than: args.older_than, unpin: args.unpin, dry_run: args.change.dry_run };
    args.output.show(&ops::gc(context, policy)?, report::store::collected)?;
    Ok(ExitCode::SUCCESS)
}
