//! Finds and opens the files, directories and standard input that hold reports, and passes each to an [`InputReader`].

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::message::Sink;
use super::source::InputReader;
use crate::stack::{ErrorCode, Result, lookup};

/// Suffixes of a file name that describe the content and are not part of the node's name.
const ENDINGS: [&str; 10] = ["json", "jsonl", "ndjson", "txt", "out", "log", "stdout", "report", "doctor", "verify"];

pub fn read(paths: &[PathBuf], skip: Option<&Path>, sink: Sink) -> Result<()> {
    let hint = "give a directory or files of reports that you may read, or - for a pipe";
    let to_error = |cause: io::Error| ErrorCode::UnreadableFile.error(cause.to_string()).hint(hint);
    for path in paths {
        if path == Path::new("-") {
            let stdin = io::stdin().as_fd().try_clone_to_owned().map(File::from);
            InputReader::new("standard input".to_owned(), None).read(stdin, sink)?;
        } else if lookup::is_dir(path).map_err(to_error)? {
            fs_err::read_dir(path).map_err(to_error)?;
            read_dir(path, skip, sink)?;
        } else {
            let is_single_node = fs_err::metadata(path).map_err(to_error)?.is_file()
                && (paths.len() > 1 || path.extension().is_some_and(|end| end == "json"));
            source(path, is_single_node).read(File::open(path), sink)?;
        }
    }
    Ok(())
}

fn read_dir(dir: &Path, skip: Option<&Path>, sink: Sink) -> Result<()> {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    // With `> reports/fleet.html`, the shell creates the output file before gpuenv starts. It is not a report.
    let own_output = [skip, Some(Path::new("/dev/stdout"))].map(|file| fs::metadata(file?).ok().map(identity));
    let is_own_output = |file: &Path| fs::metadata(file).is_ok_and(|file| own_output.contains(&Some(identity(file))));
    let is_visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible) {
        match entry {
            Ok(entry) if !entry.file_type().is_file() || is_own_output(entry.path()) => {}
            Ok(entry) => source(entry.path(), true).read(File::open(entry.path()), sink)?,
            Err(error) => {
                let path = error.path().unwrap_or(dir).to_owned();
                let cause = error.into_io_error().unwrap_or_else(|| rustix::io::Errno::LOOP.into());
                source(&path, true).read(Err(cause), sink)?;
            }
        }
    }
    Ok(())
}

fn source(path: &Path, is_single_node: bool) -> InputReader {
    InputReader::new(path.display().to_string(), is_single_node.then(|| node_of(path)))
}

/// The node that a file belongs to: `gpu001` for both `gpu001.doctor.json` and `gpu001/doctor.json`.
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
