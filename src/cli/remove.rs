//! `gpuenv remove`.

use std::process::ExitCode;

use super::change::ChangeArgs;
use super::output::Output;
use crate::ops::{self, Context};
use crate::report;
use crate::stack::Result;
use crate::store::EnvName;

/// Remove an environment's name; running jobs keep its files until `gc`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv remove dev")]
pub struct Args {
    #[arg(value_name = "ENV")]
    name: EnvName,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    args.output.show(&ops::remove(context, &args.name, args.change.dry_run)?, report::store::switched)?;
    Ok(ExitCode::SUCCESS)
}
