//! Expands a method's actions into a script: its snippets are inlined and its placeholders are filled in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::placeholders::{CACHE, StepContext};
use super::planner::SystemPlanner;
use super::selection::{Selection, SystemCandidate};
use crate::host::node::setup::OWN_DIRS;
use crate::plan::Fetch;
use crate::recipe::system::{Action, ActionKind};
use crate::recipe::{Download, Placeholders};
use crate::stack::{ErrorCode, Result};

/// How deeply snippets may nest. A snippet that uses itself reaches this limit.
const MAX_DEPTH: usize = 16;

/// An action with its placeholders filled in. `Keep` moves or copies a path into the run's record, and the operations
/// before a `Commit` can no longer be undone.
#[derive(Clone, Debug)]
pub enum Operation {
    Run { command: Vec<String>, undo: Vec<String>, may_fail: bool, may_be_absent: bool },
    Write(SystemFile),
    Keep { path: PathBuf, copy: bool },
    Settle(VersionQuery),
    Commit,
}

impl Operation {
    pub fn file(&self) -> Option<&SystemFile> {
        if let Self::Write(file) = self { Some(file) } else { None }
    }

    pub fn command(&self) -> Option<&Vec<String>> {
        match self {
            Self::Run { command, .. } | Self::Settle(VersionQuery { command, .. }) => Some(command),
            _ => None,
        }
    }
}

/// A command that makes the package manager print a line for each available version of the packages.
#[derive(Clone, Debug)]
pub struct VersionQuery {
    pub command: Vec<String>,
    pub packages: Vec<String>,
    /// All the packages must be available at one version that matches this glob.
    pub glob: String,
    pub hint: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SystemFile {
    pub path: PathBuf,
    pub content: String,
}

impl SystemFile {
    /// Whether this is one of gpuenv's own settings, which the node's facts include.
    pub fn is_own(&self) -> bool {
        let is_named = self.path.file_name().is_some_and(|name| name.to_string_lossy().contains("gpuenv"));
        is_named && OWN_DIRS.iter().any(|dir| self.path.parent() == Some(Path::new(dir)))
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SystemDownload {
    #[serde(flatten)]
    pub fetch: Fetch,
    /// Where the commands expect it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// Whether this is a repository's key, which has no checksum and is trusted by TLS alone.
    #[serde(skip)]
    pub is_key: bool,
}

/// The snippets that run only once and that the plan's earlier steps have used.
type Used = BTreeSet<String>;

#[derive(Default)]
pub struct Script {
    pub operations: Vec<Operation>,
    pub downloads: Vec<SystemDownload>,
    pub prefix: Option<PathBuf>,
    pub packages: Vec<String>,
}

impl SystemPlanner<'_> {
    pub(super) fn script(&self, pick: &SystemCandidate, selection: &Selection, used: &mut Used) -> Result<Script> {
        let Some(method) = pick.method else { return Ok(Script::default()) };
        let step = StepContext { planner: *self, selection, pick, method };
        let (mut builder, mut values) = (ScriptBuilder { step, used, script: Script::default() }, step.placeholders()?);
        builder.add_downloads(&mut values, &method.downloads, false)?;
        builder.add(&method.actions, &values, 0)?;
        let (prefix, packages) = (values.get("prefix").map(PathBuf::from), values.list("packages").to_vec());
        Ok(Script { prefix, packages, ..builder.script })
    }
}

struct ScriptBuilder<'a> {
    step: StepContext<'a>,
    used: &'a mut Used,
    script: Script,
}

impl ScriptBuilder<'_> {
    fn add(&mut self, actions: &[Action], values: &Placeholders, depth: usize) -> Result<()> {
        let applies = |action: &&Action| {
            action.only_if.iter().all(|name| values.has(name)) && !action.unless.iter().any(|name| values.has(name))
        };
        for action in actions.iter().filter(applies) {
            let operations = &mut self.script.operations;
            match &action.kind {
                ActionKind::Use(name) => self.add_snippet(name, values, depth)?,
                &ActionKind::Run { ref command, ref undo, may_fail, may_be_absent } => {
                    let undoes = values.commands(undo)?.into_iter().chain(std::iter::repeat(Vec::new()));
                    let run = |(command, undo)| Operation::Run { command, undo, may_fail, may_be_absent };
                    operations.extend(values.commands(command)?.into_iter().zip(undoes).map(run));
                }
                ActionKind::Write { path, text } => {
                    let file = SystemFile { path: absolute(path, values)?, content: values.require(text)? };
                    operations.push(Operation::Write(file));
                }
                ActionKind::Keep { path, copy } => {
                    operations.push(Operation::Keep { path: absolute(path, values)?, copy: *copy });
                }
                ActionKind::Settle(command) => operations.push(Operation::Settle(VersionQuery {
                    command: values.expand(command)?,
                    packages: [values.list("packages"), values.list("companions")].concat(),
                    glob: values.require("{match}")?,
                    hint: self.step.method.hint.clone(),
                })),
                ActionKind::Commit => operations.push(Operation::Commit),
            }
        }
        Ok(())
    }

    fn add_snippet(&mut self, name: &str, values: &Placeholders, depth: usize) -> Result<()> {
        let error = |cause: &str| {
            let message = format!("the piece `{name}` of the system recipes {cause}");
            ErrorCode::BadFile.error(message).hint("check the files in /etc/gpuenv/recipes/system")
        };
        let snippet = self.step.planner.recipes.snippet(name, &self.step.selection.stack);
        let snippet = snippet.ok_or_else(|| error("has no entry for this system"))?;
        if depth > MAX_DEPTH {
            return Err(error("uses itself"));
        }
        if snippet.once && !self.used.insert(name.to_owned()) {
            return Ok(());
        }
        let mut values = values.clone();
        self.add_downloads(&mut values, &snippet.downloads, snippet.downloads_key)?;
        self.add(&snippet.actions, &values, depth + 1)
    }

    /// Adds the files to the script, and sets `{download}` to the first of them.
    fn add_downloads(&mut self, values: &mut Placeholders, downloads: &[Download], is_key: bool) -> Result<()> {
        let version = self.step.pick.version.as_ref();
        let wanted = downloads.iter().filter(|one| version.is_none_or(|version| one.versions.matches(version)));
        for (index, download) in wanted.enumerate() {
            let fetch = Fetch::of(download, version, values)?;
            let path = Path::new(CACHE).join(&fetch.file);
            if index == 0 {
                values.set("download", path.display());
            }
            self.script.downloads.push(SystemDownload { fetch, path: Some(path), is_key });
        }
        Ok(())
    }
}

fn absolute(template: &str, values: &Placeholders) -> Result<PathBuf> {
    let path = values.require(template)?;
    if path.starts_with('/') && path.split('/').skip(1).all(|name| !["", ".", ".."].contains(&name)) {
        return Ok(path.into());
    }
    Err(ErrorCode::BadFile.error(format!("a system recipe names the path `{path}`")).hint("write it in full, from /"))
}
