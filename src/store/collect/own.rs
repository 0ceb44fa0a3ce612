//! Recognises the entries that gpuenv made. The store's directory may also hold a user's own `cache/`, `logs/` or `tmp/`.

use std::io;
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

use crate::stack::Result;
use crate::stack::lookup::exists;
use crate::store::disk::{LEFTOVER, entries, file_name, link_target};
use crate::store::{RANDOM_LETTERS, Store};

/// Nothing refers to the entries of these directories, so they are collected by age alone.
pub const CACHES: [&str; 6] = ["tmp", "logs", "cache/files", "cache/partial", "cache/conda", "cache/probes"];

/// Ends the name of a directory from the moment that `gc` starts to delete it.
pub const DELETED: &str = ".deleted";

/// A component, a version and a hash. Any name counts, since the overlay that defined the component may be gone.
const PACKAGE_KEY: &str = "[a-z][a-z0-9-]*-[0-9][0-9.-]*-[0-9a-f]{16}";

impl Store {
    /// The files and directories that gpuenv made in an area, with those that are half deleted.
    pub(super) fn own(&self, area: &str) -> Result<Vec<PathBuf>> {
        let (random, hex) = (format!("-[[:alnum:]]{{{RANDOM_LETTERS}}}"), "[0-9a-f]");
        let name = match area {
            "pkgs" => format!("{PACKAGE_KEY}{random}"),
            "tmp" => format!("gpuenv{random}"),
            "logs" => format!(r"gpuenv-.+{random}\.log"),
            "cache/files" | "cache/partial" => format!("{hex}{{64}}"),
            "cache/conda" => format!(r"{hex}{{8}}\..+"),
            "cache/probes" => format!(".+-{hex}{{16}}"),
            _ => format!(".+{random}"),
        };
        let mut own = self.named(area, &format!("{name}({})?", regex::escape(DELETED)))?;
        own.retain(|path| !path.is_symlink());
        // A directory that can't be read counts as a generation, since it may need packages.
        own.retain(|path| area != "generations" || is_half_deleted(path) || is_generation(path).unwrap_or(true));
        Ok(own)
    }

    /// What killed commands leave behind: temporary links, claims, and links to packages that are gone.
    pub(super) fn leftovers(&self) -> Result<Vec<PathBuf>> {
        let mut found = self.named("retired", LEFTOVER)?;
        for (area, into) in [("", "envs"), ("envs", "../generations"), ("pins", "../envs"), ("pkgs", "")] {
            for link in self.named(area, LEFTOVER)? {
                found.extend(link_target(&link)?.filter(|target| target.starts_with(into)).map(|_| link));
            }
        }
        for (link, prefix) in self.package_links()? {
            found.extend((!exists(&prefix)?).then_some(link));
        }
        found.extend(self.all_claims()?.into_iter().filter(|claim| !claim.is_live).map(|claim| claim.link));
        Ok(found)
    }

    /// Each link that publishes a package, with the package's directory.
    pub(super) fn package_links(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut links = Vec::new();
        for link in self.named("pkgs", PACKAGE_KEY)? {
            links.extend(link_target(&link)?.map(|id| (link.clone(), link.with_file_name(id))));
        }
        Ok(links)
    }

    fn named(&self, area: &str, pattern: &str) -> Result<Vec<PathBuf>> {
        let pattern = Regex::new(&format!("(?-u)^{pattern}$")).map_err(io::Error::other)?;
        let mut paths = entries(&self.dir.join(area))?;
        paths.retain(|path| pattern.is_match(file_name(path).as_bytes()));
        Ok(paths)
    }
}

pub fn is_half_deleted(path: &Path) -> bool {
    file_name(path).ends_with(DELETED)
}

/// A generation whose creation was interrupted has no record. It is empty, or has its links to packages.
fn is_generation(dir: &Path) -> io::Result<bool> {
    let is_empty_directory = fs_err::metadata(dir)?.is_dir() && entries(dir)?.is_empty();
    Ok(is_empty_directory || exists(&dir.join("generation.json"))? || !linked_packages(dir)?.is_empty())
}

/// The ids of the packages that a generation links to.
pub fn linked_packages(generation: &Path) -> io::Result<Vec<String>> {
    let mut ids = Vec::new();
    for link in entries(generation)? {
        let target = link_target(&link)?.filter(|target| target.starts_with("../../pkgs"));
        ids.extend(target.map(|target| file_name(&target)));
    }
    Ok(ids)
}
