//! Gets a step's files, each checked by its sha256 before use: from the cache, a mirror, or their source.

mod cache;
mod conda;
mod conda_cause;
mod direct;
mod http;
mod local;
mod old_pip;
mod pip;
mod proxy;
mod tags;
mod trust;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tempfile::TempDir;

use super::Task;
use crate::host::Variables;
use crate::plan::{Pick, Step, TargetSpec};
use crate::process::{self, Output};
use crate::recipe::Source;
use crate::stack::{Error, ErrorCode, Result, hide_secrets_in_output, lookup};
use crate::store::{Artifact, Store, Temporary};

pub use local::{Mirror, sha256_of};
pub use proxy::with_encoded_credentials;

/// How long a client may take over a question.
const PATIENCE: Duration = Duration::from_secs(60);

/// How a user wants files fetched.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub mirror: Option<Mirror>,
    /// Use only the cache and the mirror.
    pub offline: bool,
    /// Hashes by file name, for files whose recipe has none.
    pub checksums: BTreeMap<String, String>,
    /// Take a file with no known hash as it comes.
    pub trust_unverified: bool,
    /// The package that a lock pins, for a node with no conda client.
    pub micromamba: Option<Artifact>,
}

pub struct Fetcher<'a> {
    store: &'a Store,
    settings: Settings,
    variables: &'a Variables,
    target: TargetSpec,
    http: http::Http,
    pip: OnceLock<Option<Vec<PathBuf>>>,
    pip_lacks_index: AtomicBool,
    /// The wheels that such a pip found for each requirement.
    old_pip_links: Mutex<BTreeMap<String, Vec<old_pip::Link>>>,
    /// The CAs for each client, where it is given any.
    pip_cas: OnceLock<Result<Option<TempDir>>>,
    conda_cas: OnceLock<Result<Option<TempDir>>>,
    /// Holds the files that the cache could not take, for as long as the install runs.
    uncached: Mutex<Vec<Temporary>>,
    /// The files that conda chose for each list of specs.
    solved: Mutex<BTreeMap<Vec<String>, Vec<String>>>,
}

#[derive(Clone, Debug)]
pub struct Fetched {
    pub path: PathBuf,
    pub artifact: Artifact,
}

/// Why a step's files can't be had.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub pick: Pick,
    /// Set where the trouble is not this release's but the whole source's.
    pub closes: Option<Source>,
    /// A line for each file, with the cause.
    pub lacks: Vec<String>,
}

impl Obstacle {
    pub fn summary(&self) -> String {
        let first = self.lacks.first().and_then(|lack| lack.lines().next()).unwrap_or_default();
        format!("{} {} cannot be fetched ({first})", self.pick.component.title(), self.pick.version)
    }
}

impl<'a> Fetcher<'a> {
    pub fn new(store: &'a Store, settings: Settings, variables: &'a Variables, target: TargetSpec) -> Result<Self> {
        Ok(Self {
            store,
            settings,
            variables,
            target,
            http: http::Http::new(variables)?,
            pip: OnceLock::new(),
            pip_lacks_index: AtomicBool::new(false),
            old_pip_links: Mutex::default(),
            pip_cas: OnceLock::new(),
            conda_cas: OnceLock::new(),
            uncached: Mutex::default(),
            solved: Mutex::default(),
        })
    }

    pub fn files(&self, step: &Step, task: &dyn Task) -> Result<Vec<Fetched>> {
        match step.source {
            Source::Pip => self.wheels(step, task),
            Source::Conda => self.conda_packages(&step.packages, &step.artifacts, task),
            _ => self.downloads(step, task),
        }
    }

    /// Asks, without fetching anything large, whether [`Self::files`] would find everything.
    pub fn obstacle(&self, step: &Step) -> Result<Option<Obstacle>> {
        let (lacks, closes) = match step.source {
            Source::Pip => self.lacking_wheels(step)?,
            Source::Conda => self.lacking_conda_packages(step)?,
            _ => (self.lacking_downloads(step)?, false),
        };
        Ok((!lacks.is_empty()).then(|| Obstacle { pick: step.pick(), closes: closes.then_some(step.source), lacks }))
    }

    /// The sources to pass over because nothing could serve them.
    pub fn closed_sources(&self) -> Vec<Source> {
        // One that cannot be read counts, so that the search in it says why.
        let has_mirror = self.settings.mirror.is_some() || lookup::is_dir(&self.store.drop_dir()).unwrap_or(true);
        let no_pip = !has_mirror && !self.may_have_pip();
        let no_conda = self.conda_on_path().is_none() && self.settings.micromamba.is_none();
        [(Source::Pip, no_pip), (Source::Conda, no_conda)]
            .into_iter()
            .filter(|(_, closed)| *closed)
            .map(|(source, _)| source)
            .collect()
    }

    /// Each missing client of a source that is `wanted`, with how to get it.
    pub fn missing_clients(&self, wanted: impl Fn(Source) -> bool) -> Vec<(&'static str, &'static str)> {
        let pip = (wanted(Source::Pip) && self.pip().is_none()).then_some(("pip", pip::HOW_TO_GET));
        let conda =
            (wanted(Source::Conda) && self.conda_on_path().is_none()).then_some(("micromamba", conda::HOW_TO_GET));
        pip.into_iter().chain(conda).collect()
    }

    fn on_path(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, self.variables.get("PATH"), "/").ok()
    }

    /// A client runs with the user's own variables, which hold the site's index, proxy and credentials.
    fn client(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables);
        command
    }

    /// Runs a client to its end.
    fn run_client(&self, name: &str, command: &mut Command, cause: fn(&Output) -> String) -> Result<Output> {
        let output = process::run(command, Duration::MAX)?;
        if output.end.success() { Ok(output) } else { Err(self.client_failure(name, command, &output, cause)) }
    }

    /// Keeps all that the client printed in a log.
    fn client_failure(&self, name: &str, command: &Command, output: &Output, cause: fn(&Output) -> String) -> Error {
        let logged = || -> Result<Error> {
            let (_, log) = self.store.log(name)?;
            let printed = hide_secrets_in_output(&format!("{}{}", output.stdout, output.stderr));
            fs_err::write(&log, format!("$ {}\n{printed}", process::spell(command)))?;
            Ok(Error::new(ErrorCode::FetchFailed, format!("{name} {}: {}", output.end, cause(output)))
                .hint(format!("its log is {}", log.display())))
        };
        logged().unwrap_or_else(|error| error)
    }
}

fn last_line(text: &str) -> String {
    hide_secrets_in_output(text.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("it gave no reason"))
}
