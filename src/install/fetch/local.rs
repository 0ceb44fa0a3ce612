//! Finds files without going to their source. A file is "local" if it is in the cache, in the store's drop directory,
//! or in the mirror, even where that mirror is a server.

use std::io;
use std::path::PathBuf;

use reqwest::Url;

use super::fetcher::{Fetcher, Mirror, try_in_parallel};
use crate::install::checksum::{Fetched, readable_file, verify_file};
use crate::install::progress::Task;
use crate::stack::{ErrorCode, Result};
use crate::store::Artifact;

impl Fetcher<'_> {
    /// Where a file that was fetched by hand should go.
    pub fn drop_dir(&self) -> PathBuf {
        match &self.settings.mirror {
            Some(Mirror::Dir(dir)) => dir.clone(),
            _ => self.store.drop_dir(),
        }
    }

    pub(super) fn mirror_dirs(&self) -> [PathBuf; 2] {
        [self.drop_dir(), self.store.drop_dir()]
    }

    fn in_mirror_dir(&self, file: &str) -> io::Result<Option<PathBuf>> {
        self.mirror_dirs().into_iter().find_map(|dir| readable_file(dir.join(file)).transpose()).transpose()
    }

    /// The file's name is joined to the mirror's path, and the mirror's query is kept.
    fn mirror_url(&self, file: &str) -> Option<Url> {
        let Some(Mirror::Url(base)) = &self.settings.mirror else { return None };
        let mut url = base.expose().ok()?;
        url.path_segments_mut().ok()?.pop_if_empty().push(file);
        Some(url)
    }

    fn in_mirror_server(&self, file: &str) -> Option<Url> {
        self.mirror_url(file).filter(|url| self.http.probe(url).is_ok())
    }

    /// Tells a mirror that is down, or a cache that can't be read, from one that only lacks the file.
    pub(super) fn why_not_local(&self, file: &str, sha256: Option<&str>) -> String {
        let mirror = match self.mirror_url(file).and_then(|url| self.http.probe(&url).err()) {
            Some(cause) => format!("the mirror does not give it ({cause})"),
            None => "it is in no mirror".to_owned(),
        };
        match self.cache_entry(file, sha256) {
            Err(cause) => format!("the cache cannot be read ({cause}), {mirror}"),
            Ok(_) => mirror,
        }
    }

    pub(super) fn is_local(&self, file: &str, sha256: Option<&str>) -> Result<bool> {
        let is_cached = matches!(self.cache_entry(file, sha256), Ok(Some(_)));
        Ok(is_cached || self.in_mirror_dir(file)?.is_some() || self.in_mirror_server(file).is_some())
    }

    pub(super) fn missing_locally<'x>(&self, artifacts: &'x [Artifact]) -> Result<Vec<&'x Artifact>> {
        let absent = |one: &'x Artifact| Ok((!self.is_local(&one.file, Some(&one.sha256))?).then_some(one));
        artifacts.iter().map(absent).filter_map(Result::transpose).collect()
    }

    /// Names a pinned file and says why it is not local.
    pub(super) fn describe_not_local(&self, artifact: &Artifact) -> String {
        format!("{}: {}", artifact.file, self.why_not_local(&artifact.file, Some(&artifact.sha256)))
    }

    /// Names a pinned file and the `cause` for which its source failed. Also says so if the cache can't be read.
    pub(super) fn describe_unfetchable(&self, artifact: &Artifact, cause: &str) -> String {
        match self.cache_entry(&artifact.file, Some(&artifact.sha256)) {
            Err(_) => format!("{}, and {cause}", self.describe_not_local(artifact)),
            Ok(_) => format!("{}: {cause}", artifact.file),
        }
    }

    /// A file in a mirror directory is used in place, and is an error if it is damaged or unreadable.
    pub(super) fn find_local(&self, file: &str, sha256: Option<&str>, task: &dyn Task) -> Result<Option<Fetched>> {
        if let Some(fetched) = self.cached(file, sha256) {
            return Ok(Some(fetched));
        }
        if let Some(path) = self.in_mirror_dir(file)? {
            tracing::debug!("using {}", path.display());
            let hint = format!("replace {} with the right file", path.display());
            return verify_file(&path, file, sha256).map(Some).map_err(|error| error.hint(hint));
        }
        let fetched = self.in_mirror_server(file).map(|url| self.download(&url, file, sha256, task)).transpose();
        fetched.map_err(|error| match error.code {
            ErrorCode::Checksum | ErrorCode::NotAnArchive => {
                error.hint("it came from the server given to --mirror; replace it there")
            }
            ErrorCode::Unreachable => {
                error.hint("run the command again, or leave out --mirror to fetch it from its source")
            }
            _ => error,
        })
    }

    /// Returns all these files, or `None` unless every one is local.
    pub(super) fn find_all_local(&self, artifacts: &[Artifact], task: &dyn Task) -> Result<Option<Vec<Fetched>>> {
        if artifacts.is_empty() || !self.missing_locally(artifacts)?.is_empty() {
            return Ok(None);
        }
        task.stage("checking");
        try_in_parallel(artifacts, |artifact| self.find_local(&artifact.file, Some(&artifact.sha256), task))
            .map(|found| found.into_iter().collect())
    }
}
