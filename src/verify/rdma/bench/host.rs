//! Runs perftest on this host, or on another host through ssh.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::Test;
use crate::host::{Facts, Variables};
use crate::process::{self, End, Output, quote, quote_all};
use crate::stack::{ErrorCode, Result};
use crate::verify::session::command_with;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
const SSH_FAILED: End = End::Exited(255);
const NOT_FOUND: End = End::Exited(127);

#[derive(Clone, Copy)]
pub(super) struct PerftestHost<'a> {
    pub variables: &'a Variables,
    /// The perftest program on this host.
    pub program: &'a Path,
    /// ssh's destination; `None` for this host.
    pub ssh: Option<&'a str>,
}

pub(super) fn find_program(test: &Test, facts: &Facts, variables: &Variables) -> Result<PathBuf> {
    let name = test.program();
    which::which_in(&name, variables.get("PATH"), ".").map_err(|_| {
        if let Some(problem) = facts.unread_copy(crate::stack::Component::PERFTEST) {
            return problem.error(&format!("whether {name} is on PATH is not known"));
        }
        let install = facts.node.os.install_command("perftest", "perftest");
        ErrorCode::NoPerftest.error(format!("{name} is not on PATH")).hint(format!("{install}, on both hosts"))
    })
}

impl PerftestHost<'_> {
    pub fn name(&self) -> &str {
        self.ssh.unwrap_or("this host")
    }

    pub fn perftest(&self, arguments: &[String]) -> Command {
        self.command(self.program, arguments)
    }

    /// The command as a user would type it, without ssh's options.
    pub fn spell(&self, arguments: &[String]) -> String {
        let name = self.program.file_name().unwrap_or_default().to_string_lossy();
        let ssh = self.ssh.into_iter().flat_map(|host| ["ssh", host]);
        quote_all(ssh.chain([&*name]).chain(arguments.iter().map(String::as_str)))
    }

    /// On a remote host, the program is looked up on `PATH` first, and then in the directory that holds it here.
    fn command(&self, program: &Path, arguments: &[String]) -> Command {
        let mut command = command_with(self.variables, if self.ssh.is_some() { Path::new("ssh") } else { program });
        let Some(host) = self.ssh else {
            command.args(arguments);
            return command;
        };
        let text = |invocation: Option<&std::ffi::OsStr>| quote(&invocation.unwrap_or_default().to_string_lossy());
        let (dir, name) = (text(program.parent().map(Path::as_os_str)), text(program.file_name()));
        let script = format!("PATH=$PATH:{dir}; exec {name} {}", quote_all(arguments));
        // `-tt` allocates a terminal, so that the remote program ends when the connection closes.
        command.args(["-tt", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "LogLevel=ERROR", host]);
        command.arg(quote_all(["sh", "-c", &script]));
        command
    }

    fn ask(&self, program: &Path, argument: &str) -> Result<Output> {
        let output = process::run(&mut self.command(program, &[argument.to_owned()]), QUERY_TIMEOUT)?;
        match self.ssh {
            Some(host) if output.end == SSH_FAILED || matches!(output.end, End::TimedOut(_)) => {
                let why = output.stderr.trim().lines().next_back().map_or(output.end.to_string(), str::to_owned);
                Err(ErrorCode::Ssh.error(format!("ssh to {host} failed: {why}")).hint(format!(
                    "`ssh {} true` must work with no prompt; or start `gpuenv rdma bench --server` there and leave out --ssh",
                    quote(host)
                )))
            }
            _ => Ok(output),
        }
    }

    /// The version that perftest prints, which differs from its package's version.
    pub fn version(&self) -> Result<Option<String>> {
        let output = self.ask(self.program, "--version")?;
        if output.end == NOT_FOUND && self.ssh.is_some() {
            let name = self.program.file_name().unwrap_or_default().display();
            let error = ErrorCode::NoPerftest.error(format!("{name} is not on the PATH of {}", self.name()));
            return Err(error.hint("install the package perftest there, in the same version as here"));
        }
        Ok(output.stdout.lines().find_map(|line| Some(line.trim().strip_prefix("Version:")?.trim().to_owned())))
    }

    /// Runs `gpuenv snapshot` on the host. Returns `None` if gpuenv is not installed there.
    pub fn facts(&self) -> Result<Option<Facts>> {
        let output = self.ask(&std::env::current_exe()?, "snapshot")?;
        // A login script may print text before the JSON.
        let starts = output.stdout.match_indices('{').take(8).filter_map(|(at, _)| output.stdout.get(at..));
        Ok(starts.filter_map(|json| serde_json::Deserializer::from_str(json).into_iter().next()?.ok()).next())
    }

    pub fn help(&self) -> Result<String> {
        Ok(self.ask(self.program, "--help")?.stdout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_far_shell_gets_each_argument_as_it_is() {
        let host =
            PerftestHost { variables: &Variables::new(), program: Path::new("/no where/printf"), ssh: Some("node2") };
        let ssh = host.perftest(&["%s|", "a b", "$HOME;'"].map(str::to_owned));
        let mut shell = Command::new("sh");
        let output = process::run(shell.arg("-c").arg(ssh.get_args().last().unwrap()), QUERY_TIMEOUT).unwrap();
        assert_eq!(output.stdout, "a b|$HOME;'|");
    }
}
