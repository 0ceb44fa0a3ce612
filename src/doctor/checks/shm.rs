//! Whether /dev/shm has room for NCCL's connections between the ranks of a node.

use crate::doctor::context::CheckContext;
use crate::stack::{Finding, FindingId, Status};

/// NCCL takes about 10 MB for each connection within a node; Docker gives 64 MB in all.
const LEAST_SHM: u64 = 256 << 20;

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let size = cx.node.os.shm_bytes?;
    let free = cx.node.os.shm_free_bytes.unwrap_or(size);
    let finding = |status, summary: String| Finding::new(status, FindingId::OsShm, "/dev/shm", summary);
    if free >= LEAST_SHM {
        return Some(finding(Status::Ok, format!("/dev/shm has {} MiB", size >> 20)));
    }
    let fault = if size < LEAST_SHM { "too small" } else { "nearly full" };
    let fix = match cx.node.os.container {
        _ if size >= LEAST_SHM => "remove what ended jobs left behind, such as /dev/shm/nccl-*",
        true => "start the container with --shm-size=1g or more; in Kubernetes, mount a memory emptyDir at /dev/shm",
        false => "sudo mount -o remount,size=50% /dev/shm",
    };
    let finding =
        finding(Status::Warn, format!("/dev/shm is {fault}, so NCCL may fail to connect the ranks of this node"));
    Some(finding.evidence(format!("/dev/shm: {} MiB, of which {} are free", size >> 20, free >> 20)).fix(fix))
}
