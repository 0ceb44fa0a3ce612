//! Refuses or warns about changes that would leave a node without its GPUs or its network, and says what to do instead.

use itertools::{Itertools, chain};

use super::planner::SystemPlanner;
use super::selection::Selection;
use super::step::SystemStep;
use crate::host::Topic;
use crate::host::node::Platform;
use crate::process::quote_all;
use crate::recipe::Source;
use crate::recipe::system::Signing;
use crate::recipe::system::SystemPart::{self, *};
use crate::stack::{Finding, FindingId, Status};

fn refusal(id: FindingId, part: SystemPart, summary: impl Into<String>) -> Finding {
    Finding::fail(id, part.into_str(), summary)
}

fn warning(id: FindingId, part: SystemPart, summary: &str) -> Finding {
    Finding::warn(id, part.into_str(), summary)
}

impl SystemPlanner<'_> {
    /// Refuses, or warns about, kernel modules on a system whose kernel is managed elsewhere.
    pub(super) fn wrong_machine(&self) -> Option<Finding> {
        let os = &self.facts.node.os;
        let part = self.request.parts().find(|part| !matches!(part, RdmaCore | Cuda | Nccl | Memlock))?;
        let (status, machine, fix) = match os.platform {
            Platform::Wsl2 => (Status::Fail, "is WSL2", "Install NVIDIA's driver in Windows"),
            Platform::Jetson => (Status::Fail, "is a Jetson", "Use JetPack, which brings the driver"),
            // A node that boots from a container image keeps a container's marks.
            Platform::Linux if os.container => {
                (Status::Warn, "looks like a container", "If it is one, run this on its host")
            }
            Platform::Linux => return None,
        };
        let summary = format!("this {machine}, which cannot load its own kernel modules ({part})");
        Some(Finding::new(status, FindingId::SystemMachine, part.into_str(), summary).fix(fix))
    }

    pub(super) fn refusals(&self, selection: &Selection) -> Vec<Finding> {
        chain!(self.mixed_driver(selection), self.mixed_rdma(selection), self.rejected_modules(selection)).collect()
    }

    /// A runfile and packages overwrite each other's files, so the next upgrade would leave mismatched releases.
    fn mixed_driver(&self, selection: &Selection) -> Option<Finding> {
        let method = selection.method(Driver)?;
        let mixed = |present, new| {
            let summary = format!("the present driver came from {present}, and {new} must not be installed over it");
            refusal(FindingId::SystemMixedDriver, Driver, summary)
        };
        if method.from == Source::Distro {
            let evidence = format!("{} exists", self.facts.node.setup.runfile.as_ref()?.display());
            let fix = "Remove it with `sudo nvidia-uninstall`, then run this again";
            let finding = mixed("a runfile", "packages").evidence(evidence).fix(fix);
            return Some(finding.fix("Or stay with the runfile: --from driver=vendor"));
        }
        let (packages, values) = (self.driver_packages(), self.machine_placeholders(&selection.stack));
        let evidence = packages.first().map(|one| format!("the package {} {} is installed", one.name, one.version))?;
        let names = quote_all(packages.iter().map(|package| package.name.as_str()));
        let fix = format!("Remove it with `sudo {} {names}`, then run this again", values.get("remove")?);
        let finding = mixed("packages", "a runfile").evidence(evidence).fix(fix);
        Some(finding.fix("Or stay with packages: --from driver=distro"))
    }

    fn mixed_rdma(&self, selection: &Selection) -> Option<Finding> {
        let new = [Ofed, DocaOfed, RdmaCore].into_iter().find(|part| selection.changes(*part))?;
        let ofed = self.facts.rdma.ofed.as_ref().filter(|ofed| ofed.version.is_some())?;
        let present = if ofed.is_doca { DocaOfed } else { Ofed };
        let summary = format!("{} is installed, and {} would replace a part of it", present.title(), new.title());
        let finding = refusal(FindingId::SystemMixedRdma, new, summary).evidence("/usr/bin/ofed_info exists");
        let fix = "From the node's console, remove it with `sudo ofed_uninstall.sh --force`, then run this again";
        (present != new).then(|| finding.fix(fix))
    }

    fn rejected_modules(&self, selection: &Selection) -> Option<Finding> {
        let (evidence, setup) = (self.facts.node.os.signatures_enforced.as_ref()?, &self.facts.node.setup);
        let is_rejected =
            |signing| signing == Signing::Unsigned || (signing == Signing::Dkms && !setup.dkms_certificate_enrolled);
        let mut methods = selection.picks.values().filter_map(|pick| pick.method);
        let method = methods.find(|method| method.modules.is_some_and(is_rejected))?;
        let by_dkms = method.modules == Some(Signing::Dkms);
        let refuse = |summary| refusal(FindingId::DriverSecureBoot, method.part, summary).evidence(evidence);
        if let Some(problem) = self.facts.unread(&[Topic::SigningKeys]).filter(|_| by_dkms) {
            let summary = format!("not checked: whether Secure Boot accepts DKMS's key: {problem}");
            return Some(refuse(summary).fix(problem.advice()));
        }
        let why = if by_dkms { "DKMS's key is not enrolled" } else { "this way leaves them unsigned" };
        let mut finding =
            refuse(format!("Secure Boot would reject the kernel modules of {}: {why}", method.part.title()));
        let mut signed = self.recipes.methods(method.part).filter(|other| other.modules == Some(Signing::Signed));
        if signed.any(|other| other.when.holds(&selection.stack)) {
            finding = finding.fix("Take the modules that the distribution signs: --signed");
        }
        if method.from != Source::Distro && method.part == Driver {
            finding = finding.fix("Take packages, whose modules DKMS signs: --from driver=distro");
        }
        if let Some(certificate) = setup.dkms_certificate.as_ref().filter(|_| by_dkms) {
            let make = self.machine_placeholders(&selection.stack).fill("{make-key}").unwrap_or_default();
            finding = finding.fix(format!(
                "Enrol DKMS's key: install dkms and mokutil, make a key if there is none (`sudo {make}`), run \
                 `sudo mokutil --import {}`, reboot and confirm at the console",
                certificate.display()
            ));
        }
        Some(finding.fix("Or turn Secure Boot off in the firmware's setup"))
    }

    /// Refuses to unload a driver that a job is using. NVIDIA's own daemons do not count, because the step stops them.
    pub(super) fn in_use(&self, selection: &Selection) -> Option<Finding> {
        let (setup, daemons) = (&self.facts.node.setup, self.daemons());
        if !selection.changes(Driver) || !self.facts.node.is_driver_loaded() {
            return None;
        }
        let (services, jobs): (Vec<_>, Vec<_>) =
            setup.holders.iter().flatten().partition(|holder| daemons.contains(&holder.name));
        // Only CUDA programs open nvidia_uvm, so its use count reveals them even if their processes are hidden.
        let saw_all = setup.holders.is_some() && setup.unread_process.is_none();
        let proves_use = |name: &str| name == "nvidia_uvm" || (setup.holders.is_some() && services.is_empty());
        let mut busy: Vec<_> = setup.loaded.iter().filter(|module| module.users > 0).collect();
        let is_sure = !jobs.is_empty() || busy.iter().any(|module| proves_use(&module.name));
        busy.retain(|_| is_sure || !saw_all);
        let (status, state) = match (is_sure, &setup.unread_process) {
            (true, _) => (Status::Fail, "is in use, so gpuenv will not unload it".to_owned()),
            (false, Some(problem)) => (Status::Warn, format!("may be in use: {problem}")),
            (false, None) => (Status::Warn, "may be in use: a snapshot does not tell by whom".to_owned()),
        };
        let summary = format!("the loaded driver {state}");
        let mut finding = Finding::new(status, FindingId::SystemDriverInUse, Driver.into_str(), summary);
        let processes = jobs.iter().take(8).map(|job| format!("process {} ({}) has a GPU open", job.pid, job.name));
        let modules = busy.iter().map(|module| format!("/proc/modules: {} has {} users", module.name, module.users));
        finding.evidence.extend(processes.chain(modules));
        let finding = finding
            .fix("Drain the node and end those programs; `sudo fuser -v /dev/nvidia*` lists them")
            .fix("If a display holds it: sudo systemctl isolate multi-user.target");
        (!finding.evidence.is_empty()).then_some(finding)
    }

    pub(super) fn cautions(&self, selection: &Selection, steps: &[SystemStep]) -> Vec<Finding> {
        let (node, new_driver) = (&self.facts.node, selection.changes(Driver));
        let mut found = Vec::new();
        if new_driver && self.target.gpus.is_empty() {
            let summary = "no NVIDIA GPU was found, so the modules get the default flavour";
            found.push(Finding::warn(FindingId::GpuNone, "", summary).fix("Name the GPU, as in --gpu H100"));
        }
        let has_driver = selection.has(Driver) || node.is_driver_loaded() || self.complete_driver().is_some();
        if selection.has(Cuda) && !node.gpus.is_empty() && !has_driver {
            let summary = "this node has GPUs and no driver, and the plan adds none";
            found.push(warning(FindingId::DriverMissing, Driver, summary).fix("Add --install-driver"));
        }
        if selection.has(Driver) {
            // DKMS builds a new driver for every kernel, but a kept driver and a build from source may miss one.
            let may_miss_kernel = selection.method(Driver).is_none_or(|method| method.from == Source::Tarball);
            found.extend(self.not_loaded(selection));
            found.extend(self.unserved_kernel().filter(|_| may_miss_kernel));
        }
        if selection.changes_ofed() && selection.changes(Peermem) && !new_driver && self.dkms_build().is_none() {
            let summary = "DKMS did not build the driver, so its nvidia-peermem cannot be rebuilt for the new OFED";
            let fix = "Add --install-driver, or use DMA-BUF and add --without peermem";
            found.push(warning(FindingId::RdmaGpudirect, Peermem, summary).fix(fix));
        }
        if new_driver && self.has_switches() && !selection.has(FabricManager) {
            let summary = "this node has NVSwitch, so CUDA needs a Fabric Manager of the new driver's release to start";
            let fix = "Leave out --without fabric-manager, unless something else runs it";
            found.push(warning(FindingId::FabricMissing, FabricManager, summary).fix(fix));
        }
        found.into_iter().chain(unverified(steps)).collect()
    }

    /// Warns if the driver is still not loaded although no reboot is pending.
    fn not_loaded(&self, selection: &Selection) -> Option<Finding> {
        let node = &self.facts.node;
        if node.gpus.is_empty() || node.is_driver_loaded() || node.setup.reboot_due || selection.changes(Nouveau) {
            return None;
        }
        if selection.has(Nouveau) {
            let fix = "Add modprobe.blacklist=nouveau to the kernel's command line, and reboot";
            return Some(warning(FindingId::DriverNouveau, Driver, "nouveau is blacklisted and still loaded").fix(fix));
        }
        let finding = warning(FindingId::DriverNotLoaded, Driver, "the driver is installed and not loaded");
        (!selection.changes(Driver)).then(|| finding.fix("`gpuenv doctor` says why"))
    }

    /// Warns if the next boot starts a newer kernel that has no NVIDIA module.
    pub fn unserved_kernel(&self) -> Option<Finding> {
        let next = self.facts.node.next_kernel().filter(|kernel| kernel.nvidia.is_none())?;
        let summary = format!("kernel {} is installed, and will start without the driver", next.release);
        let fix = "Run this again once that kernel is running, or build its modules now as `gpuenv doctor` says";
        Some(Finding::warn(FindingId::DriverNextBoot, &next.release, summary).fix(fix))
    }
}

fn unverified(steps: &[SystemStep]) -> Option<Finding> {
    let downloads = steps.iter().flat_map(|step| &step.downloads);
    let unchecked = downloads.filter(|one| one.fetch.sha256.is_none() && !one.is_key);
    let files = unchecked.map(|one| one.fetch.file.as_str()).collect_vec();
    let fix = format!("install needs --sha256 {}=HASH, or --trust-unverified", files.first()?);
    let summary = format!("no checksum is built in for {}", files.join(", "));
    Some(Finding::info(FindingId::SystemChecksum, "", summary).fix(fix))
}
