//! The hidden `gpuenv probe`, which `verify` runs as a child process so that a crash or a hang only fails one probe.

use std::process::ExitCode;

use crate::ops::{Context, note};
use crate::stack::Result;
use crate::verify::{self, Probe};

/// The child process of one of `verify`'s probes
#[derive(clap::Args)]
pub struct Args {
    probe: Probe,
    /// What to do, as JSON
    request: String,
}

pub fn run(args: Args, _context: &Context) -> Result<ExitCode> {
    let served = verify::serve(args.probe, &args.request).inspect_err(|fault| note(&fault.to_string()));
    Ok(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
