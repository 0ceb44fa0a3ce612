//! Finds the project that a command runs in (the nearest `gpuenv.toml` and the lock beside it), and decides which
//! environment the command acts on.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::context::{Context, note};
use crate::plan::{LOCK_FILE, Lock, MANIFEST_FILE, Manifest};
use crate::stack::lookup::{exists, is_file, unless_absent};
use crate::stack::{Error, ErrorCode, Result};
use crate::store::{Contents, EnvName, Generation, Store};
use crate::switch;

pub struct Project {
    pub manifest: Manifest,
    /// The path of the manifest.
    pub path: PathBuf,
    /// The name that the manifest gives, or else a name derived from its path.
    pub environment: EnvName,
}

impl Project {
    pub fn read(path: PathBuf) -> Result<Self> {
        let manifest = Manifest::read(&path)?;
        let environment = match &manifest.name {
            Some(name) => name.clone(),
            // Resolve links in the directory, so that every route to it gives the same name. Don't resolve the
            // manifest itself, which may be a link that several projects share.
            None => {
                let path = std::path::absolute(&path)?;
                let directory = fs_err::canonicalize(path.parent().unwrap_or(&path))?;
                EnvName::of_project(&directory.join(path.file_name().unwrap_or_default()))
            }
        };
        tracing::debug!("the project {} has the environment {environment}", path.display());
        Ok(Self { manifest, path, environment })
    }

    /// Returns the nearest project. If the user named an environment, the project counts only if that environment is
    /// its own, and an unreadable manifest is only a warning, because it may have nothing to do with the environment.
    pub(super) fn find(name: Option<&EnvName>) -> Result<Option<Self>> {
        let nearest = nearest_file(MANIFEST_FILE).and_then(|path| path.map(Self::read).transpose());
        let Some(name) = name else { return nearest };
        let nearest = nearest.inspect_err(|error| note(&format!("warning: the manifest was not checked: {error}")));
        Ok(nearest.ok().flatten().filter(|project| project.names().contains(name)))
    }

    /// The names that the project's environment may have. If the manifest gives no name, `default` is one of them.
    fn names(&self) -> Vec<EnvName> {
        std::iter::once(self.environment.clone()).chain(self.manifest.name.is_none().then(EnvName::default)).collect()
    }

    /// Fails if the environment differs from what the manifest or the lock describes.
    pub(super) fn require_match(&self, name: &EnvName, contents: &Contents, context: &Context) -> Result<()> {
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
            .then(|| format!(" under the name {}, which commands use if no name is given", self.environment));
        let hint =
            format!("{fix}{}; to use {name} unchanged, name it and add `--ignore-manifest`", own.unwrap_or_default());
        Err(ErrorCode::OutdatedEnvironment.error(message).hint(hint))
    }

    fn differences(&self, contents: &Contents, context: &Context) -> Result<Vec<String>> {
        let request = &self.manifest.request;
        let unmet = request.unmet_versions(contents);
        // Loading the recipes would make `run` too slow, so they are read only if the manifest's settings changed.
        if !unmet.is_empty() || request.versions.is_empty() || self.manifest.settings() == contents.manifest {
            return Ok(unmet);
        }
        let mut gpus = Vec::new();
        if contents.receipts().any(|receipt| !receipt.cuda_archs.is_empty()) {
            gpus.extend(context.matrix()?.typed_gpus(&self.manifest.gpu.list())?.iter().filter_map(|gpu| gpu.sm()));
        }
        request.unmet_settings(contents, &context.recipes()?, &gpus)
    }

    /// Returns the name under which the project's environment is installed, trying `requested` first.
    fn installed_name(&self, requested: Option<&EnvName>, store: &Store) -> Result<EnvName> {
        for name in requested.cloned().into_iter().chain(self.names()) {
            if store.has(&name)? {
                return Ok(name);
            }
        }
        let locked = if exists(&self.path.with_file_name(LOCK_FILE))? { " --locked" } else { "" };
        let message = format!("the environment `{}` of {} is not installed", self.environment, self.path.display());
        Err(ErrorCode::UnknownEnvironment.error(message).hint(format!("`gpuenv install{locked}` makes it")))
    }
}

/// Chooses the project's environment, else the named one, else the current one.
pub(super) fn choose_environment(project: Option<&Project>, name: Option<&EnvName>, store: &Store) -> Result<EnvName> {
    let (chosen, reason) = match (project, name) {
        (Some(project), _) => (project.installed_name(name, store)?, "belongs to the project"),
        (None, Some(name)) => (name.clone(), "was named"),
        (None, None) => (store.existing_current()?, "is the current one"),
    };
    tracing::debug!("using the environment {chosen}, which {reason}");
    Ok(chosen)
}

/// Like [`choose_environment`], but fails if the environment does not match the project or has lost files.
pub fn usable_environment(
    project: Option<&Project>,
    name: Option<&EnvName>,
    context: &Context,
) -> Result<(EnvName, Generation)> {
    let store = context.store()?;
    let name = choose_environment(project, name, &store)?;
    let generation = store.existing(&name)?;
    project.map(|project| project.require_match(&name, &generation.contents, context)).transpose()?;
    switch::require_fresh(&name, &generation)?;
    Ok((name, generation))
}

/// Looks for a file in the working directory, and then in each directory above it.
///
/// Under `sudo -u`, the working directory may be inside a home that this user can't search. That is only a warning,
/// unless the file is known to be there.
pub(super) fn nearest_file(name: &str) -> Result<Option<PathBuf>> {
    let mut has_warned = false;
    for dir in unless_absent(std::env::current_dir())?.iter().flat_map(|dir| dir.ancestors()) {
        let path = dir.join(name);
        tracing::trace!("looking for {}", path.display());
        let cause = match is_file(&path) {
            Ok(true) => return Ok(Some(path)),
            Ok(false) => continue,
            Err(cause) => cause,
        };
        if cause.kind() != ErrorKind::PermissionDenied || fs_err::symlink_metadata(name).is_ok() || path.is_symlink() {
            return Err(unreadable(cause));
        }
        if !std::mem::replace(&mut has_warned, true) {
            note(&format!("warning: cannot tell whether there is a {name}: {cause}"));
        }
    }
    Ok(None)
}

pub(super) fn unreadable(cause: std::io::Error) -> Error {
    ErrorCode::UnreadableFile.error(cause.to_string()).hint("check the path and its permissions")
}
