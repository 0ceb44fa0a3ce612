//! What the node has already.

use std::path::Path;

use glob::Pattern;

use super::SystemPlanner;
use crate::host::node::{Flavour, Package, driver_libraries};
use crate::host::software::Install;
use crate::recipe::Source;
use crate::recipe::system::{Part, Repository};
use crate::stack::{Component, Key, Version};

/// The mark of a driver whose modules gpuenv built from source.
const BUILT_FROM_SOURCE: &str = "/etc/modprobe.d/gpuenv-open-source.conf";

impl<'a> SystemPlanner<'a> {
    /// The releases of a part that are whole on the disk, the active one first.
    pub fn installed(&self, part: Part) -> Vec<Version> {
        let node = &self.facts.node;
        let of_component = || self.facts.machine().version(part.component()?).cloned();
        match part {
            Part::Ofed | Part::DocaOfed => of_component().into_iter().collect(),
            Part::RdmaCore => node.package("rdma-core").and_then(Package::release).into_iter().collect(),
            Part::Driver => self.whole_driver().into_iter().cloned().collect(),
            Part::FabricManager => node.fabric.manager_version.iter().cloned().collect(),
            Part::Cuda | Part::Nccl => self.system_copies(part).map(|install| install.version.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the node has kernel modules of this part to lose, whole or not.
    pub(super) fn has_modules_of(&self, part: Part) -> bool {
        let node = &self.facts.node;
        match part {
            Part::Driver => {
                let is_on_disk = node.kernels.iter().any(|kernel| kernel.nvidia.is_some());
                is_on_disk || node.is_driver_loaded() || self.whole_driver().is_some()
            }
            _ => part.is_ofed() && self.facts.rdma.ofed.is_some(),
        }
    }

    /// The driver that the next boot would load.
    pub fn driver_on_disk(&self) -> Option<(&'a Version, Option<Flavour>)> {
        Some((self.whole_driver()?, self.current_flavour()))
    }

    /// The flags that choose the present driver's flavour and source.
    pub fn driver_flags(&self) -> String {
        let modules = self.current_flavour().map(|flavour| format!(" --modules {flavour}"));
        let from = self.driver_origin().map(|source| format!(" --from driver={source}"));
        let repository = self.driver_repository().map(|whose| format!(" --repository {whose}"));
        [modules, from, repository].into_iter().flatten().collect()
    }

    pub(super) fn system_copies(&self, part: Part) -> impl Iterator<Item = &'a Install> + use<'a> {
        let is_in_place = |install: &Install| match install.component {
            Component::CUDA => install.prefix.starts_with("/usr/local"),
            _ => install.prefix == Path::new("/usr"),
        };
        let is_wanted = |install: &&Install| Some(install.component) == part.component() && install.complete;
        let mut copies: Vec<&Install> = self.facts.software.installs.iter().filter(is_wanted).collect();
        copies.retain(|install| is_in_place(install));
        copies.sort_by_key(|install| !install.active);
        copies.into_iter()
    }

    /// The driver's release, where its libraries, its packages and the module of each kernel agree.
    pub(super) fn whole_driver(&self) -> Option<&'a Version> {
        let node = &self.facts.node;
        let libraries: Vec<&Version> = driver_libraries(&self.facts.software).map(|(_, version)| version).collect();
        let [version, nvml] = libraries[..] else { return None };
        // A compressed module is unpacked only where the loaded one does not agree with the libraries.
        let has_module =
            node.module_file().is_some_and(|module| module.version.as_ref().is_none_or(|one| one == version));
        // Without a GPU the kernels are not read.
        let is_whole = version == nvml && (has_module || node.gpus.is_empty());
        let is_sound = |package: &&Package| !package.unfinished;
        (is_whole && self.driver_packages().iter().all(is_sound)).then_some(version)
    }

    /// The one that `--driver` describes, or else the one that the next boot loads, or else what is left of one.
    pub(super) fn current_driver(&self) -> Option<&'a Version> {
        let of_libraries = driver_libraries(&self.facts.software).map(|(_, version)| version).next();
        let of_target = self.target.machine.version(Key::DRIVER);
        let described = of_target.filter(|_| of_target != self.facts.machine().version(Key::DRIVER));
        described.or(self.whole_driver()).or(of_target).or(of_libraries)
    }

    pub(super) fn current_flavour(&self) -> Option<Flavour> {
        self.facts.node.module_file().and_then(|module| module.flavour).or(self.facts.node.flavour())
    }

    /// The installed packages that the globs of a list in the recipes name.
    pub(super) fn packages_like(&self, list: &str) -> Vec<&'a Package> {
        let words = self.machine_words(&self.target.machine);
        self.facts.node.packages.iter().filter(|package| is_like(words.list(list), &package.name)).collect()
    }

    /// Helpers such as nvidia-kernel-common have numbers of their own and outlive the driver.
    pub(super) fn driver_packages(&self) -> Vec<&'a Package> {
        let is_branch = |release: Version| (100..1000).contains(&release.major());
        let is_of_driver =
            |package: &&Package| package.release().is_some_and(is_branch) || branch_in(&package.name).is_some();
        self.packages_like("driver-patterns").into_iter().filter(is_of_driver).collect()
    }

    pub(super) fn driver_origin(&self) -> Option<Source> {
        match (&self.facts.node.setup.runfile, self.source_mark()) {
            (Some(_), Some(_)) => Some(Source::Tarball),
            (Some(_), None) => Some(Source::Vendor),
            (None, _) => (!self.driver_packages().is_empty()).then_some(Source::Distro),
        }
    }

    /// The text that a build from source left, if the driver is still that build.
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
        if !self.packages_like("distribution-patterns").is_empty() {
            return Some(Repository::Distribution);
        }
        (self.facts.node.setup.nvidia_repository && !self.driver_packages().is_empty()).then_some(Repository::Nvidia)
    }

    pub(super) fn is_unfinished(&self, part: Part) -> bool {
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
            || self.whole_driver().zip(node.driver.as_ref()).is_some_and(|(on_disk, loaded)| on_disk != loaded)
    }
}

pub(super) fn is_like(globs: &[String], name: &str) -> bool {
    globs.iter().any(|glob| Pattern::new(glob).is_ok_and(|pattern| pattern.matches(name)))
}

/// The 535 of `libnvidia-compute-535-server`.
pub(super) fn branch_in(package: &str) -> Option<u32> {
    package.split('-').filter(|word| word.len() == 3).find_map(|word| word.parse().ok())
}
