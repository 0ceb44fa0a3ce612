//! The changes that would leave a node without its GPUs or its network, each with the way forward.

use super::choose::Chosen;
use super::offer::Offer;
use super::{SystemPlanner, SystemStep};
use crate::host::Topic;
use crate::host::node::Platform;
use crate::recipe::Source;
use crate::recipe::system::{Part, Signing};
use crate::stack::{Finding, FindingId, Status};

fn refusal(id: FindingId, part: Part, summary: impl Into<String>) -> Finding {
    Finding::new(Status::Fail, id, part.into_str(), summary)
}

impl SystemPlanner<'_> {
    /// Kernel modules belong to whoever owns the kernel.
    pub(super) fn wrong_machine(&self) -> Option<Finding> {
        let os = &self.facts.node.os;
        let with = self.wishes.with.iter().filter(|(_, wanted)| **wanted).map(|(part, _)| part);
        let is_of_kernel = |part: &&Part| !matches!(part, Part::RdmaCore | Part::Cuda | Part::Nccl | Part::Memlock);
        let part = self.wishes.versions.keys().chain(with).find(is_of_kernel)?;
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

    pub(super) fn refusals(&self, chosen: &Chosen) -> Vec<Finding> {
        [self.mixed_driver(chosen), self.mixed_rdma(chosen), self.rejected_modules(chosen)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Each overwrites the other's files, and the next upgrade leaves libraries and module of different releases.
    fn mixed_driver(&self, chosen: &Chosen) -> Option<Finding> {
        let way = chosen.offers.get(&Part::Driver)?.way?;
        let mixed = |summary| refusal(FindingId::SystemMixedDriver, Part::Driver, summary);
        if way.from == Source::Distro {
            let runfile = self.facts.node.setup.runfile.as_ref()?;
            return Some(
                mixed("the present driver came from a runfile, and packages must not be installed over it")
                    .evidence(format!("{} exists", runfile.display()))
                    .fix("Remove it with `sudo nvidia-uninstall`, then run this again")
                    .fix("Or stay with the runfile: --from driver=vendor"),
            );
        }
        let packages = self.driver_packages();
        let names: Vec<&str> = packages.iter().map(|package| package.name.as_str()).collect();
        let (first, remove) = (packages.first()?, self.machine_words(&chosen.stack).get("remove")?);
        Some(
            mixed("the present driver came from packages, and a runfile must not be installed over it")
                .evidence(format!("the package {} {} is installed", first.name, first.version))
                .fix(format!(
                    "Remove it with `sudo {remove} {}`, then run this again",
                    crate::process::quote_all(names)
                ))
                .fix("Or stay with packages: --from driver=distro"),
        )
    }

    fn mixed_rdma(&self, chosen: &Chosen) -> Option<Finding> {
        let stacks = [Part::Ofed, Part::DocaOfed, Part::RdmaCore];
        let new = stacks.into_iter().find(|part| chosen.changes(|one| one == *part))?;
        let ofed = self.facts.rdma.ofed.as_ref().filter(|ofed| ofed.version.is_some())?;
        let present = if ofed.is_doca { Part::DocaOfed } else { Part::Ofed };
        let summary = format!("{} is installed, and {} would replace a part of it", present.title(), new.title());
        let finding = refusal(FindingId::SystemMixedRdma, new, summary).evidence("/usr/bin/ofed_info exists");
        (present != new).then(|| {
            finding.fix("From the node's console, remove it with `sudo ofed_uninstall.sh --force`, then run this again")
        })
    }

    fn rejected_modules(&self, chosen: &Chosen) -> Option<Finding> {
        let (evidence, setup) = (self.facts.node.os.signatures_enforced.as_ref()?, &self.facts.node.setup);
        let is_rejected =
            |signing| signing == Signing::Nobody || (signing == Signing::Dkms && !setup.dkms_certificate_enrolled);
        let way =
            chosen.offers.values().filter_map(|offer| offer.way).find(|way| way.modules.is_some_and(is_rejected))?;
        if let Some(problem) = self.facts.unread(&[Topic::SigningKeys]).filter(|_| way.modules == Some(Signing::Dkms)) {
            let summary = format!("not checked: whether Secure Boot accepts DKMS's key: {problem}");
            return Some(
                refusal(FindingId::DriverSecureBoot, way.part, summary).evidence(evidence).fix(problem.advice()),
            );
        }
        let why = match way.modules {
            Some(Signing::Dkms) => "DKMS's key is not enrolled",
            _ => "this way leaves them unsigned",
        };
        let summary = format!("Secure Boot would reject the kernel modules of {}: {why}", way.part.title());
        let mut finding = refusal(FindingId::DriverSecureBoot, way.part, summary).evidence(evidence);
        let mut signed = self.recipes.ways(way.part).filter(|other| other.modules == Some(Signing::Distribution));
        if signed.any(|other| other.when.holds(&chosen.stack)) {
            finding = finding.fix("Take the modules that the distribution signs: --signed");
        }
        if way.from != Source::Distro && way.part == Part::Driver {
            finding = finding.fix("Take packages, whose modules DKMS signs: --from driver=distro");
        }
        if let Some(certificate) = setup.dkms_certificate.as_ref().filter(|_| way.modules == Some(Signing::Dkms)) {
            let make = self.machine_words(&chosen.stack).get("make-key").unwrap_or_default();
            finding = finding.fix(format!(
                "Enrol DKMS's key: install dkms and mokutil, make a key if there is none (`sudo {make}`), run \
                 `sudo mokutil --import {}`, reboot and confirm at the console",
                certificate.display()
            ));
        }
        Some(finding.fix("Or turn Secure Boot off in the firmware's setup"))
    }

    /// NVIDIA's own daemons are stopped by the step. Anything else that holds the driver is somebody's work.
    pub(super) fn in_use(&self, chosen: &Chosen) -> Option<Finding> {
        let (setup, daemons) = (&self.facts.node.setup, self.daemons());
        if !chosen.changes_driver() || !self.facts.node.is_driver_loaded() {
            return None;
        }
        let (services, jobs): (Vec<_>, Vec<_>) =
            setup.holders.iter().flatten().partition(|holder| daemons.contains(&holder.name));
        // Only programs that use CUDA open nvidia_uvm, so its count tells even where their processes are hidden.
        let saw_all = setup.holders.is_some() && setup.unread_process.is_none();
        let is_telling = |name: &str| name == "nvidia_uvm" || (setup.holders.is_some() && services.is_empty());
        let mut busy: Vec<_> = setup.loaded.iter().filter(|module| module.users > 0).collect();
        let is_sure = !jobs.is_empty() || busy.iter().any(|module| is_telling(&module.name));
        busy.retain(|_| is_sure || !saw_all);
        let (status, summary) = match (is_sure, &setup.unread_process) {
            (true, _) => (Status::Fail, "the loaded driver is in use, so gpuenv will not unload it".to_owned()),
            (false, Some(problem)) => (Status::Warn, format!("the loaded driver may be in use: {problem}")),
            (false, None) => {
                (Status::Warn, "the loaded driver may be in use: a snapshot does not tell by whom".to_owned())
            }
        };
        let mut finding = Finding::new(status, FindingId::SystemDriverInUse, Part::Driver.into_str(), summary);
        finding
            .evidence
            .extend(jobs.iter().take(8).map(|job| format!("process {} ({}) has a GPU open", job.pid, job.name)));
        finding
            .evidence
            .extend(busy.iter().map(|module| format!("/proc/modules: {} has {} users", module.name, module.users)));
        let finding = finding
            .fix("Drain the node and end those programs; `sudo fuser -v /dev/nvidia*` lists them")
            .fix("If a display holds it: sudo systemctl isolate multi-user.target");
        (!finding.evidence.is_empty()).then_some(finding)
    }

    pub(super) fn cautions(&self, chosen: &Chosen, steps: &[SystemStep]) -> Vec<Finding> {
        let driver = chosen.offers.get(&Part::Driver);
        let found = [
            self.no_gpu(chosen),
            self.no_driver(chosen),
            driver.and_then(|driver| self.not_loaded(driver, chosen)),
            driver.and_then(|driver| self.next_kernel(driver)),
            self.stale_peermem(chosen),
            self.no_fabric_manager(chosen),
            unverified(steps),
        ];
        found.into_iter().flatten().collect()
    }

    fn no_gpu(&self, chosen: &Chosen) -> Option<Finding> {
        let finding = Finding::new(
            Status::Warn,
            FindingId::GpuNone,
            "",
            "no NVIDIA GPU was found, so the modules' flavour is only the usual one",
        );
        (chosen.changes_driver() && self.target.gpus.is_empty()).then(|| finding.fix("Name the GPU, as in --gpu H100"))
    }

    fn no_driver(&self, chosen: &Chosen) -> Option<Finding> {
        let node = &self.facts.node;
        let has_one =
            chosen.offers.contains_key(&Part::Driver) || node.is_driver_loaded() || self.whole_driver().is_some();
        let finding = Finding::new(
            Status::Warn,
            FindingId::DriverMissing,
            Part::Driver.into_str(),
            "this node has GPUs and no driver, and the plan adds none",
        );
        (chosen.offers.contains_key(&Part::Cuda) && !node.gpus.is_empty() && !has_one)
            .then(|| finding.fix("Add --install-driver"))
    }

    /// The reboot has been, and did not help.
    fn not_loaded(&self, driver: &Offer, chosen: &Chosen) -> Option<Finding> {
        let node = &self.facts.node;
        if node.gpus.is_empty()
            || node.is_driver_loaded()
            || node.setup.reboot_due
            || chosen.changes(|part| part == Part::Nouveau)
        {
            return None;
        }
        let warning = |id, summary| Finding::new(Status::Warn, id, Part::Driver.into_str(), summary);
        match chosen.offers.contains_key(&Part::Nouveau) {
            true => Some(
                warning(FindingId::DriverNouveau, "nouveau is blacklisted and still loaded")
                    .fix("Add modprobe.blacklist=nouveau to the kernel's command line, and reboot"),
            ),
            false => driver.way.is_none().then(|| {
                warning(FindingId::DriverNotLoaded, "the driver is installed and not loaded")
                    .fix("`gpuenv doctor` says why")
            }),
        }
    }

    fn next_kernel(&self, driver: &Offer) -> Option<Finding> {
        self.unserved_kernel().filter(|_| driver.way.is_none_or(|way| way.from == Source::Tarball))
    }

    /// A newer kernel, which the reboot will start, has no module.
    pub fn unserved_kernel(&self) -> Option<Finding> {
        let next = self.facts.node.next_kernel().filter(|kernel| kernel.nvidia.is_none())?;
        let summary = format!("kernel {} is installed, and will start without the driver", next.release);
        let finding = Finding::new(Status::Warn, FindingId::DriverNextBoot, &next.release, summary);
        Some(
            finding.fix("Run this again once that kernel is running, or build its modules now as `gpuenv doctor` says"),
        )
    }

    fn no_fabric_manager(&self, chosen: &Chosen) -> Option<Finding> {
        let summary =
            "this node has NVSwitch, and CUDA will not start without a Fabric Manager of the new driver's release";
        let finding = Finding::new(Status::Warn, FindingId::FabricMissing, Part::FabricManager.into_str(), summary);
        (chosen.changes_driver() && self.has_switches() && !chosen.offers.contains_key(&Part::FabricManager))
            .then(|| finding.fix("Leave out --without fabric-manager, unless something else runs it"))
    }

    fn stale_peermem(&self, chosen: &Chosen) -> Option<Finding> {
        let is_stale =
            chosen.changes(Part::is_ofed) && chosen.changes(|part| part == Part::Peermem) && !chosen.changes_driver();
        let summary = "the driver was not built by DKMS, so its nvidia-peermem cannot be built again for the new OFED";
        let finding = Finding::new(Status::Warn, FindingId::RdmaGpudirect, Part::Peermem.into_str(), summary);
        (is_stale && self.dkms_build().is_none())
            .then(|| finding.fix("Add --install-driver, or use DMA-BUF and add --without peermem"))
    }
}

fn unverified(steps: &[SystemStep]) -> Option<Finding> {
    let downloads = steps.iter().flat_map(|step| &step.downloads);
    let files: Vec<&str> =
        downloads.filter(|one| one.fetch.sha256.is_none() && !one.is_key).map(|one| one.fetch.file.as_str()).collect();
    let fix = format!("install needs --sha256 {}=HASH, or --trust-unverified", files.first()?);
    Some(
        Finding::new(
            Status::Info,
            FindingId::SystemChecksum,
            "",
            format!("no checksum is built in for {}", files.join(", ")),
        )
        .fix(fix),
    )
}
