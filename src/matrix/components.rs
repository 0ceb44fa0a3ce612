//! Reads and validates the `[[component]]` entries of overlays.
//!
//! They are needed before the command line is parsed, because each adds a flag. That early pass skips whatever is wrong,
//! so that a mistake in an overlay can't stop `gpuenv run`. Loading the matrix reports the mistake.

use std::path::{Component as PathPart, Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use crate::stack::document::Document;
use crate::stack::{Component, Definition, Key, Result, is_plain_name};

/// Names that already mean something in a manifest, in `--require`, in a recipe or in an environment's directory.
const RESERVED: [&str; 10] = ["bin", "format", "gpus", "launch", "name", "option", "os", "rdma", "rdma-ports", "with"];

#[derive(Deserialize)]
struct ComponentEntries {
    #[serde(default)]
    component: Vec<Spanned<Definition>>,
}

/// Adds the overlays' components to the built-in ones. `is_flag` says whether a command has a flag of this name.
pub fn define_components(overlays: &[PathBuf], is_flag: impl Fn(&str) -> bool) {
    let documents = Document::overlays(overlays).unwrap_or_default();
    let added = documents.iter().filter_map(|document| entries(document).ok()).flatten();
    let definitions = added.map(|entry| normalised(entry.into_inner()));
    let is_usable = |new: &Definition| problem(new).is_none() && (is_defined(&new.name) || !is_flag(&new.name));
    Component::define(definitions.filter(is_usable).collect());
}

/// A file's `[[component]]` entries alone, which can be read even where its rules can't.
pub(super) fn entries(document: &Document) -> Result<Vec<Spanned<Definition>>> {
    Ok(document.toml::<ComponentEntries>()?.component)
}

/// Why [`define_components`] had to skip this entry, if it did.
pub(super) fn why_skipped(entry: &Definition) -> Option<String> {
    let entry = normalised(entry.clone());
    problem(&entry).or_else(|| (!is_defined(&entry.name)).then(|| name_is_taken(&entry.name)))
}

fn normalised(entry: Definition) -> Definition {
    Definition { name: entry.name.trim().to_ascii_lowercase(), ..entry }
}

fn is_defined(name: &str) -> bool {
    name.parse::<Component>().is_ok()
}

fn name_is_taken(name: &str) -> String {
    format!("`{name}` is already the name of a flag or a key; give the component another name")
}

fn problem(entry: &Definition) -> Option<String> {
    let name = entry.name.as_str();
    if !is_plain_name(name, '-') {
        return Some(format!("`{name}` can't name a component; start with a letter, and use letters, digits and `-`"));
    }
    if !is_defined(name) && (RESERVED.contains(&name) || name.parse::<Key>().is_ok() || name.ends_with("-cuda")) {
        return Some(name_is_taken(name));
    }
    let existing = name.parse().ok().map(Component::definition);
    let is_unchanged = existing.is_some_and(|old| (&old.role, old.installable) == (&entry.role, entry.installable));
    if (entry.role.is_some() || entry.installable.is_some()) && !is_unchanged {
        return Some("an overlay can't set a component's `role` or `installable`".to_owned());
    }
    if let Some(variable) = entry.homes().find(|variable| !is_plain_name(variable, '_')) {
        return Some(format!("`{variable}` is not the name of a variable"));
    }
    let mut files = [&entry.programs, &entry.headers, &entry.libraries, &entry.wheel_dirs].into_iter().flatten();
    let is_relative =
        |file: &str| !file.is_empty() && Path::new(file).components().all(|part| matches!(part, PathPart::Normal(_)));
    let file = files.find(|file| !is_relative(file))?;
    Some(format!("`{file}` must be a relative name, such as libcudnn.so.9; gpuenv looks for it in every prefix"))
}
