//! The operating system, the GPUs and their kernel driver.

mod driver;
mod fabric;
mod gpu;
mod kernel;
pub mod nvml;
mod os;
mod packages;
mod pci;
mod process;
pub mod setup;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::software::{Library, Software};
use super::{Root, Topic};
use crate::stack::{GpuId, Key, Stack, Version};

pub use driver::{DRIVER_BANNER, Flavour, Nvidia, kept_apart};
pub use fabric::Fabric;
pub use gpu::{FabricState, Gpu};
pub use kernel::{Kernel, ModuleFile};
pub use os::{Family, Os, Platform};
pub use packages::Package;
pub use pci::PciDevice;
pub use process::{Access, Limit, Process, process_dir};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Node {
    /// False where the inspection hung, so that nothing here may be taken for absent.
    pub inspected: bool,
    pub hostname: Option<String>,
    pub os: Os,
    /// The GPUs that the process may use, or could if the driver worked.
    pub gpus: Vec<Gpu>,
    /// The loaded kernel module's version.
    pub driver: Option<Version>,
    pub nvidia: Nvidia,
    /// How asking NVML went; `None` where it was not asked.
    pub nvml: Option<nvml::Outcome>,
    /// Loaded kernel modules, spelled with underscores; `None` where the list can't be read.
    pub modules: Option<Vec<String>>,
    /// The kernels that have a module tree, oldest first.
    pub kernels: Vec<Kernel>,
    /// NVIDIA's GPUs and switches, network adapters, and the bridges above them.
    pub pci: Vec<PciDevice>,
    pub fabric: Fabric,
    pub process: Process,
    /// The installed packages that bear on the GPU stack.
    pub packages: Vec<Package>,
    pub setup: setup::Setup,
}

impl Node {
    /// The GPUs that the stack must serve: not those that are kept for guests, unless all are.
    pub fn gpu_ids(&self) -> Vec<GpuId> {
        let is_a_guests = |gpu: &Gpu| {
            gpu.slot.as_ref().and_then(|slot| self.pci_device(slot)).is_some_and(PciDevice::is_passed_through)
        };
        let all_are = self.gpus.iter().all(is_a_guests);
        self.gpus.iter().filter(|gpu| all_are || !is_a_guests(gpu)).map(Gpu::id).collect()
    }

    /// Whether a module is loaded; `None` where that is not known.
    pub fn has_module(&self, name: &str) -> Option<bool> {
        Some(self.modules.as_ref()?.iter().any(|module| module == name))
    }

    pub fn pci_device(&self, slot: &str) -> Option<&PciDevice> {
        self.pci.iter().find(|device| device.slot == slot)
    }

