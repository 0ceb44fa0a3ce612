//! The store's cache of fetched files. It only saves work, so an entry that belongs to another user stops no install.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::SystemTime;

use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use super::local::{checked, readable_file};
use super::{Fetched, Fetcher};
use crate::stack::{ErrorCode, Result, lookup};

impl Fetcher<'_> {
    /// The error says why an entry cannot be read.
    pub(super) fn cache_entry(&self, file: &str, sha256: Option<&str>) -> io::Result<Option<PathBuf>> {
        sha256.map_or(Ok(None), |sha256| readable_file(self.store.cached(sha256, file)))
    }

    /// A damaged entry is dropped, where this user may do so. One that cannot be read is left alone.
    pub(super) fn cached(&self, file: &str, sha256: Option<&str>) -> Option<Fetched> {
        let entry = self.cache_entry(file, sha256).ok()??;
        let fetched = checked(&entry, file, sha256);
        if fetched.as_ref().is_err_and(|error| error.code != ErrorCode::Io) {
            let _ = fs_err::remove_file(entry);
        }
        fetched.ok()
    }

    /// Checks a file that was just fetched, and moves it into the cache, or else into a scratch directory.
    pub(super) fn keep(&self, path: &Path, file: &str, sha256: Option<&str>) -> Result<Fetched> {
        let artifact = checked(path, file, sha256)?.artifact;
        let entry = self.store.cached(&artifact.sha256, file);
        let enter = || -> Result<()> {
            fs_err::create_dir_all(self.store.cache("files")?.join(&artifact.sha256))?;
            Ok(fs_err::rename(path, &entry)?)
        };
        // An entry that is there may be in use, and its user may be unable to read a replacement.
        if matches!(lookup::exists(&entry), Ok(false)) && enter().is_ok() {
            return Ok(Fetched { path: entry, artifact });
        }
        let scratch = self.store.scratch()?;
        let kept = scratch.path().join(file);
        fs_err::rename(path, &kept)?;
        self.uncached.lock().unwrap_or_else(PoisonError::into_inner).push(scratch);
        Ok(Fetched { path: kept, artifact })
    }

    /// This user's unfinished download of the file with this hash, locked. `None` where another install has it.
    pub(super) fn claim_partial(&self, sha256: &str) -> Option<(fs_err::File, PathBuf)> {
        let path = self.store.cache("partial").ok()?.join(hex::encode(Sha256::digest(sha256)));
        let part = fs_err::File::options().create(true).truncate(false).write(true).open(&path).ok()?;
        part.file().try_lock().ok()?;
        // Another install may have finished this part meanwhile, and moved it into the cache.
        let (open, named) = (part.metadata().ok()?, path.metadata().ok()?);
        (open.ino() == named.ino() && open.uid() == geteuid().as_raw()).then_some((part, path))
    }

    /// Where conda keeps this user's copy of a channel's index. It is closed to others, since micromamba writes the
    /// channel's password there. The client changes the mode of its own directory, so that one lies a level down.
    pub(super) fn conda_index_cache(&self) -> Result<PathBuf> {
        let own = self.store.cache("conda")?.join(format!("{:08x}.user", geteuid().as_raw()));
        let index = own.join("index");
        DirBuilder::new().recursive(true).mode(0o700).create(&index)?;
        // `gc` goes by this time.
        fs_err::File::open(own)?.file().set_modified(SystemTime::now())?;
        Ok(index)
    }
}
