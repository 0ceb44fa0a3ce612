//! `gpuenv use`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::change::ChangeArgs;
use super::output::{Output, exit_code};
use super::versions::parser;
use crate::ops::{self, Context, HostSource, Selection, SwitchOptions};
use crate::report;
use crate::report::progress::Bars;
use crate::stack::{Component, Requirement, Result};

/// Switch to an environment or a CUDA toolkit, for this user or for the system
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuenv use dev\n  gpuenv use --cuda 12.2\n  gpuenv use -\n  sudo gpuenv use --cuda 12.2 --system"
)]
pub struct Args {
    /// An environment, or - for the previous choice
    #[arg(value_name = "ENV", required_unless_present = "cuda", conflicts_with = "cuda")]
    choice: Option<String>,
    /// Any installed toolkit, with the rest of the current environment
    #[arg(long, value_name = "VERSION", value_parser = parser(Component::CUDA))]
    cuda: Option<Requirement>,
    /// Switch /usr/local/cuda, and refresh the loader's cache
    #[arg(long)]
    system: bool,
    /// Like --system, for the image in this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Switch even where that breaks a required rule
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let selection = match (args.cuda, args.choice.unwrap_or_default()) {
        (Some(wanted), _) => Selection::Cuda(wanted),
        (None, name) if name == "-" => Selection::Previous,
        (None, name) => Selection::Environment(name),
    };
    let options = SwitchOptions { force: args.force, change: args.change.options() };
    let result = if args.system || args.root.is_some() {
        ops::use_for_system(context, &selection, &HostSource::at(args.root), options)?
    } else {
        ops::use_for_user(context, &selection, options, &Bars::default())?
    };
    args.output.show(&result, report::store::switched)?;
    Ok(exit_code(result.status, false))
}
