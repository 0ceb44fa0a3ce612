//! Sets the placeholders that gpuenv gives to a step of a system recipe. `recipe::system::load` lists their names.

use super::planner::{SystemPlanner, branch_in, matches_any};
use super::selection::{Selection, SystemCandidate};
use crate::recipe::Placeholders;
use crate::recipe::system::SystemPart::*;
use crate::recipe::system::{Method, Repository, Signing};
use crate::stack::{ErrorCode, Key, Result, Version};

/// The directory where a step's commands find its downloads.
pub const CACHE: &str = "/var/cache/gpuenv";
/// The entry of `NVreg_RegistryDwords` that IBGDA needs.
const PEER_MAPPING: &str = "PeerMappingOverride";

/// One pick that a method installs, with the rest of its plan.
#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub planner: SystemPlanner<'a>,
    pub selection: &'a Selection<'a>,
    pub pick: &'a SystemCandidate<'a>,
    pub method: &'a Method,
}

impl<'a> SystemPlanner<'a> {
    /// The driver and Fabric Manager take the exact release that the package manager has, once it is known.
    pub(super) fn release_of(&self, pick: &'a SystemCandidate, selection: &'a Selection) -> Option<&'a Version> {
        if matches!(pick.part, Driver | FabricManager) { self.driver_release(selection) } else { pick.version.as_ref() }
    }

    fn driver_release(&self, selection: &'a Selection) -> Option<&'a Version> {
        self.request.system.driver_release.as_ref().or(selection.stack.version(Key::DRIVER))
    }
}

