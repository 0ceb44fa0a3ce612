//! What `gpuenv fleet` prints.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::Kind;
use crate::stack::document::Format;
use crate::stack::{Finding, FindingId, Status};

/// As a failure, each of these findings stands for a report that was lost.
pub const LOST_REPORT_IDS: [FindingId; 3] =
    [FindingId::FleetNoReport, FindingId::FleetUnreadable, FindingId::FleetStale];

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    pub format: Format,
    pub kind: String,
    /// The release of gpuenv that made it.
    pub gpuenv: String,
    /// `ok` only if every node is.
    pub status: Status,
    /// What `--baseline` named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
    pub counts: Counts,
    /// Sets of equal nodes, the odd ones first.
    pub groups: Vec<Group>,
    pub drift: Vec<Drift>,
    /// Each cause once, the most pressing first.
    pub findings: Vec<Cause>,
    pub nodes: Vec<NodeReport>,
}

/// Numbers of nodes. Each node is in one of the last five.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub nodes: usize,
    pub ok: usize,
    pub warn: usize,
    pub fail: usize,
    /// A report of theirs checked nothing.
    pub skip: usize,
    /// They sent no report that can be read and is recent enough.
    pub missing: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// Folded: `gpu[001-064]`.
    pub nodes: String,
    pub count: usize,
    pub status: Status,
    /// The kinds of report that they sent; none for nodes that are missing.
    pub reports: BTreeSet<Kind>,
    /// Their stack and inventory.
    pub values: BTreeMap<String, String>,
}

/// Nodes that differ from their reference in one way.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// `fleet.drift`, `fleet.slow` or `fleet.lock`.
    pub id: FindingId,
    pub key: String,
    /// Null where the reference has no such key.
    pub expected: Option<String>,
    /// How many nodes have the expected value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_count: Option<usize>,
    /// Null where these nodes have no such key.
    pub found: Option<String>,
    pub count: usize,
    pub nodes: String,
}

/// A finding id with all the nodes that have it. Its text is that of the first of its cases.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub id: FindingId,
    pub status: Status,
    pub summary: String,
    pub fix: Vec<String>,
    pub count: usize,
    pub nodes: String,
    /// The different wordings, the commonest first.
    pub cases: Vec<Case>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Case {
    pub summary: String,
    pub fix: Vec<String>,
    pub count: usize,
    pub nodes: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeReport {
    pub host: String,
    pub status: Status,
    /// Its place in `groups`, from 0.
    pub group: usize,
    /// All but those that are `ok`, the most pressing first.
    pub findings: Vec<Finding>,
    /// By finding, subject and name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub measured: BTreeMap<String, f64>,
}
