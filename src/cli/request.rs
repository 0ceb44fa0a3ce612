//! The flags that `plan`, `install` and `lock` share: what is wanted, and for which machine.

use std::path::PathBuf;

use super::host::HostArgs;
use super::versions::{MachineArgs, VersionArgs};
use crate::ops::PlanOptions;

const MACHINE: &str = "The machine to plan for (by default this one)";

#[derive(clap::Args)]
pub struct RequestArgs {
    /// Sources in order, for all (pip,conda) or for one component (nccl=source): host, pip, conda, vendor, source, distro
    #[arg(long, value_name = "SOURCES")]
    from: Vec<String>,
    /// Turn on a recipe's option, such as ibgda or math
    #[arg(long, value_name = "OPTION")]
    with: Vec<String>,
    /// Turn off a recipe's option
    #[arg(long, value_name = "OPTION")]
    without: Vec<String>,
    /// Ignore what is installed on the host, and packages of the store that have no list of their files
    #[arg(long)]
    fresh: bool,
    /// Pick anew, instead of keeping earlier picks that still fit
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
    target: TargetArgs,
}

#[derive(clap::Args)]
struct TargetArgs {
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    host: HostArgs,
}

impl RequestArgs {
    pub fn options(self) -> PlanOptions {
        let Self { from, with, without, fresh, upgrade, manifest, lock_file, versions, target } = self;
        let (MachineArgs { driver, ofed, gpu, gcc }, host) = (target.machine, target.host.source());
        let machine = PlanOptions { driver, ofed, gpu, gcc, host, ..PlanOptions::default() };
        PlanOptions { versions: versions.0, from, with, without, fresh, upgrade, manifest, lock_file, ..machine }
    }
}
