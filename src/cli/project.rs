//! The project that a command is run in: the nearest manifest, the lock beside it, and their environment.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::Context;
use super::output::note;
use crate::plan::{LOCK_FILE, Lock, MANIFEST_FILE, Manifest};
use crate::stack::lookup::{exists, is_file, unless_absent};
use crate::stack::{Error, ErrorCode, Result};
use crate::store::{Contents, EnvName, Generation, Store};
use crate::switch;

pub struct Project {
    pub manifest: Manifest,
    pub path: PathBuf,
    pub environment: EnvName,
}

impl Project {
    pub fn read(path: PathBuf) -> Result<Self> {
        let manifest = Manifest::read(&path)?;
        let environment = match &manifest.name {
            Some(name) => name.clone(),
            // However the directory was reached, it is one project. The manifest may be a link that projects share.
            None => {
                let path = std::path::absolute(&path)?;
                let directory = fs_err::canonicalize(path.parent().unwrap_or(&path))?;
                EnvName::of_project(&directory.join(path.file_name().unwrap_or_default()))
            }
        };
        Ok(Self { manifest, path, environment })
    }

    pub fn nearest() -> Result<Option<Self>> {
        nearest_file(MANIFEST_FILE)?.map(Self::read).transpose()
    }

    /// The nearest project, where this is its environment. A manifest that can't be read is only warned of, since
    /// the environment was named and may have nothing to do with it.
    pub fn of(name: &EnvName) -> Option<Self> {
        let nearest = Self::nearest().inspect_err(|error| note(&format!("warning: no manifest was compared: {error}")));
        nearest.ok().flatten().filter(|project| project.names().contains(name))
    }

    /// The names that mean its environment. Where the manifest gives none, `default` may serve as well.
    fn names(&self) -> Vec<EnvName> {
        [Some(self.environment.clone()), self.manifest.name.is_none().then(EnvName::default)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Refuses an environment that is not what the manifest and the lock describe.
    pub fn require_match(&self, name: &EnvName, contents: &Contents, context: &Context) -> Result<()> {
        let lock_path = self.path.with_file_name(LOCK_FILE);
        let lock = exists(&lock_path)?.then(|| Lock::read(&lock_path)).transpose()?;
        let (file, differences) = match self.differences(contents, context)? {
            none if none.is_empty() => (&lock_path, lock.iter().flat_map(|lock| lock.unmet(contents)).collect()),
            some => (&self.path, some),
        };
        if differences.is_empty() {
            return Ok(());
        }
        let fix = match lock {
            None => "`gpuenv install` brings it up to date",
            Some(lock) if lock.request == self.manifest.request => "`gpuenv install --locked` brings it up to date",
            Some(_) => "`gpuenv lock` and then `gpuenv install --locked` bring it up to date",
        };
        let message =
            format!("the environment `{name}` does not match {}:\n  {}", file.display(), differences.join("\n  "));
        let own = (*name != self.environment)
            .then(|| format!(", as {}, which is used where no name is given", self.environment));
        let hint =
            format!("{fix}{}; `--ignore-manifest` with the name {name} takes it as it is", own.unwrap_or_default());
        Err(Error::new(ErrorCode::OutdatedEnvironment, message).hint(hint))
    }

    fn differences(&self, contents: &Contents, context: &Context) -> Result<Vec<String>> {
        let request = &self.manifest.request;
        let unmet = request.unmet_versions(contents);
        // The recipes take longer to load than `run` may add, so they are read only where the manifest has changed.
        if !unmet.is_empty() || request.versions.is_empty() || self.manifest.settings() == contents.manifest {
            return Ok(unmet);
        }
        let mut gpus = Vec::new();
        if contents.receipts().any(|receipt| !receipt.cuda_archs.is_empty()) {
            gpus.extend(context.matrix()?.typed_gpus(&self.manifest.gpu.list())?.iter().filter_map(|gpu| gpu.sm()));
        }
        request.unmet_settings(contents, &context.recipes()?, &gpus)
    }

    /// The name under which its environment is installed, trying `asked` first.
    fn installed(&self, asked: Option<&EnvName>, store: &Store) -> Result<EnvName> {
        for name in asked.cloned().into_iter().chain(self.names()) {
            if store.has(&name)? {
                return Ok(name);
            }
        }
        let locked = if exists(&self.path.with_file_name(LOCK_FILE))? { " --locked" } else { "" };
        let message = format!("the environment `{}` of {} is not installed", self.environment, self.path.display());
        Err(Error::new(ErrorCode::UnknownEnvironment, message).hint(format!("`gpuenv install{locked}` makes it")))
    }
}

/// The flag of the commands that give a program its environment.
#[derive(Clone, Copy, clap::Args)]
pub struct ProjectArgs {
    /// Act as if there were no gpuenv.toml or gpuenv.lock, which the environment must otherwise match
    #[arg(long)]
    ignore_manifest: bool,
}

impl ProjectArgs {
    /// The project that counts: the one of the environment that was named or, with no name, the nearest.
    pub fn project(self, name: Option<&EnvName>) -> Result<Option<Project>> {
        match name {
            _ if self.ignore_manifest => Ok(None),
            Some(name) => Ok(Project::of(name)),
            None => Project::nearest(),
        }
    }
}

/// The project's environment, else the named one, else the current one.
pub fn meant_environment(project: Option<&Project>, name: Option<&EnvName>, store: &Store) -> Result<EnvName> {
    match project {
        Some(project) => project.installed(name, store),
        None => name.cloned().map_or_else(|| store.existing_current(), Ok),
    }
}

/// Like [`meant_environment`], where it must be fit to run programs in.
pub fn usable_environment(
    project: Option<&Project>,
    name: Option<&EnvName>,
    context: &Context,
) -> Result<(EnvName, Generation)> {
    let store = context.store()?;
    let name = meant_environment(project, name, &store)?;
    let generation = store.existing(&name)?;
    project.map(|project| project.require_match(&name, &generation.contents, context)).transpose()?;
    switch::require_fresh(&name, &generation)?;
    Ok((name, generation))
}

/// In the working directory or the nearest above it.
///
/// Under `sudo -u`, the working directory may lie in another user's closed home. That gets a warning, unless the file can
/// be seen to be there.
pub fn nearest_file(name: &str) -> Result<Option<PathBuf>> {
    let mut has_warned = false;
    for dir in unless_absent(std::env::current_dir())?.iter().flat_map(|dir| dir.ancestors()) {
        let path = dir.join(name);
        match is_file(&path) {
            Ok(true) => return Ok(Some(path)),
            Err(cause)
                if cause.kind() != ErrorKind::PermissionDenied
                    || fs_err::symlink_metadata(name).is_ok()
                    || path.is_symlink() =>
            {
                return Err(
                    Error::new(ErrorCode::UnreadableFile, cause.to_string()).hint("check the path and its permissions")
                );
            }
            Err(cause) if !std::mem::replace(&mut has_warned, true) => {
                note(&format!("warning: cannot tell whether there is a {name}: {cause}"));
            }
            _ => {}
        }
    }
    Ok(None)
}
