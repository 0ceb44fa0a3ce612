//! Why a library or a program would not load. These types are part of the snapshot format.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SearchRule;
use crate::stack::Version;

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
    /// A package lists the file, but it does not exist.
    #[error("{path} is missing")]
    Gone { path: PathBuf },
    /// The extension module was built for another release of Python.
    #[error("{path} is for another Python")]
    OtherPython { path: PathBuf },
    /// A library lacks a symbol version, such as `GLIBCXX_3.4.30`.
    #[error("{needed_by} needs version {version}, which {} does not have", provider.path.display())]
    Version { needed_by: PathBuf, version: String, provider: Provider },
    /// Nothing defines these symbols. `example` is the first of them, and `provider` the library that should have them.
    #[error("{needed_by} needs the symbol {example}{}, which {}", and_more(*count), lacking(provider.as_ref()))]
    Symbols { needed_by: PathBuf, example: String, count: usize, provider: Option<Provider> },
}

/// A loaded library, and the rule by which the loader found it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Provider {
    pub path: PathBuf,
    pub rule: SearchRule,
}

impl LoadError {
    /// The file whose request failed.
    pub fn needed_by(&self) -> Option<&Path> {
        match self {
            Self::NotFound { needed_by, .. } => needed_by.as_deref(),
            Self::Version { needed_by, .. } | Self::Symbols { needed_by, .. } => Some(needed_by),
            _ => None,
        }
    }

    /// The name of the library that was not found.
    pub fn missing_name(&self) -> Option<&str> {
        if let Self::NotFound { name, .. } = self { Some(name) } else { None }
    }

    /// The file at fault: one that is unusable, or that lacks what is needed.
    pub fn faulty_file(&self) -> Option<&Path> {
        self.unusable_file().or(self.provider().map(|provider| provider.path.as_path()))
    }

    /// The library that was found, but lacks what is needed.
    pub fn provider(&self) -> Option<&Provider> {
        match self {
            Self::Version { provider, .. } => Some(provider),
            Self::Symbols { provider, .. } => provider.as_ref(),
            _ => None,
        }
    }

    /// Replaces each path by another that leads to the same file.
    pub fn change_paths(&mut self, change: impl Fn(&Path) -> PathBuf) {
        let paths = match self {
            Self::NotFound { needed_by, .. } => [needed_by.as_mut(), None],
            Self::Version { needed_by, provider, .. } => [Some(needed_by), Some(&mut provider.path)],
            Self::Symbols { needed_by, provider, .. } => [Some(needed_by), provider.as_mut().map(|one| &mut one.path)],
            _ => [None, None],
        };
        paths.into_iter().flatten().for_each(|path| *path = change(path));
    }

    /// The file that is itself unusable.
    pub fn unusable_file(&self) -> Option<&Path> {
        use LoadError::*;
        match self {
            Damaged { path } | Foreign { path } | Unreadable { path } | Gone { path } | OtherPython { path } => {
                Some(path)
            }
            _ => None,
        }
    }
}

/// `3.4.30` of `GLIBCXX_3.4.30`.
pub fn number_in_version(name: &str) -> Option<Version> {
    Version::leading(name.rsplit('_').next()?)
}

fn not_found(name: &str, needed_by: Option<&Path>) -> String {
    match needed_by {
        Some(file) => format!("{} needs {name}, which the loader does not find", file.display()),
        None => format!("the loader finds no {name}"),
    }
}

fn and_more(count: usize) -> String {
    if count > 1 { format!(" and {} more", count - 1) } else { String::new() }
}

fn lacking(provider: Option<&Provider>) -> String {
    provider.map_or("no loaded library defines".to_owned(), |one| format!("{} does not define", one.path.display()))
}
