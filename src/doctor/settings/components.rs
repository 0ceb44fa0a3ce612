//! Judges a setting that selects Open MPI's components, such as `OMPI_MCA_btl=self,tcp` or `OMPI_MCA_pml=^ucx`.

use itertools::Itertools;

use super::{Judged, RDMA_FAULTS, listed, stray_characters};
use crate::doctor::context::CheckContext;
use crate::host::Topic;
use crate::stack::settings::{Alias, Effect, MCA_PREFIX, closest};
use crate::stack::{Component, Finding, FindingId, Status};

const ID: FindingId = FindingId::SettingUnmet;

pub(super) fn judge(cx: &CheckContext, judged: &Judged) -> Option<Finding> {
    let (mpi, value) = (cx.software.active(Component::OPENMPI)?, judged.setting.value);
    let framework = judged.setting.name.trim_start_matches(MCA_PREFIX);
    let (excludes, names) = selection(value);
    if names.iter().any(|name| name.contains('^')) {
        let corrected = excludes.then(|| format!("^{}", names.join(",").replace('^', "")));
        let finding = judged.finding(FindingId::SettingValue, judged.effect(), "has a `^` that is not at its start");
        return Some(finding.fix(judged.change(corrected.as_deref())));
    }
    if excludes || names.is_empty() {
        return None;
    }
    let Some(installed) = cx.facts.settings.mca_components.get(judged.setting.name) else {
        return Some(judged.unchecked(ID, &format!("the components of Open MPI {} were not found", mpi.version)));
    };
    let target = |aliases: &'static [Alias], name: &str| {
        aliases
            .iter()
            .find(|alias| alias.name == name && judged.is_in(&alias.releases))
            .map(|alias| alias.target.as_str())
    };
    let successor = |name: &str| target(&judged.definition.removed, name);
    let usable = || installed.iter().map(String::as_str).filter(|name| successor(name).is_none());
    let is_usable = |name: &str| usable().contains(target(&judged.definition.aliases, name).unwrap_or(name));
    let missing = names.iter().filter(|name| !is_usable(name)).map(|name| format!("{name:?}")).collect_vec();
    if missing.is_empty() {
        return too_narrow(cx, judged, framework, &names);
    }
    let corrected = names.iter().filter_map(|name| match name.trim_matches(|c: char| !c.is_alphanumeric()) {
        bare if is_usable(bare) => Some(bare),
        bare => successor(bare).filter(|name| is_usable(name)).or_else(|| closest(bare, usable())),
    });
    // The rest of the list is kept only if no entry is lost, since what is left may be too little to start with.
    let corrected = corrected.collect_vec();
    let is_enough = corrected.len() == names.len() || (framework == "btl" && corrected.contains(&"tcp"));
    let is_enough = is_enough && too_narrow(cx, judged, framework, &corrected).is_none();
    let fault = format!("names a component that Open MPI {} lacks: {}", mpi.version, listed(missing));
    let present = Some(listed(usable())).filter(|list| !list.is_empty()).unwrap_or("none".into());
    let finding =
        judged.finding(ID, judged.effect(), &fault).evidence(format!("its {framework} components: {present}"));
    let fix = judged.change(is_enough.then(|| corrected.iter().unique().join(",")).as_deref());
    Some(finding.evidence_lines(stray_characters(judged.setting)).fix(fix).rests_on(cx.unread_near(&mpi.lib)))
}

/// Whether the list excludes, and its names. Open MPI trims none of them.
fn selection(value: &str) -> (bool, Vec<&str>) {
    (value.starts_with('^'), value.trim_start_matches('^').split(',').filter(|name| !name.is_empty()).collect())
}

/// The finding about installed components that leave the processes no way to reach each other.
fn too_narrow(cx: &CheckContext, judged: &Judged, framework: &str, names: &[&str]) -> Option<Finding> {
    match (framework, names) {
        ("pml", ["ucx"]) => ucx_alone(cx, judged),
        ("btl", _) if !names.contains(&"self") || names.len() == 1 => {
            // Only the pml ob1 sends through these, and Open MPI prefers another where there is an RDMA port.
            let (excludes, pmls) = selection(cx.setting("OMPI_MCA_pml").map_or("^", |pml| pml.value));
            if !pmls.is_empty() && excludes == pmls.contains(&"ob1") {
                return None;
            }
            let is_certain = cx.ports.working.is_empty() || (!excludes && pmls == ["ob1"]);
            let (fault, corrected) = match names.contains(&"self") {
                true => ("leaves a process no way to reach another", None),
                false => (
                    "leaves out `self`, through which a process reaches itself",
                    Some(format!("self,{}", names.join(","))),
                ),
            };
            let finding =
                judged.about(if is_certain { Status::Fail } else { Status::Warn }, FindingId::SettingValue, fault);
            Some(finding.fix(judged.change(corrected.as_deref())))
        }
        _ => None,
    }
}

/// From 4.0.6 and 4.1.1, the pml ucx declines to run unless UCX has an RDMA or a GPU transport, or is told otherwise.
fn ucx_alone(cx: &CheckContext, judged: &Judged) -> Option<Finding> {
    let lacks_cuda = match cx.software.active(Component::UCX) {
        Some(ucx) => ucx.cuda_aware == Some(false),
        None => cx.software.mpi.uct_without_cuda.is_some(),
    };
    let is_told =
        ["OMPI_MCA_pml_ucx_tls", "OMPI_MCA_opal_common_ucx_tls"].iter().any(|name| cx.setting(name).is_some());
    let declines = ">=4.0.6,!=4.1.0".parse().is_ok_and(|releases| judged.is_in(&releases));
    let finding = judged.finding(ID, Effect::Stops, "asks for UCX, which Open MPI uses only with an RDMA port or CUDA");
    let finding = finding.evidence("no RDMA port is usable, and UCX was built without CUDA").fix(judged.change(None));
    (declines && lacks_cuda && !is_told && cx.rdma.inspected && cx.ports.working.is_empty())
        .then(|| finding.may_follow_from(RDMA_FAULTS).rests_on(cx.unread(Topic::Adapters)))
}
