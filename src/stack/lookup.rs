//! Tells a path that is absent from one that can't be read. `Path::exists` and its like answer "no" for both, which
//! would let a permission error pass for a missing file.

use std::io::{ErrorKind, Result};
use std::path::Path;

/// `None` where the operation found nothing at its path. Every other failure stays an error.
pub fn unless_absent<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn exists(path: &Path) -> Result<bool> {
    Ok(unless_absent(fs_err::metadata(path))?.is_some())
}

pub fn is_file(path: &Path) -> Result<bool> {
    Ok(unless_absent(fs_err::metadata(path))?.is_some_and(|found| found.is_file()))
}

pub fn is_dir(path: &Path) -> Result<bool> {
    Ok(unless_absent(fs_err::metadata(path))?.is_some_and(|found| found.is_dir()))
}
