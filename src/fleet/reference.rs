//! The reference that a node is compared with: the majority of the fleet, a known good node, or its own earlier report.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::Itertools;

use super::collector::Collector;
use super::hostlist::NameIndex;
use super::input;
use super::message::{Envelope, Message};
use super::model::{Fleet, Group, ReportKind};
use super::node::{FleetNode, Profile};
use crate::stack::{Error, ErrorCode, Result, Version, lookup};

/// Whether a lower value is better, judging by the unit in the name. `None` if it is neither a rate nor a time.
pub fn lower_is_better(measurement: &str) -> Option<bool> {
    let is_rate = measurement.ends_with("_gb_s") || measurement.ends_with("_gbit_s");
    if measurement.ends_with("_us") { Some(true) } else { is_rate.then_some(false) }
}

/// Records which commands report each key, so that a node is not blamed for a key that only another command reports.
pub struct Coverage(HashMap<String, BTreeSet<ReportKind>>);

impl Coverage {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a FleetNode>) -> Self {
        let mut needed: HashMap<String, BTreeSet<ReportKind>> = HashMap::new();
        for (profile, _) in distinct_profiles(nodes) {
            for key in profile.values.keys() {
                let kinds = needed.entry(key.clone()).or_insert_with(|| profile.kinds.clone());
                kinds.retain(|kind| profile.kinds.contains(kind));
            }
        }
        Self(needed)
    }

    /// Whether reports of these kinds would include `key` if the node had a value for it.
    pub fn would_show(&self, kinds: &BTreeSet<ReportKind>, key: &str) -> bool {
        !kinds.is_empty() && self.0.get(key).is_none_or(|needed| needed.is_subset(kinds))
    }
}

/// Each profile with the number of its nodes.
fn distinct_profiles<'a>(nodes: impl Iterator<Item = &'a FleetNode>) -> Vec<(&'a Profile, usize)> {
    let mut profiles = HashMap::new();
    for node in nodes.filter(|node| node.has_reported()) {
        profiles.entry(Rc::as_ptr(&node.profile)).or_insert((node.profile.as_ref(), 0)).1 += 1;
    }
    profiles.into_values().collect()
}

/// The number of nodes that have each value of each key.
pub type ValueCounts<'a> = HashMap<&'a str, HashMap<&'a str, usize>>;

pub fn count_values(nodes: &[FleetNode]) -> ValueCounts<'_> {
    let mut counts = ValueCounts::new();
    for (profile, count) in distinct_profiles(nodes.iter()) {
        for (key, value) in &profile.values {
            *counts.entry(key).or_default().entry(value).or_default() += count;
        }
    }
    counts
}

/// A synthetic node with the most common value of each key and the median of each measurement.
pub fn typical(nodes: &[FleetNode]) -> FleetNode {
    let profiles = distinct_profiles(nodes.iter()).into_iter();
    let by_kinds = profiles.map(|(profile, count)| (&profile.kinds, count)).into_grouping_map().sum();
    let coverage = Coverage::of(nodes.iter());
    let values = count_values(nodes).into_iter().filter_map(|(key, counts)| {
        let asked: usize = by_kinds.iter().filter(|(kinds, _)| coverage.would_show(kinds, key)).map(|(_, n)| n).sum();
        let without = asked.saturating_sub(counts.values().sum());
        // A tie goes to the higher version, count or rate.
        let (value, count) =
            counts.into_iter().max_by_key(|(value, count)| (*count, Version::leading(value), *value))?;
        (count >= without).then(|| (key.to_owned(), value.to_owned()))
    });
    let kinds = by_kinds.keys().flat_map(|kinds| kinds.iter().copied()).collect();
    let profile = Rc::new(Profile { kinds, values: values.collect() });
    FleetNode { profile, measured: medians(nodes), ..FleetNode::default() }
}

