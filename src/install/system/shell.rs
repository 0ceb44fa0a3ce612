//! Runs a step's commands with no terminal, each one noted in the record and its output in the log.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use super::record::Journal;
use crate::host::Variables;
use crate::process::{self, Running, show_all};
use crate::stack::{ErrorCode, Result};

/// The caller's own `PATH` may lead to conda's compiler, or lack `sbin`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// needrestart would otherwise restart services after apt.
const SET: [(&str, &str); 5] = [
    ("PATH", PATH),
    ("HOME", "/root"),
    ("LC_ALL", "C"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("NEEDRESTART_MODE", "l"),
];
const PASSED_ON: [&str; 6] = ["http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir", "tmpdir"];

pub struct Shell<'a>(pub &'a Variables);

impl Shell<'_> {
    pub fn has(&self, words: &[String]) -> bool {
        words.first().is_some_and(|program| which::which_in(program, Some(PATH), "/").is_ok())
    }

    pub fn run(&self, words: &[String], journal: &mut Journal) -> Result<()> {
        let start = announce(words, journal)?;
        let running = Running::start_logged(&mut self.command(words), &journal.log);
        let end = running.map(|running| running.finish(Duration::MAX).end);
        conclude(words, end, start, journal)
    }

    /// Runs a command and returns its standard output.
    pub fn ask(&self, words: &[String], journal: &mut Journal) -> Result<String> {
        let start = announce(words, journal)?;
        let output = process::run(&mut self.command(words), Duration::MAX);
        let answer = output.as_ref().map(|output| output.stdout.clone()).unwrap_or_default();
        output.iter().try_for_each(|output| write!(&journal.log, "{}{}", output.stdout, output.stderr))?;
        conclude(words, output.map(|output| output.end), start, journal).map(|()| answer)
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(words.first().map_or("", String::as_str));
        let passed = self.0.iter().filter(|(name, _)| PASSED_ON.contains(&name.to_ascii_lowercase().as_str()));
        command.args(words.iter().skip(1)).env_clear().envs(passed).envs(SET).current_dir("/");
        command
    }
}

/// Logs the command, and returns the offset in the log at which its output will start.
fn announce(words: &[String], journal: &Journal) -> Result<u64> {
    tracing::debug!("running {}", show_all(words));
    writeln!(&journal.log, "$ {}", show_all(words))?;
    Ok(journal.log.metadata()?.len())
}

fn conclude(words: &[String], end: std::io::Result<process::End>, start: u64, journal: &mut Journal) -> Result<()> {
    let outcome = end.as_ref().map_or_else(|cause| format!("could not be started: {cause}"), ToString::to_string);
    let log = journal.log_path();
    process::hide_secrets_in_log(&log, start)?;
    journal.ran(words, &outcome)?;
    if end.is_ok_and(process::End::success) {
        return Ok(());
    }
    let message = format!("`{}` {outcome}{}", show_all(words), process::failure_excerpt(&log, start)?);
    let hint =
        format!("the log is {}; fix the cause and run the same command, which goes on from this step", log.display());
    Err(ErrorCode::CommandFailed.error(message).hint(hint))
}
