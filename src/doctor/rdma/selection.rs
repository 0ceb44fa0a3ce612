//! The settings that choose ports, against the ports that there are.

use super::{Scene, change, listed, note_stray_characters, spelled, unless_caused_by};
use crate::host::Facts;
use crate::host::rdma::{Entry, Fabric, NameList, PortRef, Setting, widest_group};
use crate::stack::{Finding, FindingId, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Library {
    Nccl,
    Nvshmem,
    Ucx,
}

impl Library {
    pub const ALL: [Self; 3] = [Self::Nccl, Self::Nvshmem, Self::Ucx];

    fn finding(self) -> FindingId {
        match self {
            Self::Nccl => FindingId::NcclHca,
            Self::Nvshmem => FindingId::NvshmemHca,
            Self::Ucx => FindingId::UcxDevices,
        }
    }

    /// The setting that keeps this library off the verbs, so that its other RDMA settings do nothing.
    pub fn switched_off_by(self, facts: &Facts) -> Option<Setting<'_>> {
        let setting = |name| facts.rdma.setting(&facts.variables, name);
        let is = |setting: &Setting, word: &str| setting.value.trim().eq_ignore_ascii_case(word);
        match self {
            Self::Nccl => setting("NCCL_IB_DISABLE")
                .filter(|switch| switch.value.trim().parse::<i64>().is_ok_and(|number| number != 0))
                .or_else(|| setting("NCCL_NET").filter(|net| is(net, "socket"))),
            Self::Nvshmem => setting("NVSHMEM_REMOTE_TRANSPORT")
                .filter(|_| setting("NVSHMEM_IB_ENABLE_IBGDA").is_none())
                .filter(|transport| ["none", "ucx", "libfabric"].iter().any(|word| is(transport, word))),
            Self::Ucx => None,
        }
    }

    fn list<'a>(self, facts: &'a Facts) -> Option<(Setting<'a>, NameList<'a>)> {
        let setting = |name| facts.rdma.setting(&facts.variables, name).filter(|setting| !setting.value.is_empty());
        let exact = |setting: Setting<'a>| (setting, NameList::nvshmem(setting.value));
        match self {
            Self::Nccl => setting("NCCL_IB_HCA").map(|setting| (setting, NameList::nccl(setting.value))),
            Self::Nvshmem => setting("NVSHMEM_HCA_LIST").or_else(|| setting("NVSHMEM_HCA_PE_MAPPING")).map(exact),
            Self::Ucx => {
                setting("UCX_NET_DEVICES").filter(|one| !one.value.split(',').any(|name| name == "all")).map(exact)
            }
        }
    }
}

/// One setting, and the ports that it matches in whatever state.
pub(super) struct Selection<'a> {
    pub library: Library,
    pub setting: Setting<'a>,
    list: NameList<'a>,
    pub ports: Vec<PortRef<'a>>,
}

impl<'a> Selection<'a> {
    pub fn all(facts: &'a Facts) -> Vec<Self> {
        let of = |library: Library| {
            let (setting, list) = library.list(facts).filter(|_| library.switched_off_by(facts).is_none())?;
            let ports =
                facts.rdma.ports().filter(|one| list.selects(&one.device.name, Some(one.port.number))).collect();
            Some(Self { library, setting, list, ports })
        };
        Library::ALL.into_iter().filter_map(of).collect()
    }

