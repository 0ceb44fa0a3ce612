//! Shared memory, and the files that could not be read.

use crate::host::node::Node;
use crate::host::{Facts, Problem, Topic, Trouble};
use crate::stack::{Finding, FindingId, Status};

/// NCCL takes about 10 MB for each connection within a node; Docker gives 64 MB in all.
const LEAST_SHM: u64 = 256 << 20;

pub fn shm(node: &Node) -> Option<Finding> {
    let size = node.os.shm_bytes?;
    let free = node.os.shm_free_bytes.unwrap_or(size);
    let finding = |status, summary: String| Finding::new(status, FindingId::OsShm, "/dev/shm", summary);
    if free >= LEAST_SHM {
        return Some(finding(Status::Ok, format!("/dev/shm has {} MiB", size >> 20)));
    }
    let (fault, fix) = match (size < LEAST_SHM, node.os.container) {
        (true, true) => (
            "too small",
            "start the container with --shm-size=1g or more; in Kubernetes, mount a memory emptyDir at /dev/shm",
        ),
        (true, false) => ("too small", "sudo mount -o remount,size=50% /dev/shm"),
        (false, _) => ("nearly full", "remove what ended jobs left behind, such as /dev/shm/nccl-*"),
    };
    let finding =
        finding(Status::Warn, format!("/dev/shm is {fault}, so NCCL may fail to connect the ranks of this node"));
    Some(finding.evidence(format!("/dev/shm: {} MiB, of which {} are free", size >> 20, free >> 20)).fix(fix))
}

/// One finding for each file that could not be read.
pub fn unread(facts: &Facts) -> Vec<Finding> {
    let is_closed = |problem: &Problem, topic| problem.trouble == Trouble::Denied && problem.hides.iter().eq([&topic]);
    // Only `install --system` asks which keys are enrolled.
    let problems = facts.problems.iter().filter(|problem| !is_closed(problem, Topic::SigningKeys));
    let (private, others): (Vec<_>, Vec<_>) = problems.partition(|problem| is_closed(problem, Topic::OtherCopies));
    let mut findings: Vec<Finding> = others.into_iter().map(of_problem).chain(not_searched(&private)).collect();
    // One dead mount stops each inspector that touches it.
    for later in findings.iter_mut().filter(|finding| finding.status == Status::Fail).skip(1) {
        *later = later.clone().follows_from(FindingId::OsHang);
    }
    if !facts.node.inspected && findings.is_empty() {
        let empty = Finding::new(Status::Fail, FindingId::OsUnreadable, "", "the snapshot holds no facts of a node");
        findings.push(empty.fix("take it again: gpuenv snapshot --output FILE"));
    }
    findings
}

fn of_problem(problem: &Problem) -> Finding {
    if problem.trouble != Trouble::Hung {
        return problem.finding();
    }
    let path = problem.path.display().to_string();
    Finding::new(Status::Fail, FindingId::OsHang, &path, format!("reading {path} hangs, as on a dead mount"))
        .evidence("the inspection did not get past it, so parts of this report are missing")
        .fix("mend or unmount that file system, or take it off PATH and LD_LIBRARY_PATH")
        .fix("if it is only slow: gpuenv doctor --timeout 60s")
}

/// A shared `/opt` may have many private directories, and no job of this user depends on them.
fn not_searched(dirs: &[&Problem]) -> Option<Finding> {
    let paths: Vec<String> = dirs.iter().map(|problem| problem.path.display().to_string()).collect();
    let summary = format!("not checked for further copies, as closed to this user: {}", paths.join(", "));
    Some(Finding { summary, ..dirs.first()?.finding() })
}
