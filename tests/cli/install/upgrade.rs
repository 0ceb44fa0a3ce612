//! An install over an environment that exists.

use crate::download::clients::{WHEEL, WHEEL_BUILD, wheel};
use crate::support::{Ran, Sandbox};

/// Installs with verification. The stand-in nvcc builds nothing, so the compile probe fails.
fn install_and_verify(sandbox: &Sandbox, words: &str) -> Ran {
    let request = format!("install --offline --mirror mirror --from vendor --driver 580 --gcc 11 --json {words}");
    sandbox.run(&request.split(' ').collect::<Vec<_>>())
}

fn with_old_environment() -> Sandbox {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2", "--nccl"]).exits(0);
    sandbox
}

#[test]
fn a_stack_that_fails_its_verification_replaces_nothing_unless_that_is_forced() {
    let sandbox = with_old_environment();
    let generations = sandbox.names("store/generations");
    let refused = install_and_verify(&sandbox, "--cuda 12.4").exits(1).stdout_has("install.rejected").json();
    assert_eq!([&refused["rejected"], &refused["changed"]], [true, false]);
    assert_eq!(refused["dropped"], serde_json::json!([]));
    assert_eq!((sandbox.nvcc("default"), sandbox.names("store/generations")), ("12.2.2".to_owned(), generations));

    assert_eq!(install_and_verify(&sandbox, "--cuda 12.4 --force").exits(1).json()["changed"], true);
    assert_eq!(sandbox.nvcc("default"), "12.4.1");
    sandbox.run(&["rollback", "--force"]).exits(0);
    assert_eq!(sandbox.nvcc("default"), "12.2.2");
}

#[test]
fn a_stack_that_fails_verification_is_installed_if_no_working_stack_exists() {
    let sandbox = with_old_environment();
    sandbox.write("store/envs/default/cuda/bin/nvcc", "");
    for name in ["default", "new"] {
        install_and_verify(&sandbox, &format!("--cuda 12.4 --name {name}")).exits(1);
        assert_eq!(sandbox.nvcc(name), "12.4.1");
    }
}

#[test]
fn the_flags_of_verify_decide_whether_an_upgrade_goes_ahead() {
    let sandbox = with_old_environment();
    // The environment has no MPI, so that probe is skipped.
    for flags in ["--probes mpi --require gpus=99", "--probes mpi --strict"] {
        install_and_verify(&sandbox, &format!("--cuda 12.4 {flags}")).exits(1).stdout_has("install.rejected");
    }
    install_and_verify(&sandbox, "--cuda 12.4 --no-verify --require gpu").exits(2);
    assert_eq!(sandbox.nvcc("default"), "12.2.2");
    install_and_verify(&sandbox, "--cuda 12.4 --probes compile --ignore verify.compile").exits(0);
    assert_eq!(sandbox.nvcc("default"), "12.4.1");
}

#[test]
fn a_dry_run_of_an_upgrade_skips_releases_that_cannot_be_fetched() {
    let sandbox = Sandbox::with_stand_ins();
    let changes = |flags: &[&str]| {
        sandbox.install(&[&["--cuda", "12", "--upgrade"], flags].concat()).exits(0).json()["changed"].clone()
    };
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    assert_eq!(
        [changes(&["--dry-run"]), changes(&[]), changes(&["--dry-run"]), changes(&[])],
        [true, true, false, false]
    );
    assert_eq!(sandbox.nvcc("default"), "12.4.1");
}

#[test]
fn a_dry_run_of_an_upgrade_predicts_the_real_run() {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    let file = sandbox.write(WHEEL, wheel(|_| ()));
    sandbox.tool(
        "pip",
        &format!("[ $1 = index ] && exit; until [ $1 = --dest ]; do shift; done; cp {} $2", file.display()),
    );
    let changes = |flags: &str| {
        sandbox.fetch(&format!("--cuda 12.4.1 --from pip --upgrade --json {flags}")).exits(0).json()["changed"].clone()
    };
    assert_eq!([changes("--dry-run"), changes(""), changes("--dry-run"), changes("")], [true, true, false, false]);
}
