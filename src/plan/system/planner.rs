//! The inputs of a system plan, and what they say about the node before any step: its driver, packages and switches.

use std::cell::LazyCell;
use std::path::Path;

use glob::Pattern;
use itertools::{Itertools, chain};

use crate::host::Facts;
use crate::host::node::{Flavour, Gpu, Package, driver_libraries};
use crate::host::software::Install;
use crate::matrix::Matrix;
use crate::plan::{Request, Target};
use crate::recipe::system::SystemPart::{self, *};
use crate::recipe::system::{Method, Repository, SystemRecipes};
use crate::recipe::{Placeholders, Source};
use crate::stack::{Component, Key, Stack, Version};

/// The marker file of a driver whose modules gpuenv built from source.
const BUILT_FROM_SOURCE: &str = "/etc/modprobe.d/gpuenv-open-source.conf";

#[derive(Clone, Copy)]
pub struct SystemPlanner<'a> {
    pub matrix: &'a Matrix,
    pub recipes: &'a SystemRecipes,
    pub facts: &'a Facts,
    pub target: &'a Target,
    /// The system's share of the user's request, from [`Request::split_off_system`].
    pub request: &'a Request,
}

impl<'a> SystemPlanner<'a> {
    /// The releases of a part that are completely installed, the active one first.
    pub fn installed(&self, part: SystemPart) -> Vec<Version> {
        let node = &self.facts.node;
        let of_component = || self.facts.machine().version(part.component()?).cloned();
        match part {
            Ofed | DocaOfed => of_component().into_iter().collect(),
            RdmaCore => node.package("rdma-core").and_then(Package::release).into_iter().collect(),
            Driver => self.complete_driver().into_iter().cloned().collect(),
            FabricManager => node.fabric.manager_version.iter().cloned().collect(),
            Cuda | Nccl => self.system_copies(part).map(|install| install.version.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the node has kernel modules of this part, even from an incomplete install, that a new install replaces.
    pub(super) fn has_modules_of(&self, part: SystemPart) -> bool {
        let node = &self.facts.node;
        match part {
            Driver => {
                let is_on_disk = node.kernels.iter().any(|kernel| kernel.nvidia.is_some());
                is_on_disk || node.is_driver_loaded() || self.complete_driver().is_some()
            }
            _ => part.is_ofed() && self.facts.rdma.ofed.is_some(),
        }
    }

    /// The driver that the next boot would load.
    pub fn driver_on_disk(&self) -> Option<(&'a Version, Option<Flavour>)> {
        Some((self.complete_driver()?, self.current_flavour()))
    }

    /// The flags that choose the present driver's flavour and source.
    pub fn driver_flags(&self) -> String {
        let modules = self.current_flavour().map(|flavour| format!(" --modules {flavour}"));
        let from = self.driver_origin().map(|source| format!(" --from driver={source}"));
        let repository = self.driver_repository().map(|whose| format!(" --repository {whose}"));
        chain!(modules, from, repository).collect()
    }

    pub(super) fn system_copies(&self, part: SystemPart) -> impl Iterator<Item = &'a Install> + use<'a> {
        let is_in_place = |install: &Install| match install.component {
            Component::CUDA => install.prefix.starts_with("/usr/local"),
            _ => install.prefix == Path::new("/usr"),
        };
        let copies = self.facts.software.installs.iter().filter(|one| Some(one.component) == part.component());
        copies.filter(|install| install.complete && is_in_place(install)).sorted_by_key(|install| !install.active)
    }

    /// The driver's release, if its libraries and its kernel module agree and none of its packages is half installed.
    pub(super) fn complete_driver(&self) -> Option<&'a Version> {
        let node = &self.facts.node;
        let (version, nvml) = driver_libraries(&self.facts.software).map(|(_, version)| version).collect_tuple()?;
        // The version may be unknown: a compressed module is read only if the loaded one disagrees with the libraries.
        let has_module =
            node.module_file().is_some_and(|module| module.version.as_ref().is_none_or(|one| one == version));
        // Without a GPU the kernels are not read.
        let is_complete = version == nvml && (has_module || node.gpus.is_empty());
        (is_complete && self.driver_packages().iter().all(|package| !package.unfinished)).then_some(version)
    }

    /// The driver that `--driver` describes, else the one that the next boot loads, else the remains of an install.
    pub(super) fn current_driver(&self) -> Option<&'a Version> {
        let of_libraries = driver_libraries(&self.facts.software).map(|(_, version)| version).next();
        let of_target = self.target.machine.version(Key::DRIVER);
        let described = of_target.filter(|_| of_target != self.facts.machine().version(Key::DRIVER));
        described.or(self.complete_driver()).or(of_target).or(of_libraries)
    }

    pub(super) fn current_flavour(&self) -> Option<Flavour> {
        self.facts.node.module_file().and_then(|module| module.flavour).or(self.facts.node.flavour())
    }

    /// The installed packages that match a glob in the list placeholder `list`.
    pub(super) fn packages_matching(&self, list: &str) -> Vec<&'a Package> {
        let values = LazyCell::new(|| self.machine_placeholders(&self.target.machine));
        self.facts.node.packages.iter().filter(|package| matches_any(values.list(list), &package.name)).collect()
    }

