//! A file a command: parse, call, print.

mod bundle;
mod change;
mod check;
mod destination;
mod doctor;
mod duration;
mod env;
mod explain;
mod failure;
mod fetching;
mod fleet;
mod gc;
mod generate;
mod host;
mod install;
mod list;
mod lock;
mod logging;
mod matrix;
mod monitoring;
mod output;
mod plan;
mod probe;
mod project;
mod rdma;
mod remove;
mod request;
mod rollback;
mod run;
mod snapshot;
mod switch;
mod system;
mod verify;
mod versions;
mod why;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::matrix::define_components;
use crate::ops::Context;
use crate::stack::Result;

/// Makes the driver, CUDA, NCCL, NVSHMEM, MPI and RDMA agree, and proves it
#[derive(Parser)]
#[command(name = "gpuenv", version, max_term_width = 100)]
enum Command {
    Doctor(doctor::Args),
    Why(why::Args),
    Snapshot(snapshot::Args),
    Explain(explain::Args),
    Check(check::Args),
    Matrix(matrix::Args),
    Plan(plan::Args),
    Install(install::Args),
    Lock(lock::Args),
    Bundle(bundle::Args),
    List(list::Args),
    Use(switch::Args),
    Rollback(rollback::Args),
    Env(env::Args),
    Run(run::Args),
    Remove(remove::Args),
    Gc(gc::Args),
    Verify(verify::Args),
    Rdma(rdma::Args),
    Fleet(fleet::Args),
    Generate(generate::Args),
    #[command(hide = true)]
    Probe(probe::Args),
}

pub fn main() -> ExitCode {
    logging::start();
    let context = Context::from_environment();
    define_components(&context.overlays("matrix"), is_flag);
    match Command::try_parse() {
        Ok(command) => dispatch(command, &context).unwrap_or_else(|error| failure::report(&error)),
        Err(usage) => {
            // A site's component has no flag while the overlay that defines it has a mistake.
            let matrix = (usage.kind() == ErrorKind::UnknownArgument).then(|| context.matrix());
            matrix.and_then(Result::err).map_or_else(|| failure::report_usage(&usage), |error| failure::report(&error))
        }
    }
}

/// Whether any command already has a flag of this name.
fn is_flag(name: &str) -> bool {
    static FLAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let command = Command::command();
        let arguments = command.get_subcommands().flat_map(clap::Command::get_arguments);
        arguments
            .flat_map(|argument| [argument.get_long(), Some(argument.get_id().as_str())])
            .flatten()
            .map(Into::into)
            .collect()
    });
    name == "help" || FLAGS.iter().any(|flag| flag == name)
}

fn dispatch(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Doctor(args) => doctor::run(args, context),
        Command::Why(args) => why::run(args, context),
        Command::Snapshot(args) => snapshot::run(args, context),
        Command::Explain(args) => explain::run(args, context),
        Command::Check(args) => check::run(args, context),
        Command::Matrix(args) => matrix::run(args, context),
        Command::Plan(args) => plan::run(args, context),
        Command::Install(args) => install::run(args, context),
        Command::Lock(args) => lock::run(args, context),
        Command::Bundle(args) => bundle::run(args, context),
        Command::List(args) => list::run(args, context),
        Command::Use(args) => switch::run(args, context),
        Command::Rollback(args) => rollback::run(args, context),
        Command::Env(args) => env::run(args, context),
        Command::Run(args) => run::run(args, context),
        Command::Remove(args) => remove::run(args, context),
        Command::Gc(args) => gc::run(args, context),
        Command::Verify(args) => verify::run(args, context),
        Command::Rdma(args) => rdma::run(args, context),
        Command::Fleet(args) => fleet::run(args, context),
        Command::Generate(args) => generate::run(args, context),
        Command::Probe(args) => probe::run(args, context),
    }
}
