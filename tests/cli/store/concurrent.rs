//! Commands that run concurrently or are killed must leave every environment working.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::let_two_months_pass;
use crate::install::interrupted::wait_until;
use crate::support::users::{ALICE, BOB, User};
use crate::support::{Ran, Sandbox};

#[test]
fn gc_keeps_everything_that_a_running_install_uses_however_old() {
    let sandbox = Sandbox::with_stand_ins();
    let (held, go) = (sandbox.path("held"), sandbox.path("go"));
    let wait = format!("touch {}; until [ -e {} ]; do sleep 0.01; done", held.display(), go.display());
    sandbox.stand_in("nccl", "lib/libnccl.so.2", &["2.27.7"], &format!("steps = [['sh', '-c', '{wait}']]"));
    sandbox.install(&["--cuda", "12.2", "--name", "old"]).exits(0);
    sandbox.run(&["remove", "old"]).exits(0);
    std::thread::scope(|scope| {
        let install = scope.spawn(|| sandbox.install(&["--cuda", "12.2", "--nccl", "--name", "new"]));
        wait_until(|| held.exists() || install.is_finished());
        let_two_months_pass(&sandbox);
        let collected = sandbox.run(&["gc", "--older-than", "0s"]);
        fs::write(&go, "").unwrap();
        collected.exits(0);
        install.join().unwrap().exits(0);
    });
    assert_eq!((sandbox.nvcc("new"), sandbox.names("store/tmp")), ("12.2.2".to_owned(), vec![]));
    assert_eq!(sandbox.install(&["--cuda", "12.2", "--nccl", "--name", "new"]).exits(0).json()["changed"], false);
}

/// One command at random, and the exit codes that it may end with. Each user has two environments.
fn any_command(sandbox: &Sandbox, owner: usize, rng: &mut Rng) -> (Command, &'static [i32]) {
    let name = format!("u{owner}-{}", rng.usize(..2));
    let cuda = ["12.2", "12.4"][rng.usize(..2)];
    let nccl = ["2.20", "2.27"][rng.usize(..2)];
    // Exit code 2 means that the environment does not exist or has no earlier state.
    match rng.usize(..12) {
        0..4 => (sandbox.offline("install", &["--name", &name, "--cuda", cuda, "--nccl", nccl]), &[0]),
        4 => (sandbox.command(&["use", &name, "--force"]), &[0, 2]),
        5 => (sandbox.command(&["rollback", &name, "--force"]), &[0, 2]),
        6..8 => (sandbox.command(&["remove", &name]), &[0, 2]),
        8 => (sandbox.command(&["gc"]), &[0]),
        _ => (sandbox.command(&["gc", "--older-than", "0s"]), &[0]),
    }
}

/// Runs a few commands in turn, and kills about a third of them part of the way through.
fn work(sandbox: &Sandbox, (owner, user): (usize, User), mut rng: Rng, usual: Duration) {
    for _ in 0..4 {
        let (gpuenv, codes) = any_command(sandbox, owner, &mut rng);
        let mut child = sandbox.by(user, &gpuenv).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if rng.usize(..3) == 0 {
            std::thread::sleep(usual.mul_f64(rng.f64() * 2.0));
            child.kill().unwrap();
        }
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.code().is_none_or(|code| codes.contains(&code)), "{gpuenv:?}: {text}");
    }
}

/// The seed fixes the commands and their order in each process. `GPUENV_TEST_SEED` tries another.
fn assert_store_survives(users: [User; 2], rounds: usize) {
    let sandbox = Sandbox::with_stand_ins().shared();
    let mut rng = Rng::with_seed(std::env::var("GPUENV_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let run = |owner: usize, words: &[&str]| Ran::of(&mut sandbox.by(users[owner], &sandbox.command(words))).exits(0);
    let start = Instant::now();
    Ran::of(&mut sandbox.by(users[0], &sandbox.offline("install", &["--name", "u0-0", "--cuda", "12", "--nccl"])))
        .exits(0);
    let (usual, mut checked) = (start.elapsed(), 0);
    for round in 0..rounds {
        std::thread::scope(|scope| {
            for owner in [0, 0, 1, 1] {
                let (sandbox, rng) = (&sandbox, rng.fork());
                scope.spawn(move || work(sandbox, (owner, users[owner]), rng, usual));
            }
        });
        for name in sandbox.names("store/envs").iter().filter(|name| !name.starts_with('.')) {
            let script = "nvcc && $NCCL_HOME/lib/libnccl.so.2 && ls $NCCL_HOME/include/a.h";
            run(usize::from(name.starts_with("u1")), &["run", "--env", name, "--", "sh", "-c", script]);
            checked += 1;
        }
        if round % 2 == 0 {
            let_two_months_pass(&sandbox);
        }
    }
    assert!(checked >= rounds / 2, "only {checked} environments were ever checked");

    // `gc` removes everything that the killed commands left behind.
    for name in sandbox.names("store/envs").iter().filter(|name| !name.starts_with('.')) {
        run(0, &["remove", name]);
    }
    [0, 1, 0].into_iter().for_each(|owner| drop(run(owner, &["gc", "--older-than", "0s"])));
    for area in ["envs", "generations", "pkgs", "retired", "tmp"] {
        assert_eq!(sandbox.names(&format!("store/{area}")), [""; 0], "{area}");
    }
}

#[test]
fn random_commands_and_kills_in_four_processes_leave_every_environment_running() {
    assert_store_survives([ALICE, ALICE], 6);
}

#[test]
#[ignore = "needs root, to play two users"]
fn random_commands_and_kills_by_two_users_leave_every_environment_running() {
    assert_store_survives([ALICE, BOB], 20);
}