    pub fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    pub fn running_kernel(&self) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| Some(&kernel.release) == self.os.kernel.as_ref())
    }

    /// The flavour of the loaded module, or else of the one that would load.
    pub fn flavour(&self) -> Option<Flavour> {
        self.nvidia.flavour.or_else(|| self.module_file()?.flavour)
    }

    /// The NVIDIA module on disk for the running kernel.
    pub fn module_file(&self) -> Option<&ModuleFile> {
        self.running_kernel()?.nvidia.as_ref()
    }

    /// The newest installed kernel, where that is newer than the running one.
    pub fn next_kernel(&self) -> Option<&Kernel> {
        let running = self.os.kernel.as_deref()?;
        self.kernels.iter().rfind(|kernel| kernel.bootable && kernel.is_newer_than(running))
    }

    /// The kernel that the next boot will start, as far as files tell.
    pub fn boot_kernel(&self) -> Option<&Kernel> {
        self.next_kernel().or(self.running_kernel())
    }

    pub fn is_driver_loaded(&self) -> bool {
        self.driver.is_some() || self.gpus.iter().any(|gpu| gpu.in_driver)
    }

    /// The driver's own libraries that would load and are of another release than the loaded module.
    pub fn mismatched<'a>(&'a self, software: &'a Software) -> impl Iterator<Item = (&'a Library, &'a Version)> {
        let loaded = self.driver.as_ref().filter(|_| self.os.platform == Platform::Linux);
        driver_libraries(software).filter(move |(_, version)| loaded.is_some_and(|loaded| loaded != *version))
    }

    /// WSL2, Jetson and sandboxes have no NVIDIA function on the bus and little in procfs.
    pub(super) fn only_nvml_knows(&self) -> bool {
        self.gpus.iter().all(|gpu| gpu.pci_id.is_none() && gpu.uuid.is_none())
    }

    pub fn module_packages(&self) -> impl Iterator<Item = &Package> {
        let starts = ["kmod-nvidia", "nvidia-dkms", "nvidia-kernel-dkms", "nvidia-kernel-open", "nvidia-open-kernel"];
        self.packages.iter().filter(move |package| starts.iter().any(|start| package.name.starts_with(start)))
    }

    /// They tell of another release or flavour than the loaded one.
    pub(super) fn has_packages_of_another_module(&self) -> bool {
        self.module_packages().any(|package| {
            package.release() != self.driver || package.name.contains("open") != (self.flavour() == Some(Flavour::Open))
        })
    }

    /// Unpacking a module can take a second, so it is done only where a diagnosis turns on it.
    pub(super) fn with_unpacked_modules(mut self, root: &Root) -> Self {
        let wanted = [self.os.kernel.clone(), self.next_kernel().map(|kernel| kernel.release.clone())];
        let kernels =
            self.kernels.iter_mut().filter(|kernel| wanted.iter().flatten().any(|one| *one == kernel.release));
        kernels.filter_map(|kernel| kernel.nvidia.as_mut()).for_each(|module| module.unpack(root));
        self
    }

    /// Sets the keys `driver`, `module`, `kernel`, `arch` and the distribution's.
    pub(super) fn describe(&self, stack: &mut Stack) {
        // Jetson's driver numbers are not those of the desktop branches.
        if self.os.platform != Platform::Jetson {
            stack.set(Key::DRIVER, self.driver.clone().or_else(|| self.module_file()?.version.clone()));
            stack.set_word(Key::Module, self.flavour().map_or("", Into::into));
        }
        stack.set(Key::Kernel, self.os.kernel.as_deref().and_then(Version::leading));
        stack.set_word(Key::Arch, self.os.arch.as_deref().unwrap_or_default());
        if let Some((key, release)) = self.os.distribution() {
            stack.set(key, release);
        }
    }
}

pub(super) fn inspect(root: &Root, pid: Option<u32>) -> Node {
    let process = process::inspect(&root.about(Topic::Process), pid);
    let os = os::inspect(&root.about(Topic::System), &process);
    let pci = pci::inspect(&root.about(Topic::Bus));
    let (driver, nvidia) = driver::inspect(&root.about(Topic::Driver), &process);
    let mut gpus = gpu::inspect(&root.about(Topic::Driver), &os, &pci, &process);
    // Their device nodes are kept with that driver.
    if nvidia.kept_for_pods().is_some() && !os.container {
        gpus.iter_mut().for_each(|gpu| gpu.access = gpu.access.filter(|access| *access != Access::Missing));
    }
    let packages = packages::inspect(&root.about(Topic::Packages));
    let has_hardware = !gpus.is_empty();
    Node {
        inspected: true,
        setup: setup::inspect(&root.about(Topic::Setup), &os),
        nvml: None,
        hostname: hostname(root),
        modules: kernel::loaded_modules(root),
        kernels: if has_hardware { kernel::installed(&root.about(Topic::Kernels)) } else { Vec::new() },
        fabric: fabric::inspect(&root.about(Topic::Fabric), &pci, &gpus, &packages),
        os,
        gpus,
        driver,
        nvidia,
        pci,
        process,
        packages,
    }
}

pub fn hostname(root: &Root) -> Option<String> {
    root.text("/proc/sys/kernel/hostname").or_else(|| root.text("/etc/hostname"))
}

/// libcuda and NVML as they would load, with their releases. Stubs and compat copies are not the driver's own.
pub fn driver_libraries(software: &Software) -> impl Iterator<Item = (&Library, &Version)> {
    let libraries = ["libcuda.so.1", "libnvidia-ml.so.1"].into_iter().filter_map(|name| software.libraries.get(name));
    let own = libraries.filter(|library| !library.stub && !library.compat);
    // A file named libcuda.so.1.1 tells no release.
    own.filter_map(|library| Some((library, library.version.as_ref().filter(|version| version.major() > 1)?)))
}

/// The value of `name` in lines of the form `name: value`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start().strip_prefix(':')?.trim()))
}
