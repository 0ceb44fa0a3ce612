//! Reports each path that could not be read, and the parts of the inspection that did not finish.

use crate::doctor::context::CheckContext;
use crate::host::{Problem, ProblemKind, Topic};
use crate::stack::{Finding, FindingId, Status};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let facts = cx.facts;
    let is_closed =
        |problem: &Problem, topic| problem.trouble == ProblemKind::Denied && problem.hides.iter().eq([&topic]);
    // Only `install --system` needs to know which signing keys are enrolled, so doctor does not report that.
    let problems = facts.problems.iter().filter(|problem| !is_closed(problem, Topic::SigningKeys));
    let (private, others): (Vec<_>, Vec<_>) = problems.partition(|problem| is_closed(problem, Topic::OtherCopies));
    let mut findings: Vec<Finding> = others.into_iter().map(of_problem).chain(not_searched(&private)).collect();
    // One dead mount stops every part of the inspection that touches it, so only the first hang is a failure.
    for later in findings.iter_mut().filter(|finding| finding.status == Status::Fail).skip(1) {
        later.possible_causes.push(FindingId::OsHang);
    }
    if !facts.node.inspected && findings.is_empty() {
        let empty = Finding::fail(FindingId::OsUnreadable, "", "the snapshot holds no facts of a node");
        findings.push(empty.fix("take it again: gpuenv snapshot --output FILE"));
    }
    if facts.node.inspected && !facts.rdma.inspected {
        let summary = "RDMA was not checked: its files could not be read in time";
        let is_required = cx.ports.required.is_some();
        let status = if is_required { Status::Fail } else { Status::Skip };
        let unchecked = Finding { is_required, ..Finding::new(status, FindingId::RdmaNone, "", summary) };
        findings.push(unchecked.rests_on(cx.unread(Topic::Adapters)));
    }
    findings
}

fn of_problem(problem: &Problem) -> Finding {
    if problem.trouble != ProblemKind::Hung {
        return problem.finding();
    }
    let path = problem.path.display().to_string();
    Finding::fail(FindingId::OsHang, &path, format!("reading {path} hangs, as on a dead mount"))
        .evidence("the inspection did not get past it, so parts of this report are missing")
        .fix("repair or unmount that file system, or take it off PATH and LD_LIBRARY_PATH")
        .fix("if it is only slow: gpuenv doctor --timeout 60s")
}

/// One finding for all closed directories. A shared `/opt` may have many, and no job of this user depends on them.
fn not_searched(dirs: &[&Problem]) -> Option<Finding> {
    let paths: Vec<String> = dirs.iter().map(|problem| problem.path.display().to_string()).collect();
    let summary = format!("not checked for further copies, since this user may not read them: {}", paths.join(", "));
    Some(Finding { summary, ..dirs.first()?.finding() })
}
