//! Whether libibverbs loads, and has a working provider for each kind of adapter.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::broken_file;
use crate::doctor::settings::listed;
use crate::host::Topic;
use crate::host::node::Os;
use crate::host::rdma::{Provider, Verbs};
use crate::stack::{Component, Finding, FindingId, Remedy, Requirement, Status};

const LIBRARY: FindingId = FindingId::RdmaLibrary;
const PROVIDER: FindingId = FindingId::RdmaProvider;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    if cx.rdma.devices.is_empty() {
        return Vec::new();
    }
    let status = if cx.ports.rails.is_empty() { Status::Info } else { Status::Fail };
    let unusable = |summary: &str, evidence: String| {
        let finding = Finding::new(status, LIBRARY, "libibverbs.so.1", summary).evidence(evidence);
        let has_package = cx.rdma.ofed.is_some() || cx.node.package("rdma-core").is_some();
        let remedy = (!has_package).then(|| Remedy::Install(Component::RDMA_CORE, Requirement::default()));
        Finding { remedy, ..finding }.fix(install(&cx.node.os))
    };
    let error = cx.software.load_errors.as_ref().and_then(|errors| errors.get(&Component::RDMA_CORE));
    match (&cx.rdma.verbs, error) {
        (None, _) => {
            let summary = "there is an RDMA adapter but no libibverbs, so NCCL and MPI fall back to TCP";
            let missing = unusable(summary, "the loader finds no libibverbs.so.1".into());
            vec![missing.rests_on(cx.facts.unread_library(&["libibverbs"]))]
        }
        (Some(verbs), _) if verbs.damaged => {
            let evidence = format!("{} is cut short or is no library", verbs.path.display());
            vec![unusable("libibverbs can't be loaded", evidence).broken_file(&verbs.path)]
        }
        (Some(_), Some(error)) => {
            let finding = unusable("libibverbs can't be loaded", error.to_string());
            let unloadable = Finding { broken_file: broken_file(error).map(Into::into), ..finding };
            vec![unloadable.rests_on(cx.facts.unread_cause(error))]
        }
        (Some(verbs), _) => with_providers(cx, verbs),
    }
}

fn with_providers(cx: &CheckContext, verbs: &Verbs) -> Vec<Finding> {
    let (mut faults, mut working) = (Vec::new(), Vec::new());
    for provider in &verbs.providers {
        let in_use = cx.ports.rails.iter().any(|rail| rail.device.provider() == Some(&provider.name));
        match fault(&cx.node.os, verbs, provider) {
            Some(fault) => {
                let (name, wanted) = (format!("lib{}", provider.name), provider.wanted.to_string_lossy());
                let unread = cx.facts.unread_library(&[&name, &wanted]).filter(|_| provider.found.is_none());
                let status = if in_use { Status::Fail } else { Status::Info };
                faults.push(Finding { status, ..fault }.rests_on(unread));
            }
            None => working.push(&provider.name),
        }
    }
    let checked = |name| verbs.providers.iter().any(|provider| Some(provider.name.as_str()) == name);
    if let Some(rail) = cx.ports.rails.iter().find(|rail| !checked(rail.device.provider())) {
        let summary = format!("not checked: which provider libibverbs needs for {} is not known", rail.device.name);
        faults.push(Finding::skip(PROVIDER, &rail.device.name, summary));
    }
    let release = verbs.version.as_ref().map(|version| format!(" of rdma-core {version}")).unwrap_or_default();
    let with = if working.is_empty() { String::new() } else { format!(", with its provider for {}", listed(working)) };
    let found = Finding::ok(LIBRARY, "libibverbs.so.1", format!("libibverbs{release}{with}"));
    let found = found.evidence(verbs.path.display().to_string()).rests_on(cx.unread(Topic::Adapters));
    [found].into_iter().chain(faults).map(|finding| finding.rests_on(cx.unread(Topic::Providers))).collect()
}

fn fault(os: &Os, verbs: &Verbs, provider: &Provider) -> Option<Finding> {
    let (name, library) = (&provider.name, verbs.path.display());
    let fail = |summary: String| Finding::fail(PROVIDER, name, summary);
    let finding = if let Some((file, needed)) = verbs.mismatched_file(provider) {
        fail(format!("libibverbs and its {name} provider come from different releases"))
            .evidence(format!("{} needs {needed}", file.display()))
            .evidence(format!("{library} offers {}", verbs.interface.as_ref()?))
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
