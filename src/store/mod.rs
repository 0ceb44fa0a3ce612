//! Packages, environments and their generations. `docs/store.md` has the layout.
//!
//! Stores are often shared over NFS, so nothing here relies on a file lock: each change is one rename or one new link.

mod claim;
mod collect;
mod damage;
mod disk;
mod environment;
mod file_list;
mod generation;
mod launcher;
mod package;
mod receipt;
mod retirement;
mod search_paths;

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::stack::document::{Document, Format};
use crate::stack::lookup::{exists, unless_absent};
use crate::stack::{ErrorCode, Result};

pub use collect::{Collection, Policy};
pub use damage::Depth;
pub use disk::{relink, size_on_disk, write_json, write_whole};
pub use environment::EnvName;
pub use file_list::FileList;
pub use generation::{Contents, Generation, HostCompiler, Member};
pub use launcher::LAUNCHER;
pub use package::{Draft, Package, Reuse};
pub use receipt::{Artifact, Receipt};
pub use search_paths::SearchPaths;

const MARKER: &str = "store.json";
const RANDOM_LETTERS: usize = 8;

/// Marks a directory as a store, so that `gc` never runs in one that gpuenv did not make.
#[derive(Serialize, Deserialize)]
struct Marker {
    format: Format,
}

#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
    claims: claim::OwnClaims,
}

impl Store {
    /// Creates nothing. A store of a newer format is refused.
    pub fn open(dir: PathBuf) -> Result<Self> {
        if dir.to_str().is_none_or(|path| path.contains([':', '\n'])) {
            return Err(ErrorCode::StorePath
                .error(format!("the store's path {dir:?} cannot be used in a search path such as PATH"))
                .hint("set GPUENV_HOME to a directory whose path is UTF-8 and has no colon"));
        }
        let store = Self { dir, claims: Default::default() };
        if store.is_made()? {
            Document::read(&store.dir.join(MARKER))?.json::<Marker>()?;
        }
        Ok(store)
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    fn is_made(&self) -> io::Result<bool> {
        exists(&self.dir.join(MARKER))
    }

    /// The permission bits of the store's directory where others may write to it, and otherwise none.
    ///
    /// Files that all users of such a store must read or write get these bits, whatever the umask of the user who makes it.
    fn shared_bits(&self) -> io::Result<u32> {
        let mode = fs_err::metadata(&self.dir)?.mode() & 0o7777;
        Ok(if mode & 0o022 == 0 { 0 } else { mode })
    }

    /// Returns a directory of the store. It creates the directory and the store if they are missing.
    fn area(&self, name: &str) -> Result<PathBuf> {
        fs_err::create_dir_all(&self.dir)?;
        if !self.is_made()? {
            let marker = serde_json::to_vec_pretty(&Marker { format: Format })?;
            disk::write_with_bits(&self.dir.join(MARKER), &marker, self.shared_bits()? & 0o444)?;
        }
        Ok(self.make_area(name)?)
    }

    fn make_area(&self, name: &str) -> io::Result<PathBuf> {
        let mut area = self.dir.clone();
        for part in name.split('/') {
            area.push(part);
            match fs_err::create_dir(&area) {
                Ok(()) => disk::add_bits(&area, self.shared_bits()?)?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Ok(area)
    }

    /// A directory for files that can be fetched or made again.
    pub fn cache(&self, name: &str) -> Result<PathBuf> {
        let area = self.area(&format!("cache/{name}"))?;
        self.claim(&area)?;
        Ok(area)
    }

    /// Where the cache has, or would have, the file with this hash.
    pub fn cached(&self, sha256: &str, file: &str) -> PathBuf {
        let dir = self.dir.join("cache/files").join(sha256);
        if exists(&dir).unwrap_or(false) {
            // Without the claim the file is still read, and at worst the install has to be run again.
            let _ = self.claim(&dir);
        }
        dir.join(file)
    }

    /// Users can put files here, and gpuenv uses them as it does a mirror's. It never creates or cleans this directory.
    pub fn drop_dir(&self) -> PathBuf {
        self.dir.join("mirror")
    }

    /// A directory on the store's disk, removed when dropped.
    pub fn scratch(&self) -> Result<Temporary> {
        self.unique_dir("tmp", "gpuenv")
    }

    /// A new log file that is kept.
    pub fn log(&self, title: &str) -> Result<(std::fs::File, PathBuf)> {
        let area = self.area("logs")?;
        self.claim(&area)?;
        let (stem, mut builder) = (format!("gpuenv-{title}-"), tempfile::Builder::new());
        let log = builder.prefix(&stem).rand_bytes(RANDOM_LETTERS).suffix(".log").append(true).tempfile_in(area)?;
        Ok(log.keep().map_err(io::Error::from)?)
    }

    /// `<area>/<stem>-<random>`. It is claimed before it exists, so that `gc` never finds it unclaimed.
    fn unique_dir(&self, area: &str, stem: &str) -> Result<Temporary> {
        let make = |path: &Path| self.claim(path).and_then(|()| fs_err::create_dir(path));
        let made = tempfile::Builder::new()
            .prefix(&format!("{stem}-"))
            .rand_bytes(RANDOM_LETTERS)
            .disable_cleanup(true)
            .make_in(self.area(area)?, make)?;
        Ok(Temporary(made.path().to_owned()))
    }
}

/// A directory that is removed when dropped, unless it is kept.
pub struct Temporary(PathBuf);

impl Temporary {
    pub fn path(&self) -> &Path {
        &self.0
    }

    fn keep(self) -> PathBuf {
        std::mem::take(&mut std::mem::ManuallyDrop::new(self).0)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // `gc` removes what is left.
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// A damaged record counts as missing, so that an install can replace it. A newer format is still refused, and a
/// record that can't be read is still an error.
fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    let is_damaged = read.as_ref().is_err_and(|error| matches!(error.code, ErrorCode::BadFile | ErrorCode::NotUtf8));
    if is_damaged { Ok(None) } else { read }
}

/// A JSON record of the store; `None` where it is absent.
fn read_record<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match Document::read(path) {
        Err(_) if !exists(path)? => Ok(None),
        document => document?.json().map(Some),
    }
}

/// `None` where the path is absent. A time in the future, from another node's clock, counts as now.
fn age(path: &Path) -> io::Result<Option<Duration>> {
    let modified = unless_absent(fs_err::symlink_metadata(path))?.map(|found| found.modified()).transpose()?;
    Ok(modified.map(|time| time.elapsed().unwrap_or_default()))
}
