//! Collects the incoming messages into nodes, and reports nodes that are duplicated, stale or missing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use super::hostlist::{self, NameIndex};
use super::message::{Envelope, Message};
use super::model::ReportKind;
use super::node::{FleetNode, Profile};
use super::{age, limits};
use crate::stack::{Error, Finding, FindingId, Report, Result, Status, Timestamp};

#[derive(Default)]
pub struct Collector {
    max_age: Option<Duration>,
    nodes: Vec<FleetNode>,
    index: NameIndex,
    profiles: HashSet<Rc<Profile>>,
    /// The number of current reports of each kind under each node's name.
    repeats: HashMap<(usize, ReportKind), usize>,
    /// The time, status and location of the newest stale report of each node and kind.
    stale: BTreeMap<(usize, ReportKind), (Timestamp, Status, String)>,
    /// The files and directories that were not read, each with the index of the node that stands for it.
    unread: Vec<(usize, String)>,
    fallbacks: Vec<Envelope>,
}

impl Collector {
    pub fn new(max_age: Option<Duration>) -> Self {
        Self { max_age, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.fallbacks.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<&FleetNode> {
        self.nodes.get(self.index.find(name)?)
    }

    pub fn take(&mut self, envelope: Envelope) -> Result<()> {
        tracing::trace!("{}: a message from {}", envelope.location, envelope.node);
        match envelope.message {
            // A node may have two: its own last line and the launcher's message about it.
            _ if envelope.is_fallback && self.fallbacks.len() == 2 * limits::NODES => return Err(too_many_nodes()),
            _ if envelope.is_fallback => self.fallbacks.push(envelope),
            Message::Report(kind, report) => {
                let Envelope { node, location, modified, .. } = envelope;
                let first = self.index_of(&node)?;
                if let Some(made) = self.max_age.and_then(|limit| age::stale_since(report.time, modified, limit)) {
                    let this = (made, report.status, location);
                    let earlier = self.stale.remove(&(first, kind)).filter(|earlier| *earlier > this);
                    self.stale.insert((first, kind), earlier.unwrap_or(this));
                } else {
                    let at = self.place_report(first, &node, kind, location)?;
                    let unknown_age = self.max_age.and_then(|limit| age::unknown(report.time.or(modified), limit));
                    self.add_report(at, kind, *report, unknown_age);
                }
            }
            Message::Summary(_) => self.take(Envelope { message: Message::other_command("fleet"), ..envelope })?,
            Message::Ended(ref end) => {
                self.take(Envelope { message: Message::no_report_sent(&end.note), ..envelope })?
            }
            Message::Unread(ref error) => {
                let at = self.index_of(&envelope.node)?;
                self.unread.push((at, envelope.location.clone()));
                self.take(Envelope { message: Message::of_error(error), ..envelope })?;
            }
            Message::Failure(mut finding) | Message::Foreign(mut finding) => {
                finding.evidence.extend(Some(envelope.location).filter(|location| !location.is_empty()));
                let at = self.index_of(&envelope.node)?;
                self.nodes[at].add(*finding);
            }
        }
        Ok(())
    }

    /// Call this after all input is read. It fails each node that has a stale report and no current one of that kind.
    pub fn add_stale_reports(&mut self) {
        for ((at, kind), (made, status, location)) in std::mem::take(&mut self.stale) {
            if !self.repeats.contains_key(&(at, kind)) {
                self.nodes[at].add(age::stale(kind, made, status).evidence(location));
            }
        }
    }

    pub fn into_nodes(mut self, expected: &[&str]) -> Result<Vec<FleetNode>> {
        for fallback in std::mem::take(&mut self.fallbacks) {
            let message = match (self.find(&fallback.node), fallback.message) {
                (None, message) => message,
                (Some(node), Message::Ended(end)) if !node.explains(&end) => Message::cut_short(&end.note),
                _ => continue,
            };
            self.take(Envelope { is_fallback: false, message, ..fallback })?;
        }
        self.add_absent(expected)?;
        self.nodes.sort_by(|a, b| hostlist::order(&a.name, &b.name));
        Ok(self.nodes)
    }

    /// Adds the expected nodes that sent nothing. An unread path that is not named after an expected node may hold the
    /// report of any of them.
    fn add_absent(&mut self, expected: &[&str]) -> Result<()> {
        let present: HashSet<usize> = expected.iter().filter_map(|name| self.index.find(name)).collect();
        let unread = std::mem::take(&mut self.unread).into_iter().find(|(at, _)| !present.contains(at));
        for name in expected {
            if self.find(name).is_none() {
                let message = match &unread {
                    Some((_, location)) => Message::maybe_unread(location),
                    None => Message::no_report_sent("nothing in the input is from this node"),
                };
                self.take(Envelope::new((*name).to_owned(), String::new(), message))?;
            }
        }
        Ok(())
    }

    /// Returns the index of the node that gets a report sent under the name of the node `first`.
    fn place_report(&mut self, first: usize, name: &str, kind: ReportKind, location: String) -> Result<usize> {
        let repeats = self.repeats.entry((first, kind)).or_default();
        *repeats += 1;
        // Either of two reports may be the true one, so the later report becomes a separate node.
        let at = match *repeats {
            1 => first,
            repeat => {
                let duplicate = self.index_of(&format!("{}#{repeat}", name.trim()))?;
                self.mark_duplicate(first, None);
                self.mark_duplicate(duplicate, Some(&location));
                duplicate
            }
        };
        if !self.nodes[at].has_reported() {
            self.nodes[at].location = location;
        }
        Ok(at)
    }

    fn add_report(&mut self, at: usize, kind: ReportKind, report: Report, unknown_age: Option<Finding>) {
        let node = &mut self.nodes[at];
        node.findings.extend(unknown_age.filter(|new| !node.findings.contains(new)));
        let profile = node.absorb(kind, report);
        node.profile = self.profiles.get(&profile).cloned().unwrap_or_else(|| Rc::new(profile));
        if Rc::strong_count(&node.profile) == 1 {
            self.profiles.insert(Rc::clone(&node.profile));
        }
    }

    fn mark_duplicate(&mut self, at: usize, location: Option<&str>) {
        let node = &mut self.nodes[at];
        if node.findings.iter().all(|finding| finding.id != FindingId::FleetDuplicate) {
            let finding = Finding::warn(FindingId::FleetDuplicate, "", "several reports carry this host name")
                .evidence(location.unwrap_or(&node.location))
                .fix("run one task a node, leave old reports out, and give each node a name of its own");
            node.findings.push(finding);
        }
    }

    /// Counts one more message under this name, and returns the node's index. A new name adds a node.
    fn index_of(&mut self, name: &str) -> Result<usize> {
        let at = self.index.find(name).unwrap_or(self.nodes.len());
        if at == limits::NODES {
            return Err(too_many_nodes());
        }
        if at == self.nodes.len() {
            self.index.insert(name, at);
            self.nodes.push(FleetNode::named(name.trim()));
        }
        self.nodes[at].messages += 1;
        if self.nodes[at].messages > limits::MESSAGES_PER_NODE {
            let limit = limits::MESSAGES_PER_NODE;
            return Err(limits::exceeded(format!("the input holds more than the limit of {limit} reports of {name}")));
        }
        Ok(at)
    }
}

fn too_many_nodes() -> Error {
    limits::exceeded(format!("the input names more than the limit of {} nodes", limits::NODES))
}
