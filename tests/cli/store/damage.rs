//! Files of a package that are lost or changed, and copies on the host that are replaced.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::let_two_months_pass;
use crate::support::users::chmod;
use crate::support::{Ran, Sandbox, repository};

const STACK: [&str; 4] = ["--cuda", "12.2", "--nccl", "2.20"];

fn install(sandbox: &Sandbox, more: &[&str]) -> serde_json::Value {
    sandbox.install(&[&STACK, more].concat()).exits(0).json()
}

fn verify(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let mut failures = sandbox.run(&["verify", "gpu", "--env", name, "--json"]).ids("fail");
    failures.retain(|id| id == "use.stale");
    failures
}

#[test]
fn each_kind_of_damage_is_noticed_and_repaired_for_every_environment_that_shares_the_package() {
    type Damage = fn(&Path);
    let (empty, delete): (Damage, Damage) =
        (|file| fs::write(file, "").unwrap(), |file| fs::remove_file(file).unwrap());
    let overwrite: Damage = |file| {
        let before = fs::metadata(file).unwrap();
        fs::write(file, vec![0; before.len() as usize]).unwrap();
        fs::File::open(file).unwrap().set_modified(before.modified().unwrap()).unwrap();
    };
    let retarget: Damage = |link| fs::remove_file(link).and_then(|()| symlink("liba.a", link)).unwrap();
    let sandbox = Sandbox::with_stand_ins();
    install(&sandbox, &["--name", "other"]);
    install(&sandbox, &[]);
    for (file, damage, stops_run) in [
        ("nccl/lib/libnccl.so.2", empty, true),
        ("nccl/lib/libnccl.so.2", delete, true),
        ("nccl/lib/libnccl.so.2", overwrite, false),
        ("nccl/lib/libnccl.so", retarget, false),
        ("cuda/include/a.h", delete, false),
        ("cuda/include", |dir| fs::remove_dir_all(dir).unwrap(), false),
        ("cuda/bin/nvcc", |file| chmod(file, 0o644), false),
    ] {
        damage(&sandbox.path("store/envs/default").join(file));
        assert_eq!(sandbox.run(&["run", "--env", "default", "true"]).code, if stops_run { 125 } else { 0 }, "{file}");
        assert_eq!(verify(&sandbox, "default"), ["use.stale"], "{file}");
        assert_eq!(install(&sandbox, &["--dry-run"])["changed"], true, "{file}");
        let repair = install(&sandbox, &[]);
        assert_eq!((&repair["changed"], repair["repaired"][0].as_str()), (&true.into(), file.split('/').next()));
        assert_eq!(verify(&sandbox, "other"), [""; 0], "{file}");
        assert_eq!(install(&sandbox, &[])["changed"], false, "{file}");
    }
}

#[test]
fn changed_times_and_added_files_do_not_count_as_damage() {
    let sandbox = Sandbox::with_stand_ins();
    install(&sandbox, &[]);
    let_two_months_pass(&sandbox);
    sandbox.write("store/envs/default/cuda/include/cudnn.h", "mine");
    assert_eq!((&install(&sandbox, &[])["changed"], verify(&sandbox, "default")), (&false.into(), vec![]));
}

#[test]
fn a_package_that_has_lost_its_records_is_reinstalled() {
    let sandbox = Sandbox::with_stand_ins();
    install(&sandbox, &[]);
    for record in [".gpuenv-receipt.json", ".gpuenv-files.json"] {
        sandbox.write(&format!("store/envs/default/cuda/{record}"), "");
        assert_eq!(verify(&sandbox, "default"), ["use.stale"]);
        assert_eq!((&install(&sandbox, &[])["changed"], verify(&sandbox, "default")), (&true.into(), vec![]));
    }
}

#[test]
fn a_generation_that_has_lost_a_link_or_its_launcher_is_recreated() {
    let sandbox = Sandbox::with_stand_ins();
    install(&sandbox, &[]);
    for file in ["nccl", "launch"] {
        fs::remove_file(sandbox.path("store/envs/default").join(file)).unwrap();
        assert_eq!(verify(&sandbox, "default"), ["use.stale"]);
        assert_eq!(install(&sandbox, &["--dry-run"])["changed"], true);
        assert_eq!((&install(&sandbox, &[])["changed"], verify(&sandbox, "default")), (&true.into(), vec![]));
    }
}

#[test]
fn run_notices_a_missing_link_on_the_library_path() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.stand_in("cuda", "lib/libcudart.so.12", &["12.2.2"], "");
    install(&sandbox, &[]);
    fs::remove_file(sandbox.path("store/envs/default/cuda/lib64")).unwrap();
    sandbox.run(&["run", "true"]).exits(125).stderr_has("lib64/libcudart.so.12");
}

