//! Writes the result of `gpuenv fleet` as one self-contained HTML page. The data is embedded as JSON, and the page's
//! script shows it only as text, never as markup.

use std::collections::HashMap;

use serde::Serialize;

use crate::fleet::{Cause, Drift, Fleet, Group};
use crate::stack::{Finding, Result, Status, Timestamp};

#[derive(Serialize)]
struct PageData<'a> {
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
    nodes: Vec<PageNode<'a>>,
}

/// Most nodes report the same things, so a node holds indices into the page's `findings` and `figures`.
#[derive(Serialize)]
struct PageNode<'a> {
    host: &'a str,
    group: usize,
    findings: Vec<usize>,
    measured: Vec<(usize, f64)>,
}

pub fn page(fleet: &Fleet, time: Timestamp) -> Result<String> {
    let json = serde_json::to_string(&data(fleet, time))?;
    // Escape `<`, so that no text in a report can close the script element.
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

fn data(fleet: &Fleet, time: Timestamp) -> PageData<'_> {
    let (mut findings, mut figures) = (Interner::default(), Interner::default());
    let mut nodes = Vec::new();
    for node in &fleet.nodes {
        let own = node.findings.iter().map(|finding| {
            let Finding { id, subject, status, summary, evidence, fix, .. } = finding;
            findings.index_of((id, subject, status, summary, evidence, fix), finding)
        });
        let measured = node.measured.iter().map(|(name, value)| (figures.index_of(name, name.as_str()), *value));
        nodes.push(PageNode {
            host: &node.host,
            group: node.group,
            findings: own.collect(),
            measured: measured.collect(),
        });
    }
    PageData {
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
struct Interner<Key, Item> {
    indices: HashMap<Key, usize>,
    items: Vec<Item>,
}

impl<Key, Item> Default for Interner<Key, Item> {
    fn default() -> Self {
        Self { indices: HashMap::new(), items: Vec::new() }
    }
}

impl<Key: Eq + std::hash::Hash, Item> Interner<Key, Item> {
    fn index_of(&mut self, key: Key, item: Item) -> usize {
        *self.indices.entry(key).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}
