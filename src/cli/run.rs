use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::Context;
use super::output::note;
use super::project::ProjectArgs;
use crate::ops::usable_environment;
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
    let project = args.project.project(args.env.as_ref())?;
    let (name, generation) = usable_environment(project.as_ref(), args.env.as_ref(), context)?;
    let (now, then) = (context.variables(), context.variables_in(&name, &generation)?);
    let mut words = args.words.into_iter();
    let mut command = Command::new(words.next().unwrap_or_default());
    for gone in now.keys().filter(|name| !then.contains_key(*name)) {
        command.env_remove(gone);
    }
    let error = command.args(words).envs(then).exec();
    note(&format!("gpuenv: cannot run {}: {error}", command.get_program().display()));
    Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }))
}
