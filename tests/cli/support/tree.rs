//! Builds the files of a node, for `--root`. Test files add parts of their own in further `impl Tree` blocks.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use serde_json::Value;

use super::{Ran, Sandbox};

pub const KERNEL: &str = "5.15.0-119-generic";
/// The directory of the system's libraries.
pub const LIB: &str = "/usr/lib/x86_64-linux-gnu";

/// A GPU's PCI device id and its name.
pub type Model = (&'static str, &'static str);
pub const H100: Model = ("0x2330", "NVIDIA H100 80GB HBM3");
pub const V100: Model = ("0x1db4", "Tesla V100-PCIE-16GB");
pub const RTX_4090: Model = ("0x2684", "NVIDIA GeForce RTX 4090");

/// Paths are as the node sees them. Every change is on disk at once.
pub struct Tree {
    pub sandbox: Sandbox,
}

impl Tree {
    /// Ubuntu 22.04 with no GPU, seen by user 1000.
    pub fn new() -> Self {
        let tree = Self { sandbox: Sandbox::new() };
        for dir in ["bin", "lib", "lib64"] {
            tree.dir(&format!("/usr/{dir}")).link(dir, &format!("usr/{dir}"));
        }
        tree.os("ubuntu", "22.04").dir(LIB).dir("/sys/bus/pci/devices");
        tree.write("/proc/sys/kernel/hostname", "node01\n").write("/proc/sys/kernel/osrelease", KERNEL);
        tree.write("/proc/modules", "").write("/proc/self/mounts", "tmpfs /dev/shm tmpfs rw,nosuid,nodev 0 0\n");
        tree.write("/proc/self/status", "Uid:\t1000\t1000\t1000\t1000\nGid:\t1000\t1000\t1000\t1000\nCapEff:\t0\n");
        tree.env("HOME", "/home/user").env("PATH", "/usr/local/bin:/usr/bin:/bin").memlock("unlimited");
        tree
    }

    /// With `count` GPUs and a working driver of this version.
    pub fn with_gpus(model: Model, count: usize, driver: &str) -> Self {
        let tree = Self::new();
        tree.gpus(model, count).driver_files(driver).load_driver(model, driver);
        tree
    }

    /// Where a path of the node is on this machine.
    pub fn path(&self, path: &str) -> PathBuf {
        self.sandbox.path("root").join(path.trim_start_matches('/'))
    }

