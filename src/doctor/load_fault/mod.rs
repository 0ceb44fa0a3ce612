//! Names the cause of one load error, the package at fault, and the change that cures it.

mod extension;
mod lacking;
mod missing;

use std::path::{Path, PathBuf};

use super::loadable::{Judged, name_of};
use crate::host::binaries::Fault;
use crate::host::loader::LoadError;
use crate::process::quote;
use crate::stack::{Component, FindingId};

pub use extension::other_build;

pub struct Diagnosis {
    pub id: FindingId,
    /// It completes a sentence such as "PyTorch cannot be imported: ".
    pub cause: String,
    pub cure: Cure,
}

pub enum Cure {
    /// Install these requirements. Those of several faults go into one command.
    Wheels(Vec<String>),
    /// Put this directory on the library path. The directories of several faults go into one command.
    Directory(PathBuf),
    /// The first line is the fix, and the others are alternatives.
    Lines(Vec<String>),
}

impl From<String> for Cure {
    fn from(line: String) -> Self {
        Self::Lines(vec![line])
    }
}

pub fn diagnose(judged: Judged, fault: &Fault) -> Diagnosis {
    match &fault.error {
        LoadError::NotFound { name, .. } => missing::library(judged, fault, name),
        LoadError::Version { version, provider, .. } => lacking::version(judged, fault, version, provider),
        LoadError::Symbols { example, provider, .. } => lacking::symbol(judged, fault, example, provider.as_ref()),
        _ => unusable(judged, fault),
    }
}

/// A file is damaged, gone, unreadable, or for another machine or Python.
fn unusable(judged: Judged, fault: &Fault) -> Diagnosis {
    let file = fault.error.unusable_file().unwrap_or(&judged.path);
    let of_owner = fault.owner.as_ref().map(|owner| format!(" of {} {}", owner.name, owner.version));
    let state = fault.error.to_string().replacen(&file.display().to_string(), "", 1);
    let fix = match (&fault.error, &fault.owner) {
        (LoadError::OtherPython { .. }, _) if let Some(removal) = off_python_path(judged, file) => removal,
        (LoadError::Unreadable { .. }, _) => {
            format!("let this user read it; `namei -l {}` shows the permissions", quote(&file.to_string_lossy()))
        }
        (_, Some(owner)) => judged.commands().reinstall(owner),
        _ if judged.binaries.installer.as_ref().is_some_and(|installer| installer.python == file) => {
            "install the Python that this link points to, or make the environment again".to_owned()
        }
        (_, None) => format!("install or build {} again", file.display()),
    };
    let cause = format!("{}{}{state}", name_of(file), of_owner.unwrap_or_default());
    Diagnosis { id: FindingId::LoaderDamaged, cause, cure: fix.into() }
}

/// The command that takes a file's directory off `PYTHONPATH`, if that is why Python finds it.
fn off_python_path(judged: Judged, file: &Path) -> Option<String> {
    let dirs = judged.cx.variable("PYTHONPATH")?.split(':').map(Path::new);
    let dir = dirs.filter(|dir| dir.is_absolute()).find(|dir| file.starts_with(dir))?;
    Some(judged.cx.without("PYTHONPATH", &[':'], dir))
}

/// "it", or the library that it loads and whose request failed.
fn requester(judged: Judged, fault: &Fault) -> String {
    match (&fault.requester, fault.error.needed_by()) {
        (Some(package), _) if judged.is_called(&package.name) => "it".to_owned(),
        (Some(package), _) => format!("{} {}", package.name, package.version),
        (None, Some(file)) if file.file_name() != judged.path.file_name() => name_of(file),
        _ => "it".to_owned(),
    }
}

/// The component that gpuenv can install and that has a library of this name. CUDA has too many for its entry to list.
fn component_with(soname: &str) -> Option<Component> {
    let mut components = Component::installable().filter(|one| *one != Component::CUDA);
    components.find(|one| one.definition().sonames().any(|own| own == soname))
}

fn by_gpuenv(flags: &str) -> Cure {
    Cure::Lines(vec![format!("gpuenv install {flags}"), "then start the job with `gpuenv run`".to_owned()])
}
