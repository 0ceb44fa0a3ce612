//! Finds the binaries that no `RECORD` lists: those of editable installs, eggs, and directories on `PYTHONPATH`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::binary::{Binary, is_binary, is_identifier};
use crate::host::Root;
use crate::host::software::{dir_of, file_name, paths_in_path_file};

/// The most directories that are listed for one package, so that a data set inside it can't slow doctor down.
const DIR_LIMIT: usize = 400;

/// Each top-level module that a `.pth` file makes importable, with the directory that it is in.
pub fn modules_of_path_file(root: &Root, site: &Path, name: &str) -> Vec<(PathBuf, String)> {
    let text = root.text(site.join(name)).unwrap_or_default();
    // For most layouts, setuptools installs an import hook that maps each package's name to its directory.
    let hook = text.split([' ', ';']).find(|word| word.starts_with("__editable__") && word.ends_with("_finder"));
    let hook = hook.and_then(|module| root.text(site.join(format!("{module}.py")))).unwrap_or_default();
    let mapping = hook.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let mapped = mapping.split("': '").skip(1).filter_map(|rest| rest.split('\'').next()).map(PathBuf::from);
    let mapped = mapped.map(|path| (dir_of(&path).to_owned(), file_name(&path).to_owned()));
    let in_dir = |dir: PathBuf| modules_in(root, &dir).into_iter().map(move |module| (dir.clone(), module));
    paths_in_path_file(site, &text).into_iter().flat_map(in_dir).chain(mapped).collect()
}

/// The packages and extension modules directly in a directory.
pub fn modules_in(root: &Root, dir: &Path) -> Vec<String> {
    let module = |name: String| match name.split_once('.') {
        Some((module, _)) => (is_binary(&name) && !name.starts_with("lib")).then(|| module.to_owned()),
        None => root.exists(dir.join(&name).join("__init__.py")).then_some(name),
    };
    root.list(dir).into_iter().filter_map(module).collect()
}

/// The binaries of the top-level module or package `module` in `dir`, the shallowest first.
pub fn binaries(root: &Root, dir: &Path, module: &str) -> Vec<Binary> {
    let module = module.trim();
    if !is_identifier(module) {
        return Vec::new();
    }
    let mut found: Vec<String> = Vec::new();
    if !root.exists(dir.join(module).join("__init__.py")) {
        found.extend(root.glob(dir, &format!("{module}.*so")).iter().map(|path| file_name(path).to_owned()));
    }
    let mut pending = VecDeque::from([module.to_owned()]);
    for _ in 0..DIR_LIMIT {
        let Some(below) = pending.pop_front() else { break };
        for name in root.list(dir.join(&below)) {
            if is_binary(&name) {
                found.push(format!("{below}/{name}"));
            } else if !name.contains('.') && !["__pycache__", "build", "csrc", "include"].contains(&name.as_str()) {
                pending.push_back(format!("{below}/{name}"));
            }
        }
    }
    found.into_iter().map(|relative| Binary { path: dir.join(&relative), relative, size: None }).collect()
}
