//! The store's cache of fetched files, and downloads into it. The cache only saves work, so an entry that can't be read
//! or written, such as another user's, never fails an install.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::SystemTime;

use reqwest::Url;
use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use super::fetcher::Fetcher;
use crate::install::checksum::{Fetched, readable_file, verify_file};
use crate::install::progress::Task;
use crate::stack::{ErrorCode, Result, lookup};

impl Fetcher<'_> {
    /// Returns the path of the file's entry, if it has one. The error says why an entry can't be read.
    pub(super) fn cache_entry(&self, file: &str, sha256: Option<&str>) -> io::Result<Option<PathBuf>> {
        sha256.map_or(Ok(None), |sha256| readable_file(self.store.cached(sha256, file)))
    }

    /// Returns the cached file after checking its hash. Tries to delete a damaged entry, and leaves an unreadable one.
    pub(super) fn cached(&self, file: &str, sha256: Option<&str>) -> Option<Fetched> {
        let entry = self.cache_entry(file, sha256).ok()??;
        let fetched = verify_file(&entry, file, sha256);
        match &fetched {
            Ok(_) => tracing::debug!("using the cached {}", entry.display()),
            Err(error) => tracing::debug!("not using the cached {}: {error}", entry.display()),
        }
        if fetched.as_ref().is_err_and(|error| error.code != ErrorCode::Io) {
            let _ = fs_err::remove_file(entry);
        }
        fetched.ok()
    }

    /// Checks a file that was just fetched, and moves it into the cache, or else into a scratch directory.
    pub(super) fn add_to_cache(&self, path: &Path, file: &str, sha256: Option<&str>) -> Result<Fetched> {
        let artifact = verify_file(path, file, sha256)?.artifact;
        let entry = self.store.cached(&artifact.sha256, file);
        let enter = || -> Result<()> {
            fs_err::create_dir_all(self.store.cache("files")?.join(&artifact.sha256))?;
            Ok(fs_err::rename(path, &entry)?)
        };
        // Never replace an entry: another user's install may be using it, and may be unable to read the replacement.
        if matches!(lookup::exists(&entry), Ok(false)) && enter().is_ok() {
            return Ok(Fetched { path: entry, artifact });
        }
        tracing::debug!("{file} is not added to the cache, and is kept only for this install");
        let scratch = self.store.scratch()?;
        let kept = scratch.path().join(file);
        fs_err::rename(path, &kept)?;
        self.state.uncached.lock().unwrap_or_else(PoisonError::into_inner).push(scratch);
        Ok(Fetched { path: kept, artifact })
    }

    /// Downloads a file into the cache. If its hash is known, and so can vouch for the result, resumes an earlier run's
    /// partial download.
    pub(super) fn download(&self, url: &Url, file: &str, sha256: Option<&str>, task: &dyn Task) -> Result<Fetched> {
        let scratch = self.store.scratch()?;
        let private = scratch.path().join("download");
        // If the partial download can't be claimed, download to a private file. The hash is checked either way.
        let (mut part, path) = match sha256.and_then(|sha256| self.claim_partial(sha256)) {
            Some(claimed) => claimed,
            None => (fs_err::File::create(&private)?, private),
        };
        let was_resumed = part.metadata()?.len() > 0;
        self.http.download(url, part.file_mut(), task)?;
        let kept = self.add_to_cache(&path, file, sha256);
        if kept.is_err() {
            fs_err::remove_file(path)?;
            if was_resumed {
                return self.download(url, file, sha256, task);
            }
        }
        kept
    }

    /// Opens and locks this user's partial download of the file with this hash. Returns `None` if another install has it.
    fn claim_partial(&self, sha256: &str) -> Option<(fs_err::File, PathBuf)> {
        let path = self.store.cache("partial").ok()?.join(hex::encode(Sha256::digest(sha256)));
        let part = fs_err::File::options().create(true).truncate(false).write(true).open(&path).ok()?;
        part.file().try_lock().ok()?;
        // Another install may have finished this part meanwhile, and moved it into the cache.
        let (open, named) = (part.metadata().ok()?, path.metadata().ok()?);
        (open.ino() == named.ino() && open.uid() == geteuid().as_raw()).then_some((part, path))
    }

    /// The directory where conda keeps this user's copy of a channel's index. Other users must not read it, because
    /// micromamba writes the channel's password there. The client resets the mode of the directory that it is given, so
    /// that directory is inside a private one.
    pub(super) fn conda_index_cache(&self) -> Result<PathBuf> {
        let own = self.store.cache("conda")?.join(format!("{:08x}.user", geteuid().as_raw()));
        let index = own.join("index");
        DirBuilder::new().recursive(true).mode(0o700).create(&index)?;
        // `gc` takes this time as the last use.
        fs_err::File::open(own)?.file().set_modified(SystemTime::now())?;
        Ok(index)
    }
}
