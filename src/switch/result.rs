//! The result of `use`, `rollback` and `remove`.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use crate::stack::document::Format;
use crate::stack::{Component, Finding, Report, Status, Version};

/// What `use`, `rollback` and `remove` print.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SwitchResult {
    pub format: Format,
    pub kind: &'static str,
    /// `fail` if the switch was refused.
    pub status: Status,
    /// Under `--dry-run`, whether it would change anything.
    pub changed: bool,
    pub dry_run: bool,
    /// An environment's name, a toolkit's directory under `--system`, or for `rollback` the versions.
    pub before: Option<String>,
    pub after: Option<String>,
    /// What `--system` runs, as argument lists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Vec<String>>,
    pub findings: Vec<Finding>,
}

impl SwitchResult {
    /// If any finding fails, the switch is refused and `after` stays equal to `before`.
    pub fn new(
        kind: &'static str,
        before: Option<String>,
        after: Option<String>,
        findings: Vec<Finding>,
        dry_run: bool,
    ) -> Self {
        let status = Report::status_of(&findings).max(Status::Ok);
        let after = if status == Status::Fail { before.clone() } else { after };
        let changed = before != after;
        Self { format: Format, kind, status, changed, dry_run, before, after, commands: Vec::new(), findings }
    }

    pub fn is_refused(&self) -> bool {
        self.status == Status::Fail
    }

    /// Whether the caller should make the change.
    pub fn should_apply(&self) -> bool {
        !self.is_refused() && !self.dry_run
    }

    pub fn add_findings(&mut self, findings: Vec<Finding>) {
        self.findings.extend(findings);
        self.status = Report::status_of(&self.findings).max(Status::Ok);
    }
}

/// Spells a stack as in `CUDA 12.2, NCCL 2.20.5`.
pub fn describe_versions(stack: &BTreeMap<Component, Version>) -> String {
    stack.iter().map(|(component, version)| format!("{} {version}", component.title())).join(", ")
}
