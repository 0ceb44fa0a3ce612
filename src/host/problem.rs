//! Paths that could not be read, and which facts are incomplete because of them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stack::{Error, ErrorCode, Finding, FindingId, Status};

/// A path that is there and could not be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub path: PathBuf,
    pub trouble: Trouble,
    /// What was being looked for there, and so may be present without being among the facts.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hides: BTreeSet<Topic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trouble {
    /// This user may not read it.
    Denied,
    /// A FIFO, socket or device where a file should be.
    NotAFile,
    LinkLoop,
    /// A link that climbs out of the root directory.
    OutOfRoot,
    TooLarge,
    /// Its content is cut short or is not of its kind.
    Damaged,
    /// The file system gave an error, as a stale NFS handle does.
    Failed,
    /// The read did not return, so a part of the inspection is missing.
    Hung,
}

/// A group of facts that are read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// The distribution and the kind of machine.
    System,
    /// The inspected process's user and limits.
    Process,
    /// Its variables, and the libraries that it has loaded.
    Variables,
    /// The PCI functions.
    Bus,
    /// The loaded driver, its GPUs and their device nodes.
    Driver,
    /// The kernel modules on the disk.
    Kernels,
    /// Which kernels can be booted.
    Boot,
    Packages,
    /// Fabric Manager.
    Fabric,
    /// How the driver was installed, and what `install --system` has left.
    Setup,
    /// The keys that Secure Boot accepts.
    SigningKeys,
    /// The files that the loader searches.
    Libraries,
    /// The programs, headers and libraries in the prefixes that are in use.
    Software,
    /// The trees, such as `/opt`, that are searched for further copies.
    OtherCopies,
    /// The RDMA devices and their ports.
    Adapters,
    /// The list of libibverbs's providers.
    Providers,
    Interfaces,
    /// NCCL's configuration files.
    NcclSettings,
}

impl Problem {
    pub fn hides_any(&self, topics: &[Topic]) -> bool {
        topics.iter().any(|topic| self.hides.contains(topic))
    }

    /// Whether it can hide a file whose name starts like one of these. A directory can hide anything, and a library or
    /// a header only itself.
    pub fn can_hide(&self, names: &[&str]) -> bool {
        let own = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_library = own.starts_with("lib") && (own.contains(".so") || own.ends_with(".a"));
        let stem = |name: &str| name.rsplit('/').next().and_then(|name| name.split('.').next()).map(str::to_owned);
        !(is_library || own.ends_with(".h")) || names.iter().any(|name| stem(name) == stem(&own))
    }

    /// Whether it is this path, or lies above or below it.
    pub fn touches(&self, path: &Path) -> bool {
        !self.hides.is_empty() && (path.starts_with(&self.path) || self.path.starts_with(path))
    }

    pub fn finding(&self) -> Finding {
        let status = if self.trouble == Trouble::Denied { Status::Skip } else { Status::Warn };
        let summary = format!("{self}, so it was not checked");
        Finding::new(status, FindingId::OsUnreadable, self.path.to_string_lossy(), summary).fix(self.advice())
    }

    /// For a command that cannot go on without it. `consequence` follows the word "so".
    pub fn error(&self, consequence: &str) -> Error {
        Error::new(ErrorCode::UnreadableFile, format!("{self}, so {consequence}")).hint(self.advice())
    }

    pub fn advice(&self) -> String {
        let path = crate::process::quote(&self.path.to_string_lossy());
        match self.trouble {
            Trouble::Denied => {
                format!("check its permissions with `ls -ld {path}`, or run gpuenv as a user who may read it")
            }
            _ => format!("look at it with `ls -l {path}`, then reinstall or remove it"),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fault = match self.trouble {
            Trouble::Denied => "is closed to this user",
            Trouble::NotAFile => "is a pipe, socket or device where a file should be",
            Trouble::LinkLoop => "is a link that leads in a circle",
            Trouble::OutOfRoot => "is a link that leads out of the root",
            Trouble::TooLarge => "is far too large for a file of its kind",
            Trouble::Damaged => "is cut short or damaged",
            Trouble::Failed => "gives an I/O error",
            Trouble::Hung => "does not answer",
        };
        write!(f, "{} {fault}", self.path.display())
    }
}
