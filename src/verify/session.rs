//! All that a probe may know.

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
    /// The environment under test.
    pub variables: &'a Variables,
    /// Its name, where a gpuenv environment is tested instead of the host.
    pub environment: Option<&'a str>,
    /// The GPU architectures that the active environment was installed for, which serve where there is no GPU.
    pub environment_archs: &'a [u32],
    pub options: &'a Options,
    pub limits: Limits,
    /// Where compiled probes are kept.
    pub cache: Option<PathBuf>,
    /// Reads the causes out of a log.
    pub explain: &'a dyn Fn(&str) -> Vec<Finding>,
}

impl Session<'_> {
    /// A command that runs in the environment under test.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables);
        command
    }

    /// The copy under test. What the host has beside a named environment is no part of it.
    pub(super) fn install(&self, component: Component) -> Option<&Install> {
        self.facts.software.active(component).filter(|install| install.in_store || self.environment.is_none())
    }

    pub(super) fn mpi(&self) -> Option<&Install> {
        self.install(Component::OPENMPI).or_else(|| self.install(Component::MPICH))
    }

    /// Why there is nothing to test.
    pub(super) fn lacks(&self, component: Component) -> String {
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

    /// Why a copy cannot be built with: it has this `lack`, unless a part of it could not be read.
    pub(super) fn incomplete(&self, install: &Install, lack: &str) -> String {
        match self.facts.unread_copy(install.component).filter(|problem| problem.touches(&install.prefix)) {
            Some(problem) => format!("{} could not be read whole: {problem}", placed(install)),
            None => format!("{} {lack}", placed(install)),
        }
    }

    /// The package that a gpuenv environment's variable, such as `NCCL_HOME`, names.
    pub(super) fn package(&self, variable: &str) -> Option<&str> {
        let prefix = self.variables.get(variable)?;
        may_be_file(&Path::new(prefix).join(crate::stack::RECEIPT)).then_some(prefix)
    }

    pub(super) fn on_path(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, self.variables.get("PATH"), "/").ok()
    }

    /// The program that a user would get by its name, or else the one that `install` brings.
    pub(super) fn tool(&self, program: &str, install: Option<&Install>) -> Option<PathBuf> {
        self.on_path(program).or_else(|| file_in(&install?.bin, program))
    }
}

pub(super) fn file_in(dirs: &[PathBuf], name: &str) -> Option<PathBuf> {
    dirs.iter().map(|dir| dir.join(name)).find(|path| may_be_file(path))
}

/// A path that cannot be looked at is taken as it is, so that its use fails with its name and the cause.
pub(super) fn may_be_file(path: &Path) -> bool {
    lookup::is_file(path).unwrap_or(true)
}

/// `NCCL 2.28.3`.
pub(super) fn title(install: &Install) -> String {
    format!("{} {}", install.component.title(), install.version)
}

/// `NCCL 2.28.3 in /usr`.
pub(super) fn placed(install: &Install) -> String {
    format!("{} in {}", title(install), install.prefix.display())
}
