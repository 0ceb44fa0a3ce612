//! Atomic file operations. Each change is flushed to the disk before anything refers to it.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use walkdir::WalkDir;

use crate::stack::Result;
use crate::stack::lookup::unless_absent;

/// Matches the temporary files that the functions below leave behind if they are interrupted.
pub(super) const LEFTOVER: &str = r"\.tmp[[:alnum:]]{6}";

/// Replaces a file in one rename, so that readers see the old text or the new.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_bits(path, bytes, 0)
}

pub fn write_json(path: &Path, data: &impl Serialize) -> Result<()> {
    write_whole(path, &serde_json::to_vec_pretty(data)?)
}

/// Like [`write_whole`]. The file has these permission bits whatever the umask is.
pub(super) fn write_with_bits(path: &Path, bytes: &[u8], bits: u32) -> Result<()> {
    replace(path, |dir| {
        let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(dir)?;
        file.write_all(bytes)?;
        if let Some(earlier) = unless_absent(path.metadata())? {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        add_bits(file.path(), bits)?;
        file.as_file().sync_all()?;
        Ok(file.into_temp_path())
    })
}

/// Points a link elsewhere in one rename, so that it is never missing.
pub fn relink(link: &Path, target: &Path) -> Result<()> {
    let make = |path: &Path| std::os::unix::fs::symlink(target, path);
    replace(link, |dir| Ok(tempfile::Builder::new().make_in(dir, make)?.into_temp_path()))
}

/// Renames what `make` leaves in the directory of `path` to `path`.
fn replace(path: &Path, make: impl Fn(&Path) -> io::Result<tempfile::TempPath>) -> Result<()> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs_err::metadata(dir)?;
    loop {
        match make(dir).map_err(cannot_write(path))?.persist(path) {
            // `gc` removed the temporary file as a leftover, so make it again.
            Err(failure) if failure.error.kind() == ErrorKind::NotFound => {}
            Err(failure) => return Err(cannot_write(path)(failure.error).into()),
            Ok(()) => return Ok(()),
        }
    }
}

pub(super) fn add_bits(path: &Path, bits: u32) -> io::Result<()> {
    if bits == 0 {
        return Ok(());
    }
    let mode = fs_err::metadata(path)?.mode();
    if mode | bits == mode { Ok(()) } else { fs_err::set_permissions(path, PermissionsExt::from_mode(mode | bits)) }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot write {}: {cause}", path.display()))
}

/// Waits until a directory's entries are on the disk.
pub(super) fn sync_directory(path: &Path) -> io::Result<()> {
    match fs_err::File::open(path)?.sync_all() {
        // Some network file systems write their directories at once, and refuse the request.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// Removes a file or link. One that is gone already is no error.
pub(super) fn unlink(path: &Path) -> io::Result<()> {
    unless_absent(fs_err::remove_file(path)).map(drop)
}

/// Where a link leads; `None` where there is no link.
pub(super) fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs_err::read_link(path) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
        outcome => unless_absent(outcome),
    }
}

/// The last part of a link's target; `None` where there is no link.
pub(super) fn link_name(path: &Path) -> io::Result<Option<String>> {
    Ok(link_target(path)?.map(|target| file_name(&target)))
}

/// The entries of a directory, sorted; none where it is absent.
pub(super) fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let listing = unless_absent(fs_err::read_dir(dir))?.into_iter().flatten();
    listing.map_ok(|entry| entry.path()).process_results(|paths| paths.sorted().collect())
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The bytes that a tree takes, without following links.
pub fn size_on_disk(path: &Path) -> u64 {
    let tree = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    tree.filter_map(|entry| entry.path().symlink_metadata().ok()).map(|file| file.blocks() * 512).sum()
}
