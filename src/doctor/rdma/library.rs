//! libibverbs, and its provider for each kind of adapter.

use super::{Scene, listed};
use crate::doctor::unread::rests_on;
use crate::host::node::Os;
use crate::host::rdma::{Provider, Verbs};
use crate::stack::{Component, Finding, FindingId, Status};

const LIBRARY: FindingId = FindingId::RdmaLibrary;
const PROVIDER: FindingId = FindingId::RdmaProvider;

pub(super) fn findings(scene: &Scene) -> Vec<Finding> {
    if scene.rdma.devices.is_empty() {
        return Vec::new();
    }
    let os = &scene.facts.node.os;
    let status = if scene.rails.is_empty() { Status::Info } else { Status::Fail };
    let unusable = |summary: &str, evidence: String| {
        Finding::new(status, LIBRARY, "libibverbs.so.1", summary).evidence(evidence).fix(install(os))
    };
    let error = scene.facts.software.load_errors.as_ref().and_then(|errors| errors.get(&Component::RDMA_CORE));
    match (&scene.rdma.verbs, error) {
        (None, _) => {
            let summary = "there is an RDMA adapter but no libibverbs, so NCCL and MPI fall back to TCP";
            let missing = unusable(summary, "the loader finds no libibverbs.so.1".into());
            vec![rests_on(missing, scene.facts.unread_library(&["libibverbs"]))]
        }
        (Some(verbs), _) if verbs.damaged => {
            let evidence = format!("{} is cut short or is no library", verbs.path.display());
            vec![unusable("libibverbs can't be loaded", evidence)]
        }
        (Some(_), Some(error)) => {
            let unloadable = unusable("libibverbs can't be loaded", error.to_string());
            vec![rests_on(unloadable, scene.facts.unread_cause(error))]
        }
        (Some(verbs), _) => with_providers(scene, verbs),
    }
}

fn with_providers(scene: &Scene, verbs: &Verbs) -> Vec<Finding> {
    let (mut faults, mut working) = (Vec::new(), Vec::new());
    for provider in &verbs.providers {
        let in_use = scene.rails.iter().any(|rail| rail.device.provider() == Some(&provider.name));
        match fault(&scene.facts.node.os, verbs, provider) {
            Some(fault) => {
                let names = [format!("lib{}", provider.name), provider.wanted.to_string_lossy().into_owned()];
                let unread = scene.facts.unread_library(&[&names[0], &names[1]]).filter(|_| provider.found.is_none());
                let status = if in_use { Status::Fail } else { Status::Info };
                faults.push(rests_on(Finding { status, ..fault }, unread));
            }
            None => working.push(&provider.name),
        }
    }
    let checked = |name| verbs.providers.iter().any(|provider| Some(provider.name.as_str()) == name);
    if let Some(rail) = scene.rails.iter().find(|rail| !checked(rail.device.provider())) {
        let summary = format!("not checked: which provider libibverbs needs for {} is not known", rail.device.name);
        faults.push(Finding::new(Status::Skip, PROVIDER, &rail.device.name, summary));
    }
    let release = verbs.version.as_ref().map(|version| format!(" of rdma-core {version}")).unwrap_or_default();
    let with = if working.is_empty() { String::new() } else { format!(", with its provider for {}", listed(working)) };
    let found = Finding::new(Status::Ok, LIBRARY, "libibverbs.so.1", format!("libibverbs{release}{with}"));
    [vec![found.evidence(verbs.path.display().to_string())], faults].concat()
}

fn fault(os: &Os, verbs: &Verbs, provider: &Provider) -> Option<Finding> {
    let (name, library) = (&provider.name, verbs.path.display());
    let fail = |summary: String| Finding::new(Status::Fail, PROVIDER, name, summary);
    let offered = verbs.interface.as_ref();
    let finding = if let Some((file, needed)) = verbs.misfit_of(provider) {
        fail(format!("libibverbs and its {name} provider come from different releases"))
            .evidence(format!("{} needs {needed}", file.display()))
            .evidence(format!("{library} offers {}", offered?))
            .fix("take both from one release: remove the other copy from LD_LIBRARY_PATH, or reinstall them together")
    } else if provider.found.is_none() {
        fail(format!("libibverbs has no {name} provider, so it shows no such adapter"))
            .evidence(format!("{library} asks for {}, which is missing or can't be loaded", provider.wanted.display()))
    } else {
        let dir = provider.unlisted_in.as_ref()?.display();
        fail(format!("libibverbs is not told to load its {name} provider, so it shows no such adapter"))
            .evidence(format!("no file in {dir} says `driver {name}`"))
            .fix(format!("export RDMAV_DRIVERS={name}"))
    };
    Some(finding.fix(install(os)))
}

fn install(os: &Os) -> String {
    os.install_command("--reinstall libibverbs1 ibverbs-providers librdmacm1", "libibverbs librdmacm")
}
