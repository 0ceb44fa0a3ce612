//! Finds and opens the files, directories and standard input that hold reports.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::source::{Deliver, Source};
use crate::stack::{Error, ErrorCode, Result, lookup};

/// The parts of a file's name that say what it holds rather than whose it is.
const ENDINGS: [&str; 10] = ["json", "jsonl", "ndjson", "txt", "out", "log", "stdout", "report", "doctor", "verify"];

pub fn read(paths: &[PathBuf], skip: Option<&Path>, deliver: Deliver) -> Result<()> {
    let refusal = |cause: io::Error| {
        Error::new(ErrorCode::UnreadableFile, cause.to_string())
            .hint("give a directory or files of reports that you may read, or - for a pipe")
    };
    for path in paths {
        if path == Path::new("-") {
            let stdin = io::stdin().as_fd().try_clone_to_owned().map(File::from);
            Source::new("standard input".to_owned(), None, deliver).read(stdin)?;
        } else if lookup::is_dir(path).map_err(refusal)? {
            fs_err::read_dir(path).map_err(refusal)?;
            read_dir(path, skip, deliver)?;
        } else {
            let is_one_nodes = fs_err::metadata(path).map_err(refusal)?.is_file()
                && (paths.len() > 1 || path.extension().is_some_and(|end| end == "json"));
            source(path, is_one_nodes, deliver).read(File::open(path))?;
        }
    }
    Ok(())
}

fn read_dir(dir: &Path, skip: Option<&Path>, deliver: Deliver) -> Result<()> {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    // The shell makes the file of `> reports/fleet.html` before gpuenv starts.
    let own_output = [skip, Some(Path::new("/dev/stdout"))].map(|file| fs::metadata(file?).ok().map(identity));
    let is_own_output = |file: &Path| fs::metadata(file).is_ok_and(|file| own_output.contains(&Some(identity(file))));
    let is_visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible) {
        match entry {
            Ok(entry) if !entry.file_type().is_file() || is_own_output(entry.path()) => {}
            Ok(entry) => source(entry.path(), true, deliver).read(File::open(entry.path()))?,
            Err(error) => {
                let path = error.path().unwrap_or(dir).to_owned();
                let cause = error.into_io_error().unwrap_or_else(|| rustix::io::Errno::LOOP.into());
                source(&path, true, deliver).read(Err(cause))?;
            }
        }
    }
    Ok(())
}

fn source<'a>(path: &Path, is_one_nodes: bool, deliver: Deliver<'a>) -> Source<'a> {
    Source::new(path.display().to_string(), is_one_nodes.then(|| node_of(path)), deliver)
}

/// `gpu001` for `gpu001.doctor.json` and for `gpu001/doctor.json`.
fn node_of(file: &Path) -> String {
    let is_ending = |word: &str| ENDINGS.iter().any(|ending| ending.eq_ignore_ascii_case(word));
    let whole = file.file_name().unwrap_or_default().to_string_lossy();
    let mut name = whole.as_ref();
    while let Some((stem, _)) = name.rsplit_once(['.', '-', '_']).filter(|(_, end)| is_ending(end)) {
        name = stem;
    }
    match file.parent().and_then(Path::file_name) {
        Some(dir) if is_ending(name) => dir.to_string_lossy().into_owned(),
        _ => name.to_owned(),
    }
}
