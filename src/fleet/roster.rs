//! The nodes of a fleet, by name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::age::{self, Age};
use super::message::Message;
use super::node::{Kind, Node, Profile};
use super::source::Delivery;
use super::{hostlist, limits};
use crate::stack::{Error, Finding, FindingId, Report, Result, Status, Timestamp};

#[derive(Default)]
pub struct Roster {
    max_age: Option<Duration>,
    nodes: Vec<Node>,
    index: NameIndex,
    profiles: HashSet<Rc<Profile>>,
    /// How many current reports of a kind have come under the name of a node.
    repeats: HashMap<(usize, Kind), usize>,
    /// The time, status and place of each node's newest report of a kind among those that are too old.
    stale: BTreeMap<(usize, Kind), (Timestamp, Status, String)>,
    /// The files and directories that were not read, each with the node that it is listed as.
    unread: Vec<(usize, String)>,
    asides: Vec<Delivery>,
}

impl Roster {
    pub fn new(max_age: Option<Duration>) -> Self {
        Self { max_age, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.asides.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<&Node> {
        self.nodes.get(self.index.find(name)?)
    }

    pub fn take(&mut self, delivery: Delivery) -> Result<()> {
        match delivery.message {
            // A node may have both its own last words and the launcher's note on it.
            _ if delivery.is_aside && self.asides.len() == 2 * limits::NODES => return Err(too_many_nodes()),
            _ if delivery.is_aside => self.asides.push(delivery),
            Message::Report(kind, report) => {
                let age = self.max_age.map(|limit| Age::of(report.time, delivery.modified, Timestamp::now(), limit));
                match age.unwrap_or(Age::Current(None)) {
                    Age::Current(doubt) => self.take_report(&delivery.node, delivery.place, kind, *report, doubt)?,
                    Age::Stale(made) => {
                        let (at, this) = (self.enter(&delivery.node)?, (made, report.status, delivery.place));
                        let earlier = self.stale.remove(&(at, kind)).filter(|earlier| *earlier > this);
                        self.stale.insert((at, kind), earlier.unwrap_or(this));
                    }
                }
            }
            Message::Summary(_) => self.take(Delivery { message: Message::other_command("fleet"), ..delivery })?,
            Message::Ended(ref note) => self.take(Delivery { message: Message::silence(note), ..delivery })?,
            Message::Unread(ref error) => {
                let at = self.enter(&delivery.node)?;
                self.unread.push((at, delivery.place.clone()));
                self.take(Delivery { message: Message::of_error(error), ..delivery })?;
            }
            Message::Fault(mut finding) | Message::Foreign(mut finding) => {
                finding.evidence.extend(Some(delivery.place).filter(|place| !place.is_empty()));
                let at = self.enter(&delivery.node)?;
                self.nodes[at].add(*finding);
            }
        }
        Ok(())
    }

    /// Once all is read, fails the nodes whose old report no current one has replaced.
    pub fn add_stale_reports(&mut self) {
        for ((at, kind), (made, status, place)) in std::mem::take(&mut self.stale) {
            if !self.repeats.contains_key(&(at, kind)) {
                self.nodes[at].add(age::stale(kind, made, status).evidence(place));
            }
        }
    }

    pub fn into_nodes(mut self, expected: &[&str]) -> Result<Vec<Node>> {
        for aside in std::mem::take(&mut self.asides) {
            let message = match (self.find(&aside.node), aside.message) {
                (None, message) => message,
                (Some(node), Message::Ended(note)) if !node.explains(&note) => Message::cut_short(&note),
                _ => continue,
            };
            self.take(Delivery { is_aside: false, message, ..aside })?;
        }
        self.add_absent(expected)?;
        self.nodes.sort_by(|a, b| hostlist::order(&a.name, &b.name));
        Ok(self.nodes)
    }

    /// What was not read, and is not named after an expected node, may hold any node's report.
    fn add_absent(&mut self, expected: &[&str]) -> Result<()> {
        let present: HashSet<usize> = expected.iter().filter_map(|name| self.index.find(name)).collect();
        let unread = std::mem::take(&mut self.unread).into_iter().find(|(at, _)| !present.contains(at));
        for name in expected {
            if self.find(name).is_none() {
                let message = match &unread {
                    Some((_, place)) => Message::may_be_in(place),
                    None => Message::silence("nothing in the input is from this node"),
                };
                self.take(Delivery::new((*name).to_owned(), String::new(), message))?;
            }
        }
        Ok(())
    }

    fn take_report(
        &mut self,
        name: &str,
        place: String,
        kind: Kind,
        report: Report,
        doubt: Option<Box<Finding>>,
    ) -> Result<()> {
        let first = self.enter(name)?;
        let repeats = self.repeats.entry((first, kind)).or_default();
        *repeats += 1;
        // Either of two reports may be the true one, so the later becomes a node of its own.
        let at = match *repeats {
            1 => first,
            repeat => {
                let twin = self.enter(&format!("{}#{repeat}", name.trim()))?;
                self.mark_duplicate(first, None);
                self.mark_duplicate(twin, Some(&place));
                twin
            }
        };
        let node = &mut self.nodes[at];
        if !node.has_reported() {
            node.place = place;
        }
        node.findings.extend(doubt.map(|doubt| *doubt).filter(|doubt| !node.findings.contains(doubt)));
        let profile = node.absorb(kind, report);
        node.profile = self.profiles.get(&profile).cloned().unwrap_or_else(|| Rc::new(profile));
        if Rc::strong_count(&node.profile) == 1 {
            self.profiles.insert(Rc::clone(&node.profile));
        }
        Ok(())
    }

    fn mark_duplicate(&mut self, at: usize, place: Option<&str>) {
        let node = &mut self.nodes[at];
        if node.findings.iter().all(|finding| finding.id != FindingId::FleetDuplicate) {
            let finding =
                Finding::new(Status::Warn, FindingId::FleetDuplicate, "", "several reports carry this host name")
                    .evidence(place.unwrap_or(&node.place))
                    .fix("run one task a node, leave old reports out, and give each node a name of its own");
            node.findings.push(finding);
        }
    }

    /// Counts one more message under this name, and gives the node's place.
    fn enter(&mut self, name: &str) -> Result<usize> {
        let at = self.index.find(name).unwrap_or(self.nodes.len());
        if at == limits::NODES {
            return Err(too_many_nodes());
        }
        if at == self.nodes.len() {
            self.index.insert(name, at);
            self.nodes.push(Node::named(name.trim()));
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

/// Names match in any letter case, and `gpu1` matches `gpu1.example`; `gpu1.a` and `gpu1.b` stay apart.
#[derive(Default)]
pub struct NameIndex {
    whole: HashMap<String, usize>,
    without_domain: HashMap<String, usize>,
}

impl NameIndex {
    pub fn insert(&mut self, name: &str, at: usize) {
        let name = name.trim().to_lowercase();
        if let Some(short) = without_domain(&name) {
            self.without_domain.entry(short.to_owned()).or_insert(at);
        }
        self.whole.insert(name, at);
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let name = name.trim().to_lowercase();
        let other_form = || match without_domain(&name) {
            Some(short) => self.whole.get(short),
            None => self.without_domain.get(&name),
        };
        self.whole.get(&name).or_else(other_form).copied()
    }
}

fn without_domain(name: &str) -> Option<&str> {
    let is_host_name = name.parse::<IpAddr>().is_err() && !name.contains(['#', ':', '/']);
    name.split_once('.').filter(|_| is_host_name).map(|(short, _)| short)
}
