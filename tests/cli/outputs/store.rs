//! The commands that fill, show and empty the store, with stand-in packages.

use super::workstation;
use crate::support::tree::Tree;
use crate::support::{Ran, Sandbox};

const FOR_NODE: &str = "--root root --from vendor --offline --mirror mirror";

/// Sizes on disk depend on the file system. The padding after a size in a table goes with it.
const SIZES: &[(&str, &str)] = &[
    (r"[1-9][\d.]* [kM]?B {2,}", "[SIZE]    "),
    (r"[1-9][\d.]* [kM]?B", "[SIZE]"),
    ("Size +", "Size      "),
    (r#""bytes": \d+"#, r#""bytes": [SIZE]"#),
];

/// `use` and `rollback` check the stack against the machine that runs the test, so those findings are left out.
const MACHINE_FINDINGS: &[(&str, &str)] =
    &[(r"(?m)^\[[A-Z]+\] .*\((cuda|driver|nccl|os|stack)\..*\n( {7}.*\n)*", ""), ("\n+-----", "\n-----")];

/// The workstation, in a sandbox that has the stand-in recipes.
fn node() -> Sandbox {
    let Tree { sandbox } = workstation();
    sandbox.add_stand_ins();
    sandbox
}

/// Runs gpuenv with none of this machine's variables, so that its PATH and its CUDA do not show in the output.
fn gpuenv(sandbox: &Sandbox, arguments: &str) -> Ran {
    let mut command = sandbox.command(&[]);
    command.env_clear().env("GPUENV_HOME", sandbox.path("store")).env("GPUENV_SITE", sandbox.path("site"));
    Ran::of(command.env("PATH", sandbox.path("bin")).args(arguments.split(' ')))
}

/// Packages are fetched in parallel, so their lines of progress come in any order.
fn with_sorted_stderr(ran: Ran) -> Ran {
    let mut lines: Vec<&str> = ran.stderr.split_inclusive('\n').collect();
    lines.sort_unstable();
    Ran { stderr: lines.concat(), ..ran }
}

fn install(sandbox: &Sandbox, request: &str) -> Ran {
    gpuenv(sandbox, &format!("install --no-verify {FOR_NODE} {request}")).exits(0)
}

/// The current environment `dev` has CUDA 12.4 and NCCL 2.27, and `old` has CUDA 11.8.
fn two_environments() -> Sandbox {
    let sandbox = node();
    install(&sandbox, "--name dev --cuda 12.4 --nccl 2.27");
    install(&sandbox, "--name old --cuda 11.8");
    sandbox
}

#[test]
fn install_then_repeat_then_change() {
    let sandbox = node();
    install(&sandbox, "--cuda 12.4 --nccl 2.27 --dry-run").matches_snapshot("install-dry-run");
    with_sorted_stderr(install(&sandbox, "--cuda 12.4 --nccl 2.27")).matches_snapshot("install-first");
    install(&sandbox, "--cuda 12.4 --nccl 2.27").matches_snapshot("install-again");
    install(&sandbox, "--cuda 12.2 --json")
        .matches_snapshot_with("install-change-json", &[("[0-9a-f]{64}", "[SHA256]")]);
}

#[test]
fn lock_then_bundle() {
    let sandbox = node();
    gpuenv(&sandbox, &format!("lock {FOR_NODE} --cuda 12.4 --nccl 2.27")).exits(0).matches_snapshot("lock");
    with_sorted_stderr(gpuenv(&sandbox, "bundle usb --offline --mirror mirror")).exits(0).matches_snapshot("bundle");
}

#[test]
fn list() {
    let sandbox = two_environments();
    gpuenv(&sandbox, "list --root root").exits(0).matches_snapshot_with("list", SIZES);
    gpuenv(&sandbox, "list --root root --json").exits(0).matches_snapshot_with("list-json", SIZES);
}

#[test]
fn use_and_rollback() {
    let sandbox = two_environments();
    gpuenv(&sandbox, "use old --force").exits(0).matches_snapshot_with("use", MACHINE_FINDINGS);
    install(&sandbox, "--name old --cuda 12.2");
    gpuenv(&sandbox, "rollback old --force").exits(0).matches_snapshot_with("rollback", MACHINE_FINDINGS);
}

#[test]
fn env() {
    let sandbox = two_environments();
    gpuenv(&sandbox, "env dev --shell bash").exits(0).matches_snapshot("env-bash");
    gpuenv(&sandbox, "env dev --json").exits(0).matches_snapshot("env-json");
}

#[test]
fn run() {
    let sandbox = two_environments();
    assert_eq!(gpuenv(&sandbox, "run --env old nvcc").exits(0).stdout, "11.8.0\n");
    gpuenv(&sandbox, "run --env devv nvcc").exits(125).matches_snapshot("run-unknown-environment");
}

#[test]
fn remove_then_gc() {
    let sandbox = two_environments();
    gpuenv(&sandbox, "remove old").exits(0).matches_snapshot("remove");
    gpuenv(&sandbox, "gc").exits(0).matches_snapshot_with("gc-nothing-old-enough", SIZES);
    gpuenv(&sandbox, "gc --older-than 0s").exits(0).matches_snapshot_with("gc", SIZES);
}
