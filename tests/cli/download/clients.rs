//! pip and micromamba, missing or failing.

use std::fs;
use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use super::rig::{build, toolkit};
use super::server::{Reply, Server};
use crate::support::Sandbox;
use crate::support::site::sha256;

pub const WHEEL: &str = "tool_kit-12.4.1-py3-none-any.whl";
pub const WHEEL_BUILD: &str = "[[recipe.build]]\nname = 'site'\nfrom = 'pip'\nversions = ['12.4.1']\npackages = ['tool-kit=={version}']\ntake = ['kit']\n";

/// A CUDA wheel whose nvcc prints `wheel`. `more` can add files to it.
pub fn wheel(more: impl FnOnce(&mut zip::ZipWriter<Cursor<Vec<u8>>>)) -> Vec<u8> {
    let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
    wheel.start_file("kit/bin/nvcc", SimpleFileOptions::default().unix_permissions(0o755)).unwrap();
    wheel.write_all(b"#!/bin/sh\necho wheel\n").unwrap();
    more(&mut wheel);
    wheel.finish().unwrap().into_inner()
}

#[test]
fn a_missing_client_is_named_with_how_to_get_it() {
    let sandbox = Sandbox::new();
    sandbox.fetch("--cuda 13.0 --from pip").exits(2).stderr_has("needs pip").stderr_has("python3-pip");
    sandbox
        .fetch("--cuda 13.0 --from pip,conda")
        .exits(2)
        .stderr_has("pip or micromamba")
        .stderr_has("micromamba-installation");
    sandbox.tool("python3", "exit 1");
    sandbox.fetch("--cuda 13.0 --from pip").exits(3).stderr_has("pip cannot be found").stderr_has("python3-pip");
    sandbox.assert_nothing_installed();
}

#[test]
fn a_pip_that_cannot_reach_its_index_is_skipped() {
    let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::File(toolkit("served"))));
    let vendor =
        build("runfile", "12.4.1", "from = 'vendor'", &format!("{}/a.tgz", server.url), Some(&toolkit("served")));
    sandbox.recipe("cuda", "bin/nvcc", &(vendor + WHEEL_BUILD));
    sandbox.tool("pip", "echo 'WARNING: Retrying (Retry(total=0)) after connection broken' >&2; exit 1");
    sandbox.fetch("--cuda 12.4.1 --from pip").exits(3).stderr_has("pip cannot reach its index");
    sandbox.fetch("--cuda 12.4.1 --from pip,vendor").exits(0).stderr_has("planning again");
    assert_eq!(sandbox.nvcc("default"), "served");
}

#[test]
fn a_release_that_the_index_lacks_is_known_before_any_download() {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", &WHEEL_BUILD.replace("']\ntake", "', 'maths==1.2', 'whole==3.0']\ntake"));
    let asked = sandbox.path("asked");
    let lists = "echo 'Available versions: 12.4.1, 3.0.0, 1.3'";
    sandbox.tool("pip", &format!("echo $1 >> {}; {lists}", asked.display()));
    let refused = sandbox.fetch("--cuda 12.4.1 --from pip").exits(3).stderr_has("maths==1.2: pip's index lacks it");
    assert!(!refused.stderr.contains("whole=="), "{}", refused.stderr);
    assert!(!refused.stderr.contains("tool-kit"), "{}", refused.stderr);
    assert_eq!(fs::read_to_string(asked).unwrap(), "index\n".repeat(3));
}

#[test]
fn a_failed_pip_names_its_cause_and_its_log() {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    sandbox
        .tool("pip", "[ \"$1\" = index ] && exit; echo Collecting; echo 'ERROR: No matching distribution' >&2; exit 1");
    let failed = sandbox.fetch("--cuda 12.4.1 --from pip").exits(3).stderr_has("No matching distribution");
    let log = sandbox.path("store/logs").join(&sandbox.names("store/logs")[0]);
    failed.stderr_has(&log.display().to_string());
    assert!(fs::read_to_string(log).unwrap().contains("Collecting"));
    sandbox.assert_nothing_installed();
}

#[test]
fn a_directory_of_wheels_needs_no_pip_and_a_given_checksum_is_enforced() {
    let (sandbox, wheel) = (Sandbox::new(), wheel(|_| ()));
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    sandbox.write(&format!("wheels/{WHEEL}"), &wheel);
    let install = |hash| sandbox.fetch(&format!("--cuda 12.4.1 --from pip --mirror wheels --sha256 {WHEEL}={hash}"));
    install(sha256(b"other")).exits(3).stderr_has("wrong checksum");
    install(sha256(&wheel)).exits(0);
    assert_eq!(sandbox.nvcc("default"), "wheel");
}
