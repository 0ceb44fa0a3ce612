//! Gives a prefix the conventional layout, whatever its source, and checks that it has the files that its recipe promises.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use glob::Pattern;
use itertools::Itertools;

use crate::stack::lookup::{exists, unless_absent};
use crate::stack::{ErrorCode, Result};

/// The UTF-8 names in a directory, or none if there is no such directory.
pub fn file_names(dir: &Path) -> std::io::Result<Vec<String>> {
    let entries = unless_absent(fs_err::read_dir(dir))?.into_iter().flatten();
    entries.filter_map_ok(|entry| entry.file_name().into_string().ok()).collect()
}

/// The paths below `dir` that match a recipe's glob.
pub fn matches(dir: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let paths = glob::glob(&format!("{}/{pattern}", Pattern::escape(&dir.display().to_string())));
    let paths =
        paths.map_err(|cause| ErrorCode::BadRecipe.error(format!("`{pattern}` is not a glob: {}", cause.msg)))?;
    let named = |failure: glob::GlobError| std::io::Error::new(failure.error().kind(), failure.to_string()).into();
    paths.map(|path| path.map_err(named)).collect()
}

/// Adds the recipe's links, and the `libx.so.N` and `libx.so` that wheels leave out. Directories below `lib/`, such as
/// `stubs/`, are left alone: a `libcuda.so.1` there would hide the driver's.
pub fn add_links<'a>(prefix: &Path, links: impl Iterator<Item = (&'a String, &'a String)>) -> Result<()> {
    for dir in ["lib", "lib64"].map(|name| prefix.join(name)).iter().filter(|dir| !dir.is_symlink()) {
        for library in matches(dir, "*.so.*")? {
            let name = library.file_name().unwrap_or_default().to_string_lossy();
            let Some((stem, version)) = name.split_once(".so.") else { continue };
            let major = version.split('.').next().filter(|major| major.parse::<u32>().is_ok());
            for short in major.into_iter().flat_map(|major| [format!("{stem}.so.{major}"), format!("{stem}.so")]) {
                link_if_missing(&dir.join(short), &name)?;
            }
        }
    }
    links.into_iter().try_for_each(|(name, target)| link_if_missing(&prefix.join(name), target))?;
    link_if_missing(&prefix.join("lib"), "lib64")
}

fn link_if_missing(link: &Path, target: &str) -> Result<()> {
    let is_own_dir = link.parent().is_some_and(|dir| !dir.is_symlink());
    if is_own_dir && link.symlink_metadata().is_err() && exists(&link.with_file_name(target))? {
        symlink(target, link)?;
    }
    Ok(())
}

/// Returns, for each pattern, its first match relative to `prefix`, or the pattern as an error if nothing matches.
pub fn provided<'a>(
    prefix: &Path,
    patterns: impl Iterator<Item = &'a String>,
) -> Result<Vec<Result<PathBuf, &'a str>>> {
    let first = |pattern: &'a String| {
        let mut present = matches(prefix, pattern)?.into_iter().map(|path| exists(&path).map(|is| is.then_some(path)));
        let found = present.find_map(Result::transpose).transpose()?;
        Ok(found.and_then(|path| Some(path.strip_prefix(prefix).ok()?.to_owned())).ok_or(pattern.as_str()))
    };
    patterns.map(first).collect()
}

/// Fails unless every pattern matches a file. Returns those files, and makes the ones in `bin/` executable.
pub fn check_provides<'a>(
    prefix: &Path,
    patterns: impl Iterator<Item = &'a String>,
    title: &str,
) -> Result<Vec<PathBuf>> {
    let (found, missing): (Vec<PathBuf>, Vec<&str>) = provided(prefix, patterns)?.into_iter().partition_result();
    if !missing.is_empty() {
        let hint = "it was not installed; try another source with --from";
        return Err(ErrorCode::Incomplete.error(format!("{title} came without {}", missing.join(", "))).hint(hint));
    }
    found.iter().filter(|file| file.starts_with("bin")).try_for_each(|file| make_executable(&prefix.join(file)))?;
    Ok(found)
}

/// Lets whoever may read the program run it. NVSHMEM 2.9 to 2.11 install nvshmem-info with mode 0644.
fn make_executable(program: &Path) -> Result<()> {
    let mode = fs_err::metadata(program)?.permissions().mode();
    if mode & 0o100 == 0 {
        fs_err::set_permissions(program, PermissionsExt::from_mode(mode | (mode & 0o444) >> 2))?;
    }
    Ok(())
}
