//! `gpuenv use`, `rollback`, `list` and `run`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use crate::support::tree::{H100, Tree};
use crate::support::{Ran, Sandbox};

/// Adds `--force`, because a switch is checked against this machine, whose driver and compiler the test cannot choose.
fn switch(sandbox: &Sandbox, args: &[&str]) -> Ran {
    Ran::of(sandbox.command(args).args(["--force", "--json"])).exits(0)
}

fn two_environments() -> Sandbox {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2", "--nccl", "2.20", "--name", "a"]).exits(0);
    sandbox.install(&["--cuda", "12.4", "--name", "b"]).exits(0);
    sandbox
}

fn current_nvcc(sandbox: &Sandbox) -> String {
    Ran::of(&mut sandbox.program(sandbox.path("store/current/cuda/bin/nvcc"))).exits(0).stdout.trim().to_owned()
}

/// Writes the files of a CUDA toolkit that gpuenv reads, laid out as NVIDIA's installers do.
pub fn toolkit(prefix: &Path, major: u32, minor: u32) {
    for dir in ["bin", "include", "lib64"] {
        fs::create_dir_all(prefix.join(dir)).unwrap();
    }
    fs::write(prefix.join("bin/nvcc"), format!("#!/bin/sh\necho {major}.{minor}\n")).unwrap();
    fs::set_permissions(prefix.join("bin/nvcc"), PermissionsExt::from_mode(0o755)).unwrap();
    let number = major * 1000 + minor * 10;
    fs::write(prefix.join("include/cuda.h"), format!("#define CUDA_VERSION {number}\n")).unwrap();
    fs::write(prefix.join("include/cuda_runtime_api.h"), format!("#define CUDART_VERSION {number}\n")).unwrap();
    fs::write(prefix.join("include/cuda_runtime.h"), "").unwrap();
}

#[test]
fn use_switches_and_a_dash_goes_back() {
    let sandbox = two_environments();
    assert_eq!(current_nvcc(&sandbox), "12.2.2", "an install becomes current only when nothing is");
    sandbox.run(&["use", "-"]).exits(2).stderr_has("no previous choice");
    assert_eq!(switch(&sandbox, &["use", "b", "--dry-run"]).json()["changed"], true);
    assert_eq!(current_nvcc(&sandbox), "12.2.2");
    switch(&sandbox, &["use", "b"]);
    assert_eq!(current_nvcc(&sandbox), "12.4.1");
    assert_eq!(switch(&sandbox, &["use", "b"]).json()["changed"], false);
    assert_eq!(switch(&sandbox, &["use", "-"]).json()["after"], "a");
    assert_eq!(current_nvcc(&sandbox), "12.2.2");
    sandbox.run(&["use", "../x"]).exits(2).stderr_has("cannot name an environment");
    sandbox.run(&["use", "bb"]).exits(2).stderr_has("did you mean `b`?");
}

#[test]
fn a_toolkit_replaces_only_cuda_and_is_refused_where_nccl_is_for_another_major() {
    let sandbox = two_environments();
    sandbox.install(&["--cuda", "13.0", "--name", "c"]).exits(0);
    assert!(sandbox.run(&["use", "--cuda", "13.0", "--json"]).exits(1).ids("fail").contains(&"nccl.cuda".to_owned()));
    assert_eq!((current_nvcc(&sandbox), sandbox.names("store/envs").len()), ("12.2.2".to_owned(), 3));
    assert_eq!(switch(&sandbox, &["use", "--cuda", "12.4.1"]).json()["after"], "a+cuda-12.4");
    assert_eq!(current_nvcc(&sandbox), "12.4.1");
    assert!(sandbox.path("store/current/nccl/lib/libnccl.so").exists());
    assert_eq!(switch(&sandbox, &["use", "--cuda", "12.2.2"]).json()["after"], "a");
    sandbox.run(&["use", "--cuda", "10"]).exits(2).stderr_has("12.2.2, 12.4.1");
}

#[test]
fn a_toolkit_that_gpuenv_did_not_install_is_listed_and_used_and_left_as_it_was() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox.path("my cuda"), 11, 3);
    let with_toolkit =
        |args: &[&str]| Ran::of(sandbox.command(args).env("CUDA_HOME", sandbox.path("my cuda"))).exits(0);
    with_toolkit(&["list"]).stdout_has("11.3").stdout_has("my cuda");
    with_toolkit(&["use", "--cuda", "11.3", "--force"]).stdout_has("cuda-11.3");
    assert_eq!(current_nvcc(&sandbox), "11.3");
    assert_eq!(sandbox.names("my cuda"), ["bin", "include", "lib64"]);
    toolkit(&sandbox.path("my cuda"), 13, 0);
    with_toolkit(&["list"]).stdout_has("stale");
    with_toolkit(&["use", "cuda-11.3", "--force"]).stdout_has("has become 13.0");
    fs::remove_dir_all(sandbox.path("my cuda")).unwrap();
    assert!(sandbox.run(&["use", "cuda-11.3", "--json"]).exits(1).ids("fail").contains(&"use.stale".to_owned()));
    sandbox
        .run(&["run", "--env", "cuda-11.3", "nvcc"])
        .exits(125)
        .stderr_has("has lost")
        .stderr_has("my cuda/bin/nvcc");
    assert_eq!(sandbox.run(&["verify", "--env", "cuda-11.3", "--json"]).exits(1).ids("fail"), ["use.stale"]);
}

