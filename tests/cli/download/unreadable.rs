//! An unreadable file is never reported as missing. The tests use a symlink to itself, which even root cannot read.

use std::fs;
use std::os::unix::fs::symlink;

use super::clients::WHEEL_BUILD;
use super::conda::CONDA_BUILD;
use super::rig::toolkit;
use super::served;
use super::server::Reply;
use crate::support::site::sha256;
use crate::support::{Ran, Sandbox};

/// Makes `name` unreadable and returns its absolute path.
fn unreadable(sandbox: &Sandbox, name: &str) -> String {
    let path = sandbox.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(&path, &path).unwrap();
    path.display().to_string()
}

#[test]
fn an_unreadable_mirror_or_mirror_file_is_reported() {
    let (sandbox, _server) = served(|_, file| Reply::File(file));
    let (dir, file) = (unreadable(&sandbox, "closed"), unreadable(&sandbox, "usb/cuda.tar.gz"));
    sandbox.fetch_cuda("--mirror closed").exits(2).stderr_has(&dir).stderr_has("os error");
    sandbox.fetch_cuda("--mirror usb").exits(3).stderr_has(&file);
    let own = unreadable(&sandbox, "store/mirror");
    sandbox.fetch_cuda("--offline").exits(3).stderr_has(&own).stderr_has("os error");
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    sandbox.fetch("--cuda 12.4.1 --from pip").exits(3).stderr_has(&own).stderr_has("os error");
}

#[test]
fn an_unusable_cache_is_skipped_and_reported_only_if_no_other_source_has_the_file() {
    let entry = format!("files/{}", sha256(&toolkit("served")));
    for name in [&format!("{entry}/cuda.tar.gz"), &entry, "files", "partial"] {
        let (sandbox, _server) = served(|_, file| Reply::File(file));
        let path = unreadable(&sandbox, &format!("store/cache/{name}"));
        if name != "partial" {
            sandbox.fetch_cuda("--offline").exits(3).stderr_has("the cache cannot be read").stderr_has(&path);
        }
        sandbox.fetch_cuda("").exits(0);
        assert_eq!((sandbox.nvcc("default"), sandbox.names("store/tmp").len()), ("served".to_owned(), 0));
    }
}

#[test]
fn conda_runs_without_its_cache() {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", CONDA_BUILD);
    sandbox.tool("micromamba", "echo the client ran >&2; exit 1");
    unreadable(&sandbox, "store/cache/conda");
    Ran::of(&mut sandbox.isolated("lock", "--cuda 12.4.1 --from conda")).exits(3).stderr_has("the client ran");
}

#[test]
fn an_unreadable_ca_file_is_reported() {
    for (source, build, client) in [("pip", WHEEL_BUILD, "pip"), ("conda", CONDA_BUILD, "mamba")] {
        let sandbox = Sandbox::new();
        sandbox.recipe("cuda", "bin/nvcc", build);
        sandbox.tool(client, "echo '{\"ssl_verify\": true}'; echo CERTIFICATE_VERIFY_FAILED >&2; exit 1");
        let file = unreadable(&sandbox, "cas/site.pem");
        for (name, value) in [("SSL_CERT_FILE", "cas/site.pem"), ("SSL_CERT_DIR", "cas")] {
            let mut lock = sandbox.isolated("lock", &format!("--cuda 12.4.1 --from {source}"));
            Ran::of(lock.env(name, sandbox.path(value))).exits(3).stderr_has(&file);
        }
    }
}

#[test]
fn an_unreadable_root_or_output_file_is_reported_and_left_unchanged() {
    let sandbox = Sandbox::new();
    let path = unreadable(&sandbox, "closed");
    sandbox.run(&["snapshot", "--root", &path]).exits(2).stderr_has(&path).stderr_has("os error");
    sandbox.run(&["snapshot", "--output", &path]).exits(3).stderr_has(&path);
    assert!(sandbox.path("closed").is_symlink());
}
