//! What is kept of a node's reports.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Serialize;
use serde_with::DeserializeFromStr;

use super::message::EXITED_WITH_A_VERDICT;
use crate::stack::{Finding, FindingId, Report, Status, parse_keyword};

/// The commands whose reports describe a node.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Kind {
    Doctor,
    Verify,
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("kind", text)
    }
}

/// What should be equal across nodes. Equal nodes share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub kinds: BTreeSet<Kind>,
    /// The stack and the inventory.
    pub values: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub profile: Rc<Profile>,
    /// By finding, subject and name: `verify.bandwidth GPU 0 h2d_gb_s`.
    pub measured: BTreeMap<String, f64>,
    /// All but those that are `ok`.
    pub findings: Vec<Finding>,
    /// One of its reports checked nothing.
    pub is_unchecked: bool,
    /// The file and line of its first report.
    pub place: String,
    /// How many reports and faults have come under its name.
    pub messages: usize,
}

impl Node {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn has_reported(&self) -> bool {
        !self.profile.kinds.is_empty()
    }

    /// Returns the node's new profile, for the caller to share.
    pub fn absorb(&mut self, kind: Kind, report: Report) -> Profile {
        let found = Report::status_of(&report.findings);
        self.is_unchecked |= report.status == Status::Skip || found == Status::Skip;
        if report.status >= Status::Warn && report.status > found {
            let summary = format!("the {kind} report's status is {}, but none of its findings is", report.status);
            self.findings.push(Finding::new(report.status, FindingId::FleetUnreadable, "", summary));
        }
        for mut finding in report.findings {
            for (name, value) in std::mem::take(&mut finding.measured) {
                let parts = [finding.id.as_str(), &finding.subject, &name].into_iter().filter(|part| !part.is_empty());
                self.measured.insert(parts.collect::<Vec<_>>().join(" "), value);
            }
            if finding.status != Status::Ok {
                self.findings.push(finding);
            }
        }
        self.findings.shrink_to_fit();
        let mut profile = Profile::clone(&self.profile);
        profile.kinds.insert(kind);
        for (key, value) in report.stack.into_iter().chain(report.inventory) {
            profile.set(key, value, kind);
        }
        profile
    }

    /// Most nodes have one finding or none, so no room is kept for more.
    pub fn add(&mut self, finding: Finding) {
        self.findings.reserve_exact(1);
        self.findings.push(finding);
    }

    pub fn has_lost_a_report(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.status >= Status::Warn && super::model::LOST_REPORT_IDS.contains(&&finding.id))
    }

    /// Whether its findings account for a launcher's note.
    pub fn explains(&self, note: &str) -> bool {
        self.has_lost_a_report() || (note.ends_with(EXITED_WITH_A_VERDICT) && self.status() != Status::Ok)
    }

    pub fn status(&self) -> Status {
        match self.findings.iter().map(|finding| finding.status).max() {
            Some(worst) if worst >= Status::Warn => worst,
            _ if self.is_unchecked => Status::Skip,
            _ => Status::Ok,
        }
    }
}

impl Profile {
    /// Where doctor and verify ran in different environments, both values are kept, whichever came first.
    fn set(&mut self, key: String, value: String, kind: Kind) {
        match self.values.get(&key).filter(|earlier| **earlier != value).cloned() {
            Some(earlier) => {
                let (doctors, verifys) = if kind == Kind::Doctor { (value, earlier) } else { (earlier, value) };
                self.values.insert(format!("{key} (verify)"), verifys);
                self.values.insert(key, doctors);
            }
            None => drop(self.values.insert(key, value)),
        }
    }
}
