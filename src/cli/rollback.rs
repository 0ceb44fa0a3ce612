//! `gpuenv rollback`.

use std::process::ExitCode;

use super::change::ChangeArgs;
use super::output::{Output, exit_code};
use crate::ops::{self, Context, SwitchOptions};
use crate::report;
use crate::stack::Result;
use crate::store::EnvName;

/// Return an environment to its state before the last install
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv rollback dev")]
pub struct Args {
    /// [default: the nearest gpuenv.toml's, else the current one]
    #[arg(value_name = "ENV")]
    name: Option<EnvName>,
    /// Go back even where that breaks a required rule
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let options = SwitchOptions { force: args.force, change: args.change.options() };
    let result = ops::rollback(context, args.name.as_ref(), options)?;
    args.output.show(&result, report::store::switched)?;
    Ok(exit_code(result.status, false))
}
