//! Whether `NCCL_IB_HCA`, `NVSHMEM_HCA_LIST` and `UCX_NET_DEVICES` select ports that exist, are active and are alike.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::ports::{CommLibrary, PortSelection};
use crate::doctor::settings::{about_setting, change, listed, stray_characters};
use crate::host::Topic;
use crate::host::rdma::{Entry, Fabric, PortRef, widest_group};
use crate::stack::{Finding, FindingId, Status};

impl<'a> PortSelection<'a> {
    /// The entries that match no port and, for UCX, no network interface either.
    fn strays(&self, cx: &CheckContext) -> Vec<&'a str> {
        let is_port = |entry: &Entry| {
            self.ports.iter().any(|one| self.list.matches(entry, &one.device.name, Some(one.port.number)))
        };
        let entries = self.list.entries.iter().filter(|_| !self.list.excludes);
        entries.filter(|entry| !is_port(entry) && !self.is_interface(cx, entry)).map(|entry| entry.name).collect()
    }

    fn is_interface(&self, cx: &CheckContext, entry: &Entry) -> bool {
        let may_exist = cx.rdma.interfaces.as_ref().is_none_or(|all| all.iter().any(|one| one.name == entry.name));
        self.library == CommLibrary::Ucx && entry.port.is_none() && may_exist
    }

    fn finding(&self, status: Status, what: &str) -> Finding {
        about_setting(status, self.library.finding_id(), self.setting, what)
    }

    /// Adds the node's ports as evidence, and as the fix a value that selects `ports`.
    fn with_fix(&self, finding: Finding, cx: &CheckContext, ports: &[PortRef]) -> Finding {
        let value = format!("{}{}", if self.library == CommLibrary::Nccl { "=" } else { "" }, ports.iter().join(","));
        let all = listed(cx.rdma.ports());
        let present = format!("this node has {}", if all.is_empty() { "no RDMA port" } else { &all });
        let fix = change(self.setting, Some(value.as_str()).filter(|_| !ports.is_empty()));
        finding.evidence(present).evidence_lines(stray_characters(self.setting)).fix(fix)
    }
}

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let mut findings: Vec<Finding> = cx.ports.selections.iter().filter_map(|one| judge(cx, one)).collect();
    if let Some(switch) = CommLibrary::Nccl.switched_off_by(cx.facts).filter(|_| !cx.ports.rails.is_empty()) {
        let note = about_setting(Status::Info, FindingId::NcclHca, switch, "keeps NCCL off the RDMA ports");
        findings.push(note.fix(change(switch, None)));
    }
    let marked = |finding: Finding| {
        // Only UCX's list can name a network interface, and only NCCL's can stand in a file.
        let interfaces = cx.unread(Topic::Interfaces).filter(|_| finding.id == FindingId::UcxDevices);
        let files = cx.unread(Topic::NcclSettings).filter(|_| finding.id == FindingId::NcclHca);
        let finding = finding.rests_on(cx.unread(Topic::Adapters).or(interfaces));
        finding.pass_rests_on(cx.unread(Topic::Variables).or(files))
    };
    findings.into_iter().map(marked).collect()
}

fn judge(cx: &CheckContext, selection: &PortSelection) -> Option<Finding> {
    let (active, strays, best) = (selection.active(), selection.strays(cx), cx.rdma.recommended_ports());
    let by_interface = selection.list.entries.iter().any(|entry| selection.is_interface(cx, entry));
    if selection.ports.is_empty() && !by_interface {
        return selects_nothing(cx, selection)
            .map(|finding| finding.may_follow_from([FindingId::RdmaModules, FindingId::RdmaNone]));
    }
    if !strays.is_empty() {
        // A list that is shared with larger nodes is harmless; a mistyped one leaves a port unused.
        let status = if best.iter().all(|port| active.contains(port)) { Status::Info } else { Status::Warn };
        let finding = selection.finding(status, &format!("names what is not here: {}", listed(strays)));
        return Some(selection.with_fix(finding, cx, &best));
    }
    let first = active.first()?;
    let lacks_port =
        |entry: &Entry| entry.port.is_none() && active.iter().any(|port| selection.is_full_name(entry, port));
    if selection.library == CommLibrary::Ucx && selection.list.entries.iter().any(lacks_port) {
        let finding = selection.finding(Status::Warn, "names a device that many UCX releases know only with its port");
        return Some(selection.with_fix(finding, cx, &active));
    }
    let like = widest_group(&active);
    let odd: Vec<&PortRef> = active.iter().filter(|port| !like.contains(port)).collect();
    let mixed = selection.library == CommLibrary::Nccl && active.iter().any(|one| one.port.fabric != first.port.fabric);
    if mixed || odd.iter().any(|port| selection.names_exactly(port)) {
        let what = if mixed { "ports of different fabrics" } else { "ports of different rates" };
        let finding = selection.finding(Status::Warn, &format!("selects {what}; unlike the rest: {}", listed(odd)));
        return Some(selection.with_fix(finding, cx, &like));
    }
    Some(selection.finding(Status::Ok, &format!("selects {}", listed(&active))))
}

fn selects_nothing(cx: &CheckContext, selection: &PortSelection) -> Option<Finding> {
    let has_ports = cx.rdma.ports().next().is_some();
    if selection.list.excludes && (!has_ports || selection.library == CommLibrary::Ucx) {
        return None;
    }
    // NCCL and NVSHMEM reach EFA through libfabric, which does not read these lists.
    if has_ports && selection.library != CommLibrary::Ucx && cx.rdma.ports().all(|one| one.port.fabric == Fabric::Efa) {
        return Some(selection.finding(Status::Info, "has no effect on EFA"));
    }
    let finding = selection.finding(Status::Fail, "selects no port");
    Some(selection.with_fix(finding, cx, &cx.rdma.recommended_ports()))
}
