//! A sandbox whose recipes lead to loopback, and whose every other download meets a proxy that refuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::server::{Reply, Server};
use crate::support::site::{sha256, tarball};
use crate::support::{Ran, Sandbox};

pub const MACHINE: [&str; 6] = ["--driver", "580", "--gpu", "sm_80", "--gcc", "11"];

/// A CUDA whose nvcc prints `text`, of a few kilobytes so that it can be cut short.
pub fn toolkit(text: &str) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(8000).collect();
    tarball(&[("bin/nvcc", &format!("#!/bin/sh\necho {text}\n")), ("noise", &noise)])
}

/// One `[[recipe.build]]`; `keys` name at least its source.
pub fn build(name: &str, version: &str, keys: &str, url: &str, archive: Option<&[u8]>) -> String {
    let hash = archive.map(|bytes| format!("sha256.'{version}' = '{}'", sha256(bytes))).unwrap_or_default();
    format!(
        "[[recipe.build]]\nname = '{name}'\nversions = ['{version}']\n{keys}\n\
         [[recipe.build.download]]\nurl = '{url}'\npage = 'https://files.invalid/page'\n{hash}\n"
    )
}

/// Overlays that take CUDA 12.4.1 out of the built-in vendor builds, but for `runfile`.
fn other_vendor_builds_moved(url: &str) -> String {
    ["runfile-arm", "redist"].map(|name| build(name, "11.4.4", "from = 'vendor'", url, None)).concat()
}

/// No request for anything but loopback leaves this machine.
pub fn fence(command: &mut Command) -> &mut Command {
    static PROXY: std::sync::LazyLock<Server> = std::sync::LazyLock::new(|| Server::start(|_| Reply::Status(403)));
    proxy(command, &PROXY.url)
}

pub fn proxy<'c>(command: &'c mut Command, url: &str) -> &'c mut Command {
    for (name, value) in [("http_proxy", url), ("https_proxy", url), ("all_proxy", url), ("no_proxy", "127.0.0.1")] {
        command.env(name, value).env(name.to_uppercase(), value);
    }
    command
}

impl Sandbox {
    /// A site's recipe that wants only `file` of a package, with these builds.
    pub fn recipe(&self, component: &str, file: &str, builds: &str) {
        let head = format!("format = 1\n[recipe]\ncomponent = '{component}'\nprovides = ['{file}']\n");
        self.write(&format!("site/recipes/{component}.toml"), head + builds);
    }

    /// CUDA 12.4.1 from this address alone.
    pub fn with_cuda_at(url: &str, archive: Option<&[u8]>) -> Self {
        let sandbox = Self::new();
        sandbox.cuda_at(url, archive, "");
        sandbox
    }

    /// It takes the place of the built-in vendor builds of that release.
    pub fn cuda_at(&self, url: &str, archive: Option<&[u8]>, keys: &str) {
        let own = build("runfile", "12.4.1", &format!("from = 'vendor'\n{keys}"), url, archive);
        self.recipe("cuda", "bin/nvcc", &(own + &other_vendor_builds_moved(url)));
    }

    /// `install` or `lock`, with no client for pip or conda unless a test writes one into `bin/`.
    pub fn fenced(&self, command: &str, args: &str) -> Command {
        let mut gpuenv = self.command(&[command]);
        gpuenv.args(MACHINE).args(args.split_whitespace()).args((command == "install").then_some("--no-verify"));
        fence(&mut gpuenv).env("PATH", self.tools()).env_remove("MAMBA_EXE").env_remove("CONDA_EXE");
        gpuenv
    }

    /// As [`Self::fenced`], with the sandbox as the home and none of this machine's settings for pip, conda or CAs.
    pub fn alone(&self, command: &str, args: &str) -> Command {
        let mut gpuenv = self.fenced(command, args);
        let starts = ["PIP_", "CONDA", "MAMBA", "SSL_", "REQUESTS_", "CURL_", "XDG_CONFIG_DIRS"];
        for (name, _) in std::env::vars().filter(|(name, _)| starts.iter().any(|start| name.starts_with(start))) {
            gpuenv.env_remove(name);
        }
        gpuenv.env("HOME", self.path(""));
        gpuenv
    }

    pub fn fetch(&self, args: &str) -> Ran {
        Ran::of(&mut self.fenced("install", args))
    }

    /// Installs what [`Self::cuda_at`] offers.
    pub fn fetch_cuda(&self, args: &str) -> Ran {
        self.fetch(&format!("--cuda 12.4.1 --from vendor {args}"))
    }

    /// A directory for `PATH` with only the plainest programs.
    pub fn tools(&self) -> std::path::PathBuf {
        if fs::create_dir(self.path("bin")).is_ok() {
            for name in ["sh", "sleep", "mkdir", "cp", "cat", "ln", "grep", "sed", "chmod", "rm", "find", "install"] {
                std::os::unix::fs::symlink(which::which(name).unwrap(), self.path("bin").join(name)).unwrap();
            }
        }
        self.path("bin")
    }

    /// Puts a shell script on that `PATH`.
    pub fn tool(&self, name: &str, script: &str) {
        let draft = self.write(&format!("{name}.draft"), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(&draft, PermissionsExt::from_mode(0o755)).unwrap();
        // Copied by a child, since a file that this process has open for writing can't be run by another thread's.
        Ran::of(Command::new("cp").arg(draft).arg(self.tools().join(name))).exits(0);
    }

    #[track_caller]
    pub fn assert_nothing_installed(&self) {
        for area in ["envs", "generations", "pkgs", "tmp"] {
            assert_eq!(self.names(&format!("store/{area}")), [""; 0], "{area}");
        }
    }
}