    /// Runs gpuenv with `--root` added.
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.sandbox.command(args).arg("--root").arg(self.path("/")))
    }

    pub fn doctor(&self) -> Ran {
        self.run(&["doctor", "--json"])
    }

    /// doctor's failures and warnings, sorted, each as `id=status`. It also asserts that their fixes cure them.
    #[track_caller]
    pub fn raised(&self) -> Vec<String> {
        let ran = self.doctor();
        self.assert_fixes_cure(&ran.json());
        let spelled = |status| ran.ids(status).into_iter().map(move |id| format!("{id}={status}"));
        let mut raised: Vec<String> = spelled("fail").chain(spelled("warn")).collect();
        raised.sort();
        raised
    }

    /// doctor's first finding with this id.
    #[track_caller]
    pub fn finding(&self, id: &str) -> Value {
        let report = self.doctor().json();
        let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
        found.unwrap_or_else(|| panic!("no {id} in {report:#}")).clone()
    }

    pub fn dir(&self, path: &str) -> &Self {
        fs::create_dir_all(self.path(path)).unwrap();
        self
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub fn append(&self, path: &str, text: &str) -> &Self {
        self.write(path, fs::read_to_string(self.path(path)).unwrap_or_default() + text)
    }

    pub fn mode(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    /// Replaces what is there.
    pub fn link(&self, path: &str, target: &str) -> &Self {
        self.remove(path);
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        let _ = fs::remove_file(self.path(path)).or_else(|_| fs::remove_dir_all(self.path(path)));
        self
    }

    pub fn device(&self, path: &str) -> &Self {
        self.write(path, "").mode(path, 0o666)
    }

    /// A file that could be run, and never is.
    pub fn executable(&self, path: &str) -> &Self {
        self.write(path, "#!/bin/sh\nexit 99\n").mode(path, 0o755)
    }

    /// A real shared library that holds `text`, and the link by its soname.
    pub fn library(&self, path: &str, soname: &str, text: &str) -> &Self {
        let source = format!("const char text[] = \"{text}\";");
        self.write(path, compile(&source, &["-shared", "-nostdlib", &format!("-Wl,-soname,{soname}")]));
        let (dir, name) = path.rsplit_once('/').unwrap();
        if name != soname && !name.ends_with(".so") {
            self.link(&format!("{dir}/{soname}"), name);
        }
        self
    }

    /// Pads a file with a hole, to the size of the real one.
    pub fn grow(&self, path: &str, megabytes: u64) -> &Self {
        fs::File::options().write(true).open(self.path(path)).unwrap().set_len(megabytes << 20).unwrap();
        self
    }

    pub fn os(&self, id: &str, release: &str) -> &Self {
        self.write("/etc/os-release", format!("ID={id}\nVERSION_ID=\"{release}\"\nPRETTY_NAME=\"{id} {release}\"\n"))
    }

    pub fn env(&self, name: &str, value: &str) -> &Self {
        let before = fs::read_to_string(self.path("/proc/self/environ")).unwrap_or_default();
        let others = before.split_inclusive('\0').filter(|entry| !entry.starts_with(&format!("{name}=")));
        self.write("/proc/self/environ", format!("{}{name}={value}\0", others.collect::<String>()))
    }

    /// In bytes, or `unlimited`.
    pub fn memlock(&self, limit: &str) -> &Self {
        self.write(
            "/proc/self/limits",
            format!("Limit  Soft Limit  Hard Limit\nMax locked memory  {limit}  {limit}  bytes\n"),
        )
    }

    /// Loads kernel modules.
    pub fn modules(&self, names: &[&str]) -> &Self {
        for name in names {
            self.append("/proc/modules", &format!("{name} 65536 0 - Live 0x0000000000000000\n"));
            self.write(&format!("/sys/module/{name}/initstate"), "live\n");
        }
        self
    }

    /// An entry in dpkg's database.
    pub fn package(&self, name: &str, version: &str) -> &Self {
        self.append(
            "/var/lib/dpkg/status",
            &format!("Package: {name}\nStatus: install ok installed\nVersion: {version}\n\n"),
        )
    }

    /// A PCI function with a full link. `place` is its address, after those of any bridges: `0000:00:01.0/0000:01:00.0`.
    /// Its files can then be written under `/sys/bus/pci/devices/ADDRESS/`.
    pub fn pci(&self, place: &str, vendor: &str, device: &str, class: &str) -> &Self {
        let ids = [("vendor", vendor), ("device", device), ("class", class), ("numa_node", "0")];
        let widths = [("current_link_width", "16"), ("max_link_width", "16")];
        let speeds = [("current_link_speed", "16.0 GT/s PCIe"), ("max_link_speed", "16.0 GT/s PCIe")];
        for (name, value) in ids.into_iter().chain(widths).chain(speeds) {
            self.write(&format!("/sys/devices/pci0000:00/{place}/{name}"), format!("{value}\n"));
        }
        let slot = place.rsplit('/').next().unwrap();
        self.link(&format!("/sys/bus/pci/devices/{slot}"), &format!("../../../devices/pci0000:00/{place}"))
    }

    pub fn bind(&self, slot: &str, driver: &str) -> &Self {
        let dir = format!("/sys/bus/pci/drivers/{driver}");
        self.dir(&dir).link(&format!("/sys/bus/pci/devices/{slot}/driver"), &dir)
    }

    /// GPUs on the bus, at the addresses that [`gpu_slot`] gives.
    pub fn gpus(&self, model: Model, count: usize) -> &Self {
        for index in 0..count {
            self.pci(&gpu_slot(index), "0x10de", model.0, "0x030200");
        }
        self
    }

    /// An installed kernel, with the NVIDIA module of this version and licence or without one.
    pub fn kernel(&self, release: &str, module: Option<(&str, &str)>) -> &Self {
        let dir = format!("/usr/lib/modules/{release}");
        self.write(&format!("/boot/vmlinuz-{release}"), "");
        self.write(&format!("{dir}/modules.dep"), "kernel/drivers/video/fbdev/nvidia/nvidiafb.ko:\n");
        if let Some((version, licence)) = module {
            let info = format!("version={version}\\0\" \"license={licence}\\0\" \"vermagic={release} SMP");
            let source = format!("__attribute__((section(\".modinfo\"))) const char info[] = \"{info}\";");
            self.write(&format!("{dir}/updates/dkms/nvidia.ko"), compile(&source, &["-c"]));
            self.write(&format!("{dir}/updates/dkms/nvidia-uvm.ko"), "");
            self.append(&format!("{dir}/modules.dep"), "updates/dkms/nvidia.ko:\nupdates/dkms/nvidia-uvm.ko:\n");
        }
        self
    }

    /// The open kernel module and the libraries, on disk.
    pub fn driver_files(&self, version: &str) -> &Self {
        self.kernel(KERNEL, Some((version, "Dual MIT/GPL"))).driver_libraries(version)
    }

    pub fn driver_libraries(&self, version: &str) -> &Self {
        for (name, megabytes) in [("libcuda.so", 70), ("libnvidia-ml.so", 2)] {
            let path = format!("{LIB}/{name}.{version}");
            self.library(&path, &format!("{name}.1"), version).grow(&path, megabytes);
        }
        self.link(&format!("{LIB}/libcuda.so"), "libcuda.so.1")
    }

    /// Loads the open module, which takes every NVIDIA GPU on the bus.
    pub fn load_driver(&self, model: Model, version: &str) -> &Self {
        let banner = format!("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\n");
        self.write("/proc/driver/nvidia/version", banner).write("/sys/module/nvidia/version", version);
        self.write("/proc/driver/nvidia/params", "EnableStreamMemOPs: 0\nRegistryDwords: \"\"\n");
        self.modules(&["nvidia_uvm", "nvidia"]).device("/dev/nvidiactl").device("/dev/nvidia-uvm");
        for index in (0..).take_while(|index| self.path(&format!("/sys/bus/pci/devices/{}", gpu_slot(*index))).exists())
        {
            let (slot, name) = (gpu_slot(index), model.1);
            let information = format!(
                "Model: \t\t {name}\nGPU UUID: \t GPU-5edd000{index}-5edd-c9c4-f105-4a8408639200\n\
                 Video BIOS: \t 96.00.99.00.01\nDevice Minor: \t {index}\nGPU Excluded:\t No\n"
            );
            self.write(&format!("/proc/driver/nvidia/gpus/{slot}/information"), information);
            self.bind(&slot, "nvidia").device(&format!("/dev/nvidia{index}"));
        }
        self
    }

    /// Makes the loaded module the proprietary one.
    pub fn proprietary(&self, version: &str) -> &Self {
        let banner =
            format!("NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}  Fri May 31 09:35:42 UTC 2024\n");
        self.write("/proc/driver/nvidia/version", banner).kernel(KERNEL, Some((version, "NVIDIA")))
    }
}

pub fn gpu_slot(index: usize) -> String {
    format!("0000:{:02x}:00.0", 0x18 + 0x10 * index)
}

/// What `cc` makes of this C text. Each distinct build runs once.
pub fn compile(source: &str, flags: &[&str]) -> Vec<u8> {
    static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let key = format!("{source}{flags:?}");
    if let Some(bytes) = BUILT.lock().unwrap().get(&key) {
        return bytes.clone();
    }
    let dir = tempfile::tempdir().unwrap();
    let output = dir.path().join("out");
    let mut cc = Command::new("cc");
    cc.args(["-fno-ident", "-fPIC", "-xc", "-", "-xnone", "-o"]).arg(&output).args(flags).stdin(Stdio::piped());
    let mut child = cc.spawn().expect("the tests need a C compiler, cc");
    child.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "cc failed on: {source}");
    let bytes = fs::read(output).unwrap();
    BUILT.lock().unwrap().insert(key, bytes.clone());
    bytes
}
