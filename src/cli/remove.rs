use std::process::ExitCode;

use super::Context;
use super::change::ChangeArgs;
use super::output::{Output, note};
use crate::report;
use crate::stack::Result;
use crate::store::EnvName;
use crate::switch::Switched;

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
    let store = context.store()?;
    if !store.has(&args.name)? {
        store.existing(&args.name)?;
    }
    let removed = Switched::new("remove", Some(args.name.to_string()), None, Vec::new(), args.change.dry_run);
    if store.is_pinned(&args.name)? {
        note(&format!(
            "warning: dotenv files were written for {}; they stop working once `gc` has removed its files",
            args.name
        ));
    }
    if removed.goes_ahead() {
        store.remove(&args.name)?;
    }
    args.output.show(&removed, report::store::switched)?;
    Ok(ExitCode::SUCCESS)
}
