//! Builds the fleet report from the compared nodes. It groups identical nodes and lists each finding once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::hostlist::fold;
use super::model::{Case, Cause, Counts, Drift, Fleet, Group, NodeReport};
use super::node::FleetNode;
use crate::stack::document::Format;
use crate::stack::{Finding, FindingId, Status};

/// `skip` ranks above `ok` here, unlike within one node, because one unchecked node must keep the fleet from `ok`.
const SEVERITY_ORDER: [Status; 4] = [Status::Fail, Status::Warn, Status::Skip, Status::Ok];

pub fn summarise(mut nodes: Vec<FleetNode>, drift: Vec<Drift>, baseline: Option<&str>) -> Fleet {
    nodes.iter_mut().for_each(|node| node.findings.sort_by_key(|finding| Reverse(finding.status)));
    let members = equal_nodes(&nodes);
    let groups: Vec<Group> = members.iter().map(|members| group(&nodes, members)).collect();
    let mut group_of = vec![0; nodes.len()];
    for (group, members) in members.iter().enumerate() {
        members.iter().for_each(|at| group_of[*at] = group);
    }
    Fleet {
        format: Format,
        kind: "fleet".to_owned(),
        gpuenv: env!("CARGO_PKG_VERSION").to_owned(),
        status: groups.first().map_or(Status::Skip, |worst| worst.status),
        baseline: baseline.map(str::to_owned),
        counts: counts(&groups),
        groups,
        drift,
        findings: causes(&nodes),
        nodes: nodes.into_iter().zip(group_of).map(|(node, group)| node_report(node, group)).collect(),
    }
}

/// The indices of each group's nodes. The worst group comes first, and among equally bad groups the smallest.
fn equal_nodes(nodes: &[FleetNode]) -> Vec<Vec<usize>> {
    let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, node) in nodes.iter().enumerate() {
        let problems = node.findings.iter().filter(|finding| finding.status >= Status::Warn);
        let problems: BTreeSet<_> = problems.map(problem_key).collect();
        groups
            .entry((node.has_reported().then_some(Rc::as_ptr(&node.profile)), node.status(), problems))
            .or_default()
            .push(at);
    }
    let mut groups: Vec<_> = groups.into_iter().map(|((_, status, _), members)| (status, members)).collect();
    groups.sort_by_key(|(status, members)| {
        (SEVERITY_ORDER.iter().position(|one| one == status), members.len(), members.first().copied())
    });
    groups.into_iter().map(|(_, members)| members).collect()
}

/// Two nodes have the same problem if this key is equal.
fn problem_key(finding: &Finding) -> (FindingId, &str) {
    match finding.id {
        FindingId::FleetDrift => (finding.id, &finding.summary),
        _ => (finding.id, &finding.subject),
    }
}

fn group(nodes: &[FleetNode], members: &[usize]) -> Group {
    let first = &nodes[members[0]];
    Group {
        nodes: fold(members.iter().map(|at| nodes[*at].name.as_str())),
        count: members.len(),
        status: first.status(),
        reports: first.profile.kinds.clone(),
        values: first.profile.values.clone(),
    }
}

fn counts(groups: &[Group]) -> Counts {
    let mut counts = Counts::default();
    for group in groups {
        counts.nodes += group.count;
        *match group.status {
            _ if group.reports.is_empty() => &mut counts.missing,
            Status::Fail => &mut counts.fail,
            Status::Warn => &mut counts.warn,
            Status::Skip => &mut counts.skip,
            Status::Ok | Status::Info => &mut counts.ok,
        } += group.count;
    }
    counts
}

/// The nodes that have each distinct summary and fix.
type NodesByText<'a> = BTreeMap<(&'a str, &'a [String]), Vec<&'a str>>;

fn causes(nodes: &[FleetNode]) -> Vec<Cause> {
    let mut causes: BTreeMap<(Status, FindingId), NodesByText> = BTreeMap::new();
    for node in nodes {
        for finding in node.findings.iter().filter(|finding| finding.status != Status::Info && finding.cause.is_none())
        {
            let texts = causes.entry((finding.status, finding.id)).or_default();
            texts.entry((&finding.summary, &finding.fix)).or_default().push(&node.name);
        }
    }
    let mut causes: Vec<Cause> =
        causes.into_iter().filter_map(|((status, id), texts)| cause(status, id, texts)).collect();
    causes.sort_by_key(|cause| Reverse((cause.status, cause.count)));
    causes
}

fn cause(status: Status, id: FindingId, texts: NodesByText) -> Option<Cause> {
    let names: BTreeSet<&str> = texts.values().flatten().copied().collect();
    let case = |((summary, fix), mut names): ((&str, &[String]), Vec<&str>)| {
        names.dedup();
        Case { summary: summary.to_owned(), fix: fix.to_vec(), count: names.len(), nodes: fold(names) }
    };
    let mut cases: Vec<Case> = texts.into_iter().map(case).collect();
    cases.sort_by_key(|case| Reverse(case.count));
    let (summary, fix) = cases.first().map(|commonest| (commonest.summary.clone(), commonest.fix.clone()))?;
    Some(Cause { id, status, summary, fix, count: names.len(), nodes: fold(names), cases })
}

fn node_report(node: FleetNode, group: usize) -> NodeReport {
    NodeReport { status: node.status(), host: node.name, group, findings: node.findings, measured: node.measured }
}
