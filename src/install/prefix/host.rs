//! Fills a prefix with links to a copy on the host, so that nothing is ever written into the host's directories.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::layout::{add_links, file_names};
use crate::host::software::Install;
use crate::process::quote;
use crate::recipe::Recipe;
use crate::stack::Result;
use crate::stack::lookup::exists;

const NOT_LINKED_WHOLE: [&str; 5] = ["bin", "include", "lib", "lib64", "compat"];

/// Maps each path in the package to the host's file that it links to.
pub fn links(recipe: &Recipe, install: &Install) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut links = BTreeMap::new();
    let own = &recipe.files;
    for (destination, dirs, globs) in
        [("bin", &install.bin, &own.bin), ("include", &install.include, &own.include), ("lib", &install.lib, &own.lib)]
    {
        let globs: Vec<Pattern> = globs.iter().filter_map(|glob| Pattern::new(glob).ok()).collect();
        for dir in dirs {
            let takes_all = !install.shared || is_dedicated_dir(dir, install);
            for name in file_names(dir)?.iter().filter(|name| takes_all || globs.iter().any(|glob| glob.matches(name)))
            {
                // Debian's `mpicc` is whichever MPI is the default; `mpicc.openmpi` is always this one.
                let fixed = dir.join(format!("{name}.{}", install.component));
                let target = if exists(&fixed)? { fixed } else { dir.join(name) };
                links.entry(Path::new(destination).join(name)).or_insert(target);
            }
        }
    }
    if !install.shared {
        let is_other = |name: &&String| !name.starts_with('.') && !NOT_LINKED_WHOLE.contains(&name.as_str());
        for name in file_names(&install.prefix)?.iter().filter(is_other) {
            links.insert(name.into(), install.prefix.join(name));
        }
    }
    Ok(links)
}

pub fn link(recipe: &Recipe, install: &Install, prefix: &Path) -> Result<()> {
    for (destination, target) in links(recipe, install)? {
        let destination = prefix.join(destination);
        fs_err::create_dir_all(destination.parent().unwrap_or(prefix))?;
        // nvcc finds its other files relative to the path that it was called by. A shared prefix such as /usr is only
        // partly linked, so nvcc gets a wrapper script that calls it by its real path.
        if install.shared && exists(&target.with_added_extension("profile"))? {
            fs_err::write(&destination, format!("#!/bin/sh\nexec {} \"$@\"\n", quote(&target.display().to_string())))?;
            fs_err::set_permissions(&destination, PermissionsExt::from_mode(0o755))?;
        } else {
            fs_err::os::unix::fs::symlink(target, destination)?;
        }
    }
    add_links(prefix, recipe.links.iter())
}

/// Whether the directory is named after the component and so holds nothing else, like
/// `/usr/lib/x86_64-linux-gnu/openmpi/lib`.
fn is_dedicated_dir(dir: &Path, install: &Install) -> bool {
    let below = dir.strip_prefix(&install.prefix).unwrap_or(Path::new(""));
    below.iter().any(|part| part.to_string_lossy().starts_with(install.component.name()))
}
