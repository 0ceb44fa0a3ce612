//! Stand-ins for the driver, NCCL and launchers, and the faults that they can be told to make.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Ran, Sandbox, repository};

/// A directory with `cuda/libcuda.so.1`, `nccl/libnccl.so.2` and `spoiler/libspoiler.so`.
pub fn stand_ins() -> &'static Path {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    DIR.get_or_init(|| {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verify");
        for (name, file) in [("cuda", "libcuda.so.1"), ("nccl", "libnccl.so.2"), ("spoiler", "libspoiler.so")] {
            fs::create_dir_all(dir.join(name)).unwrap();
            let mut compiler = Command::new("cc");
            compiler.args(["-std=gnu11", "-O3", "-shared", "-fPIC", &format!("-Wl,-soname,{file}"), "-o"]);
            compiler.arg(dir.join(name).join(file)).arg(repository(&format!("tests/cli/verify/parts/{name}.c")));
            Ran::of(compiler.arg("-ldl")).exits(0);
        }
        dir
    })
}

pub struct Rig {
    pub sandbox: Sandbox,
    variables: Vec<(String, String)>,
}

impl Rig {
    /// No stand-ins: the probes run on this machine's own GPUs and libraries.
    pub fn real() -> Self {
        let rig = Self { sandbox: Sandbox::new(), variables: Vec::new() };
        let hung = rig.text_path("hung");
        rig.with("HUNG_PIDS", &hung)
    }

    /// Stand-ins for this many GPUs, for NCCL, and for `mpirun` and `srun`.
    pub fn with_gpus(count: usize) -> Self {
        let rig = Self::real();
        fs::create_dir(rig.sandbox.path("bin")).unwrap();
        for name in ["bin/mpirun", "bin/srun"] {
            symlink(repository("tests/cli/verify/parts/launcher.sh"), rig.sandbox.path(name)).unwrap();
        }
        let [bin, meeting, log] = ["bin", "meeting", "launched"].map(|name| rig.text_path(name));
        rig.with("PATH", &format!("{bin}:/usr/bin:/bin"))
            .with("LD_LIBRARY_PATH", &format!("{0}/cuda:{0}/nccl", stand_ins().display()))
            .with("CUDA_VISIBLE_DEVICES", if count == 0 { "" } else { "0" })
            .with("GPUS", &count.to_string())
            .with("NCCL_MEETING", &meeting)
            .with("NCCL_VIA", "P2P/CUMEM")
            .with("LAUNCH_LOG", &log)
    }

    pub fn text_path(&self, name: &str) -> String {
        self.sandbox.path(name).display().to_string()
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Makes the real libraries fail in rank 1.
    pub fn with_fault_in_rank_1(self, fault: &str) -> Self {
        let spoiler = stand_ins().join("spoiler/libspoiler.so");
        self.with("LD_PRELOAD", spoiler.to_str().unwrap()).with("FAULT", fault).with("FAULT_RANK", "1")
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.gpuenv(&format!("verify {arguments}"))
    }

    pub fn gpuenv(&self, arguments: &str) -> Command {
        let mut command = self.sandbox.command(&[]);
        command.args(shlex::split(arguments).unwrap()).envs(self.variables.iter().cloned());
        command
    }

    pub fn text(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    pub fn json(&self, arguments: &str) -> Ran {
        Ran::of(self.command(arguments).arg("--json"))
    }

    #[track_caller]
    pub fn assert_hung_processes_are_gone(&self) {
        let pids = fs::read_to_string(self.sandbox.path("hung")).expect("nothing hung");
        let alive = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
        let gone = (0..500).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            !pids.lines().any(alive)
        });
        assert!(gone, "still running: {pids}");
    }
}

#[track_caller]
pub fn finding(ran: &Ran, id: &str, subject: &str) -> Value {
    let report = ran.json();
    let found = report["findings"].as_array().unwrap().iter().find(|one| one["id"] == id && one["subject"] == subject);
    found.unwrap_or_else(|| panic!("no {id} of `{subject}` in {report:#}")).clone()
}

/// Asserts that the run fails with exactly one failed finding, `id`, and that stdout contains `text`.
#[track_caller]
pub fn fails_once(ran: Ran, id: &str, text: &str) -> Ran {
    assert_eq!(ran.ids("fail"), [id], "{}", ran.stdout);
    ran.exits(1).stdout_has(text)
}
