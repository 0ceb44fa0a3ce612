//! A fleet as one page that loads nothing else. The data goes in as JSON, and the script shows it only as text.

use std::collections::HashMap;

use serde::Serialize;

use crate::fleet::{Cause, Drift, Fleet, Group};
use crate::stack::{Finding, Result, Status, Timestamp};

#[derive(Serialize)]
struct Data<'a> {
    gpuenv: &'a str,
    /// When the page was made, since it may be looked at much later.
    time: Timestamp,
    status: Status,
    baseline: Option<&'a str>,
    groups: &'a [Group],
    drift: &'a [Drift],
    causes: &'a [Cause],
    findings: Vec<&'a Finding>,
    figures: Vec<&'a str>,
    nodes: Vec<Node<'a>>,
}

/// Nodes mostly say the same, so they point into `findings` and `figures`.
#[derive(Serialize)]
struct Node<'a> {
    host: &'a str,
    group: usize,
    findings: Vec<usize>,
    measured: Vec<(usize, f64)>,
}

pub fn page(fleet: &Fleet, time: Timestamp) -> Result<String> {
    let json = serde_json::to_string(&data(fleet, time))?;
    // Without a `<`, no text can end the script element.
    let data = json.replace('<', r"\u003c");
    let plain = anstream::adapter::strip_str(&super::verdict(fleet)).to_string();
    Ok(format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        verdict = html_escape::encode_text(plain.trim()),
        data = data,
    ))
}

fn data(fleet: &Fleet, time: Timestamp) -> Data<'_> {
    let (mut findings, mut figures) = (Table::default(), Table::default());
    let mut nodes = Vec::new();
    for node in &fleet.nodes {
        let own = node.findings.iter().map(|finding| {
            let Finding { id, subject, status, summary, evidence, fix, .. } = finding;
            findings.place((id, subject, status, summary, evidence, fix), finding)
        });
        let measured = node.measured.iter().map(|(name, value)| (figures.place(name, name.as_str()), *value));
        nodes.push(Node { host: &node.host, group: node.group, findings: own.collect(), measured: measured.collect() });
    }
    Data {
        gpuenv: &fleet.gpuenv,
        time,
        status: fleet.status,
        baseline: fleet.baseline.as_deref(),
        groups: &fleet.groups,
        drift: &fleet.drift,
        causes: &fleet.findings,
        findings: findings.items,
        figures: figures.items,
        nodes,
    }
}

/// A list that holds each item once.
struct Table<Key, Item> {
    places: HashMap<Key, usize>,
    items: Vec<Item>,
}

impl<Key, Item> Default for Table<Key, Item> {
    fn default() -> Self {
        Self { places: HashMap::new(), items: Vec::new() }
    }
}

impl<Key: Eq + std::hash::Hash, Item> Table<Key, Item> {
    fn place(&mut self, key: Key, item: Item) -> usize {
        *self.places.entry(key).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}
