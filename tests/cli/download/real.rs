//! Other releases of the clients, installed once and kept under `target/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::support::Ran;

/// Returns a cached directory. If it is missing, `install` runs with the directory as its last argument.
fn cached(name: &str, install: &mut Command) -> PathBuf {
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

/// The path of this release of a program, installed from conda-forge.
pub fn program(name: &str, version: &str) -> PathBuf {
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--override-channels", "--channel=conda-forge", &format!("{name}={version}")]);
    cached(&format!("{name}-{version}"), create.arg("--prefix")).join("bin").join(name)
}

/// A script that runs this release of pip on Python 3.6, as RHEL 8 has it.
pub fn pip(version: &str) -> String {
    let mut install = Command::new("python3");
    install.args(["-m", "pip", "install", "--no-compile", &format!("pip=={version}"), "--target"]);
    let (dir, python) = (cached(&format!("pip-{version}"), &mut install), program("python", "3.6"));
    format!("PYTHONPATH='{}' exec '{}' -m pip \"$@\"", dir.display(), python.display())
}
