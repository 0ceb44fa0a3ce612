//! `gpuenv gc`.

use std::process::ExitCode;
use std::time::Duration;

use super::change::ChangeArgs;
use super::output::Output;
use crate::ops::{self, Context};
use crate::report;
use crate::stack::Result;
use crate::store::Policy;

/// Delete the packages and files that no environment needs
///
/// Jobs on other nodes can't be seen, so it keeps each environment's last two generations, whatever was retired or
/// begun lately, and all that these need.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv gc --older-than 7d")]
pub struct Args {
    /// Keep what is younger than this, such as 12h or 30d
    #[arg(long, value_name = "AGE", default_value = "30d", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Stop keeping the earlier generations that dotenv files were written for
    #[arg(long)]
    unpin: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let policy = Policy { older_than: args.older_than, unpin: args.unpin, dry_run: args.change.dry_run };
    args.output.show(&ops::gc(context, policy)?, report::store::collected)?;
    Ok(ExitCode::SUCCESS)
}
