//! Activation, the `current` link and the system's CUDA link.

mod activation;
mod check;
mod listing;
mod shadows;
mod staleness;
mod system;
mod toolkit;

use schemars::JsonSchema;
use serde::Serialize;

use crate::stack::document::Format;
use crate::stack::{Finding, Report, Status};

pub use activation::{ACTIVE, FOLLOWING, SAVED, activate, deactivate};
pub use check::{Part, Switchboard};
pub use listing::{ListedEnvironment, ListedToolkit, Listing};
pub use shadows::{after_switch, after_system_switch};
pub use staleness::{require_fresh, stale, unlisted};
pub use system::SystemLink;
pub use toolkit::{Toolkit, name_for};

/// What `use`, `rollback` and `remove` print.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Switched {
    pub format: Format,
    pub kind: &'static str,
    /// `fail` where the switch was refused.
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

impl Switched {
    /// A failing finding refuses the switch.
    pub fn new(
        kind: &'static str,
        before: Option<String>,
        after: Option<String>,
        findings: Vec<Finding>,
        dry_run: bool,
    ) -> Self {
        let status = Report::status_of(&findings).max(Status::Ok);
        let after = if status == Status::Fail { before.clone() } else { after };
        Self {
            format: Format,
            kind,
            status,
            changed: before != after,
            dry_run,
            before,
            after,
            commands: Vec::new(),
            findings,
        }
    }

    pub fn is_refused(&self) -> bool {
        self.status == Status::Fail
    }

    pub fn goes_ahead(&self) -> bool {
        !self.is_refused() && !self.dry_run
    }

    pub fn add(&mut self, findings: Vec<Finding>) {
        self.findings.extend(findings);
        self.status = Report::status_of(&self.findings).max(Status::Ok);
    }
}
