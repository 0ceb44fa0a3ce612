//! `gpuenv matrix` and `check`, which show the compatibility rules and apply them to versions that the user types.

use std::process::ExitCode;

use super::flags::usage_error;
use super::output::{Output, exit_code, print_raw};
use super::request::{MachineArgs, VersionArgs};
use crate::matrix::BuildName;
use crate::ops::{self, Context, TypedStack};
use crate::report;
use crate::stack::{Component, Key, Result, Value, Version};

/// Show the known releases, the rules and the suggested stacks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv matrix nvshmem")]
pub struct MatrixArgs {
    /// A component such as cuda or nvshmem, or gpu; without it, an overview
    #[arg(value_parser = subject)]
    component: Option<Key>,
    /// Print every table as Markdown, with this site's overlays
    #[arg(long, conflicts_with_all = ["component", "json", "format"])]
    markdown: bool,
    #[command(flatten)]
    output: Output,
}

pub fn matrix(args: MatrixArgs, context: &Context) -> Result<ExitCode> {
    let matrix = context.matrix()?;
    let chart = matrix.chart(args.component, &matrix.frameworks()?);
    if args.markdown {
        print_raw(&report::matrix::markdown(&chart))?;
    } else {
        args.output.show(&chart, |chart| report::matrix::text(chart, args.component))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn subject(text: &str) -> Result<Key, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "gpu" | "gpus" => Ok(Key::Gpu),
        name => name.parse::<Component>().map(Key::from),
    }
}

const EXAMPLE: &str = "gpuenv check --driver 535.54.03 --cuda 12.2 --nccl 2.19 --nvshmem 2.9 --gpu H100";

/// Check whether the versions that you name fit together, without looking at this host
///
/// A series or a range stands for the newest known release in it.
#[derive(clap::Args)]
#[command(after_help = format!("Examples:\n  {EXAMPLE}\n  gpuenv check --torch 2.10.0+cu128 --driver 570 --gpu B200"))]
pub struct CheckArgs {
    #[command(flatten)]
    machine: MachineArgs,
    /// A build of PyTorch: 2.10.0+cu128, or 2.10 for the one that a plain `pip install` gets
    #[arg(long, value_name = "BUILD", value_parser = |text: &str| BuildName::typed(Component::TORCH, text))]
    torch: Option<BuildName>,
    /// A build of JAX: 0.8.0+cuda12, or 0.8 for whichever of its plugins fits best
    #[arg(long, value_name = "BUILD", value_parser = |text: &str| BuildName::typed(Component::JAX, text))]
    jax: Option<BuildName>,
    /// Any other fact that the rules use: clang=17, ubuntu=22.04, kernel=5.15, module=open, cuda-compat=13.0
    #[arg(long, value_name = "KEY=VALUE", value_parser = fact)]
    given: Vec<(Key, Value)>,
    /// Exit 1 on a warning too, or if the matrix can't vouch for the stack
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    versions: VersionArgs,
}

pub fn check(args: CheckArgs, context: &Context) -> Result<ExitCode> {
    let MachineArgs { driver, ofed, gpu: gpus, gcc } = args.machine;
    let versions = args.versions.0.into_iter().chain(driver.map(|driver| (Component::DRIVER, driver))).collect();
    let builds = args.torch.into_iter().chain(args.jax).collect();
    let typed = TypedStack { versions, builds, ofed, gcc, gpus, given: args.given };
    if typed == TypedStack::default() {
        let hint = format!("name the versions, as in `{EXAMPLE}`; `gpuenv doctor` judges this host");
        return Err(usage_error("there is nothing to check", hint));
    }
    let report = ops::check(context, &typed)?;
    args.output.show(&report, report::check::text)?;
    Ok(exit_code(report.status, args.strict))
}

/// Parses a value of `--given`.
fn fact(text: &str) -> Result<(Key, Value), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as kernel=5.15")?;
    let key: Key = key.parse()?;
    if key.component().is_some() || matches!(key, Key::Gpu | Key::Gcc | Key::Mpi) {
        return Err(format!("{key} is given by a flag of its own; --help lists them"));
    }
    if key.words().is_empty() {
        let version = Version::leading(value).ok_or_else(|| format!("{key} takes a version, not `{value}`"))?;
        return Ok((key, Value::Version(version)));
    }
    let word = key.word(value).ok_or_else(|| format!("{key} is one of {}", key.words().join(", ")))?;
    Ok((key, Value::Word(word)))
}
