//! Runs the binary with a home, a store and a configuration of its own.

mod fixes;
pub mod real;
pub mod site;
mod snapshot;
pub mod tree;
pub mod users;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const GPUENV: &str = env!("CARGO_BIN_EXE_gpuenv");

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A temporary directory that is deleted when the test ends.
pub struct Sandbox(TempDir);

impl Sandbox {
    /// The directory is in `/tmp` whatever `TMPDIR` says, because the length of its path decides where output wraps.
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("box").rand_bytes(6).tempdir_in("/tmp").unwrap())
    }

    /// The sandbox is the working directory; `store` is the store and `config/gpuenv` the user's configuration.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A command for any program, with variables that keep every gpuenv it starts inside the sandbox.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command.env("GPUENV_HOME", self.path("store"));
        command.env("GPUENV_SITE", self.path("site"));
        command.env("XDG_CONFIG_HOME", self.path("config"));
        command.env_remove("GPUENV_LOG").env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(GPUENV);
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }
}

/// The result of a finished command. Its assertions return `self`, so that they can be chained.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "stdout lacks `{text}`:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks `{text}`:\n{}\nstdout:\n{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    /// The ids of the report's findings that have this status.
    #[track_caller]
    pub fn ids(&self, status: &str) -> Vec<String> {
        let report = self.json();
        let findings = report["findings"].as_array().unwrap_or_else(|| panic!("no findings in {report}")).iter();
        findings
            .filter(|finding| finding["status"] == status)
            .map(|finding| finding["id"].as_str().unwrap().to_owned())
            .collect()
    }
}
