//! `gpuenv why`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Output;
use crate::ops::{self, Context};
use crate::report;
use crate::stack::{ErrorCode, Result};

/// List every copy of a library, and show which one loads and why
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if no copy would load.\n\nExample:\n  gpuenv why libnccl.so.2 --for ./train")]
pub struct Args {
    /// The library's file name, such as libnccl.so.2, or a short form such as nccl
    library: String,
    /// Search as this program or library would, with its own search paths
    #[arg(long = "for", value_name = "PROGRAM")]
    program: Option<PathBuf>,
    /// Read the system in this directory (an image or a chroot) instead of this one
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let library = args.library.trim().to_owned();
    if library.is_empty() || library.contains('/') {
        return Err(ErrorCode::Usage
            .error(format!("`{library}` is not the name of a library"))
            .hint("give it without a directory, as in `gpuenv why libnccl.so.2`; a program goes after --for"));
    }
    let explanation = ops::why(context, args.root.as_deref(), library, args.program)?;
    args.output.show(&explanation, report::why::text)?;
    Ok(ExitCode::from(u8::from(explanation.loads.is_none())))
}
