//! The flags that say which host to read.

use std::path::PathBuf;
use std::time::Duration;

use crate::ops::{ExamineOptions, HostSource};

#[derive(Default, clap::Args)]
pub struct HostArgs {
    /// Read the system in this directory (an image or a chroot) instead of this one
    #[arg(long, value_name = "DIR", conflicts_with = "snapshot")]
    root: Option<PathBuf>,
    /// Read a file from `gpuenv snapshot` instead of this system
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
}

impl HostArgs {
    pub fn source(&self) -> HostSource {
        self.snapshot.clone().map_or_else(|| HostSource::at(self.root.clone()), HostSource::Snapshot)
    }
}

/// The flags of `doctor` and `snapshot`, which inspect the whole host.
#[derive(clap::Args)]
pub struct ExamineArgs {
    /// Judge this running process: its environment, limits, root and mapped libraries
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// How long a mount or the driver may take to answer before that counts as a hang
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = super::duration::timeout)]
    timeout: Duration,
}

impl ExamineArgs {
    pub fn options(&self) -> ExamineOptions {
        ExamineOptions { pid: self.pid, timeout: self.timeout }
    }
}
