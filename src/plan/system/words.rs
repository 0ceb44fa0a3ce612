//! The placeholders that gpuenv itself gives to the system recipes.

use super::choose::Chosen;
use super::offer::Offer;
use super::present::{branch_in, is_like};
use super::{CACHE, SystemPlanner};
use crate::host::node::Package;
use crate::recipe::system::{Part, Repository, Signing, Way, Words};
use crate::stack::{Component, Error, ErrorCode, Key, Result, Stack, Version};

/// The entry of `NVreg_RegistryDwords` that IBGDA needs.
const PEER_MAPPING: &str = "PeerMappingOverride";

impl SystemPlanner<'_> {
    /// Those that do not depend on a step.
    pub(super) fn machine_words(&self, stack: &Stack) -> Words {
        let mut words = self.stack_words(stack);
        self.recipes.define(&mut words, stack);
        words
    }

    fn stack_words(&self, stack: &Stack) -> Words {
        let mut words = Words::default();
        for key in [Key::Arch, Key::Module] {
            stack.get(key).into_iter().for_each(|value| words.set(key.name(), value));
        }
        if let Some(release) = &self.facts.node.os.release {
            words.set("os-major", release.major());
            words.set("os-minor", release.minor());
        }
        for component in [Component::DRIVER, Component::CUDA] {
            stack.version(component).into_iter().for_each(|version| words.set_component(component, version));
        }
        words
    }

    pub(super) fn step_words(&self, offer: &Offer, way: &Way, chosen: &Chosen) -> Result<Words> {
        let mut words = self.stack_words(&chosen.stack);
        let version = self.release_of(offer, chosen);
        words.set("match", glob_for(version));
        words.set("driver-match", glob_for(self.driver_release(chosen)));
        if let Some(version) = version {
            words.set("version", version);
            words.set("major", version.major());
            words.set("minor", version.minor());
            words.set_flag("unlisted", !way.versions.contains(version));
            way.vars.get(version).into_iter().flatten().for_each(|(name, text)| words.set(name, text));
        }
        offer.built_for.iter().for_each(|toolkit| words.set("built-for", toolkit));
        self.describe_kernels(&mut words, way)?;
        self.describe_node(&mut words, chosen);
        let builds_modules = way.modules.is_some_and(|signing| signing != Signing::Distribution);
        words.set_flag("replaces-modules", builds_modules && self.has_modules_of(offer.part));
        self.recipes.define(&mut words, &chosen.stack);
        words.define_all(&way.set);
        self.describe_headers(&mut words);
        for (name, template) in [("match", &way.version_glob), ("prefix", &way.prefix)] {
            if let Some(template) = template {
                words.set(name, words.text(template)?);
            }
        }
        words.set_list("packages", words.all(&way.packages)?);
        words.set_list("services", self.running_services(words.list("driver-services")));
        words.set_list("stale", self.stale_packages(offer, way, &words, chosen)?);
        self.describe_companions(&mut words, offer, chosen)?;
        Ok(words)
    }

    /// The driver and Fabric Manager take the release that the package manager settled on.
    pub(super) fn release_of<'x>(&'x self, offer: &'x Offer, chosen: &'x Chosen) -> Option<&'x Version> {
        match offer.part {
            Part::Driver | Part::FabricManager => self.driver_release(chosen),
            _ => offer.version.as_ref(),
        }
    }

    fn driver_release<'x>(&'x self, chosen: &'x Chosen) -> Option<&'x Version> {
        self.wishes.settled.as_ref().or(chosen.stack.version(Key::DRIVER))
    }

    /// Modules are built for the running kernel, and for a newer one that the reboot will start.
    fn describe_kernels(&self, words: &mut Words, way: &Way) -> Result<()> {
        let node = &self.facts.node;
        let running = node.os.kernel.as_ref().or(node.kernels.last().map(|kernel| &kernel.release));
        if running.is_none() && way.modules.is_some() {
            return Err(Error::new(ErrorCode::NoKernel, format!("{} is built for a kernel, and this system names none", way.part.title()))
                .hint("plan on the node itself or with its --snapshot, or put the release in the image's proc/sys/kernel/osrelease"));
        }
        running.into_iter().for_each(|kernel| words.set("kernel", kernel));
        words.set_list("kernels", running.into_iter().chain(node.next_kernel().map(|kernel| &kernel.release)));
        Ok(())
    }

    /// A variant's package differs in more than the start of its name, and each kernel may be of another variant.
    fn describe_headers(&self, words: &mut Words) {
        let Some(usual) = words.get("headers") else { return };
        let of_kernel = |kernel: &String| self.recipes.headers.arguments(&usual, kernel);
        words.set_phrase("{headers}{kernels}", words.list("kernels").iter().flat_map(of_kernel).collect());
        if let Some(running) = words.get("kernel") {
            words.set_phrase("{headers}{kernel}", of_kernel(&running));
        }
    }

    fn describe_node(&self, words: &mut Words, chosen: &Chosen) {
        let node = &self.facts.node;
        let changes_kernel = chosen.changes(|part| part.is_ofed() || part == Part::Driver);
        let packages = self.driver_packages();
        words.set("cache", CACHE);
        words.set("jobs", self.wishes.jobs);
        words.set("patch-digests", self.patch_digests());
        words.set("registry", other_registry_entries(node.nvidia.params.get("RegistryDwords")));
        words.set_list("patches", self.wishes.patches.iter().map(|(path, _)| path.display()));
        words.set_list("loaded", node.setup.loaded.iter().map(|module| &module.name));
        words.set_list("installed", packages.iter().map(|package| &package.name));
        words
            .set_flag("kept-driver", !packages.is_empty() && !chosen.changes_driver() && self.whole_driver().is_some());
        words.set_flag("driver-running", node.driver.is_some() && !changes_kernel && !self.is_reboot_due());
        words.set_flag("has-runfile", node.setup.runfile.is_some());
        words.set_flag("has-dkms", node.package("dkms").is_some());
        words.set_flag("has-nvidia-repository", node.setup.nvidia_repository);
        words.set_flag(
            "unfinished-packages",
            !node.setup.unfinished.is_empty() || node.packages.iter().any(|one| one.unfinished),
        );
        words.set_flag("bridged-switches", self.has_bridged_switches());
        let is_outdated =
            !chosen.changes_driver() && (chosen.changes(Part::is_ofed) || self.is_unfinished(Part::Peermem));
        words.set("stale-build", self.dkms_build().filter(|_| is_outdated).map_or("", String::as_str));
    }

    /// Fabric Manager's packages, which must be on offer at the driver's release before the driver is touched.
    fn describe_companions(&self, words: &mut Words, offer: &Offer, chosen: &Chosen) -> Result<()> {
        let manager = chosen.offers.get(&Part::FabricManager).and_then(|manager| manager.way);
        let manager = manager.filter(|_| offer.part == Part::Driver);
        words.set_list("companions", words.all(manager.map_or(&[], |way| &way.packages))?);
        words.set_flag("companions-from-nvidia", manager.is_some_and(|way| way.repository == Some(Repository::Nvidia)));
        Ok(())
    }

    /// Packages of another branch or flavour. They are held, so the package manager would not remove them itself.
    fn stale_packages(&self, offer: &Offer, way: &Way, words: &Words, chosen: &Chosen) -> Result<Vec<String>> {
        let branch = chosen.stack.version(Key::DRIVER).map(Version::major);
        let mut installed = self.packages_like("companion-patterns");
        match offer.part {
            Part::Driver => installed.extend(self.driver_packages()),
            Part::FabricManager if !chosen.changes_driver() => {}
            _ => return Ok(Vec::new()),
        }
        let kept = [words.list("packages"), words.list("extras"), &words.all(&way.keeps)?].concat();
        let is_stale = |package: &&Package| {
            let is_replaced = is_like(&way.replaces, &package.name) && !kept.contains(&package.name);
            is_replaced || branch_in(&package.name).is_some_and(|own| Some(own) != branch)
        };
        let mut stale: Vec<String> =
            installed.into_iter().filter(is_stale).map(|package| package.name.clone()).collect();
        stale.dedup();
        Ok(stale)
    }

    /// The units of the daemons that hold the driver; `services` are `PROCESS=UNIT`.
    fn running_services(&self, services: &[String]) -> Vec<String> {
        let holders = || self.facts.node.setup.holders.iter().flatten();
        let running = services
            .iter()
            .filter_map(|one| one.split_once('='))
            .filter(|(process, _)| holders().any(|one| one.name == *process));
        running.map(|(_, unit)| unit.to_owned()).collect()
    }

    /// The names of the processes that only keep the driver open.
    pub fn daemons(&self) -> Vec<String> {
        let words = self.machine_words(&self.target.machine);
        words.list("driver-services").iter().filter_map(|one| Some(one.split_once('=')?.0.to_owned())).collect()
    }

    pub(super) fn patch_digests(&self) -> String {
        let digests: Vec<&str> = self.wishes.patches.iter().map(|(_, digest)| digest.as_str()).collect();
        if digests.is_empty() { "none".to_owned() } else { digests.join(" ") }
    }
}

/// A glob that apt and dnf read alike. With two fields it may be a release (550.120) or the start of one.
fn glob_for(version: Option<&Version>) -> String {
    let Some(version) = version else { return "*".to_owned() };
    match version.fields().len() {
        1 => format!("{version}.*"),
        2 => format!("{version}*"),
        _ => format!("{version}-*"),
    }
}

fn other_registry_entries(current: Option<&String>) -> String {
    let is_plain = |entry: &&str| entry.chars().all(|c| c.is_ascii_alphanumeric() || "=_".contains(c));
    let entries = current.into_iter().flat_map(|text| text.split(';')).map(str::trim).filter(is_plain);
    entries
        .filter(|entry| !entry.is_empty() && !entry.starts_with(PEER_MAPPING))
        .map(|entry| format!("{entry};"))
        .collect()
}
