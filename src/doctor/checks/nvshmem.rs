//! Whether NVSHMEM's host and device libraries match, and whether its plugins, bootstrap and IBGDA can start.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::installer::Commands;
use crate::doctor::libraries::{loads, put_first, quoted, series};
use crate::host::Topic;
use crate::host::software::Nvshmem;
use crate::stack::{Component, Finding, FindingId, Remedy, Status, Version};

const BOOTSTRAP: FindingId = FindingId::NvshmemBootstrap;
const IBGDA: &str = "NVSHMEM_IB_ENABLE_IBGDA";
const IBGDA_OPTIONS: &str =
    r#"options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords="PeerMappingOverride=1;""#;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let nvshmem = cx.software.nvshmem.as_ref();
    let of_copy = nvshmem.into_iter().flat_map(|nvshmem| {
        [mismatch(cx, nvshmem).or_else(|| mismatch_in_torch(cx, nvshmem)), plugins(cx, nvshmem), bootstrap(cx, nvshmem)]
    });
    // Programs such as DeepEP link NVSHMEM statically, so the IBGDA setting counts even where no copy is found.
    of_copy.flatten().chain(ibgda(cx, nvshmem).map(|ibgda| ibgda.pass_rests_on(cx.unread(Topic::Variables)))).collect()
}

/// From 3.0, a host library works with the device libraries of its own and earlier minor releases. Before 3.0, the two
/// must be of the same release.
fn serves(host: &Version, device: &Version) -> bool {
    if device.major() < 3 { host == device } else { host.major() == device.major() && series(host) >= series(device) }
}

fn mismatch(cx: &CheckContext, nvshmem: &Nvshmem) -> Option<Finding> {
    let (host, (path, device)) = (nvshmem.host.version.as_ref()?, nvshmem.device.as_ref()?);
    let summary = format!("The host library {host} loads, which does not serve programs built with NVSHMEM {device}");
    let fix = match (nvshmem.host.rule, path.parent()) {
        (Some(rule), _) if rule.is_preload() => cx.removal(&nvshmem.host),
        (_, dir) if dir == nvshmem.host.real.parent() => "install NVSHMEM again, into an empty directory".into(),
        (_, dir) => put_first("LD_LIBRARY_PATH", dir?),
    };
    let finding = Finding::fail(FindingId::NvshmemMismatch, "libnvshmem_host", summary).evidence(loads(&nvshmem.host));
    let seen = format!("{} is {device}, by its headers", path.display());
    (!serves(host, device)).then(|| finding.evidence(seen).fix(fix))
}

/// A mismatch with PyTorch's own copy is only a warning, since programs outside Python load the right library.
fn mismatch_in_torch(cx: &CheckContext, nvshmem: &Nvshmem) -> Option<Finding> {
    let variable = cx.software.named(Component::NVSHMEM)?.named_by.as_ref()?;
    let (python, (path, device)) = (&cx.software.python, nvshmem.device.as_ref()?);
    let torch = python.torch.as_ref()?;
    let found = torch.nvshmem.as_ref()?;
    let wheel = cx.software.all(Component::NVSHMEM).filter_map(|copy| Some((python.rank_of(&copy.prefix)?, copy)));
    let wheel = wheel.min_by_key(|(rank, _)| *rank).map(|(_, copy)| copy);
    // From 2.10, `import torch` also opens the wheel's copy by its path, so a preloaded copy does not replace it.
    let by_path = wheel.filter(|_| series(&torch.wheel.version) >= Version::from_fields(&[2, 10]));
    let (host, prefix, seen) = match by_path.filter(|copy| !found.real.starts_with(&copy.prefix)) {
        Some(copy) => {
            let seen = format!(
                "`import torch` opens the copy in {} by its path, beside {}",
                copy.prefix.display(),
                loads(found)
            );
            (&copy.version, copy.prefix.as_path(), seen)
        }
        None => (found.version.as_ref()?, found.real.parent()?.parent()?, loads(found)),
    };
    if host.major() != device.major() || serves(host, device) {
        return None;
    }
    let extensions = format!("extensions built with {variable} ({device})");
    let summary = format!("PyTorch loads the host library {host}, which does not serve {extensions}");
    let finding = Finding::warn(FindingId::NvshmemMismatch, "pytorch", summary)
        .evidence(seen)
        .evidence(format!("{} is {device}, by its headers", path.display()))
        .fix(format!("build them with the copy that PyTorch loads: export {variable}={}", quoted(prefix)));
    // A later host library of one major still serves PyTorch, so the wheel may be newer than PyTorch's pin.
    let upgrade = wheel.and(python.cuda()).map(|cuda| {
        let requirement = format!("nvidia-nvshmem-cu{}=={}.*", cuda.major(), series(device));
        format!("or give PyTorch that release: {}", Commands::of(cx).replace(&[requirement]))
    });
    let unload = found.rule.filter(|rule| rule.is_preload() && by_path.is_some());
    Some(finding.fixes(upgrade).fixes(unload.map(|_| format!("and in either case: {}", cx.removal(found)))))
}

