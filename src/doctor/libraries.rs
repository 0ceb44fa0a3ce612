//! Describes the libraries that the loader finds, and writes the shell commands that change its search.

use std::path::Path;

use crate::host::loader::LoadError;
use crate::host::software::Library;
use crate::process::quote;
use crate::stack::Version;

/// The command that puts a directory first in a list of paths.
pub fn put_first(name: &str, dir: &Path) -> String {
    format!("export {name}={}${{{name}:+:${name}}}", quoted(dir))
}

/// The command that sets a variable to what is left of its list.
pub fn export_or_unset(name: &str, list: &str) -> String {
    if list.is_empty() { format!("unset {name}") } else { format!("export {name}={}", quote(list)) }
}

pub fn quoted(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

/// A line of evidence that says which file loads for a library, and how the loader finds it.
pub fn loads(library: &Library) -> String {
    let version = library.version.as_ref().map(|version| format!(" is {version}")).unwrap_or_default();
    let rule = library.rule.map(|rule| format!(", found by {}", rule.source())).unwrap_or_default();
    format!("{}{version}{rule}", library.path.display())
}

/// The major and minor version. New functions arrive only with a new series.
pub fn series(version: &Version) -> Version {
    version.truncated(2)
}

pub fn is_system_dir(dir: &Path) -> bool {
    let dir = dir.parent().filter(|_| dir.to_string_lossy().ends_with("-linux-gnu")).unwrap_or(dir);
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|system| dir == Path::new(system))
}

/// The damaged or unreadable file that keeps a library from loading, if that is the reason.
pub fn broken_file(error: &LoadError) -> Option<&Path> {
    match error {
        LoadError::Damaged { path } | LoadError::Unreadable { path } => Some(path),
        _ => None,
    }
}
