//! The results of a library search: the files that it finds, the rule that found each, and whether each would load.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Dynamic;

pub(super) const CACHE: &str = "/etc/ld.so.cache";

/// The rule by which a file is found, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SearchRule {
    /// A running process already has the file mapped.
    Mapped,
    Preload,
    PreloadFile,
    /// The file is named by its path, so there is no search.
    Path,
    Rpath,
    LibraryPath,
    Runpath,
    Cache,
    Default,
}

impl SearchRule {
    pub fn is_preload(self) -> bool {
        matches!(self, Self::Preload | Self::PreloadFile)
    }

    /// The variable, ELF tag or file that the rule uses.
    pub fn source(self) -> &'static str {
        match self {
            Self::Mapped => "the process's memory map",
            Self::Preload => "LD_PRELOAD",
            Self::PreloadFile => "/etc/ld.so.preload",
            Self::Path => "its full path",
            Self::Rpath => "DT_RPATH",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::Runpath => "DT_RUNPATH",
            Self::Cache => CACHE,
            Self::Default => "a default directory",
        }
    }
}

/// Whether the loader can load a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LoadStatus {
    Loads,
    /// The file is truncated or is not a library. The search ends here, and the program does not start.
    Damaged,
    /// The file is for another architecture or word size, and is skipped.
    Foreign,
    /// This user may not read the file, and it is skipped.
    Unreadable,
}

/// A file that the search finds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The path as the loader builds it, without resolving links.
    pub path: PathBuf,
    pub rule: SearchRule,
    /// The file whose `DT_RPATH` or `DT_RUNPATH` led here.
    pub through: Option<PathBuf>,
    pub fit: LoadStatus,
}

impl Candidate {
    pub fn ends_the_search(&self) -> bool {
        matches!(self.fit, LoadStatus::Loads | LoadStatus::Damaged)
    }
}

/// A loaded file.
#[derive(Clone, Debug)]
pub struct Object {
    pub path: PathBuf,
    pub dynamic: Dynamic,
}

/// The file that requests a library, then the file that loaded that file, and so on up to the program.
pub type Chain = Vec<Object>;
