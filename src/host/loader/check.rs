//! Whether a file would load together with every library that it needs. Symbols are not looked at.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::OBJECT_LIMIT;
use super::{Chain, Fit, Loader, Object, Refusal};

/// glibc's own libraries come with the loader, which knows where they are even on a system without default directories.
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "reason", rename_all = "kebab-case")]
pub enum LoadError {
    /// The loader finds no file of this name.
    NotFound {
        name: String,
        needed_by: Option<PathBuf>,
    },
    /// The copy in this prefix has lost its library, and the one that loads instead is of an earlier release.
    Lost {
        name: String,
        path: PathBuf,
    },
    /// The file is there, and no search path leads to it.
    NotSearched {
        path: PathBuf,
    },
    /// It is empty, cut short, or no shared library.
    Damaged {
        path: PathBuf,
    },
    /// It is for another machine or word size.
    Foreign {
        path: PathBuf,
    },
    Unreadable {
        path: PathBuf,
    },
    /// It is a toolkit's link-time stand-in for the driver's library.
    Stub {
        path: PathBuf,
    },
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound { name, needed_by: None } => write!(f, "the loader finds no {name}"),
            Self::NotFound { name, needed_by: Some(file) } => {
                write!(f, "{} needs {name}, which the loader does not find", file.display())
            }
            Self::Lost { name, path } => write!(f, "{} has no {name}, and an older one loads instead", path.display()),
            Self::NotSearched { path } => write!(f, "{} is not on the library path", path.display()),
            Self::Damaged { path } => write!(f, "{} is empty, cut short or no library", path.display()),
            Self::Foreign { path } => write!(f, "{} is for another kind of machine", path.display()),
            Self::Unreadable { path } => write!(f, "{} cannot be read", path.display()),
            Self::Stub { path } => write!(f, "{} is a stub, which cannot run anything", path.display()),
        }
    }
}

impl Loader {
    /// For a library that the first file of `parents` asks for. What it needs may also be in `dirs`, which stand
    /// for the search path of a program that is not known.
    pub fn check(&self, library: &Path, parents: &[Object], dirs: &[PathBuf]) -> Result<(), LoadError> {
        self.check_needs(self.chain_of(library, parents)?, dirs)
    }

    /// A script passes, since what it runs is not known.
    pub fn check_program(&self, program: &Path) -> Result<(), LoadError> {
        if self.root.bytes(program, 2).is_some_and(|start| start == b"#!") {
            return Ok(());
        }
        self.check_needs(vec![self.program(program).map_err(|refusal| self.refused(program, refusal))?], &[])
    }

    /// The loader works breadth first, and looks for each name only once.
    fn check_needs(&self, start: Chain, dirs: &[PathBuf]) -> Result<(), LoadError> {
        let mut seen: BTreeSet<String> = start.iter().filter_map(|object| object.dynamic.soname.clone()).collect();
        let mut pending = VecDeque::from([start]);
        while let Some(chain) = pending.pop_front().filter(|_| seen.len() < OBJECT_LIMIT) {
            let Some(asker) = chain.first() else { continue };
            for name in &asker.dynamic.needed {
                if GLIBC.iter().any(|own| name.starts_with(own)) || !seen.insert(name.clone()) {
                    continue;
                }
                let elsewhere = || dirs.iter().map(|dir| dir.join(name)).find(|path| self.root.exists(path));
                let passed_over = || self.candidates(name, &chain).next().map(|found| found.path);
                let path = self.find_for(name, &chain).map(|found| found.path).or_else(elsewhere).or_else(passed_over);
                let not_found = || LoadError::NotFound { name: name.clone(), needed_by: Some(asker.path.clone()) };
                pending.push_back(self.chain_of(&path.ok_or_else(not_found)?, &chain)?);
            }
        }
        Ok(())
    }

    fn chain_of(&self, library: &Path, parents: &[Object]) -> Result<Chain, LoadError> {
        let object = self.object(library).map_err(|refusal| self.refused(library, refusal))?;
        if self.fit(library) != Fit::Loads {
            return Err(self.refused(library, Refusal::Damaged));
        }
        Ok([&[object], parents].concat())
    }

    fn refused(&self, file: &Path, refusal: Refusal) -> LoadError {
        let path = self.root.resolve(file).unwrap_or_else(|| file.to_owned());
        match refusal {
            Refusal::Damaged => LoadError::Damaged { path },
            Refusal::Foreign => LoadError::Foreign { path },
            Refusal::Unreadable => LoadError::Unreadable { path },
        }
    }
}
