//! The list of a package's files, by which damage is found and repaired.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::disk::{link_target, relink, sync_directory, write_whole};
use super::{read_record, unless_damaged};
use crate::stack::Result;
use crate::stack::document::Format;
use crate::stack::lookup::unless_absent;

pub(super) const FILE_LIST: &str = ".gpuenv-files.json";

/// Every file and link of a package, by its path below the prefix.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileList {
    pub format: Format,
    files: BTreeMap<String, Entry>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Entry {
    Link(PathBuf),
    File {
        #[serde(flatten)]
        content: Content,
        /// Its ctime, in nanoseconds since 1970. While that stays the same, the file need not be read again.
        changed: i64,
    },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct Content {
    size: u64,
    crc32: u32,
    executable: bool,
}

/// One file that is not as it was listed.
pub(super) struct Damaged<'a> {
    pub file: &'a str,
    pub is_gone: bool,
}

impl FileList {
    /// Lists the files below `prefix`, and returns once all of them and the list are on the disk.
    pub(super) fn record(prefix: &Path) -> Result<Self> {
        let found = WalkDir::new(prefix).into_iter().collect::<Result<Vec<_>, _>>().map_err(io::Error::from)?;
        let listed = found.par_iter().map(|entry| {
            let (path, kind) = (entry.path(), entry.file_type());
            let entry = if kind.is_symlink() {
                Some(fs_err::read_link(path)?).filter(|target| target.to_str().is_some()).map(Entry::Link)
            } else if kind.is_file() {
                let file = fs_err::File::open(path)?;
                let content = Content::of(&file)?;
                Some(Entry::File { content, changed: ctime(&file.metadata()?) })
            } else {
                None
            };
            // Python may rewrite its byte code at any time.
            let name = path.strip_prefix(prefix).ok().and_then(Path::to_str).filter(|name| !name.ends_with(".pyc"));
            Ok(name.map(str::to_owned).zip(entry))
        });
        let files = std::thread::scope(|scope| {
            let syncing = scope.spawn(|| sync_entries(&found));
            let files = listed.filter_map(Result::transpose).collect::<Result<_>>();
            syncing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            files
        })?;
        let list = Self { format: Format, files };
        write_whole(&prefix.join(FILE_LIST), &serde_json::to_vec(&list)?)?;
        Ok(list)
    }

    /// `None` where the list itself is gone or damaged.
    pub(super) fn read(prefix: &Path) -> Result<Option<Self>> {
        unless_damaged(read_record(&prefix.join(FILE_LIST)))
    }

    /// Files that were added later do not count as damage.
    pub(super) fn damaged(&self, prefix: &Path) -> Result<Vec<Damaged<'_>>> {
        let judged = self.files.par_iter().map(|(file, entry)| {
            let path = prefix.join(file);
            let Some(found) = unless_absent(fs_err::symlink_metadata(&path))? else {
                return Ok(Some(Damaged { file, is_gone: true }));
            };
            let is_whole = match entry {
                Entry::Link(target) => link_target(&path)?.as_ref() == Some(target),
                Entry::File { content, .. } if !found.is_file() || found.len() != content.size => false,
                Entry::File { changed, .. } if *changed == ctime(&found) => true,
                Entry::File { content, .. } => content.is_met_by(&Content::of(&fs_err::File::open(&path)?)?),
            };
            Ok((!is_whole).then_some(Damaged { file, is_gone: false }))
        });
        judged.filter_map(Result::transpose).collect()
    }

    /// Repairs the damaged files below `prefix`, with files taken from a fresh copy of the package.
    ///
    /// Returns false if the copy's files differ from the listed ones, as they do when a build has written its own prefix into them.
    pub(super) fn repair(&self, prefix: &Path, (fresh, fresh_prefix): (&Self, &Path)) -> Result<bool> {
        let damaged = self.damaged(prefix)?;
        let can_repair = |one: &Damaged| match (&self.files[one.file], fresh.files.get(one.file)) {
            (Entry::Link(_), _) => true,
            (Entry::File { content, .. }, Some(Entry::File { content: other, .. })) => content == other,
            _ => false,
        };
        if !damaged.iter().all(can_repair) {
            return Ok(false);
        }
        for Damaged { file, .. } in damaged {
            let path = prefix.join(file);
            let dir = path.parent().unwrap_or(prefix);
            fs_err::create_dir_all(dir)?;
            match &self.files[file] {
                Entry::Link(target) => relink(&path, target)?,
                // The fresh copy stays whole, since it is published instead if the repair fails.
                Entry::File { .. } => {
                    let copy = tempfile::NamedTempFile::new_in(dir)?;
                    fs_err::copy(fresh_prefix.join(file), copy.path())?;
                    copy.as_file().sync_all()?;
                    fs_err::rename(copy.path(), &path)?;
                }
            }
            sync_directory(dir)?;
        }
        Ok(true)
    }
}

/// One disk flush serves every thread that is waiting, so this uses many more threads than cores.
fn sync_entries(found: &[walkdir::DirEntry]) -> io::Result<()> {
    let sync = |entry: &walkdir::DirEntry| match entry.file_type() {
        kind if kind.is_dir() => sync_directory(entry.path()),
        kind if kind.is_file() => fs_err::File::open(entry.path())?.sync_all(),
        _ => Ok(()),
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(found.len().min(16)).build().map_err(io::Error::other)?;
    pool.install(|| found.par_iter().try_for_each(sync))
}

impl Content {
    fn of(mut file: &fs_err::File) -> io::Result<Self> {
        let (found, mut sum) = (file.metadata()?, crc32fast::Hasher::new());
        let mut buffer = vec![0; found.len().clamp(1, 1 << 17) as usize];
        while let length @ 1.. = file.read(&mut buffer)? {
            sum.update(&buffer[..length]);
        }
        Ok(Self { size: found.len(), crc32: sum.finalize(), executable: found.mode() & 0o100 != 0 })
    }

    /// A file that has become executable works as before.
    fn is_met_by(&self, found: &Self) -> bool {
        (self.size, self.crc32) == (found.size, found.crc32) && found.executable >= self.executable
    }
}

pub(super) fn ctime(file: &Metadata) -> i64 {
    nanoseconds(file.ctime(), file.ctime_nsec())
}

pub(super) fn mtime(file: &Metadata) -> i64 {
    nanoseconds(file.mtime(), file.mtime_nsec())
}

fn nanoseconds(seconds: i64, part: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(part)
}
