//! Loads the facts of the host that a command is about: this machine, an image in a directory, or a snapshot file.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::context::Context;
use crate::host::binaries::select_target;
use crate::host::{self, Facts, Root, Scope};
use crate::process::{Background, quote};
use crate::stack::document::Document;
use crate::stack::{Error, ErrorCode, Result, Timestamp, lookup};

/// Where a host's facts come from.
#[derive(Clone, Debug, Default)]
pub enum HostSource {
    #[default]
    Live,
    /// `--root`: an image or a chroot.
    Root(PathBuf),
    /// `--snapshot`: a file from `gpuenv snapshot`.
    Snapshot(PathBuf),
}

pub struct ExamineOptions {
    /// The program, library, Python environment or package to judge, as it was typed.
    pub target: Option<String>,
    /// Inspect the host as this running process sees it.
    pub pid: Option<u32>,
    /// How long a mount or the driver may take to answer.
    pub timeout: Duration,
}

impl HostSource {
    /// The image in `root`, or this machine if there is none.
    pub fn at(root: Option<PathBuf>) -> Self {
        root.map_or(Self::Live, Self::Root)
    }

    pub fn is_live(&self) -> bool {
        matches!(self, Self::Live)
    }

    /// The directory that `--root` gave.
    pub fn root(&self) -> Option<&Path> {
        if let Self::Root(dir) = self { Some(dir) } else { None }
    }

    /// The host as this process sees it, including any active environment.
    pub fn facts(&self, context: &Context) -> Result<Facts> {
        self.load(None, context, |root, scope| Ok(host::inspect(&root, &scope)))
    }

    /// The host with no environment of gpuenv's active, so that the result does not depend on the user's shell.
    pub fn plain_facts(&self, context: &Context) -> Result<Facts> {
        if self.is_live() { Ok(context.plain_facts()) } else { self.facts(context) }
    }

    /// The full inspection of `doctor` and `snapshot`.
    pub(super) fn examine(&self, options: ExamineOptions, context: &Context) -> Result<Facts> {
        let ExamineOptions { target, pid, timeout } = options;
        let facts = self.load(pid, context, |root, mut scope| {
            if let Some(typed) = target.clone() {
                let own = root.clone();
                scope = in_time(timeout, move || select_target(&typed, &own, scope))?;
            }
            Ok(host::inspect_fully(&root, &scope, timeout))
        })?;
        match (self, target) {
            (Self::Snapshot(_), Some(typed)) => with_target(facts, &typed),
            _ => Ok(facts),
        }
    }

    fn load(
        &self,
        pid: Option<u32>,
        context: &Context,
        read: impl FnOnce(Root, Scope) -> Result<Facts>,
    ) -> Result<Facts> {
        tracing::debug!(source = ?self, pid, "loading the host's facts");
        match self {
            Self::Snapshot(file) => read_snapshot(file),
            _ => open_root(self.root(), pid, context).and_then(|(root, scope)| read(root, scope)),
        }
    }
}

/// Runs a search that a dead network mount would block for ever.
pub(super) fn in_time<T: Send + 'static>(
    deadline: Duration,
    search: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let hung = ErrorCode::Hung.error("a directory on the search path does not answer");
    Background::start(search).wait(deadline).ok_or(hung.hint("`gpuenv doctor` names the directory"))?
}

/// A snapshot can judge the target that it was taken for, its Python environment, and each package there.
fn with_target(mut facts: Facts, typed: &str) -> Result<Facts> {
    if facts.binaries.as_mut().is_some_and(|binaries| binaries.select(typed)) {
        return Ok(facts);
    }
    let hint = format!("take it again on that host: gpuenv snapshot --for {}", quote(typed));
    Err(ErrorCode::BadProgram.error(format!("the snapshot holds nothing about `{typed}`")).hint(hint))
}

fn read_snapshot(file: &Path) -> Result<Facts> {
    let facts: Facts = Document::read(file)?.json().map_err(|error: Error| match error.code {
        ErrorCode::BadFile => error.hint("--snapshot takes a whole file from `gpuenv snapshot`, not a report"),
        _ => error,
    })?;
    Ok(Facts { time: facts.time.or(Timestamp::of_file(&fs_err::metadata(file)?)), ..facts })
}

/// Opens the image in `dir`, else the root of the process `pid`, else this machine's root.
pub(super) fn open_root(dir: Option<&Path>, pid: Option<u32>, context: &Context) -> Result<(Root, Scope)> {
    let (root, scope) = match (dir, pid) {
        (Some(dir), _) => (open_image(dir)?, Scope::default()),
        (None, Some(pid)) => (Root::of_process(pid).map_err(|cause| bad_pid(pid, cause.kind()))?, context.scope()),
        (None, None) => (Root::live(), context.scope()),
    };
    let probe = root.unrecorded();
    match pid {
        Some(pid) if probe.open(format!("/proc/{pid}/environ")).is_none() => {
            let is_absent = probe.problems().is_empty();
            Err(bad_pid(pid, if is_absent { io::ErrorKind::NotFound } else { io::ErrorKind::PermissionDenied }))
        }
        _ => Ok((root, Scope { pid, ..scope })),
    }
}

fn open_image(dir: &Path) -> Result<Root> {
    let root = Root::at(dir);
    let unreadable = |cause: String| ErrorCode::BadRoot.error(cause).hint("check the path's permissions");
    let (is_dir, probe) = (lookup::is_dir(dir).map_err(|cause| unreadable(cause.to_string()))?, root.unrecorded());
    if is_dir && host::is_system(&probe) {
        return Ok(root);
    }
    if let Some(problem) = probe.problems().first().filter(|_| is_dir) {
        return Err(unreadable(format!("{} cannot be read as a system: in it, {problem}", dir.display())));
    }
    let fault =
        if is_dir { "holds no system: it has no etc/os-release, usr, proc or sys" } else { "is not a directory" };
    let hint = "--root takes the top directory of an image or a chroot";
    Err(ErrorCode::BadRoot.error(format!("{} {fault}", dir.display())).hint(hint))
}

fn bad_pid(pid: u32, cause: io::ErrorKind) -> Error {
    if cause == io::ErrorKind::PermissionDenied {
        let message = format!("this user may not inspect process {pid}: /proc/{pid} cannot be read");
        return ErrorCode::BadPid.error(message).hint("run gpuenv as the user who owns it, or as root");
    }
    let hint = "`ps -e` lists the processes; from outside a container, use the PID that the host sees";
    ErrorCode::BadPid.error(format!("there is no running process {pid}")).hint(hint)
}
