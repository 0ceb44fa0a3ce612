//! Kills the ranks that outlive their launcher. Launchers give ranks their own process groups, so killing the
//! launcher's group can leave them running.

use std::fs;
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process};

pub const VARIABLE: &str = "GPUENV_PROBE_JOB";

/// Marks one job's processes with an environment variable. Dropping it kills those still running on this node.
pub struct JobReaper {
    pub mark: String,
}

impl JobReaper {
    pub fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { mark: format!("{}-{}", std::process::id(), now.as_nanos()) }
    }
}

impl Drop for JobReaper {
    fn drop(&mut self) {
        let entry = format!("{VARIABLE}={}", self.mark);
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = process.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else {
                continue;
            };
            let environment = fs::read(process.path().join("environ")).unwrap_or_default();
            if environment.split(|byte| *byte == 0).any(|variable| variable == entry.as_bytes()) {
                // This fails only if the process has just exited.
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
}
