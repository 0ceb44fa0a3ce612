//! The options that `plan`, `install` and `lock` share, and how they combine with a project's manifest and lock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::host::HostSource;
use super::project::{Project, nearest_file};
use crate::host::Facts;
use crate::matrix::Matrix;
use crate::plan::{LOCK_FILE, Lock, MANIFEST_FILE, Manifest, Request, Sources, Target};
use crate::stack::lookup::exists;
use crate::stack::{Component, ErrorCode, Requirement, Result, Version};
use crate::store::EnvName;

/// Each field is the flag of the same name.
#[derive(Default)]
pub struct PlanOptions {
    pub versions: BTreeMap<Component, Requirement>,
    pub from: Vec<String>,
    pub with: Vec<String>,
    pub without: Vec<String>,
    pub name: Option<EnvName>,
    pub locked: bool,
    pub fresh: bool,
    pub upgrade: bool,
    pub manifest: Option<PathBuf>,
    pub lock_file: Option<PathBuf>,
    pub host: HostSource,
    pub driver: Option<Requirement>,
    pub ofed: Option<String>,
    pub gpu: Vec<String>,
    pub gcc: Option<Version>,
}

impl PlanOptions {
    /// With `--locked --lock-file`, the lock stands alone, so a manifest is read only if it is named.
    pub(super) fn project(&self) -> Result<Option<Project>> {
        let path = match &self.manifest {
            Some(path) => Some(path.clone()),
            None if self.locked && self.lock_file.is_some() => None,
            None => nearest_file(MANIFEST_FILE)?,
        };
        path.map(Project::read).transpose()
    }

    /// The lock is beside the manifest. With no manifest it is in the working directory or, under `--locked`, above it.
    pub(super) fn lock_path(&self, manifest: Option<&Path>) -> Result<PathBuf> {
        let path = match self.lock_file.clone().or(manifest.map(|path| path.with_file_name(LOCK_FILE))) {
            None if self.locked => nearest_file(LOCK_FILE)?,
            path => path,
        };
        Ok(path.unwrap_or_else(|| LOCK_FILE.into()))
    }

    /// Lays the flags over a request from a file.
    pub(super) fn over(&self, mut request: Request) -> Result<Request> {
        request.versions.extend(self.versions.clone());
        if !self.from.is_empty() {
            request.from = Sources::try_from(self.from.clone())
                .map_err(|cause| ErrorCode::Usage.error(format!("--from: {cause}")))?;
        }
        let with = Request::option_names(&self.with);
        if let Some(both) = with.intersection(&Request::option_names(&self.without)).next() {
            let message = format!("`{both}` is given to both --with and --without");
            return Err(ErrorCode::Usage.error(message).hint("leave one out"));
        }
        request.without.retain(|name| !with.contains(name));
        request.without.extend(Request::option_names(&self.without));
        request.with.extend(with);
        Ok(request)
    }

    /// The machine to plan for. The flags override the manifest, which overrides the facts.
    pub(super) fn target(&self, facts: &Facts, manifest: &Manifest, matrix: &Matrix) -> Result<Target> {
        let in_manifest = |cause| ErrorCode::BadFile.error(format!("{MANIFEST_FILE}: {cause}"));
        let driver = manifest.driver.as_deref().map(|text| Requirement::typed(Component::DRIVER, text));
        let driver = self.driver.clone().or(driver.transpose().map_err(in_manifest)?);
        let gcc = self.gcc.clone().or(manifest.gcc.as_deref().map(parse_gcc).transpose().map_err(in_manifest)?);
        let gpus = if self.gpu.is_empty() { manifest.gpu.as_slice() } else { &self.gpu };
        let mut target = Target::of(facts, matrix);
        if let Some(driver) = &driver {
            target.set_driver(&matrix.newest_taken(Component::DRIVER, driver)?);
        }
        if let Some(ofed) = self.ofed.as_ref().or(manifest.ofed.as_ref()) {
            let (component, wanted) = matrix.typed_ofed(ofed)?;
            target.machine.set(component, matrix.newest_taken(component, &wanted)?);
        }
        if !gpus.is_empty() {
            target.gpus = matrix.typed_gpus(gpus)?;
        }
        gcc.iter().for_each(|version| target.set_gcc(version));
        Ok(target)
    }
}

/// Reads a GCC version as people write it, such as `13`, `gcc-13` or `11.4.0`.
pub fn parse_gcc(text: &str) -> Result<Version, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_start_matches("gcc").trim_start_matches("g++").trim_start_matches(['-', ' ', 'v']);
    Version::leading(number).ok_or_else(|| format!("`{text}` is not a GCC version such as 13 or 11.4.0"))
}

/// Reads the named lock, or else the nearest `gpuenv.lock`.
pub fn find_lock(lock_file: Option<PathBuf>) -> Result<Lock> {
    read_lock(&PlanOptions { lock_file, locked: true, ..PlanOptions::default() }.lock_path(None)?)
}

pub fn read_lock(path: &Path) -> Result<Lock> {
    if !exists(path)? {
        return Err(ErrorCode::NoLock.error(format!("there is no {}", path.display())).hint("`gpuenv lock` writes it"));
    }
    Lock::read(path)
}
