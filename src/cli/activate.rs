//! `gpuenv run` and `env`, which give a program or a shell the variables of an environment.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;

use super::flags::{ChangeArgs, usage_error};
use super::output::{Output, json, print_raw};
use crate::ops::{self, Consumer, Context, EnvSelector, note};
use crate::report::activation::{self, Activation, EnvOutput, Modulefile};
use crate::stack::Result;
use crate::store::EnvName;

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a command in an environment
///
/// gpuenv replaces itself with the command, so signals and exit codes pass through. Its own failures exit 125.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv run --env dev -- mpirun -np 2 ./hello")]
pub struct RunArgs {
    /// The environment [default: the nearest gpuenv.toml's, else the current one]
    #[arg(long, value_name = "ENV")]
    env: Option<EnvName>,
    #[command(flatten)]
    project: ProjectArgs,
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub fn run(args: RunArgs, context: &Context) -> Result<ExitCode> {
    let mut words = args.words.into_iter();
    let program = words.next().unwrap_or_default();
    let selector = EnvSelector { name: args.env.as_ref(), ignore_manifest: args.project.ignore_manifest };
    let error = ops::command_in_environment(context, selector, &program)?.args(words).exec();
    note(&format!("gpuenv: cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }))
}

#[derive(Clone, Copy, clap::Args)]
struct ProjectArgs {
    /// Ignore the nearest gpuenv.toml and gpuenv.lock, which otherwise choose the environment and must match it
    #[arg(long)]
    ignore_manifest: bool,
}

/// Print the shell code or the modulefile that activates an environment
///
/// With ENV, or in a project whose environment is not the current one, the output is fixed to that environment as it
/// is now. Otherwise it follows `gpuenv use`. A modulefile looks its environment up each time that it is loaded.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eval \"$(gpuenv env dev)\"\n  gpuenv env --add-to ~/.bashrc\n  gpuenv env dev --shell lmod > ~/modulefiles/dev.lua"
)]
pub struct EnvArgs {
    #[arg(value_name = "ENV")]
    name: Option<EnvName>,
    /// The shell or format to write for [default: the shell that SHELL names, else bash]
    #[arg(long, value_enum, ignore_case = true)]
    shell: Option<Shell>,
    /// Print the shell code that deactivates the active environment instead
    #[arg(long, conflicts_with = "name")]
    deactivate: bool,
    /// Add a line to this rc file, unless it is there, so that new shells follow `gpuenv use`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "deactivate"])]
    add_to: Option<PathBuf>,
    /// For an rc file: work before the first install too, and print nothing if a named environment is active
    #[arg(long, conflicts_with_all = ["name", "deactivate", "add_to"])]
    rc: bool,
    #[command(flatten)]
    project: ProjectArgs,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Shell {
    #[value(alias = "sh")]
    Bash,
    Zsh,
    Fish,
    Lmod,
    Tcl,
    Dotenv,
}

pub fn env(args: EnvArgs, context: &Context) -> Result<ExitCode> {
    if let Some(file) = &args.add_to {
        return add_line(&args, file);
    }
    let is_fish = std::env::var("SHELL").is_ok_and(|shell| shell.ends_with("fish"));
    let shell = args.shell.unwrap_or(if is_fish { Shell::Fish } else { Shell::Bash });
    let consumer = match shell {
        Shell::Bash | Shell::Zsh | Shell::Fish => Consumer::Shell,
        Shell::Lmod | Shell::Tcl => Consumer::Modulefile,
        Shell::Dotenv => Consumer::Dotenv,
    };
    let changes = if args.deactivate {
        ops::deactivate(context)
    } else if args.rc {
        let Some(changes) = ops::activate_at_startup(context)? else { return Ok(ExitCode::SUCCESS) };
        changes
    } else {
        let selector = EnvSelector { name: args.name.as_ref(), ignore_manifest: args.project.ignore_manifest };
        ops::activate(context, selector, consumer)?
    };
    print_raw(&match shell {
        _ if args.output.is_json() => json(&Activation::of(EnvOutput::Variables { variables: changes.values() }))?,
        Shell::Bash | Shell::Zsh => activation::posix(&changes),
        Shell::Fish => activation::fish(&changes),
        _ if args.deactivate => {
            let hint = "to deactivate a module, run `module unload`";
            return Err(usage_error("--deactivate is for bash, zsh and fish", hint));
        }
        Shell::Dotenv => activation::dotenv(&changes.values()),
        Shell::Lmod | Shell::Tcl => {
            let (store, gpuenv) = (context.store()?, std::env::current_exe()?);
            let module = Modulefile { store: &store, name: changes.environment.as_ref(), gpuenv: &gpuenv };
            if shell == Shell::Lmod { module.lmod() } else { module.tcl() }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn add_line(args: &EnvArgs, file: &Path) -> Result<ExitCode> {
    let is_of_csh = file.file_name().is_some_and(|name| name.to_string_lossy().contains("csh") || name == ".login");
    let for_fish = match args.shell {
        None if is_of_csh => {
            let hint = "under csh, use `gpuenv run`, or a modulefile from `gpuenv env ENV --shell tcl`";
            return Err(usage_error("--add-to is for bash, zsh and fish, and this is a file of csh", hint));
        }
        Some(Shell::Lmod | Shell::Tcl | Shell::Dotenv) => {
            let hint = "send the output of `gpuenv env ENV` to a file instead";
            return Err(usage_error("--add-to is for bash, zsh and fish", hint));
        }
        Some(shell) => shell == Shell::Fish,
        None => file.extension().is_some_and(|extension| extension == "fish"),
    };
    let (line, changed) = ops::add_to_rc_file(file, for_fish, args.change.dry_run)?;
    let outcome = Activation::of(EnvOutput::Line { line: line.clone(), changed });
    args.output.show(&outcome, |_| match (changed, args.change.dry_run) {
        (false, _) => format!("{} has the line already.\n", file.display()),
        (true, true) => format!("Would add to {}:\n  {line}\n", file.display()),
        (true, false) => format!("Added to {}, for shells that start from now on:\n  {line}\n", file.display()),
    })?;
    Ok(ExitCode::SUCCESS)
}
