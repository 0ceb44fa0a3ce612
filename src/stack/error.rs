//! The one error type: a stable code for scripts, the cause, and the next step. Secrets in URLs are hidden.

use std::io;

use schemars::JsonSchema;
use serde::Serialize;

use super::{ErrorCode, hide_secrets};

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

impl ErrorCode {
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