#[test]
fn fresh_reinstalls_a_package_without_a_file_list_unless_the_environment_already_has_it() {
    let sandbox = Sandbox::with_stand_ins();
    install(&sandbox, &[]);
    for record in ["generation.json", "nccl/.gpuenv-receipt.json", "cuda/.gpuenv-receipt.json"] {
        let path = sandbox.path("store/envs/default").join(record);
        fs::write(
            &path,
            fs::read_to_string(&path).unwrap().replace("\"has_file_list\": true", "\"has_file_list\": false"),
        )
        .unwrap();
    }
    let package = |name: &str| fs::canonicalize(sandbox.path(&format!("store/envs/{name}/nccl"))).unwrap();
    assert_eq!(install(&sandbox, &["--fresh"])["changed"], false);
    install(&sandbox, &["--name", "shared"]);
    install(&sandbox, &["--name", "fresh", "--fresh"]);
    assert_eq!(package("shared"), package("default"));
    assert_ne!(package("fresh"), package("default"));
}

#[test]
fn a_host_library_that_is_cut_short_stops_run_and_install() {
    let sandbox = Sandbox::new();
    crate::switch::toolkit(&sandbox.path("cuda"), 11, 3);
    let library = crate::support::tree::compile("int one;", &["-shared"]);
    let adopt = || {
        Ran::of(
            sandbox
                .command(&["install", "--cuda", "11.3", "--from", "host", "--no-verify", "--gcc", "10"])
                .env("CUDA_HOME", sandbox.path("cuda")),
        )
    };
    sandbox.write("cuda/lib64/libcudart.so.11.0", &library);
    adopt().exits(0);
    for length in [0, 500] {
        sandbox.write("cuda/lib64/libcudart.so.11.0", &library[..length]);
        sandbox.run(&["run", "true"]).exits(125).stderr_has("has a damaged file");
        adopt().exits(3).stderr_has("reinstall it on the host");
    }
}

#[test]
fn damage_to_a_file_that_embeds_its_prefix_reinstalls_the_package_and_its_dependents() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.stand_in("cuda", "bin/nvcc", &["12.2.2"], "steps = [['sh', '-c', 'echo {prefix} >{prefix}/home']]");
    sandbox.stand_in("nccl", "lib/libnccl.so.2", &["2.20.5"], "steps = [['ln', '-s', '{cuda.prefix}/home', 'linked']]");
    let recipe = fs::read_to_string(sandbox.path("site/recipes/nccl.toml")).unwrap();
    sandbox.write("site/recipes/nccl.toml", recipe.replace("[recipe]", "[recipe]\nneeds = ['cuda']"));
    install(&sandbox, &[]);
    sandbox.write("store/envs/default/cuda/home", "");
    assert_eq!(install(&sandbox, &[])["repaired"], serde_json::json!([]));
    let home = fs::canonicalize(sandbox.path("store/envs/default/cuda")).unwrap();
    let linked = fs::read_to_string(sandbox.path("store/envs/default/nccl/linked")).unwrap();
    assert_eq!(Path::new(linked.trim()), home);
}

#[test]
fn a_package_from_the_first_release_has_only_its_main_files_checked() {
    let sandbox = Sandbox::new();
    Ran::of(sandbox.program("cp").arg("-a").arg(repository("tests/samples/store-1")).arg("store")).exits(0);
    assert!(sandbox.run(&["verify", "gpu", "--env", "sample", "--json"]).ids("skip").contains(&"use.stale".to_owned()));
    sandbox.write("store/envs/sample/nccl/lib/libnccl.so.2", "");
    sandbox.run(&["run", "--env", "sample", "true"]).exits(125).stderr_has("has a damaged file");
}

#[test]
fn the_frozen_store_with_a_file_list_and_a_pin_is_still_read() {
    let sandbox = Sandbox::new();
    Ran::of(sandbox.program("cp").arg("-a").arg(repository("tests/samples/store-1-listed")).arg("store")).exits(0);
    sandbox.run(&["gc", "--older-than", "0s"]).exits(0);
    assert_eq!((sandbox.names("store/generations").len(), verify(&sandbox, "sample")), (3, vec![]));
    sandbox.write(
        "store/envs/sample/cuda/bin/nvcc",
        fs::read_to_string(sandbox.path("store/envs/sample/cuda/bin/nvcc")).unwrap().to_uppercase(),
    );
    assert_eq!(verify(&sandbox, "sample"), ["use.stale"]);
}

#[test]
fn run_refuses_a_host_toolkit_whose_version_changed_but_accepts_a_reinstall() {
    let sandbox = Sandbox::new();
    let toolkit = |minor| crate::switch::toolkit(&sandbox.path("cuda"), 11, minor);
    toolkit(3);
    Ran::of(sandbox.command(&["use", "--cuda", "11.3", "--force"]).env("CUDA_HOME", sandbox.path("cuda"))).exits(0);
    toolkit(3);
    assert_eq!(sandbox.nvcc("cuda-11.3"), "11.3");
    toolkit(8);
    sandbox.run(&["run", "nvcc"]).exits(125).stderr_has("CUDA 11.3 in").stderr_has("has become 11.8");
    sandbox.run(&["env", "cuda-11.3"]).exits(2).stderr_has("has become 11.8");
    assert_eq!(verify(&sandbox, "cuda-11.3"), ["use.stale"]);
}
