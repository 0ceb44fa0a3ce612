//! Links the wanted files of a package's private conda environment into the package's `bin`, `include` and `lib`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fs_err::os::unix::fs::symlink;

use super::archive::{damaged, extract};
use super::layout::matches;
use crate::install::checksum::Fetched;
use crate::install::progress::Task;
use crate::process::{self, Output};
use crate::recipe::Expose;
use crate::stack::lookup::is_file;
use crate::stack::{ErrorCode, Result};

/// The directory in a package that holds its conda environment. The environment is kept off the search paths, because
/// its `lib/` would shadow the host's libstdc++ and libibverbs.
pub const DIR: &str = ".conda";

pub fn expose(prefix: &Path, rules: &[Expose]) -> Result<()> {
    let environment = prefix.join(DIR);
    for rule in rules {
        for path in matches(&environment, &rule.from)? {
            let dir = prefix.join(&rule.to);
            let destination = dir.join(path.file_name().unwrap_or_default());
            fs_err::create_dir_all(&dir)?;
            match path.read_link() {
                _ if destination.symlink_metadata().is_ok() => {}
                Ok(sibling) if rule.rpath && sibling.components().count() == 1 => symlink(sibling, destination)?,
                _ if rule.rpath && is_file(&path)? => copy_with_rpath(&path, &destination, &environment)?,
                _ => symlink(&path, destination)?,
            }
        }
    }
    Ok(())
}

/// Copies a library and gives it an absolute RPATH. Through a link, it would look for its dependencies beside the link.
fn copy_with_rpath(library: &Path, copy: &Path, environment: &Path) -> Result<()> {
    fs_err::copy(library, copy)?;
    let mut patchelf = Command::new(environment.join("bin/patchelf"));
    patchelf.args(["--force-rpath", "--set-rpath"]).arg(environment.join("lib")).arg(copy);
    let Output { end, stderr, .. } = process::run(&mut patchelf, Duration::MAX)?;
    if end.success() {
        return Ok(());
    }
    Err(ErrorCode::BuildFailed.error(format!("`{}` {end}: {}", process::spell(&patchelf), stderr.trim())))
}

/// Extracts a self-contained program from its conda package, without a conda client.
pub fn unpack_program(package: &Fetched, program: &str, scratch: &Path, task: &dyn Task) -> Result<PathBuf> {
    task.stage(&format!("unpacking {program}"));
    let (name, dir, file) = (&package.artifact.file, scratch.join(program), fs_err::File::open(&package.path)?);
    if let Some(stem) = name.strip_suffix(".conda") {
        let inner = format!("pkg-{stem}.tar.zst");
        let mut archive = zip::ZipArchive::new(file).map_err(|cause| damaged(name, io::Error::from(cause)))?;
        extract(&inner, archive.by_name(&inner).map_err(|cause| damaged(name, io::Error::from(cause)))?, &dir)?;
    } else {
        extract(name, file, &dir)?;
    }
    Ok(dir.join("bin").join(program))
}
