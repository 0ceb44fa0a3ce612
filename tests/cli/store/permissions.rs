//! File permissions in the store: an unreadable file is never treated as missing, and a group can share a store.

use std::fs;
use std::path::PathBuf;

use super::{let_two_months_pass, packages};
use crate::support::users::{ALICE, BOB, User, chmod};
use crate::support::{Ran, Sandbox};

fn install(sandbox: &Sandbox, user: User, name: &str, cuda: &str) -> Ran {
    Ran::of(&mut sandbox.by(user, &sandbox.offline("install", &["--name", name, "--cuda", cuda])))
}

/// Each directory and record on the way from the store to the environment's nvcc.
fn paths_leading_to_nvcc(sandbox: &Sandbox) -> Vec<PathBuf> {
    let real = |path: &str| fs::canonicalize(sandbox.path(&format!("store/{path}"))).unwrap();
    let paths = ["", "store.json", "envs", "generations", "envs/dev", "envs/dev/generation.json", "pkgs"];
    paths.into_iter().chain(["envs/dev/cuda", "envs/dev/cuda/bin"]).map(real).collect()
}

#[test]
fn an_unreadable_path_is_reported_and_not_treated_as_missing() {
    let sandbox = Sandbox::with_stand_ins().shared();
    install(&sandbox, ALICE, "dev", "12.2").exits(0);
    let_two_months_pass(&sandbox);
    for path in paths_leading_to_nvcc(&sandbox) {
        let mode = fs::metadata(&path).unwrap().permissions();
        chmod(&path, 0);
        let commands = ["run --env dev true", "run true", "env dev", "verify gpu --env dev", "use dev --force", "list"];
        let answers = commands.map(|words| (words, sandbox.run_as(ALICE, words)));
        sandbox.run_as(ALICE, "gc --older-than 0s");
        fs::set_permissions(&path, mode).unwrap();
        for (words, ran) in answers {
            // Exit codes 0 and 1 come with a report on stdout, and higher codes with an error on stderr.
            let text = if ran.code <= 1 { ran.stdout } else { ran.stderr };
            assert!(text.contains("Permission denied"), "{words} without {path:?}: {text}");
            assert!(text.contains("/store"), "{words} without {path:?}: {text}");
            assert!(ran.code != 0 || words == "list", "{words} without {path:?}: {text}");
        }
        assert_eq!(sandbox.run_as(ALICE, "run --env dev nvcc").exits(0).stdout, "12.2.2\n", "{path:?}");
    }
}

#[test]
fn a_path_that_cannot_be_written_is_named() {
    let sandbox = Sandbox::with_stand_ins().shared();
    install(&sandbox, ALICE, "dev", "12.2").exits(0);
    install(&sandbox, ALICE, "dev", "13.0").exits(0);
    for area in ["pkgs", "tmp", "generations", "envs"] {
        chmod(sandbox.path("store").join(area), 0o555);
        let (unchanged, upgrade) = (install(&sandbox, ALICE, "dev", "13.0"), install(&sandbox, ALICE, "dev", "12.4"));
        chmod(sandbox.path("store").join(area), 0o2775);
        unchanged.exits(0);
        upgrade.exits(3).stdout_has(&format!("store/{area}/")).stdout_has("Permission denied");
    }
}

#[test]
#[ignore = "needs root, to start another user in a closed directory"]
fn an_unreadable_parent_directory_gives_a_warning_and_a_manifest_below_it_an_error() {
    let sandbox = Sandbox::with_stand_ins().shared();
    install(&sandbox, ALICE, "dev", "12.2").exits(0);
    fs::create_dir_all(sandbox.path("home/work")).unwrap();
    chmod(sandbox.path("home"), 0o700);
    let run = || {
        let mut command = sandbox.program("setpriv");
        command.args(["--reuid=5001", "--regid=5000", "--clear-groups"]).arg(sandbox.path("gpuenv"));
        Ran::of(command.args(["run", "nvcc"]).current_dir(sandbox.path("home/work")))
    };
    run().exits(0).stderr_has("cannot tell whether there is a gpuenv.toml").stdout_has("12.2.2");
    sandbox.write("home/work/gpuenv.toml", "cuda = '12.4'");
    run().exits(125).stderr_has("home/work/gpuenv.toml").stderr_has("Permission denied");
}

#[test]
fn gc_skips_a_package_that_it_may_not_delete_and_leaves_it_intact() {
    let sandbox = Sandbox::with_stand_ins().shared();
    install(&sandbox, ALICE, "a", "12.2").exits(0);
    install(&sandbox, ALICE, "b", "12.4").exits(0);
    let locked = fs::canonicalize(sandbox.path("store/envs/a/cuda")).unwrap();
    chmod(locked.join("bin"), 0o555);
    ["remove a", "remove b"].iter().for_each(|words| drop(sandbox.run_as(ALICE, words).exits(0)));
    let left = sandbox.run_as(ALICE, "gc --older-than 0s --json").exits(0).json()["left"].clone();
    chmod(locked.join("bin"), 0o755);
    assert_eq!((left[0]["path"].as_str(), left.get(1)), (locked.to_str(), None));
    assert_eq!(packages(&sandbox), ["cuda-12.2.2"]);
    assert!(locked.join("bin/nvcc").exists());
}

#[test]
#[ignore = "needs root, to play two users"]
fn two_users_with_different_umasks_share_a_store() {
    let sandbox = Sandbox::with_stand_ins().shared();
    // Bob makes the store's directories, and a package that only he can read.
    install(&sandbox, BOB, "bob", "12.2").exits(0);
    install(&sandbox, ALICE, "alice", "12.2").exits(0).stderr_has("Permission denied");
    for user in [(BOB, "bob"), (ALICE, "alice")] {
        assert_eq!(install(&sandbox, user.0, user.1, "12.2").exits(0).json()["changed"], false);
    }
    install(&sandbox, ALICE, "shared", "12.4").exits(0);
    install(&sandbox, BOB, "reuser", "12.4").exits(0);
    install(&sandbox, BOB, "old", "13.0").exits(0);
    ["remove alice", "remove shared", "remove old"]
        .iter()
        .for_each(|words| drop(sandbox.run_as(ALICE, words).exits(0)));
    let_two_months_pass(&sandbox);
    sandbox.run_as(ALICE, "gc").exits(0).stdout_has("Left ");
    assert_eq!(packages(&sandbox), ["cuda-12.4.1", "cuda-13.0.2"]);
    sandbox.run_as(BOB, "gc").exits(0);
    assert_eq!(packages(&sandbox), ["cuda-12.4.1"]);
    assert_eq!(sandbox.run_as(BOB, "run --env reuser nvcc").exits(0).stdout, "12.4.1\n");
    assert_eq!(sandbox.run_as(BOB, "run --env bob nvcc").exits(0).stdout, "12.2.2\n");
}
