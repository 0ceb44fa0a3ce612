//! Real packages, installed once and kept under `target/` for every test that needs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use super::{GPUENV, Ran, Sandbox};

/// The stack of the README: CUDA from wheels, Open MPI from conda-forge.
pub const DEV: (&str, &str) = ("dev", "--cuda 13.0 --nccl 2.28 --nvshmem 3.4 --openmpi 4.1");
/// CUDA from conda-forge, with Open MPI 5.
pub const OLD: (&str, &str) = ("old", "--cuda 12.2 --nccl 2.18 --nvshmem 3.2 --openmpi 5.0");

pub fn store() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("real-store")
}

impl Sandbox {
    /// A gpuenv command on the shared store. The first call for an environment installs it.
    pub fn real(&self, (name, request): (&str, &str), args: &[&str]) -> Command {
        static INSTALLED: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let command = |args: &[&str]| {
            let mut command = self.program(GPUENV);
            command.env("GPUENV_HOME", store()).args(args);
            command
        };
        let mut installed = INSTALLED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if !installed.iter().any(|done| done == name) {
            Ran::of(command(&["install", "--fresh", "--no-verify", "--name", name]).args(request.split(' '))).exits(0);
            installed.push(name.to_owned());
        }
        command(args)
    }
}
