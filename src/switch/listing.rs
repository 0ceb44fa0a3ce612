//! Lists what `use` can switch to: the store's environments and the host's CUDA toolkits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::check::{InstalledComponent, StackChecker};
use super::staleness::stale;
use crate::host::software::Install;
use crate::stack::document::Format;
use crate::stack::{Component, Result, Status, Version};
use crate::store::{Depth, EnvName, Generation, Store, size_on_disk};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Listing {
    pub format: Format,
    pub kind: &'static str,
    pub environments: Vec<ListedEnvironment>,
    /// The CUDA toolkits on the host, outside the store.
    pub toolkits: Vec<ListedToolkit>,
    /// The paths that could not be read, and may hold further toolkits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<crate::host::Problem>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ListedEnvironment {
    pub name: EnvName,
    pub current: bool,
    /// Whether it is active in the calling shell.
    pub active: bool,
    /// False if its record is damaged, or if its main files have changed, are missing or can't be read.
    pub whole: bool,
    /// Why it could not be checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    pub stack: BTreeMap<Component, Version>,
    /// A package that several environments share is counted in each of them.
    pub bytes: u64,
    /// Whether the driver can run it; `skip` if that is not known.
    pub driver: Status,
    pub path: PathBuf,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ListedToolkit {
    pub version: Version,
    pub path: PathBuf,
    pub active: bool,
    /// False for a runtime with no compiler.
    pub complete: bool,
    /// Null if its prefix holds other software too, or if the host was read from a snapshot.
    pub bytes: Option<u64>,
    pub driver: Status,
}

/// `path` is the shell's `PATH`, which shows the active environment.
pub fn list_environments(checker: &StackChecker, store: &Store, path: &str) -> Result<Vec<ListedEnvironment>> {
    let is_on_path = |dir: &Path| dir.is_absolute() && std::env::split_paths(path).any(|entry| entry.starts_with(dir));
    let mut listed = Vec::new();
    for name in store.names()? {
        let mut generation = Generation::default();
        let checked = store.intact(&name).and_then(|intact| {
            let Some(intact) = intact else { return Ok(false) };
            generation = intact;
            Ok(stale(&generation, Depth::KeyFiles)?.is_empty())
        });
        let (whole, unreadable) = match checked {
            Err(error) if error.is_unreadable() => (false, Some(error.message)),
            checked => (checked?, None),
        };
        let (contents, current) = (&generation.contents, store.current()?.as_ref() == Some(&name));
        let prefixes = contents.receipts().filter_map(|receipt| generation.prefix_of(receipt).canonicalize().ok());
        let components: Vec<InstalledComponent> = contents.receipts().map(Into::into).collect();
        listed.push(ListedEnvironment {
            current,
            whole,
            unreadable,
            active: is_on_path(&generation.dir) || (current && is_on_path(&store.current_link())),
            stack: contents.versions(),
            bytes: prefixes.map(|prefix| size_on_disk(&prefix)).sum(),
            driver: if whole { checker.driver_verdict(&components) } else { Status::Skip },
            path: generation.dir,
            name,
        });
    }
    Ok(listed)
}

/// `image` is the root directory that the installs' paths are relative to. Without it, no sizes are given.
pub fn list_toolkits(checker: &StackChecker, installs: &[Install], image: Option<&Path>) -> Vec<ListedToolkit> {
    let size = |install: &Install| Some(size_on_disk(&image?.join(install.prefix.strip_prefix("/").ok()?)));
    let listed = |install: &Install| ListedToolkit {
        version: install.version.clone(),
        path: install.prefix.clone(),
        active: install.active,
        complete: install.complete,
        bytes: if install.shared { None } else { size(install) },
        driver: checker.driver_verdict(&[InstalledComponent::from(install)]),
    };
    installs.iter().filter(|install| install.component == Component::CUDA && !install.in_store).map(listed).collect()
}