fn medians(nodes: &[FleetNode]) -> BTreeMap<String, f64> {
    let measured = nodes.iter().flat_map(|node| &node.measured).map(|(name, value)| (name.as_str(), *value));
    let median = |(name, mut values): (&str, Vec<f64>)| {
        // Take the better of two middle values, so that one slow node out of two is noticed.
        let middle = if lower_is_better(name)? { (values.len() - 1) / 2 } else { values.len() / 2 };
        Some((name.to_owned(), *values.select_nth_unstable_by(middle, f64::total_cmp).1))
    };
    measured.into_group_map().into_iter().filter_map(median).collect()
}

pub struct Baseline {
    pub nodes: Vec<FleetNode>,
    index: NameIndex,
    typical: FleetNode,
}

impl Baseline {
    /// `name` is a node in the input, or the path of earlier reports or of an earlier `fleet --json`.
    pub fn find(name: &str, collector: &Collector) -> Result<Self> {
        let is_path = || lookup::exists(Path::new(name)).map_err(|cause| unreadable(&cause.to_string()));
        let nodes = match collector.find(name) {
            Some(node) if node.has_reported() || !is_path()? => vec![node.clone()],
            _ if is_path()? => read(name.into())?,
            _ => return Err(bad_baseline(format!("the baseline `{name}` is neither a node in the input nor a path"))),
        };
        if !nodes.iter().any(FleetNode::has_reported) {
            let cause =
                nodes.iter().find_map(|node| node.findings.first()).map_or("it is empty", |first| &first.summary);
            return Err(bad_baseline(format!("the baseline `{name}` holds no report ({cause})")));
        }
        let mut index = NameIndex::default();
        nodes.iter().enumerate().for_each(|(at, node)| index.insert(&node.name, at));
        Ok(Self { typical: typical(&nodes), nodes, index })
    }

    /// The nodes that are expected to report again: all those of an earlier run, but not a single reference node.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        let is_member = |node: &&FleetNode| self.nodes.len() > 1 && node.has_reported() && !node.name.contains('#');
        self.nodes.iter().filter(is_member).map(|node| node.name.as_str())
    }

    pub fn reference_for(&self, name: &str) -> &FleetNode {
        let earlier = self.index.find(name).and_then(|at| self.nodes.get(at));
        earlier.filter(|node| node.has_reported()).unwrap_or(&self.typical)
    }
}

fn bad_baseline(message: String) -> Error {
    let hint =
        "--baseline takes a node's name, its report, a directory of earlier reports, or an earlier `fleet --json`";
    ErrorCode::BadBaseline.error(message).hint(hint)
}

fn unreadable(cause: &str) -> Error {
    let error = ErrorCode::BadBaseline.error(format!("the baseline could not be read completely: {cause}"));
    error.hint("check the path and its permissions, and keep only reports there")
}

fn read(path: PathBuf) -> Result<Vec<FleetNode>> {
    let (mut collector, mut summarised) = (Collector::new(None), Vec::new());
    input::read(&[path], None, &mut |envelope: Envelope| match envelope.message {
        Message::Summary(fleet) => {
            summarised = nodes_of(*fleet);
            Ok(())
        }
        // The unread nodes would look new, and their absence from this run would go unnoticed.
        Message::Unread(error) => Err(unreadable(&error.message)),
        _ => collector.take(envelope),
    })?;
    let nodes = collector.into_nodes(&[])?;
    Ok(if nodes.iter().any(FleetNode::has_reported) || summarised.is_empty() { nodes } else { summarised })
}

fn nodes_of(fleet: Fleet) -> Vec<FleetNode> {
    let profile = |group: Group| Rc::new(Profile { kinds: group.reports, values: group.values });
    let profiles = fleet.groups.into_iter().map(profile).collect_vec();
    let nodes = fleet.nodes.into_iter().map(|node| FleetNode {
        profile: profiles.get(node.group).cloned().unwrap_or_default(),
        measured: node.measured,
        ..FleetNode::named(&node.host)
    });
    nodes.collect()
}
