use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;

use super::change::ChangeArgs;
use super::output::{Output, json, note, print_raw};
use super::project::ProjectArgs;
use super::{Context, rc_file};
use crate::host::Variables;
use crate::ops::usable_environment;
use crate::report::activation::{self, Activation, Change, Module, Outcome};
use crate::stack::{Error, ErrorCode, Result};
use crate::store::{Contents, EnvName, SearchPaths, Store};
use crate::switch;

/// Print what activates an environment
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
    /// Print what restores the variables instead
    #[arg(long, conflicts_with = "name")]
    deactivate: bool,
    /// Add the line that follows `gpuenv use` to this rc file, once
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "deactivate"])]
    add_to: Option<PathBuf>,
    /// As the rc file's line does: work before the first install too, and leave a job's own environment alone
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
    let (now, shell) = (context.variables(), args.shell.unwrap_or_else(login_shell));
    if args.rc && now.get(switch::ACTIVE).is_some_and(|active| active != switch::FOLLOWING) {
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = if args.deactivate { Choice::default() } else { choose(&args, shell, context)? };
    let then = if args.deactivate {
        switch::deactivate(&now)
    } else {
        context.activated(chosen.name.as_ref().map_or(switch::FOLLOWING, EnvName::as_str), &chosen.paths)?
    };
    // Even what is set already is printed, so that the output also serves another shell.
    let plain = switch::deactivate(&now);
    let names: BTreeSet<&String> = now
        .keys()
        .chain(then.keys())
        .filter(|name| then.get(*name) != now.get(*name) || then.get(*name) != plain.get(*name))
        .collect();
    let changes: Vec<Change> = names.into_iter().map(|name| (name, then.get(name))).collect();
    let values: Variables = changes
        .iter()
        .filter(|(name, _)| *name != switch::SAVED)
        .filter_map(|(name, value)| Some(((*name).clone(), (*value)?.clone())))
        .collect();
    print_raw(&match shell {
        _ if args.output.is_json() => json(&Activation::of(Outcome::Variables { variables: values }))?,
        Shell::Bash | Shell::Zsh => activation::posix(&changes, &chosen.needed),
        Shell::Fish => activation::fish(&changes, &chosen.needed),
        _ if args.deactivate => {
            return Err(Error::new(ErrorCode::Usage, "--deactivate is for bash, zsh and fish")
                .hint("a module is taken back by `module unload`"));
        }
        Shell::Dotenv => activation::dotenv(&values),
        Shell::Lmod | Shell::Tcl => {
            let module =
                Module { store: &context.store()?, name: chosen.name.as_ref(), gpuenv: &std::env::current_exe()? };
            if shell == Shell::Lmod { module.lmod() } else { module.tcl() }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// What to activate.
#[derive(Default)]
struct Choice {
    /// `None` for a shell that follows `gpuenv use`.
    name: Option<EnvName>,
    paths: SearchPaths,
    /// What `gc` may one day remove from under `paths`.
    needed: Vec<PathBuf>,
}

fn choose(args: &Args, shell: Shell, context: &Context) -> Result<Choice> {
    let store = context.store()?;
    let project = if args.rc { None } else { args.project.project(args.name.as_ref())? };
    if args.name.is_none() && project.is_none() {
        return following(args, &store);
    }
    let (name, generation) = usable_environment(project.as_ref(), args.name.as_ref(), context)?;
    if args.name.is_none() && matches!(shell, Shell::Bash | Shell::Zsh | Shell::Fish) {
        if store.current()?.as_ref() == Some(&name) {
            return following(args, &store);
        }
        note(&format!("This is the project's environment, {name}; --ignore-manifest gives the current one."));
    }
    let link = store.link_of(&name);
    // A dotenv file can't check its paths, so they have to last.
    let dir = match (shell == Shell::Dotenv).then(|| store.pin(&name, &generation)) {
        Some(Err(error)) => {
            note(&format!(
                "warning: {error}\nSo these paths follow the environment, instead of staying with its present state."
            ));
            &link
        }
        _ => &generation.dir,
    };
    let needed = generation.contents.receipts().map(|receipt| generation.prefix_of(receipt)).collect();
    Ok(Choice { paths: SearchPaths::of(dir, &generation.contents), name: Some(name), needed })
}

fn following(args: &Args, store: &Store) -> Result<Choice> {
    let contents = match store.existing_current().and_then(|name| Ok((store.existing(&name)?, name))) {
        Ok((generation, name)) => {
            // A shell may follow a stale environment, since the next install or switch mends it.
            switch::require_fresh(&name, &generation).unwrap_or_else(|stale| note(&format!("warning: {stale}")));
            generation.contents
        }
        Err(error) if args.rc => {
            error.is_unreadable().then(|| note(&format!("gpuenv: warning: {error}")));
            Contents::default()
        }
        Err(error) => return Err(error),
    };
    Ok(Choice { paths: SearchPaths::following(&store.current_link(), &contents), ..Choice::default() })
}

fn login_shell() -> Shell {
    if std::env::var("SHELL").is_ok_and(|shell| shell.ends_with("fish")) { Shell::Fish } else { Shell::Bash }
}

fn add_line(args: &Args, file: &Path) -> Result<ExitCode> {
    let is_of_csh = file.file_name().is_some_and(|name| name.to_string_lossy().contains("csh") || name == ".login");
    let line = match args.shell {
        None if is_of_csh => {
            return Err(Error::new(ErrorCode::Usage, "--add-to is for bash, zsh and fish, and this is a file of csh")
                .hint("under csh, use `gpuenv run`, or a modulefile from `gpuenv env ENV --shell tcl`"));
        }
        Some(Shell::Lmod | Shell::Tcl | Shell::Dotenv) => {
            return Err(Error::new(ErrorCode::Usage, "--add-to is for bash, zsh and fish")
                .hint("send the output of `gpuenv env ENV` to a file instead"));
        }
        Some(shell) => rc_file::line(shell == Shell::Fish)?,
        None => rc_file::line(file.extension().is_some_and(|end| end == "fish"))?,
    };
    let changed = rc_file::add(&line, file, args.change.dry_run)?;
    let outcome = Activation::of(Outcome::Line { line: line.clone(), changed });
    args.output.show(&outcome, |_| match (changed, args.change.dry_run) {
        (false, _) => format!("{} has the line already.\n", file.display()),
        (true, true) => format!("Would add to {}:\n  {line}\n", file.display()),
        (true, false) => format!("Added to {}, for shells that start from now on:\n  {line}\n", file.display()),
    })?;
    Ok(ExitCode::SUCCESS)
}
