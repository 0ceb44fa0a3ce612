//! The child's side of a probe, `gpuenv probe NAME REQUEST`, and the marked lines by which it reports to the parent.
//!
//! The child prints each line at once, so its findings survive a later hang. [`super::spawn`] is the parent's side. A
//! child that runs as one rank of a job also finds its rank number here, and prints the lines of [`super::ranks`].

use std::io::{self, Write};
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use crate::process::Output;
use crate::stack::{Finding, Status};

pub const FINDING: &str = "gpuenv-finding ";
pub const STEP: &str = "gpuenv-step ";
pub const RANK: &str = "gpuenv-rank ";
pub const FIGURE: &str = "gpuenv-figure ";

/// An error that ends a probe.
pub type ProbeError = Box<dyn std::error::Error>;

/// Sends a finding to the parent.
pub fn report(finding: &Finding) {
    say(FINDING, &serde_json::to_string(finding).unwrap_or_default());
}

/// Announces the next step, such as "registering memory on mlx5_0", so that the parent can name it after a hang.
pub fn step(what: &str) {
    say(STEP, what);
}

pub(super) fn say(mark: &str, text: &str) {
    // A library may have left a line unfinished, so start a new one. The write fails only if the parent is gone.
    let _ = io::stdout().write_all(format!("\n{mark}{text}\n").as_bytes());
}

/// Returns the text after `mark` on each line that has it. A launcher may have put a label before the mark.
pub(super) fn marked<'a>(output: &'a Output, mark: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
    output.stdout.lines().filter_map(move |line| Some(line.split_once(mark)?.1.trim_end()))
}

/// Tells a child process how to find its rank, and how long it may live.
#[derive(Default, Serialize, Deserialize)]
pub struct RankEnv {
    /// The names of the launcher's variables for the rank, the size and the local rank. `None` means no launcher.
    pub(super) variables: Option<[String; 3]>,
    /// The rank kills itself after this time, because nothing else can kill it once its launcher is gone.
    pub(super) lifetime: Option<Duration>,
}

#[derive(Clone, Copy)]
pub struct RankInfo {
    pub rank: usize,
    pub size: usize,
    pub local: usize,
}

impl RankEnv {
    /// Runs `work` and prints its result as this rank's line.
    pub fn report(&self, work: impl FnOnce(RankInfo) -> Result<String, ProbeError>) -> Result<(), ProbeError> {
        if let Some(lifetime) = self.lifetime {
            std::thread::spawn(move || {
                std::thread::sleep(lifetime);
                kill_process(getpid(), Signal::KILL)
            });
        }
        let info = self.info()?;
        let result = work(info);
        let (status, text) = match &result {
            Ok(text) => (Status::Ok, text.clone()),
            Err(error) => (Status::Fail, error.to_string()),
        };
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        say(RANK, &format!("{} {} {host} {status} {text}", info.rank, info.size));
        result.map(drop)
    }

    fn info(&self) -> Result<RankInfo, ProbeError> {
        let Some([rank, size, local]) = &self.variables else { return Ok(RankInfo { rank: 0, size: 1, local: 0 }) };
        let number = |name: &str| {
            let value = std::env::var(name).ok().and_then(|value| value.parse().ok());
            value.ok_or_else(|| format!("the launcher did not set {name}"))
        };
        Ok(RankInfo { rank: number(rank)?, size: number(size)?, local: number(local)? })
    }
}

pub fn report_metric(name: &str, value: f64) {
    say(FIGURE, &format!("{name} {value}"));
}
