//! Whether programs can open the adapters' device files under /dev/infiniband.

use crate::doctor::context::CheckContext;
use crate::doctor::settings::listed;
use crate::host::Topic;
use crate::host::node::Access;
use crate::host::rdma::Device;
use crate::stack::{Finding, FindingId, Status};

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let closed: Vec<&Device> = cx.rdma.devices.iter().filter(|one| !one.is_open() && !one.manages_nvswitch).collect();
    let access = closed.first()?.node.as_ref()?.access;
    let names = listed(closed.iter().map(|device| &device.name));
    let summary = format!("programs can't open {names}: its file under /dev/infiniband {}", trouble(access));
    let nodes = closed.iter().filter_map(|device| device.node.as_ref());
    let finding = Finding::new(status(cx, &closed), FindingId::RdmaDeviceNodes, names, summary)
        .evidence_lines(nodes.map(|node| format!("{} {}", node.path.display(), trouble(node.access))));
    let finding = match (cx.node.os.container, access) {
        (_, Access::Denied) => finding.fix("sudo chmod a+rw /dev/infiniband/uverbs* /dev/infiniband/rdma_cm"),
        (true, _) => finding
            .fix("start the container with --device /dev/infiniband --cap-add IPC_LOCK --ulimit memlock=-1")
            .fix("in Kubernetes, request the RDMA device plugin's resource"),
        (false, Access::Blocked) => finding.fix("let the job's or the service's device cgroup allow /dev/infiniband"),
        (false, _) => finding.fix("sudo udevadm trigger --action=add --subsystem-match=infiniband_verbs"),
    };
    Some(finding.rests_on(cx.unread(Topic::Adapters)))
}

fn trouble(access: Access) -> &'static str {
    match access {
        Access::Missing => "is missing",
        Access::Blocked => "is barred by the device cgroup",
        _ => "is not accessible to this user",
    }
}

/// A container or a job is often given only some of the node's adapters, so a closed one fails only if it is needed.
fn status(cx: &CheckContext, closed: &[&Device]) -> Status {
    let is_closed = |device: &Device| closed.iter().any(|other| other.name == device.name);
    let lost: Vec<_> = cx.rdma.active_ports().into_iter().filter(|port| is_closed(port.device)).collect();
    let named = lost.iter().any(|port| cx.ports.selections.iter().any(|selection| selection.names_exactly(port)));
    let none_left = !cx.ports.rails.is_empty() && cx.ports.rails.iter().all(|rail| is_closed(rail.device));
    let blocked = |device: &&Device| device.node.as_ref().is_some_and(|node| node.access == Access::Blocked);
    let on_purpose = cx.node.os.container || closed.iter().all(blocked);
    if named || none_left || (!lost.is_empty() && !on_purpose) { Status::Fail } else { Status::Info }
}
