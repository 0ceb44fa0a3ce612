//! Checks fetched files against their SHA-256 hashes.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::stack::{ErrorCode, Result, lookup};
use crate::store::Artifact;

/// A file on disk whose hash has been computed, and compared with the expected hash if one was known.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub path: PathBuf,
    pub artifact: Artifact,
}

/// Returns `None` if there is no such file, and an error if there may be one that can't be opened.
pub fn readable_file(path: PathBuf) -> io::Result<Option<PathBuf>> {
    if !lookup::is_file(&path)? {
        return Ok(None);
    }
    Ok(lookup::unless_absent(fs_err::File::open(&path))?.map(|_| path))
}

pub fn pinned_hash<'x>(artifacts: &'x [Artifact], file: &str) -> Option<&'x str> {
    artifacts.iter().find(|artifact| artifact.file == file).map(|artifact| artifact.sha256.as_str())
}

/// Hashes the file at `path`, whose name in messages and locks is `file`. Fails if the hash is not the `expected` one,
/// or if an HTML page came in place of the file.
pub fn verify_file(path: &Path, file: &str, expected: Option<&str>) -> Result<Fetched> {
    let sha256 = sha256_of(path)?;
    if expected != Some(&sha256) && is_web_page(path)? {
        let message = format!("{file} is an HTML page, perhaps one that asks for a login");
        let hint = "fetch the file with a browser, and give its directory to --mirror";
        return Err(ErrorCode::NotAnArchive.error(message).hint(hint));
    }
    if let Some(expected) = expected.filter(|expected| *expected != sha256) {
        let message = format!("{file} has the wrong checksum: its sha256 is {sha256}, and should be {expected}");
        let hint = "the file was damaged on its way or has been replaced at its source; nothing of it was used";
        return Err(ErrorCode::Checksum.error(message).hint(hint));
    }
    Ok(Fetched { path: path.to_owned(), artifact: Artifact { file: file.to_owned(), sha256 } })
}

fn is_web_page(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    fs_err::File::open(path)?.take(256).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start).to_lowercase();
    Ok(["<!doctype html", "<html"].iter().any(|tag| start.trim_start_matches('\u{feff}').trim_start().starts_with(tag)))
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut block) = (fs_err::File::open(path)?, Sha256::new(), vec![0; 256 << 10]);
    while let count @ 1.. = file.read(&mut block)? {
        hash.update(&block[..count]);
    }
    Ok(hex::encode(hash.finalize()))
}
