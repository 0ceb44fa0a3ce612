//! `gpuenv use`, `rollback` and `remove`, which change the stack that a name stands for.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::ChangeArgs;
use super::output::Output;
use super::request::parser;
use crate::ops::{self, Context, HostSource, Selection};
use crate::report;
use crate::report::progress::Bars;
use crate::stack::{Component, Requirement, Result};
use crate::store::EnvName;

/// Switch to an environment or a CUDA toolkit, for this user or for the system
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuenv use dev\n  gpuenv use --cuda 12.2\n  gpuenv use -\n  sudo gpuenv use --cuda 12.2 --system"
)]
pub struct UseArgs {
    /// An environment, or - for the previous choice
    #[arg(value_name = "ENV", required_unless_present = "cuda", conflicts_with = "cuda")]
    choice: Option<String>,
    /// Switch to this installed CUDA toolkit, and keep the rest of the current environment
    #[arg(long, value_name = "VERSION", value_parser = parser(Component::CUDA))]
    cuda: Option<Requirement>,
    /// Switch /usr/local/cuda, and refresh the loader's cache
    #[arg(long)]
    system: bool,
    /// Like --system, for the image in this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Switch even if the stack fails a check on this machine
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn switch(args: UseArgs, context: &Context) -> Result<ExitCode> {
    let selection = match (args.cuda, args.choice.unwrap_or_default()) {
        (Some(wanted), _) => Selection::Cuda(wanted),
        (None, name) if name == "-" => Selection::Previous,
        (None, name) => Selection::Environment(name),
    };
    let options = args.change.options(args.force);
    let result = if args.system || args.root.is_some() {
        ops::use_for_system(context, &selection, &HostSource::at(args.root), options)?
    } else {
        ops::use_for_user(context, &selection, options, &Bars::default())?
    };
    args.output.finish(&result, report::store::switched, result.status)
}

/// Return an environment to its state before the last install
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv rollback dev")]
pub struct RollbackArgs {
    /// The environment [default: the nearest gpuenv.toml's, else the current one]
    #[arg(value_name = "ENV")]
    name: Option<EnvName>,
    /// Go back even if the earlier stack fails a check on this machine
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn rollback(args: RollbackArgs, context: &Context) -> Result<ExitCode> {
    let result = ops::rollback(context, args.name.as_ref(), args.change.options(args.force))?;
    args.output.finish(&result, report::store::switched, result.status)
}

/// Remove an environment; its files stay for running jobs until `gc`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv remove dev")]
pub struct RemoveArgs {
    #[arg(value_name = "ENV")]
    name: EnvName,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn remove(args: RemoveArgs, context: &Context) -> Result<ExitCode> {
    args.output.show(&ops::remove(context, &args.name, args.change.dry_run)?, report::store::switched)?;
    Ok(ExitCode::SUCCESS)
}
