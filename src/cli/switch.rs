//! `gpuenv use`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::Context;
use super::change::ChangeArgs;
use super::host::HostArgs;
use super::output::{Output, exit_code};
use super::versions::parser;
use crate::host::software::Install;
use crate::host::{Problem, Topic};
use crate::install::{self, Stock};
use crate::plan::Target;
use crate::report;
use crate::report::progress::Bars;
use crate::stack::{Component, Error, ErrorCode, Requirement, Result};
use crate::store::{Contents, Depth, EnvName, Member, Reuse, Store};
use crate::switch::{self, Part, Switchboard, Switched, SystemLink, Toolkit};

const BACK: &str = "-";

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
    /// Do that in the image in this directory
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
    let switched =
        if args.system || args.root.is_some() { for_system(&args, context)? } else { for_user(&args, context)? };
    args.output.show(&switched, report::store::switched)?;
    Ok(exit_code(switched.status, false))
}

fn for_user(args: &Args, context: &Context) -> Result<Switched> {
    let (store, matrix) = (context.store()?, context.matrix()?);
    let board =
        Switchboard { matrix: &matrix, target: &Target::of(&context.plain_facts(), &matrix), force: args.force };
    let (name, mut switched) = match (&args.cuda, args.choice.as_deref()) {
        (Some(wanted), _) => to_toolkit(args, wanted, &board, &store, context)?,
        (_, Some(BACK)) => to_environment(args, store.previous()?.ok_or_else(no_previous)?, &board, &store)?,
        (_, name) => to_environment(
            args,
            name.unwrap_or_default().parse().map_err(|cause: String| Error::new(ErrorCode::Usage, cause))?,
            &board,
            &store,
        )?,
    };
    if switched.goes_ahead() {
        store.make_current(&name)?;
        switched.add(switch::after_switch(
            &store.current_link(),
            &store.existing(&name)?.contents,
            &context.variables(),
        ));
    }
    Ok(switched)
}

fn to_environment(args: &Args, name: EnvName, board: &Switchboard, store: &Store) -> Result<(EnvName, Switched)> {
    let findings = board.check_generation(&store.existing(&name)?)?;
    let switched = Switched::new(
        "use",
        store.current()?.map(|name| name.to_string()),
        Some(name.to_string()),
        findings,
        args.change.dry_run,
    );
    Ok((name, switched))
}

/// Makes an environment of the toolkit and the rest of the current one, which itself stays as it is.
fn to_toolkit(
    args: &Args,
    wanted: &Requirement,
    board: &Switchboard,
    store: &Store,
    context: &Context,
) -> Result<(EnvName, Switched)> {
    let packages = store.usable_packages()?;
    let toolkit = Toolkit::find(wanted, &packages, &board.target.installs, &board.target.unread_toolkits)?;
    let current = store.current()?;
    let read = |name| if args.change.dry_run { store.existing(name) } else { store.claimed(name) };
    let mut base = current.as_ref().map(read).transpose()?.unwrap_or_default();
    let (name, exists) = switch::name_for(store, toolkit, &base.contents)?;
    if exists {
        return to_environment(args, name, board, store);
    }
    base.contents.members.retain(|member| member.receipt.component != Component::CUDA);
    let parts: Vec<Part> = base.contents.receipts().map(Part::from).chain([toolkit.part()]).collect();
    let compiler = board.other_compiler(&parts);
    let findings =
        [board.refusing(switch::stale(&base, Depth::AllFiles)?), board.check(&parts, compiler.as_ref())].concat();
    let mut switched = Switched::new(
        "use",
        current.map(|name| name.to_string()),
        Some(name.to_string()),
        findings,
        args.change.dry_run,
    );
    switched.changed = !switched.is_refused();
    if switched.goes_ahead() {
        let progress = Bars::default();
        let stock = Stock::new(store, None, &progress);
        let package = match toolkit {
            Toolkit::Stored(package) => stock.find(&package.key(), &[], Reuse::Claim)?.ok_or_else(|| {
                Error::new(ErrorCode::NoToolkit, format!("the store's {} cannot be used", package.receipt.title()))
                    .hint(format!("`gpuenv install --cuda {} --name NAME` installs it", package.receipt.version))
            })?,
            Toolkit::Host(copy) => install::adopt(&stock, context.recipes()?.existing(Component::CUDA)?, copy)?,
        };
        let Contents { members: rest, cuda_archs, .. } = base.contents;
        let members = [vec![Member::from(&package)], rest].concat();
        store.stage(&name, Contents { members, compiler, cuda_archs, ..Contents::default() })?.commit()?;
    }
    Ok((name, switched))
}

fn for_system(args: &Args, context: &Context) -> Result<Switched> {
    let host = HostArgs { root: args.root.clone(), ..HostArgs::default() };
    let (matrix, facts) =
        (context.matrix()?, if host.is_live() { context.plain_facts() } else { host.facts(context)? });
    let (link, target) = (SystemLink::new(args.root.as_deref())?, Target::of(&facts, &matrix));
    let toolkits: Vec<Install> = target.installs.iter().filter(|install| !install.shared).cloned().collect();
    let toolkit = match (&args.cuda, args.choice.as_deref()) {
        (Some(wanted), _) => Toolkit::find(wanted, &[], &toolkits, &target.unread_toolkits)?,
        (_, Some(BACK)) => {
            let previous = toolkits.iter().find(|one| Some(link.resolved(&one.prefix)) == link.previous());
            let unread = target.unread_toolkits.first().filter(|_| link.previous().is_some());
            let lost =
                || unread.map_or_else(no_previous, |problem| problem.error("the previous toolkit was not found"));
            Toolkit::Host(previous.ok_or_else(lost)?)
        }
        _ => {
            return Err(Error::new(ErrorCode::Usage, "--system switches a CUDA toolkit, not an environment")
                .hint("give --cuda X.Y, or - to go back"));
        }
    };
    let others =
        facts.software.installs.iter().filter(|install| install.active && install.component != Component::CUDA);
    let parts: Vec<Part> = others.map(Part::from).chain([toolkit.part()]).collect();
    let mut findings = Switchboard { matrix: &matrix, target: &target, force: args.force }.check(&parts, None);
    let bears_on_it = |problem: &&Problem| {
        target.unread_toolkits.contains(problem) || problem.hides_any(&[Topic::Bus, Topic::Driver, Topic::Libraries])
    };
    findings.extend(facts.problems.iter().filter(bears_on_it).map(Problem::finding));
    let (prefix, shown) = (link.resolved(toolkit.prefix()), |path: PathBuf| path.display().to_string());
    let mut switched =
        Switched::new("use", link.target().map(shown), Some(shown(prefix.clone())), findings, args.change.dry_run);
    if switched.changed {
        switched.commands = link.commands(&prefix);
    }
    if switched.changed && switched.goes_ahead() {
        link.check_access()?;
        if args.root.as_ref().is_none_or(|root| root.canonicalize().is_ok_and(|root| root.parent().is_none())) {
            args.change.confirm(&format!("Point /usr/local/cuda to {} for every user?", prefix.display()))?;
        }
        link.switch(&prefix)?;
    }
    if switched.goes_ahead() && host.is_live() {
        switched.add(switch::after_system_switch(&context.variables()));
    }
    Ok(switched)
}

fn no_previous() -> Error {
    Error::new(ErrorCode::NoPrevious, "there is no previous choice to go back to")
        .hint("`gpuenv list` shows what there is to use")
}
