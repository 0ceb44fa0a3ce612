//! Walks a file's dependencies as the loader would, to find out whether they all load. Symbols are not checked.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Candidate, Chain, ElfError, LoadStatus, Loader, Object};

/// The most files that are followed, so that an endless dependency tree cannot hang the walk.
const OBJECT_LIMIT: usize = 2048;

/// The loader always finds glibc's own libraries, even on a system without the default directories.
const GLIBC: [&str; 9] = [
    "ld-linux",
    "ld64.so",
    "libc.so",
    "libm.so",
    "libdl.so",
    "libpthread.so",
    "librt.so",
    "libutil.so",
    "libresolv.so",
];

/// Why a library or a program would not load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(tag = "reason", rename_all = "kebab-case")]
pub enum LoadError {
    /// The loader finds no file of this name.
    #[error("{}", not_found(name, needed_by.as_deref()))]
    NotFound { name: String, needed_by: Option<PathBuf> },
    /// The install in this prefix has lost its library, and an older release loads instead.
    #[error("{path} has no {name}, and an older one loads instead")]
    Lost { name: String, path: PathBuf },
    /// The file exists, but no search path includes it.
    #[error("{path} is not on the library path")]
    NotSearched { path: PathBuf },
    /// The file is empty, truncated or not a shared library.
    #[error("{path} is empty, cut short or no library")]
    Damaged { path: PathBuf },
    /// The file is for another architecture or word size.
    #[error("{path} is for another kind of machine")]
    Foreign { path: PathBuf },
    #[error("{path} cannot be read")]
    Unreadable { path: PathBuf },
    /// The file is a toolkit's link-time stub for the driver's library.
    #[error("{path} is a stub, which cannot run anything")]
    Stub { path: PathBuf },
}

fn not_found(name: &str, needed_by: Option<&Path>) -> String {
    match needed_by {
        Some(file) => format!("{} needs {name}, which the loader does not find", file.display()),
        None => format!("the loader finds no {name}"),
    }
}

impl Loader {
    /// Checks a library that the first file of `parents` requests. Its dependencies may also be in `dirs`, which stand
    /// in for the search path of an unknown program.
    pub fn check(&self, library: &Path, parents: &[Object], dirs: &[PathBuf]) -> Result<(), LoadError> {
        self.check_needs(self.chain_of(library, parents)?, dirs)
    }

    /// A script always passes, because the programs that it runs are not known.
    pub fn check_program(&self, program: &Path) -> Result<(), LoadError> {
        if self.root.bytes(program, 2).is_some_and(|start| start == b"#!") {
            return Ok(());
        }
        self.check_needs(vec![self.program(program).map_err(|error| self.load_error(program, error))?], &[])
    }

    /// Finds the first file that requests a name for which `is_wanted` is true while `start` loads, and that name.
    pub fn first_to_need(&self, start: Chain, is_wanted: impl Fn(&str) -> bool) -> Option<(Chain, String)> {
        let with = |found: &Candidate, parents: &Chain| {
            let object = self.object(&found.path).ok().filter(|_| found.fit == LoadStatus::Loads)?;
            Some([vec![object], parents.clone()].concat())
        };
        let mut chains = vec![start.clone()];
        chains.extend(self.preloaded(&start).iter().filter_map(|(found, _)| with(found, &start)));
        let mut seen = BTreeSet::new();
        for next in 0..OBJECT_LIMIT {
            let chain = chains.get(next)?.clone();
            for name in &chain.first()?.dynamic.needed {
                if is_wanted(name) {
                    return Some((chain.clone(), name.clone()));
                }
                if seen.insert(name.clone()) {
                    chains.extend(self.find_for(name, &chain).and_then(|found| with(&found, &chain)));
                }
            }
        }
        None
    }

    /// Like the loader, this works breadth first and looks up each name only once.
    fn check_needs(&self, start: Chain, dirs: &[PathBuf]) -> Result<(), LoadError> {
        let mut seen: BTreeSet<String> = start.iter().filter_map(|object| object.dynamic.soname.clone()).collect();
        let mut pending = VecDeque::from([start]);
        while let Some(chain) = pending.pop_front().filter(|_| seen.len() < OBJECT_LIMIT) {
            let Some(requester) = chain.first() else { continue };
            for name in &requester.dynamic.needed {
                if GLIBC.iter().any(|own| name.starts_with(own)) || !seen.insert(name.clone()) {
                    continue;
                }
                let elsewhere = || dirs.iter().map(|dir| dir.join(name)).find(|path| self.root.exists(path));
                let skipped = || self.candidates(name, &chain).next().map(|found| found.path);
                let path = self.find_for(name, &chain).map(|found| found.path).or_else(elsewhere).or_else(skipped);
                let not_found = || LoadError::NotFound { name: name.clone(), needed_by: Some(requester.path.clone()) };
                pending.push_back(self.chain_of(&path.ok_or_else(not_found)?, &chain)?);
            }
        }
        Ok(())
    }

    fn chain_of(&self, library: &Path, parents: &[Object]) -> Result<Chain, LoadError> {
        let object = self.object(library).map_err(|error| self.load_error(library, error))?;
        if self.fit(library) != LoadStatus::Loads {
            return Err(self.load_error(library, ElfError::Damaged));
        }
        Ok([&[object], parents].concat())
    }

    fn load_error(&self, file: &Path, error: ElfError) -> LoadError {
        let path = self.root.resolve(file).unwrap_or_else(|| file.to_owned());
        match error {
            ElfError::Damaged => LoadError::Damaged { path },
            ElfError::Foreign => LoadError::Foreign { path },
            ElfError::Unreadable => LoadError::Unreadable { path },
        }
    }
}
