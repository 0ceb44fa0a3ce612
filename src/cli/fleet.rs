//! `gpuenv fleet`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use glob::Pattern;

use super::flags::{timeout, usage_error};
use super::output::{Destination, Output, OutputFormat, exit_code, json};
use crate::fleet::{CompareOptions, FleetOptions, hostlist};
use crate::stack::{Result, Timestamp};
use crate::{ops, report};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FleetFormat {
    Text,
    Json,
    Html,
}

impl OutputFormat for FleetFormat {
    const JSON: Self = Self::Json;
    const HELP: &str = "How to print the result; html is one self-contained page";
}

/// Merge many nodes' doctor and verify reports, and show first the nodes that fail or differ
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pdsh -w 'gpu[001-064]' gpuenv doctor --json | gpuenv fleet --expect 'gpu[001-064]'
  gpuenv fleet reports/ --baseline gpu001 --format html --output fleet.html")]
pub struct Args {
    /// Directories or files of JSON reports, also with the prefixes of pdsh, clush or srun --label; - is standard input
    #[arg(value_name = "PATH", default_value = "-")]
    paths: Vec<PathBuf>,
    /// The nodes that must report, as in 'gpu[001-064]'; a node that sent nothing fails
    #[arg(long, value_name = "NODES")]
    expect: Vec<String>,
    /// Fail each node whose report is older than this: a time such as 30m or 7d, or none
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = max_age)]
    max_age: MaxAge,
    /// Compare with a good node (its name or report) or an earlier run (its reports or fleet --json)
    #[arg(long, value_name = "NODE|PATH")]
    baseline: Option<String>,
    /// Fail each node whose versions are not those of the nearest gpuenv.lock
    #[arg(long)]
    locked: bool,
    /// Like --locked, with this lock file
    #[arg(long, value_name = "FILE")]
    lock_file: Option<PathBuf>,
    /// How much worse than the median or the baseline a bandwidth or latency may be
    #[arg(long, value_name = "PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u8).range(..100))]
    tolerance: u8,
    /// Let this key differ, or show this finding as info; * stands for any text
    #[arg(long, value_name = "KEY|ID", value_parser = |text: &str| Pattern::new(text.trim()))]
    ignore: Vec<Pattern>,
    /// Exit 1 on a warning too, such as a node that differs, or if a node checked nothing
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output<FleetFormat>,
    #[command(flatten)]
    destination: Destination,
}

/// The alias hides the `Option` from clap, which would otherwise take `None` to mean that the flag was left out.
type MaxAge = Option<Duration>;

fn max_age(text: &str) -> Result<MaxAge, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    timeout(text).map(Some).map_err(|advice| format!("{advice}, or none"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.paths == [PathBuf::from("-")] && io::stdin().is_terminal() {
        return Err(usage_error("no reports were given", "name a directory of reports, or pipe them in"));
    }
    let rules =
        CompareOptions { locked: BTreeMap::new(), tolerance: f64::from(args.tolerance) / 100.0, ignored: args.ignore };
    let request = FleetOptions {
        paths: &args.paths,
        skip: args.destination.file(),
        expected: expected(&args.expect)?,
        max_age: args.max_age,
        baseline: args.baseline.as_deref(),
        rules,
    };
    let fleet = ops::fleet(request, args.locked, args.lock_file)?;
    match args.output.format() {
        FleetFormat::Text => args.destination.send_styled(&report::fleet::text(&fleet))?,
        FleetFormat::Json => args.destination.send(&json(&fleet)?)?,
        FleetFormat::Html => args.destination.send(&report::fleet::page(&fleet, Timestamp::now())?)?,
    }
    Ok(exit_code(fleet.status, args.strict))
}

fn expected(lists: &[String]) -> Result<Vec<String>> {
    let refusal = |cause| usage_error(format!("--expect: {cause}"), "write the nodes as in 'gpu[001-064,070],login1'");
    // An empty list is most likely a `$(sinfo ...)` that failed.
    match hostlist::expand(&lists.join(",")).map_err(|fault| refusal(fault.to_string()))? {
        names if names.is_empty() && !lists.is_empty() => Err(refusal("the list is empty".to_owned())),
        names => Ok(names),
    }
}
