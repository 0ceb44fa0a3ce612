//! An action is one entry in the `do` list of a method or a snippet. Its texts are templates.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RawAction")]
#[schemars(with = "RawAction")]
pub struct Action {
    pub kind: ActionKind,
    /// The action runs only if `only_if` names a placeholder that is set, and `unless` names one that is not.
    pub only_if: Option<String>,
    pub unless: Option<String>,
}

#[derive(Clone, Debug)]
pub enum ActionKind {
    Use(String),
    Run { command: Vec<String>, undo: Vec<String>, may_fail: bool, may_be_absent: bool },
    Write { path: String, text: String },
    Keep { path: String, copy: bool },
    Settle(Vec<String>),
    Commit,
}

impl Action {
    pub fn templates(&self) -> Vec<&String> {
        match &self.kind {
            ActionKind::Run { command, undo, .. } => command.iter().chain(undo).collect(),
            ActionKind::Write { path, text } => vec![path, text],
            ActionKind::Keep { path, .. } => vec![path],
            ActionKind::Settle(command) => command.iter().collect(),
            ActionKind::Use(_) | ActionKind::Commit => Vec::new(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct RawAction {
    #[serde(rename = "use")]
    snippet: Option<String>,
    run: Option<Vec<String>>,
    undo: Vec<String>,
    may_fail: bool,
    may_be_absent: bool,
    write: Option<String>,
    text: Option<String>,
    keep: Option<String>,
    copy: bool,
    settle: Option<Vec<String>>,
    commit: bool,
    #[serde(rename = "if")]
    only_if: Option<String>,
    unless: Option<String>,
}

impl TryFrom<RawAction> for Action {
    type Error = &'static str;

    fn try_from(raw: RawAction) -> Result<Self, Self::Error> {
        let RawAction { undo, may_fail, may_be_absent, copy, .. } = raw;
        if raw.write.is_some() != raw.text.is_some() {
            return Err("`write` and `text` go together");
        }
        if raw.run.iter().chain(&raw.settle).any(Vec::is_empty) {
            return Err("a command needs at least a program");
        }
        let kinds = [
            raw.snippet.map(ActionKind::Use),
            raw.run.map(|command| ActionKind::Run { command, undo, may_fail, may_be_absent }),
            raw.write.zip(raw.text).map(|(path, text)| ActionKind::Write { path, text }),
            raw.keep.map(|path| ActionKind::Keep { path, copy }),
            raw.settle.map(ActionKind::Settle),
            raw.commit.then_some(ActionKind::Commit),
        ];
        let rule = "an action has exactly one of use, run, write, keep, settle and commit";
        let kind = kinds.into_iter().flatten().exactly_one().map_err(|_| rule)?;
        Ok(Self { kind, only_if: raw.only_if, unless: raw.unless })
    }
}
