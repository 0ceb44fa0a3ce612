//! Whether the settings that choose the network interface for NCCL's and NVSHMEM's bootstrap select a usable one, and
//! whether NCCL can read each line of its nccl.conf.

use std::net::IpAddr;

use crate::doctor::context::CheckContext;
use crate::doctor::settings::{about_setting, assignment, change, listed, stray_characters};
use crate::host::Topic;
use crate::host::rdma::{Interface, NameList, Setting};
use crate::stack::{Finding, FindingId, Status};

/// The finding, the setting that names interfaces, and the one that names an address family.
const SETTINGS: [(FindingId, &str, &str); 2] = [
    (FindingId::NcclInterface, "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY"),
    (FindingId::NvshmemBootstrap, "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY"),
];

/// Interfaces that rarely lead to another node.
const LOCAL: &str = "lo,docker,virbr,veth,br-,cni,cali,flannel";

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let of_setting = |(id, names, family)| {
        // A value of one character counts as unset.
        let setting = cx.setting(names).filter(|setting| setting.value.len() > 1)?;
        let of_nccl = |topic| cx.unread(topic).filter(|_| id == FindingId::NcclInterface);
        let finding = judge(cx, id, setting, cx.setting(family)).rests_on(of_nccl(Topic::Interfaces));
        Some(finding.pass_rests_on(cx.unread(Topic::Variables).or(of_nccl(Topic::NcclSettings))))
    };
    SETTINGS.into_iter().filter_map(of_setting).chain(ignored_lines(cx)).collect()
}

fn judge(cx: &CheckContext, id: FindingId, setting: Setting, family: Option<Setting>) -> Finding {
    let Some(interfaces) = &cx.rdma.interfaces else {
        let summary = format!("{} not checked: no list of interfaces can be read", setting.name);
        return Finding::skip(id, setting.name, summary);
    };
    let list = NameList::nccl(setting.value);
    let matched: Vec<&Interface> = interfaces.iter().filter(|interface| list.selects(&interface.name, None)).collect();
    let usable = interfaces.iter().filter(|one| why_unusable(one, family).is_none()).map(|one| one.name.as_str());
    let chosen: Vec<&str> = usable.clone().filter(|name| list.selects(name, None)).take(8).collect();
    if !chosen.is_empty() {
        return about_setting(Status::Ok, id, setting, &format!("selects {}", listed(chosen)));
    }
    let what = if matched.is_empty() { "selects no network interface" } else { "selects no usable network interface" };
    let mut others: Vec<&str> = usable.collect();
    others.sort_by_key(|name| NameList::nccl(LOCAL).selects(name, None));
    about_setting(Status::Fail, id, setting, what)
        .evidence_lines(matched.iter().filter_map(|one| Some(format!("{} {}", one.name, why_unusable(one, family)?))))
        .evidence(format!("usable interfaces: {}", listed(others.iter().take(16))))
        .evidence_lines(stray_characters(setting))
        .fix(change(setting, None))
        .fixes(others.first().map(|name| format!("or {}", change(setting, Some(name)))))
        .may_follow_from(causes(cx, &list))
}

/// The RDMA faults that would also take down the interfaces that this setting names.
fn causes(cx: &CheckContext, list: &NameList) -> Vec<FindingId> {
    let mut idle = cx.rdma.ports().filter(|one| !one.port.is_active()).filter_map(|one| one.port.netdev.as_ref());
    if idle.any(|netdev| list.selects(netdev, None)) {
        vec![FindingId::RdmaSubnetManager, FindingId::RdmaPortDown]
    } else if !list.excludes && list.entries.iter().any(|entry| entry.name.starts_with("ib")) {
        vec![FindingId::RdmaModules]
    } else {
        Vec::new()
    }
}

fn why_unusable(interface: &Interface, family: Option<Setting>) -> Option<String> {
    let fits = |address: &IpAddr| match family.map(|family| family.value) {
        Some("AF_INET") => address.is_ipv4(),
        Some("AF_INET6") => address.is_ipv6() && !address.is_loopback(),
        _ => true,
    };
    match (&interface.addresses, family) {
        _ if interface.running == Some(false) => Some("is down".into()),
        (Some(addresses), _) if addresses.is_empty() => Some("has no IP address".into()),
        (Some(addresses), Some(family)) if !addresses.iter().any(fits) => {
            Some(format!("has no address for {}", assignment(family)))
        }
        _ => None,
    }
}

/// Warns of lines such as `export NAME=value`, since NCCL takes everything before the `=` as the name.
fn ignored_lines(cx: &CheckContext) -> Option<Finding> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let ignored: Vec<_> = cx.rdma.nccl_conf.iter().filter(|(name, _)| !is_name(name)).collect();
    let file = ignored.first()?.1.file.display();
    let finding = Finding::warn(FindingId::NcclConf, file.to_string(), format!("NCCL ignores a line of {file}"));
    let lines = ignored.iter().map(|(name, line)| format!("{}: {name:?} is no variable's name", line.file.display()));
    let fix = "write each line as NAME=value, with no `export`, spaces or byte-order mark";
    Some(finding.evidence_lines(lines).fix(fix))
}
