//! `gpuenv env`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;

use super::change::ChangeArgs;
use super::output::{Output, json, print_raw};
use super::project::ProjectArgs;
use crate::ops::{self, Consumer, Context};
use crate::report::activation::{self, Activation, EnvOutput, Modulefile};
use crate::stack::{ErrorCode, Result};
use crate::store::EnvName;

/// Print the shell code or the modulefile that activates an environment
///
/// With ENV, or in a project whose environment is not the current one, the result stays with that environment's
/// present state. Otherwise it follows `gpuenv use`. A modulefile looks its environment up each time that it is loaded.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eval \"$(gpuenv env dev)\"\n  gpuenv env --add-to ~/.bashrc\n  gpuenv env dev --shell lmod > ~/modulefiles/dev.lua"
)]
pub struct Args {
    #[arg(value_name = "ENV")]
    name: Option<EnvName>,
    /// [default: the shell that SHELL names, else bash]
    #[arg(long, value_enum, ignore_case = true)]
    shell: Option<Shell>,
    /// Print the shell code that deactivates the active environment instead
    #[arg(long, conflicts_with = "name")]
    deactivate: bool,
    /// Add the line that follows `gpuenv use` to this rc file, once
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

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    if let Some(file) = &args.add_to {
        return add_line(&args, file);
    }
    let shell = args.shell.unwrap_or_else(login_shell);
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
        ops::activate(context, args.project.selector(args.name.as_ref()), consumer)?
    };
    print_raw(&match shell {
        _ if args.output.is_json() => json(&Activation::of(EnvOutput::Variables { variables: changes.values() }))?,
        Shell::Bash | Shell::Zsh => activation::posix(&changes),
        Shell::Fish => activation::fish(&changes),
        _ if args.deactivate => {
            return Err(ErrorCode::Usage
                .error("--deactivate is for bash, zsh and fish")
                .hint("to deactivate a module, run `module unload`"));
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

fn login_shell() -> Shell {
    if std::env::var("SHELL").is_ok_and(|shell| shell.ends_with("fish")) { Shell::Fish } else { Shell::Bash }
}

fn add_line(args: &Args, file: &Path) -> Result<ExitCode> {
    let is_of_csh = file.file_name().is_some_and(|name| name.to_string_lossy().contains("csh") || name == ".login");
    let for_fish = match args.shell {
        None if is_of_csh => {
            return Err(ErrorCode::Usage
                .error("--add-to is for bash, zsh and fish, and this is a file of csh")
                .hint("under csh, use `gpuenv run`, or a modulefile from `gpuenv env ENV --shell tcl`"));
        }
        Some(Shell::Lmod | Shell::Tcl | Shell::Dotenv) => {
            return Err(ErrorCode::Usage
                .error("--add-to is for bash, zsh and fish")
                .hint("send the output of `gpuenv env ENV` to a file instead"));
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
