//! Installs that are killed, run out of space or race each other. Old environments go on working.

use std::fs;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::download::clients::{WHEEL, WHEEL_BUILD, wheel};
use crate::download::rig::{MACHINE, build, fence, toolkit};
use crate::download::server::{Reply, Server};
use crate::support::site::tarball;
use crate::support::{GPUENV, Ran, Sandbox};

const NEW: &str = "--cuda 12.4.1 --from vendor";

/// The environment `default` has CUDA 12.2.2.
fn with_old_environment() -> Sandbox {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    sandbox
}

/// SIGINT, or SIGTERM if SIGINT is ignored. A shell's background jobs ignore SIGINT, and their children inherit that.
fn ctrl_c() -> Signal {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let ignored = u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap().trim(), 16);
    if ignored.unwrap() >> (Signal::INT.as_raw() - 1) & 1 == 0 { Signal::INT } else { Signal::TERM }
}

fn start(mut command: Command) -> Child {
    command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Sends the signal to gpuenv's whole process group, as a terminal does.
#[track_caller]
fn interrupt(mut install: Child, signal: Signal) {
    kill_process_group(Pid::from_child(&install), signal).unwrap();
    assert_eq!(install.wait().unwrap().signal(), Some(signal.as_raw()));
}

/// Asserts that the old environment still works, the next install succeeds, and `gc` then removes all leftovers.
#[track_caller]
fn assert_recovers(sandbox: &Sandbox, request: &str, nvcc: &str) {
    assert_eq!(sandbox.nvcc("default"), "12.2.2");
    sandbox.fetch(request).exits(0);
    sandbox.run(&["gc", "--older-than", "0s"]).exits(0);
    assert_eq!(sandbox.nvcc("default"), nvcc);
    assert_eq!((sandbox.names("store/pkgs").len(), sandbox.names("store/tmp")), (4, vec![]));
}

/// A shell script that, if the file `hold` exists, ignores signals, starts a child, records both pids and waits.
fn hold_script(sandbox: &Sandbox) -> String {
    let (hold, pids) = (sandbox.write("hold", ""), sandbox.path("pids"));
    format!(
        "if [ -e {} ]; then trap \"\" INT TERM; sleep 300 & echo $$ $! > {}; wait; fi",
        hold.display(),
        pids.display()
    )
}

#[track_caller]
fn interrupt_while_held(sandbox: &Sandbox, request: &str, signal: Signal) {
    let (install, pids) = (start(sandbox.fenced("install", request)), || fs::read_to_string(sandbox.path("pids")));
    wait_until(|| pids().is_ok_and(|text| text.ends_with('\n')));
    interrupt(install, signal);
    let is_gone = |pid| !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    wait_until(|| pids().unwrap().split_whitespace().map(str::to_owned).all(is_gone));
    fs::remove_file(sandbox.path("hold")).unwrap();
}

#[test]
fn an_install_interrupted_while_downloading_is_resumed() {
    for signal in [Signal::KILL, ctrl_c()] {
        let server = Server::start(|request| match (request.is_probe, request.earlier) {
            (false, 0) => Reply::Stall(toolkit("new"), 1000),
            _ => Reply::File(toolkit("new")),
        });
        let sandbox = with_old_environment();
        sandbox.cuda_at(&format!("{}/cuda.tar.gz", server.url), Some(&toolkit("new")), "");
        let install = start(sandbox.fenced("install", NEW));
        let size = |name: &String| sandbox.path("store/cache/partial").join(name).metadata().unwrap().len();
        wait_until(|| sandbox.names("store/cache/partial").iter().any(|name| size(name) == 1000));
        interrupt(install, signal);
        assert_recovers(&sandbox, NEW, "new");
        assert_eq!(server.downloads(), [0, 1000]);
    }
}

#[test]
fn interrupting_an_install_also_ends_pip() {
    for signal in [Signal::KILL, ctrl_c()] {
        let (sandbox, request) = (with_old_environment(), "--cuda 12.4.1 --from pip");
        sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
        let deliver =
            format!("until [ $1 = --dest ]; do shift; done; cp {} $2", sandbox.write(WHEEL, wheel(|_| ())).display());
        sandbox.tool("pip", &format!("[ $1 = index ] && exit; {}; {deliver}", hold_script(&sandbox)));
        interrupt_while_held(&sandbox, request, signal);
        assert_recovers(&sandbox, request, "wheel");
    }
}

#[test]
fn an_install_interrupted_while_unpacking_leaves_no_partial_package() {
    let files: Vec<String> = (0..3000).map(|number| format!("include/{number}.h")).collect();
    let files = files.iter().map(|name| (name.as_str(), "")).chain([("bin/nvcc", "#!/bin/sh\necho new")]);
    let archive = tarball(&files.collect::<Vec<_>>());
    for signal in [Signal::KILL, ctrl_c()] {
        let sandbox = with_old_environment();
        sandbox.write("store/mirror/new.tar.gz", &archive);
        // The step only keeps a quick install from ending before the signal comes.
        sandbox.cuda_at(
            "http://127.0.0.1:9/new.tar.gz",
            Some(&archive),
            &format!("steps = [['sh', '-c', '{}']]", hold_script(&sandbox)),
        );
        let install = start(sandbox.fenced("install", NEW));
        wait_until(|| {
            sandbox.names("store/tmp").iter().any(|name| !sandbox.names(&format!("store/tmp/{name}")).is_empty())
        });
        interrupt(install, signal);
        fs::remove_file(sandbox.path("hold")).unwrap();
        assert_recovers(&sandbox, NEW, "new");
        assert_eq!(sandbox.names("store/current/cuda/include").len(), 3000);
    }
}

#[test]
fn interrupting_an_install_also_ends_the_build() {
    for signal in [Signal::KILL, ctrl_c()] {
        let sandbox = with_old_environment();
        sandbox.write("store/mirror/new.tar.gz", toolkit("new"));
        let steps = format!("steps = [['sh', '-c', '{}']]", hold_script(&sandbox));
        sandbox.cuda_at("http://127.0.0.1:9/new.tar.gz", Some(&toolkit("new")), &steps);
        interrupt_while_held(&sandbox, NEW, signal);
        assert_recovers(&sandbox, NEW, "new");
    }
}

/// The last stages take microseconds, so the kill is sent when a stage's first file appears and may arrive later.
#[test]
fn an_install_killed_while_publishing_leaves_the_old_environment_or_the_new() {
    for (area, entries) in [("pkgs", 3), ("pkgs", 4), ("generations", 2), ("retired", 1)] {
        let sandbox = with_old_environment();
        let mut install = start(sandbox.offline("install", &["--cuda", "12.4"]));
        while sandbox.names(&format!("store/{area}")).len() < entries && install.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        install.kill().and_then(|()| install.wait()).unwrap();
        assert!(["12.2.2", "12.4.1"].contains(&sandbox.nvcc("default").as_str()));
        sandbox.install(&["--cuda", "12.4"]).exits(0);
        sandbox.run(&["gc", "--older-than", "0s"]).exits(0);
        assert_eq!((sandbox.nvcc("default").as_str(), sandbox.names("store/pkgs").len()), ("12.4.1", 4));
    }
}

#[test]
fn two_installs_at_once_end_with_one_package() {
    let (sandbox, both) = (Sandbox::new(), std::sync::Barrier::new(2));
    let server = Server::start(move |request| {
        (!request.is_probe).then(|| both.wait());
        Reply::File(toolkit("new"))
    });
    let meeting = sandbox.path("at");
    let wait = format!(
        ": > {0}-$$; until set -- {0}-*; [ $# = 2 ] || [ $((n += 1)) = 600 ]; do sleep .1; done",
        meeting.display()
    );
    sandbox.cuda_at(
        &format!("{}/a.tgz", server.url),
        Some(&toolkit("new")),
        &format!("steps = [['sh', '-c', '{wait}']]"),
    );
    sandbox.tools();
    let installs = ["one", "two"].map(|name| start(sandbox.fenced("install", &format!("{NEW} --name {name}"))));
    assert_eq!(installs.map(|mut install| install.wait().unwrap().code()), [Some(0); 2]);
    assert_eq!([sandbox.nvcc("one"), sandbox.nvcc("two")], ["new"; 2]);
    assert_eq!((sandbox.names("store/logs").len(), sandbox.names("store/pkgs").len()), (2, 2));
}

#[test]
#[ignore = "needs root, for a tmpfs in a private mount namespace"]
fn a_full_disk_is_named_and_the_next_run_finishes() {
    let (mut random, zeros) = (fastrand::Rng::with_seed(1), "0".repeat(3 << 20));
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(3 << 20).collect();
    let big_wheel = wheel(|zip| {
        zip.start_file("kit/large", zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(zeros.as_bytes()).unwrap();
    });
    // Full while downloading, while unpacking an archive, and while unpacking a wheel.
    for (filling, source) in [(&noise, "vendor"), (&zeros, "vendor"), (&zeros, "pip")] {
        let (sandbox, archive) =
            (Sandbox::with_stand_ins(), tarball(&[("bin/nvcc", "#!/bin/sh\necho wheel"), ("large", filling)]));
        let served = archive.clone();
        let server = Server::start(move |_| Reply::File(served.clone()));
        sandbox.cuda_at(&format!("{}/a.tgz", server.url), Some(&archive), "");
        sandbox
            .write("config/gpuenv/recipes/a.toml", format!("format = 1\n[recipe]\ncomponent = 'cuda'\n{WHEEL_BUILD}"));
        sandbox.write(&format!("mirror/{WHEEL}"), &big_wheel);
        sandbox.write("mirror/old.tgz", toolkit("old"));
        let old = build("old", "12.2.2", "from = 'vendor'", "http://127.0.0.1:9/old.tgz", Some(&toolkit("old")));
        sandbox.write("config/gpuenv/recipes/b.toml", format!("format = 1\n[recipe]\ncomponent = 'cuda'\n{old}"));
        let install = format!("\"$0\" install --no-verify --mirror mirror {}", MACHINE.join(" "));
        let new = format!("{install} --cuda 12.4.1 --from {source}");
        let script = format!(
            "mkdir store && mount -t tmpfs -o size=1m tmpfs store && {install} --cuda 12.2.2 --from vendor >&2 || exit
             {new} >&2; echo $?; \"$0\" run nvcc
             mount -o remount,size=16m store && {new} >&2 && \"$0\" run nvcc"
        );
        let mut unshare = sandbox.program("unshare");
        let ran = Ran::of(fence(&mut unshare).args(["--mount", "--propagation=private", "sh", "-c", &script, GPUENV]));
        assert_eq!(ran.exits(0).stderr_has("No space left").stderr_has("gpuenv gc").stdout, "3\nold\nwheel\n");
    }
}