fn plugins(cx: &CheckContext, nvshmem: &Nvshmem) -> Option<Finding> {
    let transport = keyword(cx, "NVSHMEM_REMOTE_TRANSPORT");
    let mut missing = Vec::new();
    if nvshmem.opens_bootstraps {
        missing.extend(bootstrap_plugin(cx).map(|name| format!("bootstrap_{name}")));
    }
    if nvshmem.opens_transports && transport.as_deref() != Some("none") {
        missing.push(format!("transport_{}", transport.unwrap_or_default()));
    }
    missing.retain(|wanted| !nvshmem.plugins.iter().any(|name| name.starts_with(wanted)));
    let dir = nvshmem.host.real.parent().filter(|_| !missing.is_empty())?;
    let files = missing.iter().map(|name| format!("nvshmem_{name}*.so")).join(" and ");
    let fix = if nvshmem.plugins.is_empty() {
        format!("copy NVSHMEM's whole lib directory to {}, not only libnvshmem_host", dir.display())
    } else {
        "install NVSHMEM again with that plugin, or choose one that is there by NVSHMEM_BOOTSTRAP or NVSHMEM_REMOTE_TRANSPORT".into()
    };
    let there = if nvshmem.plugins.is_empty() { "none".into() } else { nvshmem.plugins.join(", ") };
    let finding = Finding::fail(FindingId::NvshmemPlugins, "nvshmem", format!("NVSHMEM cannot start without {files}"))
        .evidence(loads(&nvshmem.host))
        .evidence(format!("plugins beside it and on the library path: {there}"));
    Some(finding.fix(fix).rests_on(cx.unread_near(&[dir]).filter(|problem| problem.can_hide(&[]))))
}

/// The prefix of the bootstrap plugin's name. Without a setting it is empty, since the program then chooses any plugin.
fn bootstrap_plugin(cx: &CheckContext) -> Option<String> {
    match keyword(cx, "NVSHMEM_BOOTSTRAP").as_deref() {
        None => Some(String::new()),
        Some("pmi") => {
            // The check of settings reports any other protocol.
            let protocol = keyword(cx, "NVSHMEM_BOOTSTRAP_PMI").map_or("pmi".into(), |name| name.replace('-', ""));
            ["pmi", "pmi2", "pmix"].contains(&protocol.as_str()).then_some(protocol)
        }
        Some(name @ ("mpi" | "shmem" | "uid")) => Some(name.to_owned()),
        Some(_) => None,
    }
}

fn bootstrap(cx: &CheckContext, nvshmem: &Nvshmem) -> Option<Finding> {
    let finding = |status, summary: String| Finding::new(status, BOOTSTRAP, "NVSHMEM_BOOTSTRAP", summary);
    let launcher = cx.software.mpi.launcher.as_ref();
    let value = cx.variable("NVSHMEM_BOOTSTRAP").unwrap_or_default();
    match keyword(cx, "NVSHMEM_BOOTSTRAP").as_deref() {
        Some("mpi") => {
            let (library, is_found) = nvshmem.mpi_library.as_ref()?;
            let family = if library.ends_with(".12") { Component::MPICH } else { Component::OPENMPI };
            let needs = format!("NVSHMEM's MPI bootstrap needs {}'s {library}", family.title());
            let other = launcher.filter(|launcher| launcher.family != family);
            let fault = match other {
                Some(other) => finding(Status::Fail, format!("{needs}, but mpirun is {}'s", other.family.title()))
                    .evidence(format!("the launcher is {}", other.path.display())),
                None if *is_found => return None,
                None => {
                    let missing = finding(Status::Fail, format!("{needs}, which is not on the library path"));
                    missing.rests_on(cx.facts.unread_library(&[library]))
                }
            };
            let installed = cx.software.all(family).max_by_key(|install| install.active).and_then(|install| install.lib.first());
            let fix = match (other, installed) {
                (Some(other), _) if other.family == Component::MPICH => "export NVSHMEM_BOOTSTRAP=PMI".into(),
                (None, Some(lib)) => put_first("LD_LIBRARY_PATH", lib),
                _ => format!("gpuenv install --nvshmem latest --{family} latest"),
            };
            Some(fault.evidence(format!("NVSHMEM_BOOTSTRAP={value}")).fix(fix))
        }
        None | Some("pmi") => {
            let speaks_pmix = keyword(cx, "NVSHMEM_BOOTSTRAP_PMI").is_some_and(|protocol| protocol == "pmix");
            let launcher = launcher.filter(|launcher| launcher.family == Component::OPENMPI && !speaks_pmix)?;
            let summary = "Under Open MPI's mpirun, a plain nvshmem_init() needs NVSHMEM_BOOTSTRAP=MPI, or each PE runs alone";
            // If the variable is unset, the program may choose its own bootstrap. Another launcher may also be in use.
            let is_certain = !value.is_empty() && !cx.software.mpi.pmi_launcher && cx.variable("SLURM_JOB_ID").is_none();
            let status = if is_certain { Status::Fail } else { Status::Info };
            let note = finding(status, summary.into()).evidence(format!("the launcher is {}", launcher.path.display()));
            Some(note.fix("export NVSHMEM_BOOTSTRAP=MPI"))
        }
        Some("shmem" | "uid" | "plugin") => None,
        Some(_) => Some(
            finding(Status::Fail, format!("NVSHMEM_BOOTSTRAP={value} is none of PMI, MPI, SHMEM, UID and plugin"))
                .evidence(format!("NVSHMEM_BOOTSTRAP={value:?}"))
                .fix("export NVSHMEM_BOOTSTRAP=MPI   # for PMI-2 or PMIx: NVSHMEM_BOOTSTRAP=PMI, and NVSHMEM_BOOTSTRAP_PMI"),
        ),
    }
}

