//! `gpuenv fleet`: merges the reports of many nodes, and compares them with each other and with a lock.

use std::path::PathBuf;

use super::plan_options::{locate_lock, read_lock};
use crate::fleet::{Fleet, FleetOptions, merge};
use crate::stack::Result;

/// The nodes are held to the versions of `lock_file` if it is given, or else under `locked` to the nearest lock's.
pub fn fleet(mut request: FleetOptions, locked: bool, lock_file: Option<PathBuf>) -> Result<Fleet> {
    if locked || lock_file.is_some() {
        let versions = read_lock(&locate_lock(lock_file)?)?.versions();
        request.rules.locked =
            versions.into_iter().map(|(component, version)| (component.to_string(), version)).collect();
    }
    merge(&request)
}
