//! A Debian 12 to install into, with a made-up H100 on its bus. `tests/system/enter.sh` shuts it off from the machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::{GPUENV, Ran, repository};

/// Made once, and kept in the target directory.
static BASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let base = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian-12");
    let lock = fs::File::create(base.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !base.exists() {
        Ran::of(Command::new("sh").arg(repository("tests/system/base.sh")).arg(&base)).exits(0);
    }
    base
});

pub const GPU: &str = "/sys/bus/pci/devices/0000:18:00.0";

pub struct Chroot {
    dir: TempDir,
    /// The release of the headers that Debian has now.
    pub kernel: String,
    /// The loopback server of its `/srv`.
    url: String,
}

impl Chroot {
    pub fn debian() -> Self {
        let kernel = fs::read_dir(BASE.join("usr/lib/modules")).unwrap().next().unwrap().unwrap().file_name();
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let url = serve(dir.path().join("upper/srv"));
        let chroot = Self { dir, kernel: kernel.into_string().unwrap(), url };
        chroot.write("/proc/sys/kernel/osrelease", &chroot.kernel).write("/proc/modules", "");
        chroot.pci(GPU, "0x2330", "0x030200");
        for script in fs::read_dir(repository("tests/system")).unwrap().map(Result::unwrap) {
            chroot.write(
                &format!("/stand-ins/{}", script.file_name().display()),
                &fs::read_to_string(script.path()).unwrap(),
            );
        }
        chroot
    }

    /// Ubuntu 22.04 or Rocky 9.4 by name, whose only repositories are the stand-ins that `script` makes.
    pub fn posing_as(id: &str, release: &str, script: &str) -> Self {
        let chroot = Self::debian();
        let url = &chroot.url;
        chroot.write("/usr/lib/os-release", &format!("ID={id}\nVERSION_ID={release}\n"));
        chroot.write(
            "/etc/gpuenv/recipes/system/site.toml",
            &format!(
                "format = 1\n[[values]]\nname = 'sites'\nset.nvidia-repositories = '{url}/nvidia'\n\
                 set.doca-repositories = '{url}/doca'\nset.epel-release = 'epel-release'\n"
            ),
        );
        chroot.sh(&format!("sh /stand-ins/installers.sh && sh /stand-ins/{script} {url}")).exits(0);
        chroot
    }

    pub fn pci(&self, dir: &str, device: &str, class: &str) -> &Self {
        self.write(&format!("{dir}/vendor"), "0x10de").write(&format!("{dir}/device"), device);
        self.write(&format!("{dir}/class"), class)
    }

    pub fn with_nvswitch(self) -> Self {
        self.pci("/sys/bus/pci/devices/0000:05:00.0", "0x22a3", "0x068000");
        self
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.dir.path().join(format!("upper{path}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn sh(&self, line: &str) -> Ran {
        self.enter(&["inside", "sh", "-c", line])
    }

    #[track_caller]
    pub fn output(&self, line: &str) -> String {
        self.sh(line).exits(0).stdout
    }

    /// `install --system`. Its files come from the loopback server alone.
    pub fn install(&self, flags: &str) -> Ran {
        self.sh(&format!("gpuenv install --system --json --offline --mirror {}/mirror {flags}", self.url))
    }

    /// The flag that accepts a stand-in for a file whose real checksum is built in.
    pub fn checksum(&self, file: &str) -> String {
        format!("--sha256 {file}={}", &self.output(&format!("sha256sum /srv/mirror/{file}"))[..64])
    }

    /// What the stand-ins were called for since the last look.
    pub fn calls(&self) -> String {
        self.output("touch /calls; cat /calls; rm /calls")
    }

    /// Empties `/run`, and shows the open module of this release as loaded.
    pub fn boot(&self, release: &str) {
        self.output(&format!("rm -rf /run/gpuenv; ln -sfn ../../drivers/nvidia {GPU}/driver"));
        let banner = format!("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {release}  Release Build");
        self.write("/proc/driver/nvidia/version", &banner);
        self.write("/proc/driver/nvidia/gpus/0000:18:00.0/information", "Device Minor: 0");
        self.write("/proc/modules", "nvidia_uvm 1 0 - Live 0x0\nnvidia 1 1 nvidia_uvm, Live 0x0\n");
        self.write("/dev/nvidiactl", "").write("/dev/nvidia0", "").write("/dev/nvidia-uvm", "");
    }

    /// `doctor --root` from outside.
    pub fn doctor(&self) -> Ran {
        self.enter(&["beside", GPUENV, "doctor", "--json", "--root", self.dir.path().join("root").to_str().unwrap()])
    }

    /// A program that runs the chroot's gpuenv with its arguments, and the address of the chroot's mirror.
    pub fn gpuenv_and_mirror(&self) -> (PathBuf, String) {
        let (script, command) = (self.dir.path().join("gpuenv"), self.command(&["inside", "gpuenv"]));
        let words = shlex::try_join(command.get_args().map(|word| word.to_str().unwrap())).unwrap();
        fs::write(&script, format!("#!/bin/sh\nGPUENV='{GPUENV}' exec sh {words} \"$@\"\n")).unwrap();
        fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        (script, format!("{}/mirror", self.url))
    }

    fn enter(&self, words: &[&str]) -> Ran {
        Ran::of(self.command(words).env("GPUENV", GPUENV))
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("sh");
        command.arg(repository("tests/system/enter.sh")).arg(&*BASE).arg(self.dir.path()).args(words);
        command
    }
}

fn serve(dir: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(&stream, &dir))));
    url
}

fn answer(mut stream: &TcpStream, dir: &Path) -> std::io::Result<()> {
    let head: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path =
        head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or("/").replace("%2b", "+").replace("%2B", "+");
    let (status, body) = fs::read(dir.join(&path[1..])).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    write!(stream, "HTTP/1.0 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
    stream.write_all(&body)
}
