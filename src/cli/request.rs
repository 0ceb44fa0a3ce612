//! The flags that describe a stack: which versions are wanted, for which machine, and how its files are fetched.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command};

use super::flags::HostArgs;
use crate::install::fetch::{FetchSettings, Mirror};
use crate::ops::{FetchOptions, PlanOptions, parse_gcc};
use crate::report::progress::Bars;
use crate::stack::{Component, Requirement, Version, is_sha256};

const MACHINE: &str = "The machine to plan for (by default this one)";

#[derive(clap::Args)]
pub struct RequestArgs {
    /// Sources to try in order, for all components (pip,conda) or one (nccl=source): host, pip, conda, vendor, source, distro
    #[arg(long, value_name = "SOURCES")]
    from: Vec<String>,
    /// Turn on a recipe's option, such as ibgda or math
    #[arg(long, value_name = "OPTION")]
    with: Vec<String>,
    /// Turn off a recipe's option
    #[arg(long, value_name = "OPTION")]
    without: Vec<String>,
    /// Do not reuse software on the host, nor a package in the store that has no file list to check it against
    #[arg(long)]
    fresh: bool,
    /// Choose the best versions again, instead of keeping earlier choices that still fit
    #[arg(long)]
    upgrade: bool,
    /// Read this file instead of the nearest gpuenv.toml
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Use this lock instead of the gpuenv.lock beside the manifest
    #[arg(long, value_name = "FILE")]
    lock_file: Option<PathBuf>,
    #[command(flatten)]
    versions: VersionArgs,
    #[command(flatten, next_help_heading = MACHINE)]
    machine: MachineArgs,
    #[command(flatten, next_help_heading = MACHINE)]
    host: HostArgs,
}

impl RequestArgs {
    pub fn options(self) -> PlanOptions {
        let Self { from, with, without, fresh, upgrade, manifest, lock_file, versions, machine, host } = self;
        let (MachineArgs { driver, ofed, gpu, gcc }, host) = (machine, host.source());
        let machine = PlanOptions { driver, ofed, gpu, gcc, host, ..PlanOptions::default() };
        PlanOptions { versions: versions.0, from, with, without, fresh, upgrade, manifest, lock_file, ..machine }
    }
}

const HEADING: &str = "Versions (a series such as 2.9, a range such as '>=2.19,<2.22', latest, or nothing for any)";

pub struct VersionArgs(pub BTreeMap<Component, Requirement>);

/// Parses a flag's value, accepting the ways in which this component's versions are usually written.
pub fn parser(component: Component) -> impl Fn(&str) -> Result<Requirement, String> + Clone {
    move |text| Requirement::typed(component, text)
}

impl clap::Args for VersionArgs {
    fn augment_args(command: Command) -> Command {
        command.args(Component::installable().map(|component| {
            Arg::new(component.name())
                .long(component.name())
                .value_name("VERSION")
                .num_args(0..=1)
                .default_missing_value("*")
                .value_parser(parser(component))
                .help(component.title())
                .help_heading(HEADING)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for VersionArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |component: Component| Some((component, matches.get_one::<Requirement>(component.name())?.clone()));
        Ok(Self(Component::installable().filter_map(typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

// The machine's own versions, for `check` and for planning.
#[derive(clap::Args)]
pub struct MachineArgs {
    /// The GPU driver: 535.54.03, or a branch such as 535
    #[arg(long, value_name = "VERSION", value_parser = parser(Component::DRIVER))]
    pub driver: Option<Requirement>,
    /// MLNX_OFED (24.10-1.1.4.0) or DOCA-OFED (3.2.1)
    #[arg(long, value_name = "VERSION")]
    pub ofed: Option<String>,
    /// A product (H100) or a compute capability (sm_90); repeat it for mixed GPUs
    #[arg(long, value_delimiter = ',')]
    pub gpu: Vec<String>,
    /// The GCC that nvcc uses
    #[arg(long, value_name = "VERSION", value_parser = parse_gcc)]
    pub gcc: Option<Version>,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Fetching")]
pub struct FetchArgs {
    /// Look for each file here first: a directory that `gpuenv bundle` wrote, or a web server that serves one
    #[arg(long, value_name = "URL|DIR")]
    mirror: Option<Mirror>,
    /// Use only the cache and the mirror
    #[arg(long)]
    offline: bool,
    /// The expected checksum of a file; it overrides the checksum in the file's recipe
    #[arg(long, value_name = "FILE=HASH", value_parser = checksum)]
    sha256: Vec<(String, String)>,
    /// Accept a file that has no known checksum, without verifying it
    #[arg(long)]
    trust_unverified: bool,
    /// How many compilers may run at once, over all builds [default: the number of CPUs]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl FetchArgs {
    pub fn options(self) -> FetchOptions {
        let Self { mirror, offline, sha256, trust_unverified, jobs } = self;
        let checksums = sha256.into_iter().collect();
        let settings = FetchSettings { mirror, offline, checksums, trust_unverified, micromamba: None };
        FetchOptions { settings, jobs, progress: Box::new(Bars::default()) }
    }
}

/// Parses `FILE=HASH`. The file's name may be left out if only one file lacks a checksum.
fn checksum(text: &str) -> Result<(String, String), String> {
    let (file, hash) = text.rsplit_once('=').unwrap_or(("", text));
    let hash = hash.trim().to_ascii_lowercase();
    if !is_sha256(&hash) {
        return Err("write it as FILE=HASH, where the hash is the 64 hexadecimal digits that sha256sum prints".into());
    }
    Ok((file.trim().rsplit('/').next().unwrap_or_default().to_owned(), hash))
}
