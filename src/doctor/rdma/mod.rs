//! RDMA adapters, the verbs user space, and the settings that choose ports and interfaces.

mod access;
mod gid;
mod gpudirect;
mod interface;
mod library;
mod memlock;
mod modules;
mod ofed;
mod ports;
mod selection;
mod ucx;

use crate::host::Facts;
use crate::host::rdma::{Fabric, PortRef, Rdma, Setting, widest_group};
use crate::matrix::Matrix;
use crate::stack::{Demand, Finding, FindingId, Status};
use selection::{Library, Selection};

pub fn findings(facts: &Facts, matrix: &Matrix, demands: &[Demand]) -> Vec<Finding> {
    let wanted = demands.iter().any(|demand| matches!(demand, Demand::RdmaPorts(_) | Demand::Gpudirect));
    if !facts.rdma.inspected {
        let status = if wanted { Status::Fail } else { Status::Skip };
        return vec![Finding::new(
            status,
            FindingId::RdmaNone,
            "",
            "RDMA was not checked: its files could not be read in time",
        )];
    }
    let scene = Scene::of(facts, wanted);
    let mut found = modules::findings(&scene);
    found.extend(ports::findings(&scene, &found));
    found.extend(access::findings(&scene, &found));
    found.extend(library::findings(&scene));
    found.extend(memlock::findings(&scene, &found));
    ports::apply_demands(&scene, demands, &mut found);
    found.extend(selection::findings(&scene, &found));
    found.extend(gid::findings(&scene));
    found.extend(ucx::findings(&scene, &found));
    found.extend(gpudirect::findings(&scene, matrix, demands, &found));
    found.extend(ofed::findings(&scene));
    found.extend(interface::findings(&scene, &found));
    found
}

/// The facts, with the ports that a job would use.
struct Scene<'a> {
    facts: &'a Facts,
    rdma: &'a Rdma,
    selections: Vec<Selection<'a>>,
    /// The active ports that the settings select and, where NCCL has no list, the widest group of like ports.
    rails: Vec<PortRef<'a>>,
}

impl<'a> Scene<'a> {
    fn of(facts: &'a Facts, is_required: bool) -> Self {
        let (rdma, selections) = (&facts.rdma, Selection::all(facts));
        let mut scene = Self { facts, rdma, selections, rails: Vec::new() };
        let (mut rails, usual) = (rdma.active_ports(), default_rails(rdma));
        rails.retain(|port| scene.is_selected(port) || (!scene.has_own_list() && usual.contains(port)));
        let mut rails = if rails.is_empty() { usual } else { rails };
        // On-board Ethernet ports offer iWARP unasked.
        rails.retain(|one| is_required || one.port.fabric != Fabric::Iwarp || scene.is_selected(one));
        scene.rails = rails;
        scene
    }

    fn is_selected(&self, port: &PortRef) -> bool {
        self.selections.iter().any(|selection| selection.ports.contains(port))
    }

    /// NCCL is told which ports to use; otherwise it takes what it finds, whatever the others are told.
    fn has_own_list(&self) -> bool {
        self.selections.iter().any(|selection| selection.library == Library::Nccl)
    }

    fn setting(&self, name: &'a str) -> Option<Setting<'a>> {
        self.rdma.setting(&self.facts.variables, name)
    }
}

/// A pod sees all of the node's adapters, and may open only its own.
fn default_rails(rdma: &Rdma) -> Vec<PortRef<'_>> {
    let (open, closed): (Vec<_>, Vec<_>) = rdma.active_ports().into_iter().partition(|one| one.device.is_open());
    let mut ports = if open.is_empty() { closed } else { open };
    let rails = widest_group(&ports);
    // RoCE rails that lack their addresses must not hide behind a small management port that has one.
    ports.retain(|one| !one.is_addressable());
    let bare = widest_group(&ports);
    let total = |ports: &[PortRef]| ports.iter().filter_map(|one| one.port.rate_gbit_s).sum::<f64>();
    let is_roce = rails.iter().all(|one| one.port.fabric == Fabric::Roce);
    if is_roce && total(&bare) > 2.0 * total(&rails) { bare } else { rails }
}

/// The first of these ids that has failed.
fn failed(found: &[Finding], ids: &[FindingId]) -> Option<FindingId> {
    ids.iter().copied().find(|id| found.iter().any(|finding| finding.id == *id && finding.status == Status::Fail))
}

/// Makes a finding the consequence of the first of `causes` that has failed, if one has.
fn unless_caused_by(finding: Finding, found: &[Finding], causes: &[FindingId]) -> Finding {
    match failed(found, causes) {
        Some(cause) => finding.follows_from(cause),
        None => finding,
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `NAME=value`, quoted where the value holds something easy to overlook, and with its file.
fn spelled(setting: Setting) -> String {
    let value = if has_stray_characters(setting.value) { format!("{:?}", setting.value) } else { setting.value.into() };
    let place = setting.file.map(|file| format!(" (in {})", file.display())).unwrap_or_default();
    format!("{}={value}{place}", setting.name)
}

fn has_stray_characters(value: &str) -> bool {
    value.contains(|c: char| c.is_whitespace() || c.is_control() || "\"'".contains(c))
}

/// How to give a setting another value where it is set now, or to drop it.
fn change(setting: Setting, value: Option<&str>) -> String {
    let name = setting.name;
    match (setting.file, value) {
        (Some(file), Some(value)) => format!("write {name}={value} in {}", file.display()),
        (Some(file), None) => format!("remove {name} from {}", file.display()),
        (None, Some(value)) => format!("export {name}={}", shlex::try_quote(value).unwrap_or_default()),
        (None, None) => format!("unset {name}"),
    }
}

fn note_stray_characters(finding: Finding, setting: Setting) -> Finding {
    match has_stray_characters(setting.value) {
        true => finding.evidence("quotes, spaces and a carriage return count as part of a name"),
        false => finding,
    }
}
