//! Sets the placeholders that gpuenv gives to a step of a system recipe. `recipe::system::load` lists their names.

use super::planner::{SystemPlanner, branch_in, matches_any};
use super::selection::{Selection, SystemCandidate};
use crate::host::node::Package;
use crate::recipe::Placeholders;
use crate::recipe::system::{Method, Repository, Signing, SystemPart};
use crate::stack::{Error, ErrorCode, Key, Result, Version};

/// The directory where a step's commands find its downloads.
pub const CACHE: &str = "/var/cache/gpuenv";
/// The entry of `NVreg_RegistryDwords` that IBGDA needs.
const PEER_MAPPING: &str = "PeerMappingOverride";

impl SystemPlanner<'_> {
    pub(super) fn step_placeholders(
        &self,
        pick: &SystemCandidate,
        method: &Method,
        selection: &Selection,
    ) -> Result<Placeholders> {
        let mut values = self.stack_placeholders(&selection.stack);
        let version = self.release_of(pick, selection);
        values.set("match", glob_for(version));
        values.set("driver-match", glob_for(self.driver_release(selection)));
        if let Some(version) = version {
            values.set_version("", version);
            values.set_flag("unlisted", !method.versions.contains(version));
            method.vars.get(version).into_iter().flatten().for_each(|(name, text)| values.set(name, text));
        }
        pick.built_for.iter().for_each(|toolkit| values.set("built-for", toolkit));
        self.describe_kernels(&mut values, method)?;
        self.describe_node(&mut values, selection);
        let builds_modules = method.modules.is_some_and(|signing| signing != Signing::Signed);
        values.set_flag("replaces-modules", builds_modules && self.has_modules_of(pick.part));
        self.recipes.define(&mut values, &selection.stack);
        values.define(&method.set);
        self.describe_headers(&mut values);
        for (name, template) in [("match", &method.version_glob), ("prefix", &method.prefix)] {
            if let Some(template) = template {
                values.set(name, values.require(template)?);
            }
        }
        values.set_list("packages", values.expand(&method.packages)?);
        values.set_list("services", self.running_services(values.list("driver-services")));
        values.set_list("stale", self.stale_packages(pick, method, &values, selection)?);
        self.describe_companions(&mut values, pick, selection)?;
        Ok(values)
    }

    /// The driver and Fabric Manager take the release that the package manager settled on.
    pub(super) fn release_of<'x>(&'x self, pick: &'x SystemCandidate, selection: &'x Selection) -> Option<&'x Version> {
        match pick.part {
            SystemPart::Driver | SystemPart::FabricManager => self.driver_release(selection),
            _ => pick.version.as_ref(),
        }
    }

    fn driver_release<'x>(&'x self, selection: &'x Selection) -> Option<&'x Version> {
        self.request.system.driver_release.as_ref().or(selection.stack.version(Key::DRIVER))
    }

    /// Modules are built for the running kernel, and for a newer one that the reboot will start.
    fn describe_kernels(&self, values: &mut Placeholders, method: &Method) -> Result<()> {
        let node = &self.facts.node;
        let running = node.os.kernel.as_ref().or(node.kernels.last().map(|kernel| &kernel.release));
        if running.is_none() && method.modules.is_some() {
            return Err(Error::new(ErrorCode::NoKernel, format!("{} is built for a kernel, and this system names none", method.part.title()))
                .hint("plan on the node itself or with its --snapshot, or put the release in the image's proc/sys/kernel/osrelease"));
        }
        running.into_iter().for_each(|kernel| values.set("kernel", kernel));
        values.set_list("kernels", running.into_iter().chain(node.next_kernel().map(|kernel| &kernel.release)));
        Ok(())
    }

    /// Sets the header packages as whole arguments, because a kernel variant's package differs in more than its prefix.
    fn describe_headers(&self, values: &mut Placeholders) {
        let Some(usual) = values.get("headers").map(str::to_owned) else { return };
        let of_kernel = |kernel: &str| self.recipes.headers.arguments(&usual, kernel);
        values.set_list(
            "{headers}{kernels}",
            Vec::from_iter(values.list("kernels").iter().flat_map(|one| of_kernel(one))),
        );
        if let Some(running) = values.get("kernel").map(of_kernel) {
            values.set_list("{headers}{kernel}", running);
        }
    }

    fn describe_node(&self, values: &mut Placeholders, selection: &Selection) {
        let node = &self.facts.node;
        let changes_kernel = selection.changes_ofed() || selection.changes_driver();
        let packages = self.driver_packages();
        values.set("cache", CACHE);
        values.set("jobs", self.request.system.jobs);
        values.set("patch-digests", self.patch_digests());
        values.set("registry", other_registry_entries(node.nvidia.params.get("RegistryDwords")));
        values.set_list("patches", self.request.system.patches.iter().map(|(path, _)| path.display()));
        values.set_list("loaded", node.setup.loaded.iter().map(|module| &module.name));
        values.set_list("installed", packages.iter().map(|package| &package.name));
        values.set_flag(
            "kept-driver",
            !packages.is_empty() && !selection.changes_driver() && self.complete_driver().is_some(),
        );
        values.set_flag("driver-running", node.driver.is_some() && !changes_kernel && !self.is_reboot_due());
        values.set_flag("has-runfile", node.setup.runfile.is_some());
        values.set_flag("has-dkms", node.package("dkms").is_some());
        values.set_flag("has-nvidia-repository", node.setup.nvidia_repository);
        let is_unfinished = !node.setup.unfinished.is_empty() || node.packages.iter().any(|one| one.unfinished);
        values.set_flag("unfinished-packages", is_unfinished);
        values.set_flag("bridged-switches", self.has_bridged_switches());
        let is_outdated =
            !selection.changes_driver() && (selection.changes_ofed() || self.is_unfinished(SystemPart::Peermem));
        values.set("stale-build", self.dkms_build().filter(|_| is_outdated).map_or("", String::as_str));
    }

    /// Fabric Manager's packages, which must be on offer at the driver's release before the driver is touched.
    fn describe_companions(
        &self,
        values: &mut Placeholders,
        pick: &SystemCandidate,
        selection: &Selection,
    ) -> Result<()> {
        let manager = selection.method(SystemPart::FabricManager).filter(|_| pick.part == SystemPart::Driver);
        values.set_list("companions", values.expand(manager.map_or(&[], |method| &method.packages))?);
        values.set_flag(
            "companions-from-nvidia",
            manager.is_some_and(|method| method.repository == Some(Repository::Nvidia)),
        );
        Ok(())
    }

    /// The installed packages of another branch or flavour. They are held, so they must be removed explicitly.
    fn stale_packages(
        &self,
        pick: &SystemCandidate,
        method: &Method,
        values: &Placeholders,
        selection: &Selection,
    ) -> Result<Vec<String>> {
        let branch = selection.stack.version(Key::DRIVER).map(Version::major);
        let mut installed = self.packages_matching("companion-patterns");
        match pick.part {
            SystemPart::Driver => installed.extend(self.driver_packages()),
            SystemPart::FabricManager if !selection.changes_driver() => {}
            _ => return Ok(Vec::new()),
        }
        let kept = [values.list("packages"), values.list("extras"), &values.expand(&method.keeps)?].concat();
        let is_stale = |package: &&Package| {
            let is_replaced = matches_any(&method.replaces, &package.name) && !kept.contains(&package.name);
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
