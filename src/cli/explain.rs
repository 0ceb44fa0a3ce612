use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::Context;
use super::host::HostArgs;
use super::output::{Output, exit_code, print_raw};
use crate::explain::{Pages, Scan, Signatures, check_here};
use crate::report::explain::PageList;
use crate::stack::{Error, ErrorCode, Report, Result, Status, lookup, nearest};
use crate::{doctor, report};

/// Name the cause behind a job's log, or say what a finding id means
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

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    match args.inputs.as_slice() {
        _ if args.list => list(&args, context)?,
        [id] if !is_standard_input(id) && !is_path(id, context)? => show_page(id, &args, context)?,
        _ => return explain_logs(&args, context),
    }
    Ok(ExitCode::SUCCESS)
}

fn pages(context: &Context) -> Result<Pages> {
    Pages::load(&context.overlays("matrix/findings"))
}

/// An id means its page even in a directory that this user may not search.
fn is_path(input: &Path, context: &Context) -> Result<bool> {
    match lookup::exists(input) {
        Err(_) if pages(context)?.get(&input.to_string_lossy()).is_some() => Ok(false),
        exists => exists.map_err(unreadable),
    }
}

fn list(args: &Args, context: &Context) -> Result<()> {
    let list = PageList::of(pages(context)?.iter());
    if args.markdown {
        return print_raw(&report::explain::manual(&list.pages));
    }
    args.output.show(&list, |list| report::explain::index(&list.pages))
}

fn show_page(id: &Path, args: &Args, context: &Context) -> Result<()> {
    let (pages, id) = (pages(context)?, id.to_string_lossy());
    let Some(page) = pages.get(&id) else {
        let guess = nearest(&id, pages.ids()).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
        return Err(Error::new(
            ErrorCode::UnreadableFile,
            format!("{id} is neither a file that can be read nor a finding id"),
        )
        .hint(format!("{guess}`gpuenv explain --list` shows the ids")));
    };
    if args.here {
        return Err(Error::new(ErrorCode::Usage, "--here checks a log, not a finding id")
            .hint("`gpuenv doctor` checks this host"));
    }
    args.output.show(&PageList::of([page]), |_| report::explain::page(page))
}

fn explain_logs(args: &Args, context: &Context) -> Result<ExitCode> {
    let signatures = Signatures::load(&context.overlays("matrix/signatures"))?;
    let mut scan = Scan::new(&signatures);
    if args.inputs.is_empty() {
        if io::stdin().is_terminal() {
            return Err(Error::new(ErrorCode::Usage, "there is no log to read")
                .hint("name a file or a finding id, pipe a log in, or give `-` to paste one"));
        }
        read(&mut scan, Path::new("-"))?;
    }
    args.inputs.iter().try_for_each(|path| read(&mut scan, path))?;
    if let Some(refusal) = scan.refusal() {
        return Err(refusal);
    }
    let (mut findings, mut host) = (scan.findings(), None);
    if args.here || !args.host.is_live() {
        let diagnosis = doctor::diagnose(&args.host.facts(context)?, &context.matrix()?, &[]);
        check_here(&mut findings, &diagnosis.findings, &pages(context)?);
        host = diagnosis.host;
    }
    let report = Report { host, ..Report::new("explain", findings) };
    args.output.show(&report, report::explain::text)?;
    // A log is never `ok`, so one that was examined in full and names no cause passes.
    let is_clean = report.status == Status::Skip && scan.is_complete();
    Ok(exit_code(report.status, args.strict && !is_clean))
}

fn read(scan: &mut Scan, path: &Path) -> Result<()> {
    if is_standard_input(path) {
        scan.read_file("stdin", &File::from(io::stdin().as_fd().try_clone_to_owned()?));
    } else if lookup::is_dir(path).map_err(unreadable)? {
        return Err(Error::new(ErrorCode::UnreadableFile, format!("{} is a directory", path.display()))
            .hint(format!("name the logs in it, as in `gpuenv explain {}`", path.join("*.log").display())));
    } else {
        scan.read_file(&path.to_string_lossy(), fs_err::File::open(path).map_err(unreadable)?.file());
    }
    Ok(())
}

fn unreadable(cause: io::Error) -> Error {
    Error::new(ErrorCode::UnreadableFile, cause.to_string()).hint("check the path and its permissions")
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}
