//! Runs gpuenv as ordinary users, because root ignores file permissions.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{GPUENV, Ran, Sandbox};

const GROUP: u32 = 5000;

/// A member of the test group. Only root can switch users, so without root the command runs as the current user.
#[derive(Clone, Copy)]
pub struct User {
    id: u32,
    umask: &'static str,
}

pub const ALICE: User = User { id: 5001, umask: "002" };
pub const BOB: User = User { id: 5002, umask: "077" };

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Sandbox {
    /// Creates `store` as a directory that the test group shares.
    pub fn shared(self) -> Self {
        self.open();
        fs::create_dir(self.path("store")).unwrap();
        std::os::unix::fs::chown(self.path("store"), None, is_root().then_some(GROUP)).unwrap();
        chmod(self.path("store"), 0o2775);
        self
    }

    /// Lets other users in, and gives them a copy of gpuenv, since the build directory may be closed to them.
    fn open(&self) {
        if !self.path("gpuenv").exists() {
            chmod(self.path(""), 0o755);
            assert!(Command::new("cp").arg(GPUENV).arg(self.path("gpuenv")).status().unwrap().success());
        }
    }

    /// Runs gpuenv as that user, with these words as its arguments.
    pub fn run_as(&self, user: User, words: &str) -> Ran {
        Ran::of(&mut self.by(user, self.command(&[]).args(words.split(' '))))
    }

    /// A copy of the gpuenv command that runs as `user`.
    pub fn by(&self, user: User, gpuenv: &Command) -> Command {
        self.by_through(user, &[], gpuenv)
    }

    /// The same, started by a wrapper such as prlimit.
    pub fn by_through(&self, user: User, wrapper: &[&str], gpuenv: &Command) -> Command {
        self.open();
        let mut command = self.program("/bin/sh");
        command.args(["-c", "umask $0 && exec \"$@\"", user.umask]).args(wrapper);
        command.arg(self.path("gpuenv")).args(gpuenv.get_args());
        command.env("HOME", self.path("")).env("PATH", "/usr/bin:/bin");
        if is_root() {
            command.uid(user.id).gid(GROUP);
        }
        command
    }
}