fn ibgda(cx: &CheckContext, nvshmem: Option<&Nvshmem>) -> Option<Finding> {
    let value = keyword(cx, IBGDA).filter(|value| !value.starts_with(['0', 'n', 'f']))?;
    let finding = |status, summary: &str| {
        Finding::new(status, FindingId::NvshmemIbgda, "nvidia", summary).evidence(format!("{IBGDA}={value}"))
    };
    let lacks_plugin =
        |one: &&Nvshmem| one.opens_transports && !one.plugins.iter().any(|name| name == "transport_ibgda");
    if let Some(nvshmem) = nvshmem.filter(lacks_plugin) {
        let lacking = finding(Status::Warn, "IBGDA is asked for, and this NVSHMEM has no plugin for it");
        let lacking = lacking.evidence(loads(&nvshmem.host)).fix("use an NVSHMEM built with NVSHMEM_IBGDA_SUPPORT=ON");
        let unread = cx.unread_near(nvshmem.host.real.parent().as_slice()).filter(|problem| problem.can_hide(&[]));
        return Some(lacking.rests_on(unread));
    }
    // With a CPU handler, the CPU rings the adapter's doorbell, so the GPU needs no driver setting to map it.
    if keyword(cx, "NVSHMEM_IBGDA_NIC_HANDLER").is_some_and(|handler| handler.starts_with("cpu")) {
        return None;
    }
    let params = &cx.node.nvidia.params;
    let Some(dwords) = params.get("RegistryDwords") else {
        let summary = "not checked: IBGDA is asked for, and the driver's parameters cannot be read";
        return Some(finding(Status::Skip, summary));
    };
    let stream_ops = params.get("EnableStreamMemOPs").map_or("1", String::as_str);
    if stream_ops != "0" && overrides_peer_mapping(dwords) {
        return Some(finding(Status::Ok, "The driver is set up for IBGDA"));
    }
    let seen = format!("/proc/driver/nvidia/params: EnableStreamMemOPs: {stream_ops}, RegistryDwords: \"{dwords}\"");
    let warning = finding(Status::Warn, "IBGDA is asked for, and the driver is not set up for it").evidence(seen);
    let place = if cx.node.os.container { "   # on the host" } else { "" };
    let reboot = format!("{} && sudo reboot{place}", cx.node.os.initramfs_command());
    let configure = format!("echo '{IBGDA_OPTIONS}' | sudo tee /etc/modprobe.d/nvidia-ibgda.conf");
    Some(match nvshmem.and_then(|one| one.ibgda_configured_in.as_ref()).filter(|_| !overrides_peer_mapping(dwords)) {
        Some(file) => warning.evidence(format!("{} sets it, from the next boot", file.display())).fix(reboot),
        None => warning.fix(configure).fix(reboot).remedy(Remedy::Ibgda),
    })
}

/// The number may be decimal or hexadecimal.
fn overrides_peer_mapping(dwords: &str) -> bool {
    let values = dwords.split(';').filter_map(|entry| entry.trim().strip_prefix("PeerMappingOverride="));
    values.filter_map(|value| u32::from_str_radix(value.trim_start_matches("0x"), 16).ok()).any(|value| value != 0)
}

/// A variable's value in lower case, since NVSHMEM accepts its keywords in any letter case.
fn keyword(cx: &CheckContext, name: &str) -> Option<String> {
    cx.variable(name).map(str::to_ascii_lowercase)
}
