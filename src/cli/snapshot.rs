use std::path::PathBuf;
use std::process::ExitCode;

use super::Context;
use super::destination::Destination;
use super::host::ExamineArgs;
use super::output::{json, print_raw};
use crate::host::{self, node::nvml};
use crate::stack::{Result, Timestamp};

/// Write this node's facts as one JSON file, to plan elsewhere or to attach to a bug report
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  gpuenv snapshot --redact --output node01.json\n  gpuenv doctor --snapshot node01.json"
)]
pub struct Args {
    /// Read the system in this directory (an image or a chroot) instead of this one
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    examine: ExamineArgs,
    /// Replace every name, address and part of a path that is not known to be harmless
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    destination: Destination,
    /// Print errors as JSON too
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    ask_nvml: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    if args.ask_nvml {
        // On a line of its own, after whatever the library has printed.
        print_raw(&format!("\n{}\n", serde_json::json!(nvml::serve())))?;
        return Ok(ExitCode::SUCCESS);
    }
    let facts = crate::ops::HostSource::at(args.root).examine(args.examine.pid, args.examine.timeout, context)?;
    let mut facts = if args.redact { host::redact(&facts)? } else { facts };
    facts.time = Some(Timestamp::now());
    args.destination.send(&json(&facts)?)?;
    Ok(ExitCode::SUCCESS)
}
