//! Finds the modules that importing a package is certain to import, by reading the `import` statements of its source.
//!
//! Only statements that start a line count. An indented one is inside a `try`, an `if` or a function, which is how
//! packages load their optional modules.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::regex;

use super::distribution::Distribution;
use crate::host::Root;
use crate::host::software::dir_of;

/// How much of each source file is read.
const HEAD: u64 = 32 << 10;

/// The full names of the modules that a distribution imports. At most `limit` source files are read, nearest first,
/// since packages import their core modules early.
pub fn certain(root: &Root, distribution: &Distribution, limit: usize) -> BTreeSet<String> {
    follow(root, &distribution.roots, distribution.top_level(root), limit)
}

/// The full names of the modules that a script imports itself.
pub fn of_script(root: &Root, script: &Path) -> BTreeSet<String> {
    let name = script.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    follow(root, &[dir_of(script).to_owned()], vec![name], 1)
}

fn follow(root: &Root, dirs: &[PathBuf], top_level: Vec<String>, limit: usize) -> BTreeSet<String> {
    let is_own = |module: &String| top_level.iter().any(|top| module.split('.').next() == Some(top));
    let source = |module: &str| {
        let path = module.replace('.', "/");
        let files = [(format!("{path}/__init__.py"), true), (format!("{path}.py"), false)];
        let read = |(dir, (file, is_package)): (&PathBuf, &(String, bool))| {
            Some((root.bytes(dir.join(file), HEAD)?, *is_package))
        };
        dirs.iter().cartesian_product(&files).find_map(read)
    };
    let (mut found, mut pending, mut files) = (BTreeSet::new(), VecDeque::from(top_level.clone()), 0);
    while let Some(module) = pending.pop_front().filter(|_| files < limit) {
        let Some((text, is_package)) = source(&module) else { continue };
        let package = if is_package { &module } else { module.rsplit_once('.').map_or("", |(package, _)| package) };
        let imported = imported_by(&encoding_rs::UTF_8.decode(&text).0, package).into_iter();
        pending.extend(imported.filter(|name| found.insert(name.clone()) && is_own(name) && !top_level.contains(name)));
        files += 1;
    }
    found
}

/// The modules that a source file in `package` imports, with their parents. `from a import b` may import `a.b`.
fn imported_by(source: &str, package: &str) -> Vec<String> {
    let statement = regex!(r#"(?ms)""".*?"""|'''.*?'''|^(?:from +(\.*)([\w.]*) +)?import +(\([^)]*|[^\n;#]*)"#);
    let mut modules = Vec::new();
    for found in statement.captures_iter(source) {
        let Some(list) = found.get(3) else { continue };
        let list =
            list.as_str().lines().filter_map(|line| line.split('#').next()).flat_map(|line| line.split([',', '(']));
        let names = list.filter_map(|entry| entry.split_whitespace().next());
        let (dots, from) = (found.get(1).map_or(0, |dots| dots.len()), found.get(2).map_or("", |from| from.as_str()));
        let above = package.split('.').take((package.split('.').count() + 1).saturating_sub(dots)).filter(|_| dots > 0);
        let base = above.chain(from.split('.')).filter(|part| !part.is_empty()).collect_vec();
        for name in names {
            let parts = base.iter().copied().chain(name.split('.')).collect_vec();
            modules.extend((1..=parts.len()).map(|length| parts[..length].join(".")));
        }
    }
    modules.into_iter().unique().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statements_that_always_run_count() {
        let source = "\"\"\"Use it so:\nimport a.doc\n\"\"\"\r\nimport a.x as y, z  # import w\r\nfrom . import (one,  # 1\n  two as t)\n\
                      from ..up import it\ntry:\n    from . import optional\nexcept ImportError:\n    pass\n";
        assert_eq!(imported_by(source, "a.b"), ["a", "a.x", "z", "a.b", "a.b.one", "a.b.two", "a.up", "a.up.it"]);
    }
}