#[test]
fn a_toolkit_of_the_host_is_refused_under_a_path_that_breaks_nvcc() {
    let sandbox = Sandbox::new();
    toolkit(&sandbox.path("cuda"), 12, 2);
    for words in
        ["use --cuda 12.2 --force", "install --cuda 12.2 --from host --gcc 11 --driver 580 --gpu a100 --dry-run"]
    {
        let mut gpuenv = sandbox.command(&words.split(' ').collect::<Vec<_>>());
        gpuenv.env("CUDA_HOME", sandbox.path("cuda")).env("GPUENV_HOME", sandbox.path("d$x"));
        Ran::of(&mut gpuenv).exits(2).stderr_has("under a path with `$`");
    }
}

#[test]
fn a_package_that_has_lost_a_file_is_refused_until_it_is_reinstalled() {
    let sandbox = two_environments();
    fs::remove_file(sandbox.path("store/envs/a/nccl/lib/libnccl.so.2")).unwrap();
    sandbox.run(&["list"]).exits(0).stdout_has("stale");
    sandbox.run(&["use", "a"]).exits(1).stdout_has("NCCL 2.20.5 has lost");
    sandbox.run(&["env", "a"]).exits(2).stderr_has("`gpuenv install` again");
    sandbox.run(&["env"]).exits(0).stderr_has("warning: in the environment `a`");
    assert_eq!(sandbox.install(&["--cuda", "12.2", "--nccl", "2.20", "--name", "a"]).exits(0).json()["changed"], true);
    sandbox.run(&["run", "--env", "a", "sh", "-c", "$NCCL_HOME/lib/libnccl.so.2"]).exits(0).stdout_has("2.20.5");
}

#[test]
fn use_warns_when_the_shell_is_not_activated_or_another_toolkit_comes_first() {
    let sandbox = two_environments();
    toolkit(&sandbox.path("old"), 11, 3);
    let warnings = |script: &str| {
        let script = format!("{script}; \"$0\" use a --force --json");
        let warned = Ran::of(sandbox.program("sh").args(["-c", &script, crate::support::GPUENV])).exits(0).ids("warn");
        warned.into_iter().filter(|id| id.starts_with("use.")).collect::<Vec<_>>()
    };
    assert!(warnings("true").contains(&"use.inactive".to_owned()));
    assert_eq!(warnings("eval \"$(\"$0\" env --shell bash)\""), [""; 0]);
    assert_eq!(warnings("eval \"$(\"$0\" env --shell bash)\"; PATH=$PWD/old/bin:$PATH"), ["use.shadowed"]);
    assert_eq!(warnings("PATH=$PWD/store/envs/a/cuda/bin:$PWD/old/bin:$PATH"), ["use.inactive"]);
}

#[test]
fn rollback_returns_to_the_state_before_the_last_install() {
    let sandbox = two_environments();
    sandbox.run(&["rollback", "a"]).exits(2).stderr_has("no earlier state");
    sandbox.install(&["--cuda", "13.0", "--name", "a"]).exits(0);
    assert_eq!(switch(&sandbox, &["rollback"]).json()["after"], "CUDA 12.2.2, NCCL 2.20.5");
    assert_eq!(current_nvcc(&sandbox), "12.2.2");
}

#[test]
fn list_shows_what_is_current_and_what_the_driver_can_run() {
    let sandbox = two_environments();
    sandbox.install(&["--cuda", "13.0", "--name", "c"]).exits(0);
    let node = sandbox.write("node.json", Tree::with_gpus(H100, 1, "535.104.05").run(&["snapshot"]).exits(0).stdout);
    let listing = sandbox.run(&["list", "--json", "--snapshot", node.to_str().unwrap()]).exits(0).json();
    let field = |name: &str| {
        listing["environments"].as_array().unwrap().iter().map(|one| one[name].clone()).collect::<Vec<_>>()
    };
    assert_eq!(field("driver"), ["ok", "warn", "fail"]);
    assert_eq!(field("current"), [true, false, false]);
    assert!(field("bytes").iter().all(|bytes| bytes.as_u64() > Some(0)));
}

#[test]
fn run_execs_its_command_and_keeps_its_exit_status() {
    let sandbox = two_environments();
    sandbox.run(&["run", "--", "sh", "-c", "exit 7"]).exits(7);
    sandbox.run(&["run", "--env", "none", "--", "true"]).exits(125).stderr_has("no environment `none`");
    sandbox.run(&["run", "--no-such-flag"]).exits(125);
    sandbox.run(&["run", "--", "./mirror"]).exits(126);
    sandbox.run(&["run", "--", "no-such-program", "--json"]).exits(127);
    let child = sandbox.command(&["run", "sh", "-c", "echo $$; kill -PIPE $$"]).stdout(Stdio::piped()).spawn().unwrap();
    let (pid, output) = (child.id(), child.wait_with_output().unwrap());
    assert_eq!((String::from_utf8(output.stdout).unwrap(), output.status.signal()), (format!("{pid}\n"), Some(13)));
}