impl StepContext<'_> {
    pub fn placeholders(&self) -> Result<Placeholders> {
        let Self { planner, selection, pick, method } = *self;
        let (mut values, version) = (planner.stack_placeholders(&selection.stack), planner.release_of(pick, selection));
        values.set("match", glob_for(version));
        values.set("driver-match", glob_for(planner.driver_release(selection)));
        if let Some(version) = version {
            values.set_version("", version);
            values.set_flag("unlisted", !method.versions.contains(version));
            method.vars.get(version).into_iter().flatten().for_each(|(name, text)| values.set(name, text));
        }
        pick.built_for.iter().for_each(|toolkit| values.set("built-for", toolkit));
        self.set_kernels(&mut values)?;
        self.set_node(&mut values);
        planner.recipes.define(&mut values, &selection.stack);
        values.define(&method.set);
        self.set_headers(&mut values);
        for (name, template) in [("match", &method.version_glob), ("prefix", &method.prefix)] {
            if let Some(template) = template {
                values.set(name, values.require(template)?);
            }
        }
        values.set_list("packages", values.expand(&method.packages)?);
        values.set_list("services", self.running_services(values.list("driver-services")));
        values.set_list("stale", self.stale_packages(&values)?);
        // Fabric Manager's packages must be available at the driver's release before the driver is touched.
        let manager = selection.method(FabricManager).filter(|_| pick.part == Driver);
        values.set_list("companions", values.expand(manager.map_or(&[], |manager| &manager.packages))?);
        values.set_flag("companions-from-nvidia", manager.and_then(|one| one.repository) == Some(Repository::Nvidia));
        Ok(values)
    }

    /// Modules are built for the running kernel, and for a newer one that the reboot will start.
    fn set_kernels(&self, values: &mut Placeholders) -> Result<()> {
        let node = &self.planner.facts.node;
        let running = node.os.kernel.as_ref().or(node.kernels.last().map(|kernel| &kernel.release));
        if running.is_none() && self.method.modules.is_some() {
            return Err(ErrorCode::NoKernel.error(format!("{} is built for a kernel, and this system names none", self.pick.part.title()))
                .hint("plan on the node itself or with its --snapshot, or put the release in the image's proc/sys/kernel/osrelease"));
        }
        running.into_iter().for_each(|kernel| values.set("kernel", kernel));
        values.set_list("kernels", running.into_iter().chain(node.next_kernel().map(|kernel| &kernel.release)));
        Ok(())
    }

    /// Sets the header packages as whole arguments, because a kernel variant's package differs in more than its prefix.
    fn set_headers(&self, values: &mut Placeholders) {
        let Some(usual) = values.get("headers").map(str::to_owned) else { return };
        let of_kernel = |kernel: &str| self.planner.recipes.headers.arguments(&usual, kernel);
        let of_all: Vec<String> = values.list("kernels").iter().flat_map(|kernel| of_kernel(kernel)).collect();
        values.set_list("{headers}{kernels}", of_all);
        values.get("kernel").map(of_kernel).into_iter().for_each(|own| values.set_list("{headers}{kernel}", own));
    }

    fn set_node(&self, values: &mut Placeholders) {
        let Self { planner, selection, pick, method } = *self;
        let (node, options, packages) = (&planner.facts.node, &planner.request.system, planner.driver_packages());
        let (new_driver, new_ofed) = (selection.changes(Driver), selection.changes_ofed());
        let is_outdated = !new_driver && (new_ofed || planner.is_unfinished(Peermem));
        let is_unfinished = !node.setup.unfinished.is_empty() || node.packages.iter().any(|one| one.unfinished);
        let builds_modules = method.modules.is_some_and(|signing| signing != Signing::Signed);
        values.set("cache", CACHE);
        values.set("jobs", options.jobs);
        values.set("patch-digests", planner.patch_digests());
        values.set("registry", other_registry_entries(node.nvidia.params.get("RegistryDwords")));
        values.set("stale-build", planner.dkms_build().filter(|_| is_outdated).map_or("", String::as_str));
        values.set_list("patches", options.patches.iter().map(|(path, _)| path.display()));
        values.set_list("loaded", node.setup.loaded.iter().map(|module| &module.name));
        values.set_list("installed", packages.iter().map(|package| &package.name));
        values.set_flag("kept-driver", !packages.is_empty() && !new_driver && planner.complete_driver().is_some());
        values
            .set_flag("driver-running", node.driver.is_some() && !(new_driver || new_ofed || planner.is_reboot_due()));
        values.set_flag("has-runfile", node.setup.runfile.is_some());
        values.set_flag("has-dkms", node.package("dkms").is_some());
        values.set_flag("has-nvidia-repository", node.setup.nvidia_repository);
        values.set_flag("unfinished-packages", is_unfinished);
        values.set_flag("bridged-switches", planner.has_bridged_switches());
        values.set_flag("replaces-modules", builds_modules && planner.has_modules_of(pick.part));
    }

    /// The installed packages of another branch or flavour. They are held, so they must be removed explicitly.
    fn stale_packages(&self, values: &Placeholders) -> Result<Vec<String>> {
        let branch = self.selection.stack.version(Key::DRIVER).map(Version::major);
        let mut stale = self.planner.packages_matching("companion-patterns");
        match self.pick.part {
            Driver => stale.extend(self.planner.driver_packages()),
            FabricManager if !self.selection.changes(Driver) => {}
            _ => return Ok(Vec::new()),
        }
        let kept = [values.list("packages"), values.list("extras"), &values.expand(&self.method.keeps)?].concat();
        let is_replaced = |name: &String| matches_any(&self.method.replaces, name) && !kept.contains(name);
        stale.retain(|one| is_replaced(&one.name) || branch_in(&one.name).is_some_and(|own| Some(own) != branch));
        stale.dedup_by_key(|package| &package.name);
        Ok(stale.iter().map(|package| package.name.clone()).collect())
    }

    /// The units of the daemons that hold the driver; `services` are `PROCESS=UNIT`.
    fn running_services(&self, services: &[String]) -> Vec<String> {
        let is_running = |name| self.planner.facts.node.setup.holders.iter().flatten().any(|one| one.name == name);
        let services = services.iter().filter_map(|service| service.split_once('='));
        services.filter(|(process, _)| is_running(*process)).map(|(_, unit)| unit.to_owned()).collect()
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
    entries.filter(|one| !one.is_empty() && !one.starts_with(PEER_MAPPING)).map(|one| format!("{one};")).collect()
}
