use std::process::ExitCode;
use std::time::Duration;

use super::Context;
use super::change::ChangeArgs;
use super::output::Output;
use crate::report;
use crate::report::store::Collected;
use crate::stack::Result;
use crate::stack::document::Format;
use crate::store::Policy;

/// Free the space of what no environment needs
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
    let (store, dry_run) = (context.store()?, args.change.dry_run);
    let policy = Policy { older_than: args.older_than, unpin: args.unpin, dry_run };
    let collection = store.collect(policy)?;
    let (bytes, changed) = (collection.bytes(), !collection.removed.is_empty());
    let at_any_age = store.collect(Policy { older_than: Duration::ZERO, dry_run: true, ..policy })?.bytes();
    let young_bytes = at_any_age.saturating_sub(if dry_run { bytes } else { 0 });
    let collected = Collected { format: Format, kind: "gc", changed, dry_run, bytes, young_bytes, collection };
    args.output.show(&collected, report::store::collected)?;
    Ok(ExitCode::SUCCESS)
}
