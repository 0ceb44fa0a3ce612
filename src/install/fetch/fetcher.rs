//! Defines [`Fetcher`], which holds the settings and the state that all sources share during one install.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tempfile::TempDir;

use super::http::Http;
use super::wheels::WheelLink;
use crate::host::Variables;
use crate::plan::TargetSpec;
use crate::process::in_parallel;
use crate::process::{self, Output};
use crate::stack::{Error, ErrorCode, Result, SafeUrl, hide_secrets_in_output, lookup};
use crate::store::{Artifact, Store, Temporary};

/// How long pip or conda may take to answer a query. Downloads have no limit.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// How a user wants files fetched.
#[derive(Clone, Debug, Default)]
pub struct FetchSettings {
    pub mirror: Option<Mirror>,
    /// Use only the cache and the mirror.
    pub offline: bool,
    /// Hashes by file name, for files whose recipe has none.
    pub checksums: BTreeMap<String, String>,
    /// Accept a file whose hash is not known.
    pub trust_unverified: bool,
    /// The micromamba package that a lock pins, for a node with no conda client.
    pub micromamba: Option<Artifact>,
}

pub struct Fetcher<'a> {
    pub(super) store: &'a Store,
    pub(super) settings: FetchSettings,
    pub(super) variables: &'a Variables,
    pub(super) target: TargetSpec,
    pub(super) http: Http,
    pub(super) state: FetchState,
}

/// What has been found out or set up so far.
#[derive(Default)]
pub(super) struct FetchState {
    /// The program and first arguments that run pip, once they have been looked for.
    pub pip: OnceLock<Option<Vec<PathBuf>>>,
    /// Set once pip turns out to be too old for `pip index`.
    pub pip_lacks_index: AtomicBool,
    /// The wheels that an old pip found for each requirement.
    pub old_pip_links: Mutex<BTreeMap<String, Vec<WheelLink>>>,
    /// The directory with the CA bundle that each client is given, if it needs one.
    pub pip_cas: OnceLock<Result<Option<TempDir>>>,
    pub conda_cas: OnceLock<Result<Option<TempDir>>>,
    /// Holds the files that the cache could not take, for as long as the install runs.
    pub uncached: Mutex<Vec<Temporary>>,
    /// The files that conda chose for each list of specs.
    pub solved: Mutex<BTreeMap<Vec<String>, Vec<String>>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(
        store: &'a Store,
        settings: FetchSettings,
        variables: &'a Variables,
        target: TargetSpec,
    ) -> Result<Self> {
        Ok(Self { store, settings, variables, target, http: Http::new(variables)?, state: FetchState::default() })
    }

    pub fn on_path(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        which::which_in(program, self.variables.get("PATH"), "/").ok()
    }

    /// Returns the value of one of the user's variables, unless it is empty.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A client runs with the user's own variables, which hold the site's index, proxy and credentials.
    pub(super) fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables);
        command
    }

    /// Saves a failed client's output in a log, and returns an error that gives the `cause` and points to the log.
    pub(super) fn client_failure(&self, name: &str, command: &Command, output: &Output, cause: &str) -> Error {
        let logged = || -> Result<Error> {
            let (_, log) = self.store.log(name)?;
            let printed = hide_secrets_in_output(&format!("{}{}", output.stdout, output.stderr));
            fs_err::write(&log, format!("$ {}\n{printed}", process::spell(command)))?;
            let message = format!("{name} {}: {cause}", output.end);
            Ok(ErrorCode::FetchFailed.error(message).hint(format!("its log is {}", log.display())))
        };
        logged().unwrap_or_else(|error| error)
    }
}

/// The files of a step that can't be fetched. Empty if all can.
#[derive(Default)]
pub(super) struct MissingFiles {
    /// One entry for each file, with the cause.
    pub reasons: Vec<String>,
    /// The whole index or channel is unreachable, so no other release would be available either.
    pub is_source_down: bool,
}

impl MissingFiles {
    pub fn new(reasons: impl IntoIterator<Item = String>, is_source_down: bool) -> Self {
        Self { reasons: Vec::from_iter(reasons), is_source_down }
    }
}

pub(super) fn last_line(text: &str) -> String {
    hide_secrets_in_output(text.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("it gave no reason"))
}

/// A directory or a web server that has files by name, with no subdirectories, as `gpuenv bundle` writes them.
#[derive(Clone, Debug)]
pub enum Mirror {
    Dir(PathBuf),
    /// Its path ends in a slash.
    Url(SafeUrl),
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dir = match SafeUrl::new(text.trim()).expose() {
            Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                return Ok(Self::Url(url.into()));
            }
            Ok(url) if url.scheme() == "file" => url.to_file_path().unwrap_or_default(),
            _ => PathBuf::from(text),
        };
        match std::path::absolute(dir) {
            Ok(dir) if lookup::is_dir(&dir).map_err(|cause| cause.to_string())? => Ok(Self::Dir(dir)),
            _ => Err("it is neither a directory nor an http(s) address".to_owned()),
        }
    }
}

/// Fetches a step's files over at most four connections. Returns the first error after all have finished.
pub fn try_in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    in_parallel(items, 4, work).into_iter().collect()
}
