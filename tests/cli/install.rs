//! `gpuenv install` with stand-in packages. The tests of downloading are in `download`.

mod archives;
pub mod interrupted;
mod steps;
mod upgrade;

use std::fs;

use serde_json::json;

use crate::download::rig::toolkit;
use crate::download::server::{Reply, Server};
use crate::support::{Ran, Sandbox};

#[test]
fn installing_again_changes_nothing_and_a_dry_run_never_does() {
    let sandbox = Sandbox::with_stand_ins();
    assert_eq!(sandbox.install(&["--cuda", "12.2", "--dry-run"]).exits(0).json()["changed"], true);
    assert!(!sandbox.path("store").exists());
    assert_eq!(sandbox.install(&["--cuda", "12.2"]).exits(0).json()["changed"], true);
    let before = (sandbox.names("store/pkgs"), sandbox.names("store/generations"));
    fs::remove_file(sandbox.path("mirror/cuda-12.2.2.tar.gz")).unwrap();
    assert_eq!(sandbox.install(&["--cuda", "12.2"]).exits(0).json()["changed"], false);
    assert_eq!((sandbox.names("store/pkgs"), sandbox.names("store/generations")), before);
}

#[test]
fn a_component_that_is_no_longer_requested_is_dropped_and_reported() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2", "--nccl", "2.20"]).exits(0);
    let installed = sandbox.install(&["--cuda", "12.2"]).exits(0).json();
    assert_eq!((&installed["dropped"], &installed["stack"]), (&json!(["nccl"]), &json!({ "cuda": "12.2.2" })));
    assert!(!sandbox.path("store/envs/default/nccl").exists());
}

#[test]
fn earlier_picks_are_kept_until_upgrade() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.stand_in("cuda", "bin/nvcc", &["12.2.2"], "");
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    sandbox.stand_in("cuda", "bin/nvcc", &["12.2.2", "12.2.9"], "");
    assert_eq!(sandbox.install(&["--cuda", "12.2"]).exits(0).json()["changed"], false);
    sandbox.install(&["--cuda", "12.2", "--upgrade"]).exits(0);
    assert_eq!(sandbox.nvcc("default"), "12.2.9");
}

#[test]
fn a_second_environment_shares_packages_and_does_not_become_current() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2", "--nccl", "2.20", "--name", "one"]).exits(0);
    let packages = sandbox.names("store/pkgs");
    sandbox.install(&["--cuda", "12.2", "--nccl", "2.20", "--name", "two"]).exits(0);
    assert_eq!(sandbox.names("store/pkgs"), packages);
    sandbox.install(&["--cuda", "12.4", "--nccl", "2.20", "--name", "three"]).exits(0);
    let nccl = |name: &str| fs::canonicalize(sandbox.path(&format!("store/envs/{name}/nccl"))).unwrap();
    assert_eq!([nccl("two"), nccl("three")], [nccl("one"), nccl("one")]);
    assert_eq!(fs::read_link(sandbox.path("store/current")).unwrap().file_name().unwrap(), "one");
}

#[test]
fn a_store_path_with_spaces_works_or_is_refused_before_any_download() {
    let server = Server::start(|_| Reply::File(toolkit("served")));
    let (sandbox, url) = (Sandbox::new(), format!("{}/cuda.tar.gz", server.url));
    let install = |store: &str| {
        Ran::of(sandbox.fenced("install", "--cuda 12.4.1 --from vendor").env("GPUENV_HOME", sandbox.path(store)))
    };
    sandbox.cuda_at(&url, Some(&toolkit("served")), "");
    install("my store").exits(2).stderr_has("CUDA 12.4.1 from vendor does not work under a path with a space");
    sandbox.cuda_at(&url, Some(&toolkit("served")), "spaces = true");
    install("my$store").exits(2).stderr_has("a path with `$`");
    assert_eq!(server.downloads(), [0; 0]);
    install("my [st'ore] é").exits(0);
    let mut nvcc = sandbox.command(&["run", "nvcc"]);
    assert_eq!(Ran::of(nvcc.env("GPUENV_HOME", sandbox.path("my [st'ore] é"))).exits(0).stdout, "served\n");
}

#[test]
fn a_wrong_recipe_is_refused_with_its_file_and_cause() {
    for (keys, cause) in [
        ("steps = [['make', '{prefx}']]", "`{prefx}` is no placeholder"),
        ("steps = [['make', '{tag}']]\nvars.'12.4.0' = { tag = 'a' }", "`{tag}` has no value in vars.\"12.4.1\""),
        ("options = ['maths']", "math: cuBLAS"),
        ("links = { '../lib' = 'lib' }", "leads out of the package"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.cuda_at("http://127.0.0.1:9/a.tgz", None, keys);
        sandbox.fetch_cuda("").exits(2).stderr_has("site/recipes/cuda.toml:").stderr_has(cause);
    }
}
