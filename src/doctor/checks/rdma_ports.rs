//! Whether the RDMA ports that a job would use are active, and whether there are as many as `--require` asks for.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::settings::{assignment, listed};
use crate::host::Topic;
use crate::host::node::Os;
use crate::host::rdma::{Fabric, PortRef, widest_group};
use crate::stack::{Finding, FindingId, Status};

const DOWN: FindingId = FindingId::RdmaPortDown;
const SUBNET_MANAGER: FindingId = FindingId::RdmaSubnetManager;
const NONE: FindingId = FindingId::RdmaNone;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let mut findings = states(cx);
    if let Some(unmet) = too_few(cx) {
        // Unless a failure explains it, the unmet requirement replaces the notes and warnings with its id.
        if findings.iter().all(|finding| finding.status != Status::Fail) {
            findings.retain(|other| other.id != unmet.id || other.status == Status::Ok);
        }
        findings.push(unmet.required());
    }
    // These findings rest on one port's own files, so they stand even if other ports could not be read.
    let is_certain = |finding: &Finding| matches!(finding.id, SUBNET_MANAGER | FindingId::RdmaLanes);
    let unread = cx.unread(Topic::Adapters);
    findings.into_iter().map(|finding| if is_certain(&finding) { finding } else { finding.rests_on(unread) }).collect()
}

fn states(cx: &CheckContext) -> Vec<Finding> {
    let ports = &cx.ports.present;
    if ports.is_empty() {
        return vec![Finding::info(NONE, "", "no RDMA adapter").may_follow_from([FindingId::RdmaModules])];
    }
    let (mut findings, active) = (Vec::new(), cx.rdma.active_ports());
    if !active.is_empty() {
        findings.push(Finding::ok(DOWN, "", format!("active RDMA ports: {}", by_kind(&active))));
    }
    let (unknown, idle): (Vec<PortRef>, Vec<PortRef>) =
        ports.iter().filter(|one| !one.port.is_active()).partition(|one| one.port.state.is_none());
    if !unknown.is_empty() {
        let summary = format!("not checked: the state of {} can't be read", listed(&unknown));
        findings.push(Finding::skip(DOWN, listed(&unknown), summary));
    }
    let (stuck, down): (Vec<PortRef>, Vec<PortRef>) = idle.iter().partition(|one| one.port.awaits_subnet_manager());
    findings.extend(without_subnet_manager(cx, &stuck));
    findings.extend(links_down(cx, &down, down.len() == ports.len()));
    findings.extend(on_one_lane(cx, &active));
    findings
}

/// A single lane beside wider ports is a link that failed to train. Two lanes are no fault, as such ports are sold.
fn on_one_lane(cx: &CheckContext, active: &[PortRef]) -> Option<Finding> {
    let infiniband = || active.iter().filter(|one| one.port.fabric == Fabric::InfiniBand);
    let widest = infiniband().filter_map(|one| one.port.lanes).max().filter(|lanes| *lanes > 1)?;
    let is_used = |one: &PortRef| !cx.ports.has_nccl_list() || cx.ports.is_selected(one);
    let narrow: Vec<&PortRef> = infiniband().filter(|one| one.port.lanes == Some(1) && is_used(one)).collect();
    let summary = format!("the link of {} runs on one lane, and others on {widest}", listed(&narrow));
    let seen = narrow.iter().map(|one| format!("{} shows 1X", one.file("rate")));
    let finding = Finding::warn(FindingId::RdmaLanes, listed(&narrow), summary).evidence_lines(seen);
    (!narrow.is_empty()).then(|| finding.fix("reseat or replace the cable, and check the port at its other end"))
}

/// Lists ports by kind, as in `mlx5_0:1, mlx5_1:1 (InfiniBand, 400 Gb/s); mlx5_bond_0:1 (RoCE, 200 Gb/s)`.
fn by_kind(ports: &[PortRef]) -> String {
    let (mut rest, mut groups) = (ports.to_vec(), Vec::new());
    while let group @ [first, ..] = widest_group(&rest).as_slice() {
        let soft = if first.device.is_software() { "Soft-" } else { "" };
        let rate = first.port.rate_gbit_s.filter(|_| soft.is_empty()).map(|rate| format!(", {rate} Gb/s"));
        groups.push(format!("{} ({soft}{}{})", listed(group), first.port.fabric.title(), rate.unwrap_or_default()));
        rest.retain(|port| !group.contains(port));
    }
    groups.join("; ")
}

fn without_subnet_manager(cx: &CheckContext, stuck: &[PortRef]) -> Vec<Finding> {
    let wanted = |port: &&PortRef| !cx.ports.has_nccl_list() || cx.ports.is_selected(port);
    let (wanted, unused): (Vec<PortRef>, Vec<PortRef>) = stuck.iter().partition(wanted);
    let groups = [(wanted, Status::Fail), (unused, Status::Info)].into_iter().filter(|(ports, _)| !ports.is_empty());
    groups.map(|(ports, status)| Finding { status, ..not_active(&cx.node.os, &ports) }).collect()
}

