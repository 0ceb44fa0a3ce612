//! A finding: one verdict of a check, a rule, a probe or a log's signature. Reports are lists of findings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::{FindingId, Remedy, keyword_from_str};

/// From least to most pressing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Status {
    /// Not checked; the summary gives the reason.
    #[default]
    Skip,
    Ok,
    Info,
    Warn,
    Fail,
}
keyword_from_str!(Status, "status");

/// One verdict, known by its `id` and `subject`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: FindingId,
    /// Which GPU, port, file or component.
    #[serde(default)]
    pub subject: String,
    pub status: Status,
    pub summary: String,
    /// What was seen: a file and its value, or a line of a log.
    #[serde(default)]
    pub evidence: Vec<String>,
    /// Commands or changes that fix it.
    #[serde(default)]
    pub fix: Vec<String>,
    /// The matrix rule that raised it.
    pub rule: Option<String>,
    /// The source of that rule.
    pub cite: Option<String>,
    /// The id of the finding that this one merely follows from.
    pub cause: Option<FindingId>,
    /// Figures by name. A name ends in its unit: `_gb_s` (gigabytes a second), `_gbit_s` or `_us`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub measured: BTreeMap<String, f64>,
    /// Further fields of this kind of finding, such as the lines and ranks of a log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, serde_json::Value>,
    /// The change to the system that would fix it. Reports show it as a line of `fix`.
    #[serde(skip)]
    pub remedy: Option<Remedy>,
    /// The ids that it can follow from in this case, besides those on its page.
    #[serde(skip)]
    pub possible_causes: Vec<FindingId>,
    /// The damaged or unreadable file that it reports, which then needs no warning of its own.
    #[serde(skip)]
    pub broken_file: Option<PathBuf>,
    /// It judges a demand of `--require`, so it fails if it cannot be checked.
    #[serde(skip)]
    pub is_required: bool,
}

impl Finding {
    pub fn new(status: Status, id: FindingId, subject: impl Into<String>, summary: impl Into<String>) -> Self {
        Self {
            id,
            subject: subject.into(),
            status,
            summary: summary.into(),
            evidence: Vec::new(),
            fix: Vec::new(),
            rule: None,
            cite: None,
            cause: None,
            measured: BTreeMap::new(),
            details: BTreeMap::new(),
            remedy: None,
            possible_causes: Vec::new(),
            broken_file: None,
            is_required: false,
        }
    }

    pub fn ok(id: FindingId, subject: impl Into<String>, summary: impl Into<String>) -> Self {
        Self::new(Status::Ok, id, subject, summary)
    }

    pub fn skip(id: FindingId, subject: impl Into<String>, summary: impl Into<String>) -> Self {
        Self::new(Status::Skip, id, subject, summary)
    }

    pub fn info(id: FindingId, subject: impl Into<String>, summary: impl Into<String>) -> Self {
        Self::new(Status::Info, id, subject, summary)
    }

    pub fn warn(id: FindingId, subject: impl Into<String>, summary: impl Into<String>) -> Self {
        Self::new(Status::Warn, id, subject, summary)
    }

    pub fn fail(id: FindingId, subject: impl Into<String>, summary: impl Into<String>) -> Self {
        Self::new(Status::Fail, id, subject, summary)
    }

    pub fn evidence(self, line: impl Into<String>) -> Self {
        self.evidence_lines([line])
    }

    pub fn fix(self, line: impl Into<String>) -> Self {
        self.fixes([line])
    }

    pub fn evidence_lines(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    pub fn fixes(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.fix.extend(lines.into_iter().map(Into::into));
        self
    }

    pub fn remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    pub fn may_follow_from(mut self, causes: impl IntoIterator<Item = FindingId>) -> Self {
        self.possible_causes.extend(causes);
        self
    }

    pub fn broken_file(self, path: &Path) -> Self {
        Self { broken_file: Some(path.to_owned()), ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Applies `--ignore`: the finding stays in the report, and can no longer warn or fail.
    pub fn ignore(&mut self) {
        if self.status >= Status::Warn {
            self.status = Status::Info;
            self.summary.insert_str(0, "ignored: ");
        }
    }

    /// Whether a finding's id is among those that a user has typed.
    pub fn is_listed(id: FindingId, typed: &[String]) -> bool {
        typed.iter().any(|one| one.trim().eq_ignore_ascii_case(id.as_str()))
    }

    /// Turns a consequence into a `skip` that names its cause, so that one cause gives one `fail`.
    pub fn follows_from(self, cause: FindingId) -> Self {
        Self { status: Status::Skip, cause: Some(cause), fix: Vec::new(), remedy: None, ..self }
    }
}
