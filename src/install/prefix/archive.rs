//! Unpacks tar archives, making sure that no entry or link leads outside the target directory.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::install::checksum::Fetched;
use crate::install::progress::{ProgressReader, Task};
use crate::stack::{Error, ErrorCode, Result, decompressed};

/// The most bytes that one archive, or the wheels of one package, may unpack to.
pub const SIZE_LIMIT: u64 = 32 << 30;
const HEADER_SIZE: u64 = 512;
const ENTRY_LIMIT: usize = 1_000_000;

/// Unpacks the archives side by side in `scratch`, drops each one's single top directory, and merges them into `tree`.
pub fn unpack(archives: &[&Fetched], scratch: &Path, tree: &Path, task: &dyn Task) -> Result<()> {
    let staged = |(index, archive): (usize, &&Fetched)| {
        let dir = scratch.join(format!("archive-{index}"));
        require_tar(archive)?;
        let file = fs_err::File::open(&archive.path)?;
        task.expect(file.metadata()?.len());
        extract(&archive.artifact.file, ProgressReader(file, task), &dir)?;
        let top = single_dir(&dir)?.unwrap_or(dir);
        drop_links_leading_out(&top)?;
        Ok(top)
    };
    let tops: Vec<PathBuf> = archives.par_iter().enumerate().map(staged).collect::<Result<_>>()?;
    fs_err::create_dir_all(tree)?;
    tops.iter().try_for_each(|top| merge(top, tree))
}

/// Fails if the file does not start with a valid tar header. A file that can't be decompressed passes here, because
/// unpacking it gives a better error.
fn require_tar(archive: &Fetched) -> Result<()> {
    let (file, mut start) = (fs_err::File::open(&archive.path)?, Vec::new());
    let read = decompressed(file).and_then(|stream| stream.take(HEADER_SIZE).read_to_end(&mut start));
    let has_header = |mut tar: tar::Archive<&[u8]>| {
        tar.entries().is_ok_and(|entries| entries.raw(true).next().is_none_or(|entry| entry.is_ok()))
    };
    if read.is_err() || has_header(tar::Archive::new(&start)) {
        return Ok(());
    }
    Err(ErrorCode::BadArchive
        .error(format!("{} cannot be unpacked: it is not a tar archive", archive.artifact.file))
        .hint("if the recipe's steps use the file as it is, as they do a runfile, its download needs `unpack = false`"))
}

/// Extracts a possibly compressed tar stream. `name` is used only in the error message.
pub fn extract(name: &str, archive: impl Read, dir: &Path) -> Result<()> {
    fs_err::create_dir_all(dir)?;
    decompressed(archive).and_then(|stream| extract_entries(stream, dir)).map_err(|cause| damaged(name, cause))
}

fn extract_entries(stream: impl Read, dir: &Path) -> io::Result<()> {
    let (mut archive, mut size) = (tar::Archive::new(stream), 0_u64);
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        size = size.saturating_add(entry.size());
        if size > SIZE_LIMIT || count > ENTRY_LIMIT {
            let limit = format!("{} GiB or {ENTRY_LIMIT} files", SIZE_LIMIT >> 30);
            return Err(io::Error::other(format!("it unpacks to more than the limit of {limit}")));
        }
        // `unpack_in` also refuses a path that goes through a link to the outside.
        if path.is_absolute() || !entry.unpack_in(dir)? {
            return Err(io::Error::other(format!("its entry {} leads out of the directory", path.display())));
        }
        if entry.header().entry_type().is_dir() && !dir.join(&path).is_symlink() {
            fs_err::set_permissions(dir.join(&path), PermissionsExt::from_mode(0o755))?;
        }
    }
    // Read on past the end of the tar, so that the decompressor verifies its checksum. Bytes after the compressed
    // stream, such as padding, are harmless, and flate2 reports them only by this message.
    match io::copy(&mut archive.into_inner().take(SIZE_LIMIT), &mut io::sink()) {
        Err(cause) if cause.to_string() != "invalid gzip header" => Err(cause),
        _ => Ok(()),
    }
}

pub fn damaged(name: &str, cause: io::Error) -> Error {
    let mut causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
    let message = format!("{name} cannot be unpacked: {}", causes.join(": "));
    if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
        return io::Error::new(cause.kind(), message).into();
    }
    let hint = "check that it is the file that the recipe expects; nothing was installed from it";
    ErrorCode::BadArchive.error(message).hint(hint)
}

fn single_dir(dir: &Path) -> Result<Option<PathBuf>> {
    let entries = fs_err::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
    let is_top = |entry: &fs_err::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !["bin", "include", "lib", "lib64"].iter().any(|name| entry.file_name() == *name)
    };
    Ok(entries.into_iter().exactly_one().ok().filter(is_top).map(|only| only.path()))
}

/// Removes the links that lead out of the directory, because later steps could write through them. Such links are not
/// an error, since source archives often carry harmless ones.
fn drop_links_leading_out(top: &Path) -> Result<()> {
    let top = fs_err::canonicalize(top)?;
    for entry in WalkDir::new(&top).into_iter().filter_map(Result::ok).filter(|entry| entry.path_is_symlink()) {
        let target = fs_err::read_link(entry.path())?;
        let climbs = target.components().take_while(|part| *part == Component::ParentDir).count();
        // A `..` after a name could climb out through another link.
        let descends =
            target.components().skip(climbs).all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !descends || climbs >= entry.depth() {
            fs_err::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Moves the contents of one directory into another. It never descends through a link.
fn merge(from: &Path, into: &Path) -> Result<()> {
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        let target = into.join(entry.file_name());
        match target.symlink_metadata() {
            Ok(there) if there.is_dir() && entry.file_type()?.is_dir() => merge(&entry.path(), &target)?,
            _ => fs_err::rename(entry.path(), target)?,
        }
    }
    Ok(())
}
