//! Turns a way's actions into deeds, with every piece and placeholder filled in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::choose::Chosen;
use super::offer::Offer;
use super::{CACHE, SystemPlanner};
use crate::host::node::setup::OWN_DIRS;
use crate::plan::Fetch;
use crate::recipe::Download;
use crate::recipe::system::{Action, Verb, Words};
use crate::stack::{Error, ErrorCode, Result, Version};

/// Pieces that use each other without end stop here.
const DEEPEST: usize = 16;

#[derive(Clone, Debug)]
pub enum Deed {
    Run {
        command: Vec<String>,
        undo: Vec<String>,
        may_fail: bool,
        may_be_absent: bool,
    },
    Write(SystemFile),
    /// Moves or copies what is at a path into the run's record.
    Keep {
        path: PathBuf,
        copy: bool,
    },
    Settle(Offers),
    /// What came before can no longer be undone.
    Commit,
}

impl Deed {
    pub fn file(&self) -> Option<&SystemFile> {
        match self {
            Self::Write(file) => Some(file),
            _ => None,
        }
    }

    pub fn command(&self) -> Option<&Vec<String>> {
        match self {
            Self::Run { command, .. } | Self::Settle(Offers { command, .. }) => Some(command),
            _ => None,
        }
    }
}

/// A question to the package manager, which answers with a line for each package and version.
#[derive(Clone, Debug)]
pub struct Offers {
    pub command: Vec<String>,
    pub packages: Vec<String>,
    /// One version that matches this must be on offer for all of them.
    pub glob: String,
    pub hint: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SystemFile {
    pub path: PathBuf,
    pub content: String,
}

impl SystemFile {
    /// An inspection reads it, so a plan can tell whether it is there.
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
    /// It is a repository's key, which only TLS vouches for.
    #[serde(skip)]
    pub is_key: bool,
}

#[derive(Default)]
pub struct Script {
    pub deeds: Vec<Deed>,
    pub downloads: Vec<SystemDownload>,
    pub prefix: Option<String>,
}

/// Writes the scripts of one plan, and remembers the pieces that count only once.
pub struct Scribe<'a> {
    planner: SystemPlanner<'a>,
    chosen: &'a Chosen<'a>,
    used: BTreeSet<&'a str>,
    offer: Option<&'a Offer<'a>>,
    script: Script,
}

impl<'a> Scribe<'a> {
    pub fn new(planner: SystemPlanner<'a>, chosen: &'a Chosen<'a>) -> Self {
        Self { planner, chosen, used: BTreeSet::new(), offer: None, script: Script::default() }
    }

    pub fn write(&mut self, offer: &'a Offer<'a>) -> Result<Script> {
        let Some(way) = offer.way else { return Ok(Script::default()) };
        self.offer = Some(offer);
        let words = self.planner.step_words(offer, way, self.chosen)?;
        self.script.prefix = words.get("prefix");
        let words = self.with_downloads(words, &way.downloads, false)?;
        self.add(&way.actions, &words, 0)?;
        Ok(std::mem::take(&mut self.script))
    }

    fn add(&mut self, actions: &'a [Action], words: &Words, depth: usize) -> Result<()> {
        for action in actions {
            let is_left_out = action.only_if.as_ref().is_some_and(|name| !words.has(name))
                || action.unless.as_ref().is_some_and(|name| words.has(name));
            match &action.verb {
                _ if is_left_out => {}
                Verb::Use(name) => self.add_piece(name, words, depth)?,
                verb => {
                    let deeds = self.deeds(verb, words)?;
                    self.script.deeds.extend(deeds);
                }
            }
        }
        Ok(())
    }

    fn add_piece(&mut self, name: &'a str, words: &Words, depth: usize) -> Result<()> {
        let fault = |cause: &str| {
            Error::new(ErrorCode::BadFile, format!("the piece `{name}` of the system recipes {cause}"))
                .hint("check the files in /etc/gpuenv/recipes/system")
        };
        let piece = self
            .planner
            .recipes
            .piece(name, &self.chosen.stack)
            .ok_or_else(|| fault("has no entry for this system"))?;
        if depth > DEEPEST {
            return Err(fault("uses itself"));
        }
        if piece.once && !self.used.insert(name) {
            return Ok(());
        }
        let words = self.with_downloads(words.clone(), &piece.downloads, piece.downloads_key)?;
        self.add(&piece.actions, &words, depth + 1)
    }

    fn deeds(&self, verb: &Verb, words: &Words) -> Result<Vec<Deed>> {
        Ok(match verb {
            Verb::Run { words: run, undo, may_fail, may_be_absent } => {
                let undoes = words.commands(undo)?.into_iter().chain(std::iter::repeat(Vec::new()));
                let deed =
                    |(command, undo)| Deed::Run { command, undo, may_fail: *may_fail, may_be_absent: *may_be_absent };
                words.commands(run)?.into_iter().zip(undoes).map(deed).collect()
            }
            Verb::Write { path, text } => {
                vec![Deed::Write(SystemFile { path: absolute(words.text(path)?)?, content: words.text(text)? })]
            }
            Verb::Keep { path, copy } => vec![Deed::Keep { path: absolute(words.text(path)?)?, copy: *copy }],
            Verb::Settle(command) => vec![Deed::Settle(Offers {
                command: words.all(command)?,
                packages: [words.list("packages"), words.list("companions")].concat(),
                glob: words.text("{match}")?,
                hint: self.offer.and_then(|offer| offer.way?.hint.clone()),
            })],
            Verb::Commit => vec![Deed::Commit],
            Verb::Use(_) => Vec::new(),
        })
    }

    /// Adds the files to the script; the first becomes `{download}`.
    fn with_downloads(&mut self, mut words: Words, downloads: &[Download], is_key: bool) -> Result<Words> {
        let version: Option<&Version> = self.offer.and_then(|offer| offer.version.as_ref());
        let wanted =
            downloads.iter().filter(|download| version.is_none_or(|version| download.versions.matches(version)));
        for (index, download) in wanted.enumerate() {
            let fetch = Fetch::of(download, version, |text| words.text(text))?;
            let path = Path::new(CACHE).join(&fetch.file);
            if index == 0 {
                words.set("download", path.display());
            }
            self.script.downloads.push(SystemDownload { fetch, path: Some(path), is_key });
        }
        Ok(words)
    }
}

fn absolute(path: String) -> Result<PathBuf> {
    let is_plain = path.starts_with('/') && path.split('/').skip(1).all(|name| !["", ".", ".."].contains(&name));
    match is_plain {
        true => Ok(path.into()),
        false => Err(Error::new(ErrorCode::BadFile, format!("a system recipe names the path `{path}`"))
            .hint("write it in full, from /")),
    }
}
