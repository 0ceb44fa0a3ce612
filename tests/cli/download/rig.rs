//! Sandboxes whose recipes download from a loopback server. A proxy refuses every other download.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::server::{Reply, Server};
use crate::support::site::{sha256, tarball};
use crate::support::{Ran, Sandbox};

pub const MACHINE: [&str; 6] = ["--driver", "580", "--gpu", "sm_80", "--gcc", "11.1"];

/// A CUDA whose nvcc prints `text`, of a few kilobytes so that it can be cut short.
pub fn toolkit(text: &str) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(8000).collect();
    tarball(&[("bin/nvcc", &format!("#!/bin/sh\necho {text}\n")), ("noise", &noise)])
}

/// The TOML of one `[[recipe.build]]`. `keys` must include `from`.
pub fn build(name: &str, version: &str, keys: &str, url: &str, archive: Option<&[u8]>) -> String {
    let hash = archive.map(|bytes| format!("sha256.'{version}' = '{}'", sha256(bytes))).unwrap_or_default();
    format!(
        "[[recipe.build]]\nname = '{name}'\nversions = ['{version}']\n{keys}\n\
         [[recipe.build.download]]\nurl = '{url}'\npage = 'https://files.invalid/page'\n{hash}\n"
    )
}

/// Overlays that remove CUDA 12.4.1 from every built-in vendor build except `runfile`.
fn other_vendor_builds_moved(url: &str) -> String {
    ["runfile-arm", "redist"].map(|name| build(name, "11.4.4", "from = 'vendor'", url, None)).concat()
}

/// Fences the command off from the network: each request that is not for loopback goes to a proxy that refuses it.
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
    /// Writes a site recipe with these builds, whose packages need to contain only `file`.
    pub fn recipe(&self, component: &str, file: &str, builds: &str) {
        let head = format!("format = 1\n[recipe]\ncomponent = '{component}'\nprovides = ['{file}']\n");
        self.write(&format!("site/recipes/{component}.toml"), head + builds);
    }

    /// A sandbox that offers CUDA 12.4.1 only at this URL.
    pub fn with_cuda_at(url: &str, archive: Option<&[u8]>) -> Self {
        let sandbox = Self::new();
        sandbox.cuda_at(url, archive, "");
        sandbox
    }

    /// Offers CUDA 12.4.1 at this URL, in place of the built-in vendor builds of that release.
    pub fn cuda_at(&self, url: &str, archive: Option<&[u8]>, keys: &str) {
        let own = build("runfile", "12.4.1", &format!("from = 'vendor'\n{keys}"), url, archive);
        self.recipe("cuda", "bin/nvcc", &(own + &other_vendor_builds_moved(url)));
    }

    /// An `install` or `lock` command behind [`fence`]. PATH has no pip or conda unless the test adds a [`Self::tool`].
    pub fn fenced(&self, command: &str, args: &str) -> Command {
        let mut gpuenv = self.command(&[command]);
        gpuenv.args(MACHINE).args(args.split_whitespace()).args((command == "install").then_some("--no-verify"));
        fence(&mut gpuenv).env("PATH", self.tools()).env_remove("MAMBA_EXE").env_remove("CONDA_EXE");
        gpuenv
    }

    /// As [`Self::fenced`], with the sandbox as the home and none of this machine's settings for pip, conda or CAs.
    pub fn isolated(&self, command: &str, args: &str) -> Command {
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

    /// A directory for `PATH` that holds only a shell and a few basic programs.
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
        // A child process does the copy. If this process wrote the script, another thread's fork could inherit the
        // open file, and running the script would fail with "text file busy".
        Ran::of(Command::new("cp").arg(draft).arg(self.tools().join(name))).exits(0);
    }

    #[track_caller]
    pub fn assert_nothing_installed(&self) {
        for area in ["envs", "generations", "pkgs", "tmp"] {
            assert_eq!(self.names(&format!("store/{area}")), [""; 0], "{area}");
        }
    }
}
