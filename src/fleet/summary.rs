//! Groups equal nodes and counts each cause once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::hostlist::fold;
use super::model::{Case, Cause, Counts, Drift, Fleet, Group, NodeReport};
use super::node::Node;
use crate::stack::document::Format;
use crate::stack::{Finding, FindingId, Status};

/// Unlike among a node's findings, here one node that was not checked keeps the whole from being `ok`.
const MOST_PRESSING_FIRST: [Status; 4] = [Status::Fail, Status::Warn, Status::Skip, Status::Ok];

pub fn summarise(mut nodes: Vec<Node>, drift: Vec<Drift>, baseline: Option<&str>) -> Fleet {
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

/// Places in `nodes`, a list a group: the worst first, and among equally bad ones the rarest.
fn equal_nodes(nodes: &[Node]) -> Vec<Vec<usize>> {
    let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, node) in nodes.iter().enumerate() {
        let problems = node.findings.iter().filter(|finding| finding.status >= Status::Warn);
        let problems: BTreeSet<_> = problems.map(signature).collect();
        groups
            .entry((node.has_reported().then_some(Rc::as_ptr(&node.profile)), node.status(), problems))
            .or_default()
            .push(at);
    }
    let mut groups: Vec<_> = groups.into_iter().map(|((_, status, _), members)| (status, members)).collect();
    groups.sort_by_key(|(status, members)| {
        (MOST_PRESSING_FIRST.iter().position(|one| one == status), members.len(), members.first().copied())
    });
    groups.into_iter().map(|(_, members)| members).collect()
}

/// What must be equal for two nodes to have the same problem.
fn signature(finding: &Finding) -> (FindingId, &str) {
    match finding.id {
        FindingId::FleetDrift => (finding.id, &finding.summary),
        _ => (finding.id, &finding.subject),
    }
}

fn group(nodes: &[Node], members: &[usize]) -> Group {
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

/// The nodes of each summary and fix.
type Wordings<'a> = BTreeMap<(&'a str, &'a [String]), Vec<&'a str>>;

fn causes(nodes: &[Node]) -> Vec<Cause> {
    let mut causes: BTreeMap<(Status, FindingId), Wordings> = BTreeMap::new();
    for node in nodes {
        for finding in node.findings.iter().filter(|finding| finding.status != Status::Info && finding.cause.is_none())
        {
            let wordings = causes.entry((finding.status, finding.id)).or_default();
            wordings.entry((&finding.summary, &finding.fix)).or_default().push(&node.name);
        }
    }
    let mut causes: Vec<Cause> =
        causes.into_iter().filter_map(|((status, id), wordings)| cause(status, id, wordings)).collect();
    causes.sort_by_key(|cause| Reverse((cause.status, cause.count)));
    causes
}

fn cause(status: Status, id: FindingId, wordings: Wordings) -> Option<Cause> {
    let names: BTreeSet<&str> = wordings.values().flatten().copied().collect();
    let case = |((summary, fix), mut names): ((&str, &[String]), Vec<&str>)| {
        names.dedup();
        Case { summary: summary.to_owned(), fix: fix.to_vec(), count: names.len(), nodes: fold(names) }
    };
    let mut cases: Vec<Case> = wordings.into_iter().map(case).collect();
    cases.sort_by_key(|case| Reverse(case.count));
    let (summary, fix) = cases.first().map(|commonest| (commonest.summary.clone(), commonest.fix.clone()))?;
    Some(Cause { id, status, summary, fix, count: names.len(), nodes: fold(names), cases })
}

fn node_report(node: Node, group: usize) -> NodeReport {
    NodeReport { status: node.status(), host: node.name, group, findings: node.findings, measured: node.measured }
}
