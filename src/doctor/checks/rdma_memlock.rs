//! Whether the limit on locked memory is high enough for RDMA, which locks every buffer that it registers.

use crate::doctor::context::CheckContext;
use crate::host::node::{Limit, Node};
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
    std::iter::once(own.may_follow_from(cause)).chain(cx.rdma.slurmd_memlock.and_then(of_slurmd)).collect()
}

fn of_process(node: &Node) -> Finding {
    let finding = |status, summary: String| Finding::new(status, ID, "", summary);
    let Some(limit) = node.process.memlock else {
        return finding(Status::Skip, "not checked: the limit on locked memory can't be read".into());
    };
    if node.process.may_lock_memory() && is_low(limit.soft) {
        let summary =
            format!("locked memory is limited to {}, which CAP_IPC_LOCK lifts for this user only", size(limit.soft));
        return finding(Status::Info, summary);
    }
    if !is_low(limit.soft) {
        return finding(Status::Ok, format!("locked memory: {}", size(limit.soft)));
    }
    let summary = format!("locked memory is limited to {}, too little to register a job's buffers", size(limit.soft));
    let failure = finding(Status::Fail, summary).evidence(evidence(node.process.pid, limit));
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

fn of_slurmd(limit: Limit) -> Option<Finding> {
    is_low(limit.hard).then(|| {
        let summary = format!("slurmd's locked memory is limited to {}, and its jobs inherit that", size(limit.hard));
        Finding::warn(ID, "slurmd", summary)
            .evidence(format!("Max locked memory of slurmd is {} (hard {})", size(limit.soft), size(limit.hard)))
            .fix("sudo systemctl edit slurmd   # add LimitMEMLOCK=infinity under [Service], then restart it")
    })
}

fn evidence(pid: Option<u32>, limit: Limit) -> String {
    let file = crate::host::node::process_dir(pid).join("limits");
    format!("{}: Max locked memory is {} (hard {})", file.display(), size(limit.soft), size(limit.hard))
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
