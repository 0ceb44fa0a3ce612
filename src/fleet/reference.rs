//! What a node is held against: what most nodes have, a good node, or its own earlier self.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::input;
use super::message::Message;
use super::model::Fleet;
use super::node::{Kind, Node, Profile};
use super::roster::{NameIndex, Roster};
use super::source::Delivery;
use crate::stack::{Error, ErrorCode, Result, Version, lookup};

/// Whether less of a figure is better, as its name's unit tells. `None` for a figure that is no speed.
pub fn lower_is_better(figure: &str) -> Option<bool> {
    let is_rate = figure.ends_with("_gb_s") || figure.ends_with("_gbit_s");
    if figure.ends_with("_us") { Some(true) } else { is_rate.then_some(false) }
}

/// Which commands report each key, so that a node is not blamed for what only another command would have told.
pub struct Coverage(HashMap<String, BTreeSet<Kind>>);

impl Coverage {
    pub fn of<'a>(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut needed: HashMap<String, BTreeSet<Kind>> = HashMap::new();
        for (profile, _) in distinct_profiles(nodes) {
            for key in profile.values.keys() {
                let kinds = needed.entry(key.clone()).or_insert_with(|| profile.kinds.clone());
                kinds.retain(|kind| profile.kinds.contains(kind));
            }
        }
        Self(needed)
    }

    /// If a node with these reports had a value for `key`, they would show it.
    pub fn would_show(&self, kinds: &BTreeSet<Kind>, key: &str) -> bool {
        !kinds.is_empty() && self.0.get(key).is_none_or(|needed| needed.is_subset(kinds))
    }
}

/// Each profile with the number of its nodes.
pub fn distinct_profiles<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<(&'a Profile, usize)> {
    let mut profiles = HashMap::new();
    for node in nodes.filter(|node| node.has_reported()) {
        profiles.entry(Rc::as_ptr(&node.profile)).or_insert((node.profile.as_ref(), 0)).1 += 1;
    }
    profiles.into_values().collect()
}

/// A made-up node with the commonest value of each key and the median of each figure.
pub fn typical(nodes: &[Node]) -> Node {
    let profiles = distinct_profiles(nodes.iter());
    let mut by_kinds: BTreeMap<&BTreeSet<Kind>, usize> = BTreeMap::new();
    let mut tallies: HashMap<&str, HashMap<&str, usize>> = HashMap::new();
    for (profile, count) in profiles {
        *by_kinds.entry(&profile.kinds).or_default() += count;
        for (key, value) in &profile.values {
            *tallies.entry(key).or_default().entry(value).or_default() += count;
        }
    }
    let coverage = Coverage::of(nodes.iter());
    let values = tallies.into_iter().filter_map(|(key, tally)| {
        let asked: usize = by_kinds.iter().filter(|(kinds, _)| coverage.would_show(kinds, key)).map(|(_, n)| n).sum();
        let without = asked.saturating_sub(tally.values().sum());
        // A tie goes to the higher version, count or rate.
        let (value, count) =
            tally.into_iter().max_by_key(|(value, count)| (*count, Version::leading(value), *value))?;
        (count >= without).then(|| (key.to_owned(), value.to_owned()))
    });
    let kinds = by_kinds.keys().flat_map(|kinds| kinds.iter().copied()).collect();
    Node { profile: Rc::new(Profile { kinds, values: values.collect() }), measured: medians(nodes), ..Node::default() }
}

fn medians(nodes: &[Node]) -> BTreeMap<String, f64> {
    let mut figures: HashMap<&str, Vec<f64>> = HashMap::new();
    for (name, value) in nodes.iter().flat_map(|node| &node.measured) {
        figures.entry(name).or_default().push(*value);
    }
    let median = |(name, mut values): (&str, Vec<f64>)| {
        // Of two middle values the better counts, so that one slow node in two stands out.
        let middle = if lower_is_better(name)? { (values.len() - 1) / 2 } else { values.len() / 2 };
        Some((name.to_owned(), *values.select_nth_unstable_by(middle, f64::total_cmp).1))
    };
    figures.into_iter().filter_map(median).collect()
}

pub struct Baseline {
    pub nodes: Vec<Node>,
    index: NameIndex,
    typical: Node,
}

impl Baseline {
    /// `name` is a node of `roster`, or the path of earlier reports or of their summary.
    pub fn find(name: &str, roster: &Roster) -> Result<Self> {
        let is_path = || lookup::exists(Path::new(name)).map_err(|cause| unreadable(&cause.to_string()));
        let nodes = match roster.find(name) {
            Some(node) if node.has_reported() || !is_path()? => vec![node.clone()],
            _ if is_path()? => read(name.into())?,
            _ => return Err(refusal(format!("the baseline `{name}` is neither a node in the input nor a path"))),
        };
        if !nodes.iter().any(Node::has_reported) {
            let cause = nodes.iter().flat_map(|node| &node.findings).map(|finding| finding.summary.as_str()).next();
            return Err(refusal(format!("the baseline `{name}` holds no report ({})", cause.unwrap_or("it is empty"))));
        }
        let mut index = NameIndex::default();
        nodes.iter().enumerate().for_each(|(at, node)| index.insert(&node.name, at));
        Ok(Self { typical: typical(&nodes), nodes, index })
    }

    /// The nodes of an earlier run should report again; a lone good node need not.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        let is_member = |node: &&Node| self.nodes.len() > 1 && node.has_reported() && !node.name.contains('#');
        self.nodes.iter().filter(is_member).map(|node| node.name.as_str())
    }

    pub fn reference_for(&self, name: &str) -> &Node {
        let earlier = self.index.find(name).and_then(|at| self.nodes.get(at));
        earlier.filter(|node| node.has_reported()).unwrap_or(&self.typical)
    }
}

fn refusal(message: String) -> Error {
    Error::new(ErrorCode::BadBaseline, message).hint(
        "--baseline takes a node's name, its report, a directory of earlier reports, or an earlier `fleet --json`",
    )
}

fn unreadable(cause: &str) -> Error {
    Error::new(ErrorCode::BadBaseline, format!("the baseline is not whole: {cause}"))
        .hint("check the path and its permissions, and keep only reports there")
}

fn read(path: PathBuf) -> Result<Vec<Node>> {
    let (mut roster, mut summarised) = (Roster::new(None), Vec::new());
    input::read(&[path], None, &mut |delivery: Delivery| match delivery.message {
        Message::Summary(fleet) => {
            summarised = nodes_of(*fleet);
            Ok(())
        }
        // Its nodes would pass for new ones, and nobody would miss them if they were gone.
        Message::Unread(error) => Err(unreadable(&error.message)),
        _ => roster.take(delivery),
    })?;
    let nodes = roster.into_nodes(&[])?;
    Ok(if nodes.iter().any(Node::has_reported) || summarised.is_empty() { nodes } else { summarised })
}

fn nodes_of(fleet: Fleet) -> Vec<Node> {
    let profiles: Vec<Rc<Profile>> =
        fleet.groups.into_iter().map(|group| Rc::new(Profile { kinds: group.reports, values: group.values })).collect();
    let nodes = fleet.nodes.into_iter().map(|node| Node {
        profile: profiles.get(node.group).cloned().unwrap_or_default(),
        measured: node.measured,
        ..Node::named(&node.host)
    });
    nodes.collect()
}
