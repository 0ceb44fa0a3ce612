//! Probe programs, built once and kept where the ranks on other nodes can run them.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{Probe, Session, failure};
use crate::host::software::Install;
use crate::process::{self, spell};
use crate::stack::{Finding, Status, lookup};

/// The starts of the names of variables that change what a compiler does.
const BUILD_VARIABLES: [&str; 10] = [
    "PATH",
    "CPATH",
    "C_INCLUDE",
    "CPLUS_INCLUDE",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "LD_LIBRARY_PATH",
    "NVCC_",
    "CUDAHOSTCXX",
    "OPAL_",
];
const WRAPPER_VARIABLES: [&str; 6] = ["OMPI_C", "OMPI_L", "MPICH_C", "CFLAGS", "CXXFLAGS", "LDFLAGS"];

const OUTPUT: &str = "probe";

pub struct Program {
    pub path: PathBuf,
    /// Holds the program where there is no cache to keep it in.
    _scratch: Option<TempDir>,
}

pub struct Build<'a> {
    pub name: &'a str,
    /// File names and their text.
    pub sources: &'a [(&'a str, &'a str)],
    pub compiler: PathBuf,
    pub needs_cxx: bool,
    pub arguments: Vec<String>,
    /// A change to any file of these builds it again.
    pub against: Vec<&'a Install>,
}

impl Build<'_> {
    /// The program from the cache, or newly built. Where there is none, `probe`'s finding says why.
    pub fn program(&self, session: &Session, probe: Probe) -> Result<Program, Box<Finding>> {
        let build = |dir: &Path| {
            self.sources.iter().try_for_each(|(name, text)| fs_err::write(dir.join(name), text))?;
            let mut command = session.command(&self.compiler);
            command.args(&self.arguments).args(["-o", OUTPUT]).current_dir(dir);
            let output = process::run(&mut command, session.options.timeout)?;
            if output.end.success() && lookup::is_file(&dir.join(OUTPUT))? {
                return Ok(());
            }
            let compiler = self.compiler.file_name().unwrap_or_default().display();
            if !session.facts.software.compilers.iter().any(|found| !self.needs_cxx || found.cxx.is_some()) {
                let language = if self.needs_cxx { "C++" } else { "C" };
                let summary = format!("{probe} was not tested: there is no {language} compiler for {compiler} to call");
                return Err(Stop::Failed(probe.finding(Status::Skip, "", summary).into()));
            }
            let finding =
                failure::of(session, probe, &format!("the {probe} probe does not build: {compiler}"), &output);
            Err(Stop::Failed(finding.evidence(format!("command: {}", spell(&command))).into()))
        };
        kept(session, &format!("{}-{}", self.name, self.key(session)), build).map_err(|stop| match stop {
            Stop::Failed(finding) => finding,
            Stop::Io(error) => failure::to_start(probe, &error).into(),
        })
    }

    fn key(&self, session: &Session) -> String {
        let steering =
            |name: &str| BUILD_VARIABLES.iter().chain(&WRAPPER_VARIABLES).any(|start| name.starts_with(start));
        let variables: Vec<_> = session.variables.iter().filter(|(name, _)| steering(name)).collect();
        let compilers = &session.facts.software.compilers;
        let mut hash = Sha256::new();
        hash.update(format!("{:?}", (self.sources, &self.arguments, variables, compilers, std::env::consts::ARCH)));
        hash.update(format!("{:?}", session.facts.software.glibc));
        stamp(&mut hash, &self.compiler, 0);
        for install in &self.against {
            // Below the top of a shared directory such as /usr/lib lies the whole system.
            let depth = if install.shared { 1 } else { usize::MAX };
            let parts = [&install.bin, &install.include, &install.lib];
            parts.into_iter().flatten().for_each(|dir| stamp(&mut hash, dir, depth));
            stamp(&mut hash, &install.prefix.join("nvvm"), 2);
        }
        hex::encode(&hash.finalize()[..8])
    }
}

/// Adds the name, size and time of each file down to `depth`.
fn stamp(hash: &mut Sha256, path: &Path, depth: usize) {
    for entry in WalkDir::new(path).follow_links(true).max_depth(depth).sort_by_file_name().into_iter().flatten() {
        let file = entry.metadata().ok().filter(|metadata| metadata.is_file());
        hash.update(format!("{:?}", (entry.path(), file.map(|file| (file.len(), file.modified().ok())))));
    }
}

/// A copy of gpuenv itself, which may be installed on this node alone.
pub fn own_program(session: &Session) -> io::Result<Program> {
    let (own, mut hash) = (std::env::current_exe()?, Sha256::new());
    stamp(&mut hash, &own, 0);
    let name = format!("gpuenv-{}", hex::encode(&hash.finalize()[..8]));
    kept(session, &name, |dir| fs_err::copy(&own, dir.join(OUTPUT)).map(drop))
}

/// A new directory beside the programs, or in the temporary directory where the cache cannot be written.
pub fn scratch(session: &Session) -> io::Result<TempDir> {
    let beside = dir(session).and_then(|dir| fs_err::create_dir_all(&dir).and(TempDir::new_in(dir)).ok());
    beside.map_or_else(TempDir::new, Ok)
}

fn dir(session: &Session) -> Option<PathBuf> {
    Some(session.cache.as_ref()?.join("probes"))
}

/// A link publishes it whole and replaces nothing, so nodes that share the cache may make and run it at the same time.
fn kept<E: From<io::Error>>(
    session: &Session,
    name: &str,
    make: impl FnOnce(&Path) -> Result<(), E>,
) -> Result<Program, E> {
    let place = dir(session).map(|dir| dir.join(name));
    // A cache that cannot be read only costs a new build.
    let is_kept = |path: &PathBuf| lookup::is_file(path).unwrap_or(false);
    if let Some(path) = place.clone().filter(is_kept) {
        return Ok(Program { path, _scratch: None });
    }
    let scratch = scratch(session)?;
    make(scratch.path())?;
    let made = scratch.path().join(OUTPUT);
    Ok(match place.filter(|place| fs_err::hard_link(&made, place).is_ok() || is_kept(place)) {
        Some(path) => Program { path, _scratch: None },
        None => Program { path: made, _scratch: Some(scratch) },
    })
}

enum Stop {
    Io(io::Error),
    Failed(Box<Finding>),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
