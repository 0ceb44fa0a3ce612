//! Whether the limit on locked memory is high enough for RDMA, which locks every buffer that it registers.

use crate::doctor::context::CheckContext;
use crate::host::node::{Limit, Node, process_dir};
use crate::stack::{Finding, FindingId, Remedy, Status};

const ID: FindingId = FindingId::RdmaMemlock;

/// The usual defaults of 64 KiB, 8 MiB and 64 MiB are too low for a job. Ubuntu's, an eighth of the memory, is enough.
const ENOUGH: u64 = 128 << 20;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    if cx.ports.rails.is_empty() {
        return Vec::new();
    }
    let own = of_process(cx.node);
    // A container that was started without RDMA in mind lacks the devices too, and one set of flags fixes both.
    let cause = (cx.node.os.container && own.status == Status::Fail).then_some(FindingId::RdmaDeviceNodes);
    let slurmd = cx.rdma.slurmd_memlock.filter(|limit| is_low(limit.hard)).map(of_slurmd);
    std::iter::once(own.may_follow_from(cause)).chain(slurmd).collect()
}

fn of_process(node: &Node) -> Finding {
    let Some(limit) = node.process.memlock else {
        return Finding::skip(ID, "", "not checked: the limit on locked memory can't be read");
    };
    if !is_low(limit.soft) {
        return Finding::ok(ID, "", format!("locked memory: {}", size(limit.soft)));
    }
    let limited = format!("locked memory is limited to {}", size(limit.soft));
    if node.process.may_lock_memory() {
        return Finding::info(ID, "", format!("{limited}, which CAP_IPC_LOCK lifts for this user only"));
    }
    let file = process_dir(node.process.pid).join("limits");
    let seen = format!("{}: Max locked memory is {} (hard {})", file.display(), size(limit.soft), size(limit.hard));
    let failure = Finding::fail(ID, "", format!("{limited}, too little to register a job's buffers")).evidence(seen);
    if !is_low(limit.hard) {
        failure.fix("ulimit -l hard   # in the script that starts the job")
    } else if node.os.container {
        failure.fix("start the container with --ulimit memlock=-1 --cap-add IPC_LOCK")
    } else {
        failure
            .fix("echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/99-rdma.conf   # then log in again")
            .fix("for jobs that a service such as slurmd starts, set LimitMEMLOCK=infinity in its unit")
            .remedy(Remedy::Memlock)
    }
}

fn of_slurmd(limit: Limit) -> Finding {
    let summary = format!("slurmd's locked memory is limited to {}, and its jobs inherit that", size(limit.hard));
    Finding::warn(ID, "slurmd", summary)
        .evidence(format!("Max locked memory of slurmd is {} (hard {})", size(limit.soft), size(limit.hard)))
        .fix("sudo systemctl edit slurmd   # add LimitMEMLOCK=infinity under [Service], then restart it")
}

fn is_low(bytes: Option<u64>) -> bool {
    bytes.is_some_and(|bytes| bytes < ENOUGH)
}

fn size(bytes: Option<u64>) -> String {
    match bytes {
        None => "unlimited".into(),
        Some(bytes) if bytes >= 1 << 20 => format!("{} MiB", bytes >> 20),
        Some(bytes) => format!("{} KiB", bytes >> 10),
    }
}
