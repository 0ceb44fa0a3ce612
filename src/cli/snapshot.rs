//! `gpuenv snapshot`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::destination::Destination;
use super::host::ExamineArgs;
use super::output::{json, print_raw};
use crate::host::node::nvml;
use crate::ops::{self, Context, HostSource};
use crate::stack::Result;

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
        // This is the child process that queries NVML. Its answer starts a new line, since NVML may have printed too.
        print_raw(&format!("\n{}\n", serde_json::json!(nvml::serve())))?;
        return Ok(ExitCode::SUCCESS);
    }
    let facts = ops::snapshot(context, &HostSource::at(args.root), args.examine.options(), args.redact)?;
    args.destination.send(&json(&facts)?)?;
    Ok(ExitCode::SUCCESS)
}
