//! `gpuenv run`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use super::project::ProjectArgs;
use crate::ops::{self, Context, note};
use crate::stack::Result;
use crate::store::EnvName;

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a command in an environment
///
/// gpuenv replaces itself with the command, so signals and exit codes pass through. Its own failures exit 125.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv run --env dev -- mpirun -np 2 ./hello")]
pub struct Args {
    /// [default: the nearest gpuenv.toml's, else the current one]
    #[arg(long, value_name = "ENV")]
    env: Option<EnvName>,
    #[command(flatten)]
    project: ProjectArgs,
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let mut words = args.words.into_iter();
    let program = words.next().unwrap_or_default();
    let selector = args.project.selector(args.env.as_ref());
    let error = ops::command_in_environment(context, selector, &program)?.args(words).exec();
    note(&format!("gpuenv: cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }))
}
