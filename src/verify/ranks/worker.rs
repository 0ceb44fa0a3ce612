//! The code that runs in a rank when the rank is gpuenv itself. It finds its rank number and prints its result.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use crate::stack::Status;
use crate::verify::child::{ProbeError, say};

pub(super) const RANK: &str = "gpuenv-rank ";
pub(super) const FIGURE: &str = "gpuenv-figure ";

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