    pub fn active(&self) -> Vec<PortRef<'a>> {
        self.ports.iter().filter(|one| one.port.is_active() && !one.device.manages_nvswitch).copied().collect()
    }

    /// An entry spells out this port's device.
    pub fn names_exactly(&self, port: &PortRef) -> bool {
        !self.list.excludes && self.list.entries.iter().any(|entry| self.spells(entry, port))
    }

    /// Libraries pass over a port that is down, so it matters only where an entry, or the whole list, has no other.
    pub fn depends_on(&self, port: &PortRef) -> bool {
        let active = self.active();
        let left_empty =
            |entry: &Entry| self.spells(entry, port) && !active.iter().any(|other| self.spells(entry, other));
        let by_name = !self.list.excludes && self.list.entries.iter().any(left_empty);
        by_name || (self.ports.contains(port) && active.is_empty())
    }

    fn spells(&self, entry: &Entry, one: &PortRef) -> bool {
        entry.name == one.device.name && self.list.matches(entry, &one.device.name, Some(one.port.number))
    }

    /// The entries that match no port, nor for UCX a network interface.
    fn strays(&self, scene: &Scene) -> Vec<&'a str> {
        let is_port = |entry: &Entry| {
            self.ports.iter().any(|one| self.list.matches(entry, &one.device.name, Some(one.port.number)))
        };
        let entries = self.list.entries.iter().filter(|_| !self.list.excludes);
        entries.filter(|entry| !is_port(entry) && !self.is_interface(scene, entry)).map(|entry| entry.name).collect()
    }

    fn is_interface(&self, scene: &Scene, entry: &Entry) -> bool {
        let interfaces = scene.rdma.interfaces.as_ref();
        self.library == Library::Ucx
            && entry.port.is_none()
            && interfaces.is_none_or(|interfaces| interfaces.iter().any(|one| one.name == entry.name))
    }

    fn finding(&self, status: Status, what: &str) -> Finding {
        let summary = format!("{} {what}", spelled(self.setting));
        Finding::new(status, self.library.finding(), self.setting.name, summary)
    }

    /// Adds the ports that there are, and a value that selects the best of them.
    fn with_fix(&self, finding: Finding, scene: &Scene, ports: &[PortRef]) -> Finding {
        let names: Vec<String> = ports.iter().map(PortRef::to_string).collect();
        let value = format!("{}{}", if self.library == Library::Nccl { "=" } else { "" }, names.join(","));
        let present = match listed(scene.rdma.ports()) {
            none if none.is_empty() => "this node has no RDMA port".to_owned(),
            ports => format!("this node has {ports}"),
        };
        let fix = change(self.setting, Some(value.as_str()).filter(|_| !ports.is_empty()));
        note_stray_characters(finding.evidence(present), self.setting).fix(fix)
    }
}

pub(super) fn findings(scene: &Scene, found: &[Finding]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = scene.selections.iter().filter_map(|one| judge(scene, one, found)).collect();
    if let Some(switch) = Library::Nccl.switched_off_by(scene.facts).filter(|_| !scene.rails.is_empty()) {
        let summary = format!("{} keeps NCCL off the RDMA ports", spelled(switch));
        findings.push(Finding::new(Status::Info, FindingId::NcclHca, switch.name, summary).fix(change(switch, None)));
    }
    findings
}

fn judge(scene: &Scene, selection: &Selection, found: &[Finding]) -> Option<Finding> {
    let (active, strays, best) = (selection.active(), selection.strays(scene), scene.rdma.recommended_ports());
    let by_interface = selection.list.entries.iter().any(|entry| selection.is_interface(scene, entry));
    if selection.ports.is_empty() && !by_interface {
        return selects_nothing(scene, selection)
            .map(|finding| unless_caused_by(finding, found, &[FindingId::RdmaModules, FindingId::RdmaNone]));
    }
    if !strays.is_empty() {
        // A list that is shared with larger nodes is harmless; a mistyped one leaves a port unused.
        let status = if best.iter().all(|port| active.contains(port)) { Status::Info } else { Status::Warn };
        let finding = selection.finding(status, &format!("names what is not here: {}", listed(strays)));
        return Some(selection.with_fix(finding, scene, &best));
    }
    let first = active.first()?;
    let lacks_port = |entry: &Entry| entry.port.is_none() && active.iter().any(|port| selection.spells(entry, port));
    if selection.library == Library::Ucx && selection.list.entries.iter().any(lacks_port) {
        let finding = selection.finding(Status::Warn, "names a device that many UCX releases know only with its port");
        return Some(selection.with_fix(finding, scene, &active));
    }
    let like = widest_group(&active);
    let odd: Vec<&PortRef> = active.iter().filter(|port| !like.contains(port)).collect();
    let mixed = selection.library == Library::Nccl && active.iter().any(|one| one.port.fabric != first.port.fabric);
    if mixed || odd.iter().any(|port| selection.names_exactly(port)) {
        let what = if mixed { "ports of different fabrics" } else { "ports of different rates" };
        let finding = selection.finding(Status::Warn, &format!("selects {what}; unlike the rest: {}", listed(odd)));
        return Some(selection.with_fix(finding, scene, &like));
    }
    Some(selection.finding(Status::Ok, &format!("selects {}", listed(&active))))
}

fn selects_nothing(scene: &Scene, selection: &Selection) -> Option<Finding> {
    let has_ports = scene.rdma.ports().next().is_some();
    if selection.list.excludes && (!has_ports || selection.library == Library::Ucx) {
        return None;
    }
    // NCCL and NVSHMEM reach EFA through libfabric, which does not read these lists.
    if has_ports && selection.library != Library::Ucx && scene.rdma.ports().all(|one| one.port.fabric == Fabric::Efa) {
        return Some(selection.finding(Status::Info, "has no effect on EFA"));
    }
    let finding = selection.finding(Status::Fail, "selects no port");
    Some(selection.with_fix(finding, scene, &scene.rdma.recommended_ports()))
}
