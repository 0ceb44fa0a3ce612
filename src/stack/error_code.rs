//! The `code` of an error. Scripts match on these names, so they are never renamed or removed.

use schemars::JsonSchema;
use serde::Serialize;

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
            | Incomplete | Io | Json | NotAnArchive | NotInstalled | Plan | Redact | Ssh | Unavailable
            | Unreachable => 3,
            BadBaseline | BadFile | BadPid | BadProgram | BadRecipe | BadRoot | Declined | FileTooLarge
            | LockMismatch | MissingClient | MissingTools | NeedsRoot | NeedsYes | NewerFormat | NoChecksum
            | NoHome | NoKernel | NoLock | NoPerftest | NoPrevious | NoRecipe | NoReports | NoToolkit | NotALink
            | NotOffered | NotUtf8 | OtherArch | OutdatedEnvironment | PerftestAddress | PerftestNoCuda
            | StaleEnvironment | StorePath | TooLarge | UnknownDevice | UnknownEnvironment | UnknownGpu
            | UnknownOption | UnknownVersion | UnreadableFile | Usage => 2,
        }
    }
}
