//! The flags that unrelated commands share, and the error for a misuse of flags that clap can't detect.

use std::path::PathBuf;
use std::time::Duration;

use crate::ops::{ChangeOptions, ExamineOptions, HostSource};
use crate::stack::{Error, ErrorCode};

#[derive(Clone, Copy, clap::Args)]
pub struct ChangeArgs {
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl ChangeArgs {
    pub fn options(self, force: bool) -> ChangeOptions {
        ChangeOptions { dry_run: self.dry_run, yes: self.yes, force }
    }
}

pub fn usage_error(message: impl Into<String>, hint: impl Into<String>) -> Error {
    ErrorCode::Usage.error(message).hint(hint)
}

#[derive(clap::Args)]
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
    /// Follow what this would load, instead of the active Python: a program, library, Python environment or package
    #[arg(long = "for", value_name = "TARGET")]
    target: Option<String>,
    /// Inspect the host as this running process sees it: its environment, limits, root and mapped libraries
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// How long a mount or the driver may take to answer before that counts as a hang
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = timeout)]
    timeout: Duration,
}

impl ExamineArgs {
    pub fn options(&self) -> ExamineOptions {
        ExamineOptions { target: self.target.clone(), pid: self.pid, timeout: self.timeout }
    }
}

/// Parses the value of every `--timeout` flag. A bare number is seconds.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text.trim()).ok());
    time.filter(|time| !time.is_zero()).ok_or_else(|| "give a time above zero, such as 90 or 5m".to_owned())
}
