//! The flags that say which host to read.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Context;
use crate::host::{self, Facts, Root, Scope};
use crate::stack::document::Document;
use crate::stack::{Error, ErrorCode, Result, Timestamp, lookup};

#[derive(Default, clap::Args)]
pub struct HostArgs {
    /// Read the system in this directory (an image or a chroot) instead of this one
    #[arg(long, value_name = "DIR", conflicts_with = "snapshot")]
    pub root: Option<PathBuf>,
    /// Read a file from `gpuenv snapshot` instead of this system
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,
}

impl HostArgs {
    pub fn is_live(&self) -> bool {
        self.root.is_none() && self.snapshot.is_none()
    }

    pub fn facts(&self, context: &Context) -> Result<Facts> {
        match &self.snapshot {
            Some(file) => read_snapshot(file),
            None => {
                let (root, scope) = target(self.root.as_deref(), None, context)?;
                Ok(host::inspect(&root, &scope))
            }
        }
    }
}

/// The flags of the commands that look at everything.
#[derive(clap::Args)]
pub struct ExamineArgs {
    /// Judge this running process: its environment, limits, root and mapped libraries
    #[arg(long, value_name = "N")]
    pub pid: Option<u32>,
    /// How long a mount or the driver may take to answer before that counts as a hang
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = super::duration::timeout)]
    timeout: Duration,
}

impl ExamineArgs {
    pub fn facts(&self, dir: Option<&Path>, context: &Context) -> Result<Facts> {
        let (root, scope) = target(dir, self.pid, context)?;
        Ok(host::examine(&root, &scope, self.timeout))
    }
}

pub fn read_snapshot(file: &Path) -> Result<Facts> {
    let facts: Facts = Document::read(file)?.json().map_err(|error: Error| match error.code {
        ErrorCode::BadFile => error.hint("--snapshot takes a whole file from `gpuenv snapshot`, not a report"),
        _ => error,
    })?;
    Ok(Facts { time: facts.time.or(Timestamp::of_file(&fs_err::metadata(file)?)), ..facts })
}

pub fn target(dir: Option<&Path>, pid: Option<u32>, context: &Context) -> Result<(Root, Scope)> {
    let (root, scope) = match (dir, pid) {
        (Some(dir), _) => (system_in(dir)?, Scope::default()),
        (None, Some(pid)) => (Root::of_process(pid).map_err(|cause| unseen(pid, cause.kind()))?, context.scope()),
        (None, None) => (Root::live(), context.scope()),
    };
    let probe = root.unrecorded();
    match pid {
        Some(pid) if probe.open(format!("/proc/{pid}/environ")).is_none() => {
            let is_absent = probe.problems().is_empty();
            Err(unseen(pid, if is_absent { io::ErrorKind::NotFound } else { io::ErrorKind::PermissionDenied }))
        }
        _ => Ok((root, Scope { pid, ..scope })),
    }
}

fn system_in(dir: &Path) -> Result<Root> {
    let root = Root::at(dir);
    let unreadable = |cause: String| Error::new(ErrorCode::BadRoot, cause).hint("check the path's permissions");
    let (is_dir, probe) = (lookup::is_dir(dir).map_err(|cause| unreadable(cause.to_string()))?, root.unrecorded());
    if is_dir && host::is_system(&probe) {
        return Ok(root);
    }
    if let Some(problem) = probe.problems().first().filter(|_| is_dir) {
        return Err(unreadable(format!("{} cannot be read as a system: in it, {problem}", dir.display())));
    }
    let fault = match is_dir {
        true => "holds no system: it has no etc/os-release, usr, proc or sys",
        false => "is not a directory",
    };
    Err(Error::new(ErrorCode::BadRoot, format!("{} {fault}", dir.display()))
        .hint("--root takes the top directory of an image or a chroot"))
}

fn unseen(pid: u32, cause: io::ErrorKind) -> Error {
    match cause {
        io::ErrorKind::PermissionDenied => {
            Error::new(ErrorCode::BadPid, format!("process {pid} is closed to this user: /proc/{pid} cannot be read"))
                .hint("run gpuenv as the user who owns it, or as root")
        }
        _ => Error::new(ErrorCode::BadPid, format!("there is no running process {pid}"))
            .hint("`ps -e` lists those that this user may see; from outside a container, use the host's number"),
    }
}
