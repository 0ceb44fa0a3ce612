//! Whether the settings that choose the network interface for NCCL's and NVSHMEM's bootstrap select a usable one, and
//! whether NCCL can read each line of its nccl.conf.

use std::net::IpAddr;

use crate::doctor::context::CheckContext;
use crate::doctor::settings::{assignment, change, listed, note_stray_characters};
use crate::doctor::unread::{pass_rests_on, rests_on};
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
    let judge = |(id, names, family)| {
        // A value of one character counts as unset.
        let setting = cx.setting(names).filter(|setting| setting.value.len() > 1)?;
        Some(match &cx.rdma.interfaces {
            Some(interfaces) => match judge(id, setting, cx.setting(family), interfaces) {
                failure if failure.status == Status::Fail => {
                    failure.may_follow_from(causes(cx, setting).iter().copied())
                }
                finding => finding,
            },
            None => Finding::skip(id, names, format!("{names} not checked: no list of interfaces can be read")),
        })
    };
    let marked = |finding: Finding| {
        let of_nccl = |topic| cx.facts.unread(&[topic]).filter(|_| finding.id == FindingId::NcclInterface);
        let (interfaces, files) = (of_nccl(Topic::Interfaces), of_nccl(Topic::NcclSettings));
        pass_rests_on(rests_on(finding, interfaces), cx.facts.unread(&[Topic::Variables]).or(files))
    };
    SETTINGS.into_iter().filter_map(judge).map(marked).chain(ignored_lines(cx)).collect()
}

fn judge(id: FindingId, setting: Setting, family: Option<Setting>, interfaces: &[Interface]) -> Finding {
    let finding =
        |status, what: String| Finding::new(status, id, setting.name, format!("{} {what}", assignment(setting)));
    let list = NameList::nccl(setting.value);
    let usable = |interface: &&Interface| why_unusable(interface, family).is_none();
    let matched: Vec<&Interface> = interfaces.iter().filter(|interface| list.selects(&interface.name, None)).collect();
    let chosen: Vec<&str> = matched.iter().copied().filter(usable).map(|interface| interface.name.as_str()).collect();
    if !chosen.is_empty() {
        return finding(Status::Ok, format!("selects {}", listed(chosen.iter().take(8))));
    }
    let mut failure = finding(
        Status::Fail,
        format!("selects no {}network interface", if matched.is_empty() { "" } else { "usable " }),
    );
    failure
        .evidence
        .extend(matched.iter().filter_map(|one| Some(format!("{} {}", one.name, why_unusable(one, family)?))));
    let mut others: Vec<&str> = interfaces.iter().filter(usable).map(|interface| interface.name.as_str()).collect();
    others.sort_by_key(|name| NameList::nccl(LOCAL).selects(name, None));
    let failure = failure.evidence(format!("usable interfaces: {}", listed(others.iter().take(16))));
    let failure = note_stray_characters(failure, setting).fix(change(setting, None));
    match others.first() {
        Some(name) => failure.fix(format!("or {}", change(setting, Some(name)))),
        None => failure,
    }
}

/// The RDMA faults that would also take down the interfaces that this setting names.
fn causes(cx: &CheckContext, setting: Setting) -> &'static [FindingId] {
    let list = NameList::nccl(setting.value);
    let mut idle = cx.rdma.ports().filter(|one| !one.port.is_active()).filter_map(|one| one.port.netdev.as_ref());
    if idle.any(|netdev| list.selects(netdev, None)) {
        &[FindingId::RdmaSubnetManager, FindingId::RdmaPortDown]
    } else if !list.excludes && list.entries.iter().any(|entry| entry.name.starts_with("ib")) {
        &[FindingId::RdmaModules]
    } else {
        &[]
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
    let mut finding = Finding::warn(FindingId::NcclConf, file.to_string(), format!("NCCL ignores a line of {file}"));
    finding
        .evidence
        .extend(ignored.iter().map(|(name, line)| format!("{}: {name:?} is no variable's name", line.file.display())));
    Some(finding.fix("write each line as NAME=value, with no `export`, spaces or byte-order mark"))
}
