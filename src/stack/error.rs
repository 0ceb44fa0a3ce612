//! The one error type: a stable code for scripts, the cause, and the next step. Secrets in URLs are hidden.

use std::io;

use schemars::JsonSchema;
use serde::Serialize;

use super::hide_secrets;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error, Serialize, JsonSchema)]
#[error("{message}")]
pub struct Error {
    /// Stays the same in later releases.
    pub code: ErrorCode,
    pub message: String,
    /// The next step.
    pub hint: Option<String>,
}

// Scripts match on these names, so they are never renamed or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    BadArchive,
    BadBaseline,
    BadFile,
    BadPid,
    BadProgram,
    BadRecipe,
    BadRoot,
    BuildFailed,
    Busy,
    Checksum,
    CommandFailed,
    Declined,
    DiskFull,
    FetchFailed,
    FileTooLarge,
    Hang,
    Hung,
    Incomplete,
    Io,
    Json,
    LockMismatch,
    LowLimit,
    MissingClient,
    MissingTools,
    NeedsRoot,
    NeedsYes,
    NewerFormat,
    NoChecksum,
    NoHome,
    NoKernel,
    NoLock,
    NoPerftest,
    NoPrevious,
    NoRecipe,
    NoReports,
    NoToolkit,
    NotALink,
    NotAnArchive,
    NotInstalled,
    NotOffered,
    NotUtf8,
    OtherArch,
    OutdatedEnvironment,
    PerftestAddress,
    PerftestNoCuda,
    Plan,
    Redact,
    Ssh,
    StaleEnvironment,
    StorePath,
    TooLarge,
    Unavailable,
    UnknownDevice,
    UnknownEnvironment,
    UnknownGpu,
    UnknownOption,
    UnknownVersion,
    Unreachable,
    UnreadableFile,
    Usage,
}

impl ErrorCode {
    /// 3 if the operation itself broke (network, disk, build), and 2 for bad usage or input.
    pub fn exit_code(self) -> u8 {
        use ErrorCode::*;
        match self {
            BadArchive | BuildFailed | Busy | Checksum | CommandFailed | DiskFull | FetchFailed | Hang | Hung
            | Incomplete | Io | Json | LowLimit | NotAnArchive | NotInstalled | Plan | Redact | Ssh | Unavailable
            | Unreachable => 3,
            _ => 2,
        }
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self, message: hide_secrets(&message.into()), hint: None }
    }
}

impl Error {
    /// Whether a file could not be read or written, as opposed to one that is absent or has bad content.
    pub fn is_unreadable(&self) -> bool {
        matches!(self.code, ErrorCode::Io | ErrorCode::UnreadableFile)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hide_secrets(&hint.into())), ..self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            StorageFull | QuotaExceeded => ErrorCode::DiskFull.error(error.to_string()).hint(
                "`gpuenv remove ENV` and then `gpuenv gc --older-than 0s` free the space of an environment that no job \
                 uses; GPUENV_HOME chooses a directory on a larger disk",
            ),
            PermissionDenied | ReadOnlyFilesystem => ErrorCode::Io
                .error(error.to_string())
                .hint("check the path's permissions; GPUENV_HOME chooses where gpuenv keeps its own files"),
            _ => ErrorCode::Io.error(error.to_string()),
        }
    }
}

/// For errors in writing JSON. Reading goes through a `Document`, which names the file.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        ErrorCode::Json.error(error.to_string())
    }
}
