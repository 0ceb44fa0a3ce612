//! Source tarballs from Debian's archive, fetched with apt and kept under `target/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use toml::{Table, Value};

use super::{offer_only, text};
use crate::support::{Ran, Sandbox, repository};

pub fn mirror() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian")
}

/// Makes an entry of `debian.toml` the only build of its component, and returns the flags that request it.
pub fn offer(sandbox: &Sandbox, name: &str) -> String {
    let all: Table = fs::read_to_string(repository("tests/cli/builds/debian.toml")).unwrap().parse().unwrap();
    let entry = all[name].as_table().unwrap();
    let (component, version) = (text(entry, "component"), text(entry, "version"));
    fetch(text(entry, "package"), text(entry, "file"));
    offer_only(sandbox, (component, text(entry, "build"), version), |build| {
        let (url, sha256) = (format!("http://127.0.0.1:9/{}", text(entry, "file")), text(entry, "sha256"));
        let download: Table = format!("url = '{url}'\nsha256.'{version}' = '{sha256}'").parse().unwrap();
        build["download"] = vec![download].into();
        let first = entry.get("first").and_then(Value::as_array).cloned().unwrap_or_default();
        build["steps"].as_array_mut().unwrap().splice(0..0, first);
    });
    format!("--{component} {version} --from {component}=source")
}

/// Downloads with a private copy of apt's package lists, so that the machine's lists stay unchanged.
fn fetch(package: &str, file: &str) {
    static LISTS: Mutex<Option<PathBuf>> = Mutex::new(None);
    let mut lists = LISTS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !mirror().join(file).exists() {
        let dir = lists.get_or_insert_with(update_lists);
        Ran::of(apt(dir).args(["source", "--download-only", "--tar-only", "--only-source", package])).exits(0);
    }
}

fn update_lists() -> PathBuf {
    let dir = mirror().join("apt");
    for area in ["lists/partial", "cache/archives/partial", "empty"] {
        fs::create_dir_all(dir.join(area)).unwrap();
    }
    let own = fs::read_to_string("/etc/apt/sources.list.d/debian.sources").expect("this needs Debian's apt sources");
    let archive = own.lines().find_map(|line| line.strip_prefix("URIs:")?.split_whitespace().next()).unwrap();
    let key = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]";
    let suites =
        ["bookworm main", "trixie main", "sid contrib"].map(|suite| format!("deb-src {key} {archive} {suite}\n"));
    fs::write(dir.join("sources.list"), suites.concat()).unwrap();
    Ran::of(apt(&dir).arg("update")).exits(0);
    dir
}

fn apt(dir: &Path) -> Command {
    let mut apt = Command::new("apt-get");
    for (option, place) in [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "empty"),
        ("State::Lists", "lists"),
        ("Cache", "cache"),
    ] {
        apt.arg(format!("-oDir::{option}={}", dir.join(place).display()));
    }
    apt.arg("-oAPT::Sandbox::User=root").current_dir(mirror());
    apt
}