fn links_down(cx: &CheckContext, down: &[PortRef], all_are_down: bool) -> Vec<Finding> {
    let named_by = |port: &PortRef| cx.ports.selections.iter().find(|selection| selection.depends_on(port));
    let (named, unused): (Vec<PortRef>, Vec<PortRef>) = down.iter().partition(|port| named_by(port).is_some());
    let (os, mut findings) = (&cx.node.os, Vec::new());
    if let Some(selection) = named.first().and_then(named_by) {
        let summary = format!("no link on {}, which {} selects", listed(&named), selection.setting.name);
        let finding = Finding { summary, ..not_active(os, &named) }.evidence(assignment(selection.setting));
        findings.push(finding.fix("or leave it out of the setting: `gpuenv rdma` prints one that fits"));
    }
    if !unused.is_empty() {
        let (status, state) = if all_are_down && named.is_empty() {
            (Status::Warn, "every RDMA port is down")
        } else if has_lost_infiniband(cx, &unused) {
            (Status::Warn, "no InfiniBand port is up, so jobs fall back to the few others; down")
        } else {
            (Status::Info, "down, and named by no setting")
        };
        findings.push(Finding { status, summary: format!("{state}: {}", listed(&unused)), ..not_active(os, &unused) });
    }
    findings
}

/// Whether all InfiniBand rails are down while only a storage or management port is up. The down ports must far
/// outnumber the active ones, so that a spare card raises no alarm.
fn has_lost_infiniband(cx: &CheckContext, down: &[PortRef]) -> bool {
    let on_infiniband = |ports: &[PortRef]| ports.iter().filter(|one| one.port.fabric == Fabric::InfiniBand).count();
    let active = cx.rdma.active_ports();
    !cx.ports.has_nccl_list() && on_infiniband(&active) == 0 && on_infiniband(down) > 2 * active.len()
}

/// The failure of ports that are needed and not active, with the cause that their state shows.
fn not_active(os: &Os, ports: &[PortRef]) -> Finding {
    let names = listed(ports);
    let finding = if ports.iter().all(|one| one.port.awaits_subnet_manager()) {
        let is_omni_path = ports.iter().all(|one| one.device.driver.as_deref() == Some("hfi1"));
        let (package, service) = if is_omni_path { ("opa-fm", "opafm") } else { ("opensm", "opensm") };
        Finding::fail(SUBNET_MANAGER, &names, format!("{names}: the link is up, but no subnet manager answers"))
            .fix("start the subnet manager on the switch, or run one on one host of the fabric:")
            .fix(format!("{} && sudo systemctl enable --now {service}", os.install_command(package, package)))
    } else {
        Finding::fail(DOWN, &names, format!("no link on {names}")).fixes(ports.iter().map(link_fix).dedup())
    };
    let word = |word: &Option<String>| word.clone().unwrap_or_else(|| "unknown".into());
    let state = |one: &PortRef| format!("{} ({})", word(&one.port.state), word(&one.port.physical));
    finding.evidence_lines(ports.iter().map(|one| format!("{} is {}", one.file("state"), state(one))))
}

fn link_fix(one: &PortRef) -> String {
    match (&one.port.netdev, one.port.physical.as_deref()) {
        (Some(netdev), Some("Disabled")) if one.port.fabric != Fabric::InfiniBand => {
            format!("sudo ip link set {} up; if it stays down, check the cable", crate::process::quote(netdev))
        }
        (_, Some("Disabled")) => "check that a cable is plugged in, and that the port is enabled (ibportstate)".into(),
        _ => "check the cable, and the port at its other end".into(),
    }
}

/// The failure of `--require` where too few ports work. Its id says what is wrong with the other ports.
fn too_few(cx: &CheckContext) -> Option<Finding> {
    let (present, working) = (&cx.ports.present, cx.ports.working.len());
    let wanted = cx.ports.required.filter(|wanted| working < *wanted)?;
    let summary = format!("active RDMA ports: {working} of the {wanted} required");
    let down: Vec<PortRef> = present.iter().copied().filter(|one| !one.port.is_active()).collect();
    Some(if present.len() < wanted {
        Finding::fail(NONE, "required", summary)
            .evidence(format!("ports under /sys/class/infiniband: {}", present.len()))
            .fix("compare `lspci` with a healthy node's, and look for the adapter's errors in `dmesg`")
    } else if down.is_empty() {
        Finding::fail(FindingId::RdmaDeviceNodes, "required", summary)
            .fix("pass the other adapters' files under /dev/infiniband into the container")
            .may_follow_from([FindingId::RdmaDeviceNodes])
    } else {
        Finding { summary, subject: "required".into(), ..not_active(&cx.node.os, &down) }
            .may_follow_from([DOWN, SUBNET_MANAGER])
    })
}