    /// Helpers such as nvidia-kernel-common have numbers of their own and outlive the driver.
    pub(super) fn driver_packages(&self) -> Vec<&'a Package> {
        let is_branch = |release: Version| (100..1000).contains(&release.major());
        let is_of_driver = |one: &&Package| one.release().is_some_and(is_branch) || branch_in(&one.name).is_some();
        self.packages_matching("driver-patterns").into_iter().filter(is_of_driver).collect()
    }

    pub(super) fn driver_origin(&self) -> Option<Source> {
        match (&self.facts.node.setup.runfile, self.source_mark()) {
            (Some(_), Some(_)) => Some(Source::Tarball),
            (Some(_), None) => Some(Source::Vendor),
            (None, _) => (!self.driver_packages().is_empty()).then_some(Source::Distro),
        }
    }

    /// The text of the marker file that a build from source wrote, if the driver is still that build.
    pub(super) fn source_mark(&self) -> Option<&'a String> {
        let setup = &self.facts.node.setup;
        setup.own_files.get(Path::new(BUILT_FROM_SOURCE)).filter(|_| self.dkms_build().is_none())
    }

    /// DKMS's name for the installed driver, as `nvidia/550.90.07`.
    pub(super) fn dkms_build(&self) -> Option<&'a String> {
        let end = format!("/{}", self.current_driver()?);
        self.facts.node.setup.dkms.iter().find(|build| build.ends_with(&end))
    }

    pub(super) fn driver_repository(&self) -> Option<Repository> {
        if !self.packages_matching("distribution-patterns").is_empty() {
            return Some(Repository::Distribution);
        }
        (self.facts.node.setup.nvidia_repository && !self.driver_packages().is_empty()).then_some(Repository::Nvidia)
    }

    pub(super) fn is_unfinished(&self, part: SystemPart) -> bool {
        self.facts.node.setup.unfinished.iter().any(|name| name == part.into_str())
    }

    pub(super) fn is_nouveau_loaded(&self) -> bool {
        let node = &self.facts.node;
        let is_nouveau = |name: &str| name == "nouveau" || name.starts_with("nova");
        let mut owners = node.pci.iter().filter(|device| device.is_gpu()).filter_map(|device| device.driver.as_deref());
        node.has_module("nouveau") == Some(true) || owners.any(is_nouveau)
    }

    /// An earlier run asked for a reboot, or another driver is loaded than the one on the disk.
    pub(super) fn is_reboot_due(&self) -> bool {
        let node = &self.facts.node;
        node.setup.reboot_due
            || self.complete_driver().zip(node.driver.as_ref()).is_some_and(|(on_disk, loaded)| on_disk != loaded)
    }

    /// The machine with the software that is active on it before any step.
    pub(super) fn base_stack(&self) -> Stack {
        let (mut stack, active) = (self.target.machine.clone(), self.facts.stack());
        let libraries =
            [Component::NCCL, Component::NVSHMEM].into_iter().flat_map(|one| [one.into(), Key::BuiltFor(one)]);
        libraries.chain([Key::CUDA]).for_each(|key| stack.set(key, active.version(key).cloned()));
        stack.set(Key::DRIVER, self.current_driver().cloned());
        if let Some(compiler) = &self.target.default_compiler {
            compiler.describe(&mut stack);
        }
        if stack.get(Key::Arch).is_none() {
            stack.set_word(Key::Arch, std::env::consts::ARCH);
        }
        let class = self.target.gpus.iter().map(|gpu| gpu.class).max().flatten();
        stack.set_word(Key::GpuClass, class.map_or("", |class| class.into_str()));
        stack
    }

    /// The placeholders that do not depend on a step.
    pub(super) fn machine_placeholders(&self, stack: &Stack) -> Placeholders {
        let mut values = self.stack_placeholders(stack);
        self.recipes.define(&mut values, stack);
        values
    }

    pub(super) fn stack_placeholders(&self, stack: &Stack) -> Placeholders {
        let mut values = Placeholders::default();
        for key in [Key::Arch, Key::Module] {
            stack.get(key).into_iter().for_each(|value| values.set(key.name(), value));
        }
        if let Some(release) = &self.facts.node.os.release {
            values.set("os-major", release.major());
            values.set("os-minor", release.minor());
        }
        for component in [Component::DRIVER, Component::CUDA] {
            stack.version(component).into_iter().for_each(|version| values.set_component(component, version, None));
        }
        values
    }

    /// The names of the processes that only keep the driver open.
    pub fn daemons(&self) -> Vec<String> {
        let values = self.machine_placeholders(&self.target.machine);
        values.list("driver-services").iter().filter_map(|one| Some(one.split_once('=')?.0.to_owned())).collect()
    }

    pub(super) fn patch_digests(&self) -> String {
        let digests: Vec<&str> = self.request.system.patches.iter().map(|(_, digest)| digest.as_str()).collect();
        if digests.is_empty() { "none".to_owned() } else { digests.join(" ") }
    }

    pub(super) fn wants_fabric_manager(&self) -> bool {
        self.request.wants(FabricManager).unwrap_or_else(|| self.has_switches())
    }

    pub(super) fn has_switches(&self) -> bool {
        self.facts.node.fabric.switches > 0 || self.has_bridged_switches()
    }

    /// Whether the NVSwitches are managed through an adapter, as on B200 boards. In a virtual machine without that
    /// adapter, the hypervisor's host manages them.
    pub(super) fn has_bridged_switches(&self) -> bool {
        let node = &self.facts.node;
        let is_board = self.matrix.are_bridged(node.gpus.iter().map(Gpu::id));
        !node.fabric.management_slots.is_empty() || (is_board && !node.os.virtual_machine)
    }

    /// A distribution's driver needs that distribution's Fabric Manager. Any other driver needs NVIDIA's.
    pub(super) fn fabric_manager_method(&self, of_driver: Option<Repository>) -> Option<&'a Method> {
        let repository = Some(of_driver.unwrap_or(Repository::Nvidia));
        let mut methods = self.recipes.methods(FabricManager);
        methods.find(|method| method.repository == repository && method.when.holds(&self.target.machine))
    }
}

pub(super) fn matches_any(globs: &[String], name: &str) -> bool {
    globs.iter().any(|glob| Pattern::new(glob).is_ok_and(|pattern| pattern.matches(name)))
}

/// The 535 of `libnvidia-compute-535-server`.
pub(super) fn branch_in(package: &str) -> Option<u32> {
    package.split('-').filter(|word| word.len() == 3).find_map(|word| word.parse().ok())
}
