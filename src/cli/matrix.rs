//! `gpuenv matrix`.

use std::process::ExitCode;

use super::output::{Output, print_raw};
use crate::ops::Context;
use crate::report;
use crate::stack::{Component, Key, Result};

/// Show the known releases, the rules and the suggested stacks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv matrix nvshmem")]
pub struct Args {
    /// A component such as cuda or nvshmem, or gpu; without it, an overview
    #[arg(value_parser = subject)]
    component: Option<Key>,
    /// Print every table as Markdown, with this site's overlays
    #[arg(long, conflicts_with_all = ["component", "json", "format"])]
    markdown: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let chart = context.matrix()?.chart(args.component);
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