#[test]
fn a_running_job_keeps_its_stack() {
    let sandbox = two_environments();
    let mut job = sandbox
        .command(&["run", "sh", "-c", "nvcc; read _; hash -r; nvcc"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "12.2.2");
    sandbox.install(&["--cuda", "13.0", "--name", "a"]).exits(0);
    switch(&sandbox, &["use", "b"]);
    sandbox.run(&["remove", "a"]).exits(0);
    sandbox.run(&["gc"]).exits(0);
    writeln!(job.stdin.take().unwrap()).unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "12.2.2");
    assert!(job.wait().unwrap().success());
}

/// An image with driver 535 and three toolkits.
fn image() -> Tree {
    let tree = Tree::with_gpus(H100, 1, "535.104.05");
    for (major, minor) in [(12, 1), (12, 2), (13, 0)] {
        toolkit(&tree.path(&format!("/usr/local/cuda-{major}.{minor}")), major, minor);
    }
    fs::create_dir_all(tree.path("/etc/alternatives")).unwrap();
    fs::write(tree.path("/etc/ld.so.conf"), "/usr/local/cuda/lib64\n").unwrap();
    let _ = fs::remove_file(tree.path("/etc/ld.so.cache"));
    tree
}

#[test]
fn the_system_link_is_switched_in_an_image_and_back() {
    let tree = image();
    let link = tree.path("/usr/local/cuda");
    symlink("cuda-12.1", &link).unwrap();
    assert_eq!(
        tree.run(&["use", "--cuda", "13.0", "--system", "--json"]).exits(1).ids("fail"),
        ["cuda.driver-too-old"]
    );
    tree.run(&["use", "--cuda", "12.2", "--system", "--dry-run"]).exits(0).matches_snapshot("use-system-dry-run");
    assert_eq!(link.read_link().unwrap(), Path::new("cuda-12.1"));
    tree.run(&["use", "--cuda", "12.2", "--system"]).exits(0);
    assert_eq!(link.read_link().unwrap(), Path::new("/usr/local/cuda-12.2"));
    assert!(tree.path("/etc/ld.so.cache").exists());
    assert_eq!(tree.run(&["use", "--cuda", "12.2", "--system", "--json"]).exits(0).json()["changed"], false);
    tree.run(&["use", "-", "--system"]).exits(0);
    assert_eq!(link.read_link().unwrap(), Path::new("/usr/local/cuda-12.1"));
}

#[test]
fn a_real_directory_at_the_system_link_is_never_deleted() {
    let tree = image();
    toolkit(&tree.path("/usr/local/cuda"), 11, 8);
    tree.run(&["use", "--cuda", "12.2", "--system", "--force"]).exits(2).stderr_has("is a real directory");
    assert!(tree.path("/usr/local/cuda/bin/nvcc").exists());
}

#[test]
#[ignore = "needs Debian's update-alternatives"]
fn update_alternatives_is_used_where_it_manages_the_link() {
    let (tree, sandbox) = (image(), Sandbox::new());
    for dir in ["var/lib/dpkg/alternatives", "var/log"] {
        fs::create_dir_all(tree.path(dir)).unwrap();
    }
    let alternatives = |args: &[&str]| {
        Ran::of(sandbox.program("update-alternatives").arg("--root").arg(tree.path("/")).args(args)).exits(0)
    };
    alternatives(&["--install", "/usr/local/cuda", "cuda", "/usr/local/cuda-12.1", "121"]);
    tree.run(&["use", "--cuda", "12.2", "--system"]).exits(0);
    alternatives(&["--query", "cuda"]).stdout_has("Status: manual").stdout_has("Value: /usr/local/cuda-12.2");
    assert_eq!(tree.path("/usr/local/cuda").read_link().unwrap(), Path::new("/etc/alternatives/cuda"));
    tree.run(&["use", "-", "--system"]).exits(0);
    alternatives(&["--query", "cuda"]).stdout_has("Value: /usr/local/cuda-12.1");
}

#[test]
fn a_damaged_record_blocks_nothing_else_and_can_be_repaired() {
    let sandbox = two_environments();
    sandbox.write("store/envs/b/generation.json", "");
    sandbox.write("store/envs/b/cuda/.gpuenv-receipt.json", "");
    sandbox.run(&["list"]).exits(0).stdout_has("stale");
    sandbox.run(&["use", "b"]).exits(2).stderr_has("is damaged");
    sandbox.install(&["--cuda", "12.4", "--name", "b"]).exits(0);
    assert_eq!(sandbox.nvcc("b"), "12.4.1");
    fs::remove_dir_all(sandbox.path("store/envs/a").canonicalize().unwrap()).unwrap();
    sandbox.run(&["remove", "a"]).exits(0);
}
