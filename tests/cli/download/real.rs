//! Other releases of the clients, installed once and kept under `target/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::support::Ran;

/// A directory that `install` has filled; its last argument is the directory.
fn kept(name: &str, install: &mut Command) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _held = ONE_AT_A_TIME.lock();
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients").join(name);
    if !dir.join("whole").exists() {
        let _ = std::fs::remove_dir_all(&dir);
        Ran::of(install.arg(&dir)).exits(0);
        std::fs::write(dir.join("whole"), "").unwrap();
    }
    dir
}

/// From conda-forge.
pub fn program(name: &str, version: &str) -> PathBuf {
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--override-channels", "--channel=conda-forge", &format!("{name}={version}")]);
    kept(&format!("{name}-{version}"), create.arg("--prefix")).join("bin").join(name)
}

/// A script that runs this release of pip on Python 3.6, as RHEL 8 has it.
pub fn pip(version: &str) -> String {
    let mut install = Command::new("python3");
    install.args(["-m", "pip", "install", "--no-compile", &format!("pip=={version}"), "--target"]);
    let (dir, python) = (kept(&format!("pip-{version}"), &mut install), program("python", "3.6"));
    format!("PYTHONPATH='{}' exec '{}' -m pip \"$@\"", dir.display(), python.display())
}
