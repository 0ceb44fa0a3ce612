//! The flags that `plan`, `install` and `lock` share: what is wanted, and for which machine.

use std::path::{Path, PathBuf};

use super::Context;
use super::host::HostArgs;
use super::project::{Project, nearest_file};
use super::versions::{MachineArgs, VersionArgs, gcc, parser};
use crate::host::Facts;
use crate::matrix::Matrix;
use crate::plan::{LOCK_FILE, MANIFEST_FILE, Manifest, Request, Sources, Target};
use crate::stack::{Component, Error, ErrorCode, Result};

const MACHINE: &str = "The machine to plan for (by default this one)";

#[derive(Default, clap::Args)]
pub struct RequestArgs {
    /// Sources in order, for all (pip,conda) or for one component (nccl=source): host, pip, conda, vendor, source, distro
    #[arg(long, value_name = "SOURCES")]
    from: Vec<String>,
    /// Turn on a recipe's option, such as ibgda or math
    #[arg(long, value_name = "OPTION")]
    with: Vec<String>,
    /// Turn off a recipe's option
    #[arg(long, value_name = "OPTION")]
    without: Vec<String>,
    /// Ignore what is installed on the host, and packages of the store that have no list of their files
    #[arg(long)]
    pub fresh: bool,
    /// Pick anew, instead of keeping earlier picks that still fit
    #[arg(long)]
    pub upgrade: bool,
    /// Read this file instead of the nearest gpuenv.toml
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Use this lock instead of the gpuenv.lock beside the manifest
    #[arg(long, value_name = "FILE")]
    pub lock_file: Option<PathBuf>,
    #[command(flatten)]
    pub versions: VersionArgs,
    #[command(flatten, next_help_heading = MACHINE)]
    pub target: TargetArgs,
}

#[derive(Default, clap::Args)]
pub struct TargetArgs {
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    pub host: HostArgs,
}

impl RequestArgs {
    /// A lock that is named and followed stands alone, wherever the command is run.
    pub fn project(&self, locked: bool) -> Result<Option<Project>> {
        let path = match &self.manifest {
            Some(path) => Some(path.clone()),
            None if locked && self.lock_file.is_some() => None,
            None => nearest_file(MANIFEST_FILE)?,
        };
        path.map(Project::read).transpose()
    }

    /// Version flags take the place of a manifest's request, unless it is named.
    pub fn uses_manifest(&self) -> bool {
        self.manifest.is_some() || self.versions.0.is_empty()
    }

    /// Beside the manifest; with none, in the working directory or, to be followed, the nearest above it.
    pub fn lock_path(&self, manifest: Option<&Path>, must_exist: bool) -> Result<PathBuf> {
        let path = match self.lock_file.clone().or(manifest.map(|path| path.with_file_name(LOCK_FILE))) {
            None if must_exist => nearest_file(LOCK_FILE)?,
            path => path,
        };
        Ok(path.unwrap_or_else(|| LOCK_FILE.into()))
    }

    pub fn lock_to_follow(lock_file: Option<PathBuf>) -> Result<PathBuf> {
        Self { lock_file, ..Self::default() }.lock_path(None, true)
    }

    /// The flags laid over a request from a file.
    pub fn over(&self, mut request: Request) -> Result<Request> {
        request.versions.extend(self.versions.0.clone());
        if !self.from.is_empty() {
            request.from = Sources::try_from(self.from.clone())
                .map_err(|cause| Error::new(ErrorCode::Usage, format!("--from: {cause}")))?;
        }
        let with = Request::option_names(&self.with);
        if let Some(both) = with.intersection(&Request::option_names(&self.without)).next() {
            return Err(Error::new(ErrorCode::Usage, format!("`{both}` is given to both --with and --without"))
                .hint("leave one out"));
        }
        request.without.retain(|name| !with.contains(name));
        request.without.extend(Request::option_names(&self.without));
        request.with.extend(with);
        Ok(request)
    }
}

impl TargetArgs {
    /// A host with no environment of gpuenv's active, so that a plan does not depend on the shell that it is made in.
    pub fn facts(&self, context: &Context) -> Result<Facts> {
        if self.host.is_live() { Ok(context.plain_facts()) } else { self.host.facts(context) }
    }

    /// The flags win over the manifest, and that over the facts.
    pub fn target(&self, facts: &Facts, manifest: Option<&Manifest>, matrix: &Matrix) -> Result<Target> {
        let in_manifest = |cause| Error::new(ErrorCode::BadFile, format!("{MANIFEST_FILE}: {cause}"));
        let listed_driver = manifest
            .and_then(|one| one.driver.as_deref())
            .map(parser(Component::DRIVER))
            .transpose()
            .map_err(in_manifest)?;
        let listed_gcc = manifest.and_then(|one| one.gcc.as_deref()).map(gcc).transpose().map_err(in_manifest)?;
        let gpus = if self.machine.gpu.is_empty() {
            manifest.map(|one| one.gpu.list()).unwrap_or_default()
        } else {
            self.machine.gpu.clone()
        };
        let mut target = Target::of(facts, matrix);
        if let Some(driver) = self.machine.driver.as_ref().or(listed_driver.as_ref()) {
            target.set_driver(&matrix.newest_taken(Component::DRIVER, driver)?);
        }
        if let Some((component, wanted)) = self
            .machine
            .ofed
            .as_deref()
            .or(manifest.and_then(|one| one.ofed.as_deref()))
            .map(|text| matrix.typed_ofed(text))
            .transpose()?
        {
            target.machine.set(component, matrix.newest_taken(component, &wanted)?);
        }
        if !gpus.is_empty() {
            target.gpus = matrix.typed_gpus(&gpus)?;
        }
        self.machine.gcc.iter().chain(&listed_gcc).take(1).for_each(|version| target.set_gcc(version));
        Ok(target)
    }
}
