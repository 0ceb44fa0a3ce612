//! Builds probe programs once and caches them in a directory where the ranks on other nodes can run them.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tracing::debug;
use walkdir::WalkDir;

use super::failure::{self, ProbeResult, started};
use super::{Probe, Session};
use crate::host::software::Install;
use crate::process::spell;
use crate::stack::{Status, lookup};

// Name prefixes of the variables that affect a compiler, and so belong in the cache key.
const SEARCH_PATHS: [&str; 7] =
    ["PATH", "CPATH", "C_INCLUDE", "CPLUS_INCLUDE", "LIBRARY_PATH", "LD_RUN_PATH", "LD_LIBRARY_PATH"];
const COMPILER_SETTINGS: [&str; 9] =
    ["NVCC_", "CUDAHOSTCXX", "OPAL_", "OMPI_C", "OMPI_L", "MPICH_C", "CFLAGS", "CXXFLAGS", "LDFLAGS"];

const OUTPUT: &str = "probe";

pub struct Program {
    pub path: PathBuf,
    /// Keeps the program's temporary directory alive when the cache cannot be written.
    _scratch: Option<TempDir>,
}

pub struct ProbeBuild<'a> {
    pub name: &'a str,
    /// File names and their text.
    pub sources: &'a [(&'a str, &'a str)],
    pub compiler: PathBuf,
    pub needs_cxx: bool,
    pub arguments: Vec<String>,
    /// The installs that the program is built against. A change to any of their files causes a rebuild.
    pub against: Vec<&'a Install>,
}

impl ProbeBuild<'_> {
    /// Returns the cached program, or builds it. The error is a finding of `probe` that says why the build failed.
    pub fn program(&self, session: &Session, probe: Probe) -> ProbeResult<Program> {
        cached(session, probe, &format!("{}-{}", self.name, self.key(session)), &|dir| {
            started(probe, self.sources.iter().try_for_each(|(name, text)| fs_err::write(dir.join(name), text)))?;
            let mut command = session.command(&self.compiler);
            command.args(&self.arguments).args(["-o", OUTPUT]).current_dir(dir);
            let output = failure::run(session, probe, &mut command)?;
            if output.end.success() && started(probe, lookup::is_file(&dir.join(OUTPUT)))? {
                return Ok(());
            }
            let compiler = self.compiler.file_name().unwrap_or_default().display();
            if !session.facts.software.compilers.iter().any(|found| !self.needs_cxx || found.cxx.is_some()) {
                let language = if self.needs_cxx { "C++" } else { "C" };
                let summary = format!("{probe} was not tested: there is no {language} compiler for {compiler} to call");
                return Err(probe.finding(Status::Skip, "", summary).into());
            }
            let what = format!("the {probe} probe does not build: {compiler}");
            Err(failure::of(session, probe, &what, &output).evidence(format!("command: {}", spell(&command))).into())
        })
    }

    fn key(&self, session: &Session) -> String {
        let affects_build =
            |name: &str| SEARCH_PATHS.iter().chain(&COMPILER_SETTINGS).any(|start| name.starts_with(start));
        let variables: Vec<_> = session.variables.iter().filter(|(name, _)| affects_build(name)).collect();
        let compilers = &session.facts.software.compilers;
        let mut hash = Sha256::new();
        hash.update(format!("{:?}", (self.sources, &self.arguments, variables, compilers, std::env::consts::ARCH)));
        hash.update(format!("{:?}", session.facts.software.glibc));
        hash_files(&mut hash, &self.compiler, 0);
        for install in &self.against {
            // Do not descend into a shared directory such as /usr/lib, which holds the whole system's files.
            let depth = if install.shared { 1 } else { usize::MAX };
            let parts = [&install.bin, &install.include, &install.lib];
            parts.into_iter().flatten().for_each(|dir| hash_files(&mut hash, dir, depth));
            hash_files(&mut hash, &install.prefix.join("nvvm"), 2);
        }
        hex::encode(&hash.finalize()[..8])
    }
}

/// Hashes the name, size and modification time of each file under `path`, down to `depth`.
fn hash_files(hash: &mut Sha256, path: &Path, depth: usize) {
    for entry in WalkDir::new(path).follow_links(true).max_depth(depth).sort_by_file_name().into_iter().flatten() {
        let file = entry.metadata().ok().filter(|metadata| metadata.is_file());
        hash.update(format!("{:?}", (entry.path(), file.map(|file| (file.len(), file.modified().ok())))));
    }
}

/// Copies gpuenv itself into the cache, because the other nodes may not have it installed.
pub fn self_copy(session: &Session, probe: Probe) -> ProbeResult<Program> {
    let (own, mut hash) = (started(probe, std::env::current_exe())?, Sha256::new());
    hash_files(&mut hash, &own, 0);
    let name = format!("gpuenv-{}", hex::encode(&hash.finalize()[..8]));
    cached(session, probe, &name, &|dir| started(probe, fs_err::copy(&own, dir.join(OUTPUT))).map(drop))
}

/// Creates a scratch directory in the cache, or in the temporary directory if the cache cannot be written.
pub fn scratch(session: &Session) -> io::Result<TempDir> {
    let beside = dir(session).and_then(|dir| fs_err::create_dir_all(&dir).and(TempDir::new_in(dir)).ok());
    beside.map_or_else(TempDir::new, Ok)
}

fn dir(session: &Session) -> Option<PathBuf> {
    Some(session.cache.as_ref()?.join("probes"))
}

/// Creates the file [`OUTPUT`] in the given directory.
type Make<'a> = &'a dyn Fn(&Path) -> ProbeResult<()>;

/// Returns the cached program `name`, or calls `make` to create it. A hard link publishes the result atomically and
/// never replaces a file, so nodes that share the cache can build and run it at the same time.
fn cached(session: &Session, probe: Probe, name: &str, make: Make) -> ProbeResult<Program> {
    let cached_path = dir(session).map(|dir| dir.join(name));
    // A cache that cannot be read only costs a new build.
    let is_cached = |path: &PathBuf| lookup::is_file(path).unwrap_or(false);
    if let Some(path) = cached_path.clone().filter(is_cached) {
        debug!("using the cached probe program {}", path.display());
        return Ok(Program { path, _scratch: None });
    }
    let scratch = started(probe, scratch(session))?;
    make(scratch.path())?;
    let made = scratch.path().join(OUTPUT);
    Ok(match cached_path.filter(|path| fs_err::hard_link(&made, path).is_ok() || is_cached(path)) {
        Some(path) => Program { path, _scratch: None },
        None => Program { path: made, _scratch: Some(scratch) },
    })
}
