//! The inputs that every probe shares: the host's facts, the environment under test and the options.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Limits, Options};
use crate::host::software::Install;
use crate::host::{Facts, Variables};
use crate::matrix::Matrix;
use crate::stack::{Component, Finding, lookup};

pub struct Session<'a> {
    pub facts: &'a Facts,
    pub matrix: &'a Matrix,
    /// The variables of the environment under test.
    pub variables: &'a Variables,
    /// The name of the gpuenv environment under test, or `None` when the host is tested.
    pub environment: Option<&'a str>,
    /// The GPU architectures that the active environment was installed for. They are used when there is no GPU.
    pub environment_archs: &'a [u32],
    pub options: &'a Options,
    pub limits: Limits,
    /// Where compiled probes are kept.
    pub cache: Option<PathBuf>,
    /// Finds the known causes in a log, as `gpuenv explain` does.
    pub explain: &'a dyn Fn(&str) -> Vec<Finding>,
}

impl Session<'_> {
    /// A command that runs in the environment under test.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        command_with(self.variables, program)
    }

    /// The copy of a component that is under test. When a named environment is tested, the host's copies are ignored.
    pub(super) fn install(&self, component: Component) -> Option<&Install> {
        self.facts.software.active(component).filter(|install| install.in_store || self.environment.is_none())
    }

    pub(super) fn mpi(&self) -> Option<&Install> {
        self.install(Component::OPENMPI).or_else(|| self.install(Component::MPICH))
    }

    /// Says why a component is not available to test.
    pub(super) fn missing_reason(&self, component: Component) -> String {
        let title = match component {
            Component::CUDA => "CUDA toolkit",
            Component::OPENMPI | Component::MPICH => "MPI",
            _ => component.title(),
        };
        match (self.facts.unread_copy(component), self.environment) {
            (Some(problem), _) => format!("whether there is any {title} is not known: {problem}"),
            (None, Some(name)) => format!("the environment {name} has no {title}"),
            (None, None) => format!("{title} is not installed"),
        }
    }

    /// Says why an install cannot be built against. An unreadable file is reported in preference to `lack`.
    pub(super) fn incomplete_reason(&self, install: &Install, lack: &str) -> String {
        match self.facts.unread_copy(install.component).filter(|problem| problem.touches(&install.prefix)) {
            Some(problem) => format!("{} could not be read whole: {problem}", title_and_prefix(install)),
            None => format!("{} {lack}", title_and_prefix(install)),
        }
    }

    /// The directory in a variable such as `NCCL_HOME`, if that directory is a gpuenv package.
    pub(super) fn package(&self, variable: &str) -> Option<&str> {
        let prefix = self.variables.get(variable)?;
        may_be_file(&Path::new(prefix).join(crate::stack::RECEIPT)).then_some(prefix)
    }

    pub(super) fn on_path(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, self.variables.get("PATH"), "/").ok()
    }

    /// Finds a program on `PATH`, as a user would, or else in `install`.
    pub(super) fn tool(&self, program: &str, install: Option<&Install>) -> Option<PathBuf> {
        self.on_path(program).or_else(|| file_in(&install?.bin, program))
    }
}

/// A command with exactly these variables, except `GPUENV_LOG`. A child's output is parsed for causes and quoted as
/// evidence, so log lines in it could change a finding.
pub(super) fn command_with(variables: &Variables, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(variables).env_remove("GPUENV_LOG");
    command
}

pub(super) fn file_in(dirs: &[PathBuf], name: &str) -> Option<PathBuf> {
    dirs.iter().map(|dir| dir.join(name)).find(|path| may_be_file(path))
}

/// A path that cannot be inspected counts as a file, so that using it fails with the path and the real error.
pub(super) fn may_be_file(path: &Path) -> bool {
    lookup::is_file(path).unwrap_or(true)
}

/// Text such as `NCCL 2.28.3`.
pub(super) fn title(install: &Install) -> String {
    format!("{} {}", install.component.title(), install.version)
}

/// Text such as `NCCL 2.28.3 in /usr`.
pub(super) fn title_and_prefix(install: &Install) -> String {
    format!("{} in {}", title(install), install.prefix.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_get_every_variable_except_the_log_level() {
        let variables = [("GPUENV_LOG", "trace"), ("NCCL_DEBUG", "WARN")].map(|(a, b)| (a.to_owned(), b.to_owned()));
        let output = command_with(&variables.into(), "/usr/bin/env").output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "NCCL_DEBUG=WARN\n");
    }
}
