//! `gpuenv explain`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::{HostArgs, usage_error};
use super::output::{Output, exit_code, print_raw};
use crate::ops::{self, Context};
use crate::report;
use crate::report::explain::PageList;
use crate::stack::Result;

/// Find the cause of a failure in a job's log, or say what a finding id means
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuenv explain slurm-4242.out\n  dmesg | gpuenv explain --here\n  gpuenv explain driver.stub"
)]
pub struct Args {
    /// The logs of one job, plain, compressed or in a tar or zip file (`-` or none: standard input), or a finding id
    #[arg(value_name = "FILE|ID")]
    inputs: Vec<PathBuf>,
    /// Check the log's cause on this host, or on the one given by --root or --snapshot
    #[arg(long)]
    here: bool,
    #[command(flatten)]
    host: HostArgs,
    /// Exit 1 on a warning too, or if the log is empty or a part of it could not be read
    #[arg(long)]
    strict: bool,
    /// List every finding id
    #[arg(long, conflicts_with_all = ["inputs", "here"])]
    list: bool,
    /// With --list, print every page as Markdown
    #[arg(long, requires = "list", conflicts_with_all = ["json", "format"])]
    markdown: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(mut args: Args, context: &Context) -> Result<ExitCode> {
    if args.list {
        let list = PageList::of(ops::finding_pages(context)?.iter());
        if args.markdown {
            print_raw(&report::explain::manual(&list.pages))?;
        } else {
            args.output.show(&list, |list| report::explain::index(&list.pages))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    if let [input] = args.inputs.as_slice()
        && let Some(page) = ops::finding_page(context, input)?
    {
        if args.here {
            return Err(usage_error("--here checks a log, not a finding id", "`gpuenv doctor` checks this host"));
        }
        args.output.show(&PageList::of([&page]), |_| report::explain::page(&page))?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.inputs.is_empty() {
        if io::stdin().is_terminal() {
            let hint = "name a file or a finding id, pipe a log in, or give `-` to paste one";
            return Err(usage_error("there is no log to read", hint));
        }
        args.inputs.push(ops::STDIN.into());
    }
    let host = Some(args.host.source()).filter(|host| args.here || !host.is_live());
    let diagnosis = ops::explain_logs(context, &args.inputs, host.as_ref())?;
    args.output.show(&diagnosis.report, report::explain::text)?;
    Ok(exit_code(diagnosis.report.status, args.strict && !diagnosis.is_clean))
}
