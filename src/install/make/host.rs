//! A copy on the host as a package: a tree of links, so that nothing is ever written into the host's directories.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::host::software::Install;
use crate::process::quote;
use crate::recipe::Recipe;
use crate::stack::Result;
use crate::stack::lookup::{exists, unless_absent};

/// Each place in the package, with the host's file that it leads to.
pub fn links(recipe: &Recipe, install: &Install) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut links = BTreeMap::new();
    let own = &recipe.files;
    for (place, dirs, globs) in
        [("bin", &install.bin, &own.bin), ("include", &install.include, &own.include), ("lib", &install.lib, &own.lib)]
    {
        let globs: Vec<Pattern> = globs.iter().filter_map(|glob| Pattern::new(glob).ok()).collect();
        for dir in dirs {
            let is_whole = !install.shared || is_named_for(dir, install);
            for name in names(dir)?.iter().filter(|name| is_whole || globs.iter().any(|glob| glob.matches(name))) {
                // Debian's `mpicc` is whichever MPI is the default; `mpicc.openmpi` is always this one.
                let fixed = dir.join(format!("{name}.{}", install.component));
                let target = if exists(&fixed)? { fixed } else { dir.join(name) };
                links.entry(Path::new(place).join(name)).or_insert(target);
            }
        }
    }
    if !install.shared {
        let others = names(&install.prefix)?
            .into_iter()
            .filter(|name| !["bin", "include", "lib", "lib64", "compat"].contains(&name.as_str()));
        links.extend(
            others.filter(|name| !name.starts_with('.')).map(|name| (PathBuf::from(&name), install.prefix.join(name))),
        );
    }
    Ok(links)
}

pub fn link(recipe: &Recipe, install: &Install, prefix: &Path) -> Result<()> {
    for (place, target) in links(recipe, install)? {
        let place = prefix.join(place);
        fs_err::create_dir_all(place.parent().unwrap_or(prefix))?;
        // nvcc finds its parts from the path that it was called by, and a shared prefix is not linked whole.
        if install.shared && exists(&target.with_added_extension("profile"))? {
            fs_err::write(&place, format!("#!/bin/sh\nexec {} \"$@\"\n", quote(&target.display().to_string())))?;
            fs_err::set_permissions(&place, PermissionsExt::from_mode(0o755))?;
        } else {
            fs_err::os::unix::fs::symlink(target, place)?;
        }
    }
    super::layout::add_links(prefix, recipe.links.iter())
}

/// As `/usr/lib/x86_64-linux-gnu/openmpi/lib` is, which holds nothing else.
fn is_named_for(dir: &Path, install: &Install) -> bool {
    let below = dir.strip_prefix(&install.prefix).unwrap_or(Path::new(""));
    below.iter().any(|part| part.to_string_lossy().starts_with(install.component.name()))
}

fn names(dir: &Path) -> Result<Vec<String>> {
    let entries = unless_absent(fs_err::read_dir(dir))?.into_iter().flatten();
    entries
        .filter_map(|entry| entry.map(|one| one.file_name().into_string().ok()).transpose())
        .map(|name| Ok(name?))
        .collect()
}
