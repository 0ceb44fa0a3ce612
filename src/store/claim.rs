//! Tells `gc`, on any node, what a running command is using although no environment refers to it yet.
//!
//! A claim is a link in `tmp/` to the thing in use, named after its process. A command first claims a thing, and then
//! confirms that it is still published. `gc` first withdraws a thing, and then reads the claims. So at least one of
//! the two sees the other, with no lock.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use sha2::{Digest, Sha256};
use tempfile::TempPath;

use super::disk::{entries, file_name, link_target};
use super::{Store, age};
use crate::stack::Result;

const STEM: &str = "gpuenv-claim-";

/// How long the claim of a process on another node counts, since nobody here can tell whether it still runs.
const REMOTE_CLAIM_LIFETIME: Duration = Duration::from_secs(2 * 24 * 3600);

/// Identifies this boot and PID namespace. Only processes with the same value can be looked up by their PID.
static PID_NAMESPACE: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(hex::encode(&Sha256::digest(format!("{boot}{}", namespace.display()))[..8]))
});

/// The claims of one open store, by what they claim. They end when its last copy is dropped.
pub(super) type OwnClaims = Arc<Mutex<BTreeMap<PathBuf, TempPath>>>;

pub(super) struct Claim {
    pub link: PathBuf,
    pub target: PathBuf,
    /// False once its process has ended.
    pub is_live: bool,
}

impl Store {
    /// Stops `gc` from removing this path, anything below it, and anything that it depends on.
    pub(super) fn claim(&self, path: &Path) -> io::Result<()> {
        let mut own = self.claims.lock().unwrap_or_else(PoisonError::into_inner);
        if own.contains_key(path) {
            return Ok(());
        }
        let target = Path::new("..").join(path.strip_prefix(&self.dir).unwrap_or(path));
        let stem = format!("{STEM}{}-{}-", PID_NAMESPACE.as_deref().unwrap_or("unknown"), std::process::id());
        let make = |link: &Path| fs_err::os::unix::fs::symlink(&target, link);
        match self.make_area("tmp").and_then(|area| tempfile::Builder::new().prefix(&stem).make_in(area, make)) {
            Ok(link) => drop(own.insert(path.to_owned(), link.into_temp_path())),
            // An install that has nothing to change also works where nothing can be written.
            Err(error) if is_full(&error) => {}
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The claims of every process.
    pub(super) fn all_claims(&self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for link in entries(&self.dir.join("tmp"))? {
            let name = file_name(&link);
            let Some(owner) = name.strip_prefix(STEM) else { continue };
            let Some(target) = link_target(&link)? else { continue };
            let mut parts = owner.split('-');
            let is_local = parts.next() == PID_NAMESPACE.as_deref();
            let is_live = match parts.next().and_then(|pid| Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?)) {
                Some(pid) if is_local => test_kill_process(pid) != Err(Errno::SRCH),
                _ => age(&link)?.is_some_and(|age| age < REMOTE_CLAIM_LIFETIME),
            };
            claims.push(Claim { target: self.dir.join(target.strip_prefix("..").unwrap_or(&target)), link, is_live });
        }
        Ok(claims)
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
