//! Files that a recipe names by URL.

use reqwest::Url;

use super::local::{Mirror, pinned_hash};
use super::{Fetched, Fetcher};
use crate::install::{Task, in_parallel};
use crate::plan::{Fetch, Step};
use crate::stack::{Error, ErrorCode, Result};
use crate::store::Artifact;

/// Connections for one step.
const AT_ONCE: usize = 4;

impl Fetcher<'_> {
    /// The step's files, where the recipe or the user gives the hash of each.
    pub fn declared(&self, step: &Step) -> Option<Vec<Artifact>> {
        let artifact =
            |fetch: &Fetch| Some(Artifact { file: fetch.file.clone(), sha256: self.hash_of(fetch, &[])?.to_owned() });
        let mut artifacts: Vec<Artifact> = step.downloads.iter().map(artifact).collect::<Option<_>>()?;
        artifacts.sort();
        Some(artifacts).filter(|artifacts| !artifacts.is_empty())
    }

    fn hash_of<'x>(&'x self, fetch: &'x Fetch, pinned: &'x [Artifact]) -> Option<&'x str> {
        // A hash that was given with no file name is for the file that has none.
        let given =
            self.settings.checksums.get(&fetch.file).or(fetch.sha256.as_ref()).or(self.settings.checksums.get(""));
        pinned_hash(pinned, &fetch.file).or(given.map(String::as_str))
    }

    /// Refuses files with no known hash, unless the user has opted in.
    pub fn require_checksums<'x>(&self, files: impl IntoIterator<Item = (&'x Fetch, &'x [Artifact])>) -> Result<()> {
        let unknown = files.into_iter().filter(|(fetch, pinned)| self.hash_of(fetch, pinned).is_none());
        let unknown: Vec<&str> = unknown.map(|(fetch, _)| fetch.file.as_str()).collect();
        match unknown.first() {
            Some(first) if !self.settings.trust_unverified => Err(Error::new(ErrorCode::NoChecksum, format!("no checksum is known for {}", unknown.join(", ")))
                .hint(format!("give it as --sha256 {first}=HASH, or take it as it comes with --trust-unverified; `gpuenv lock` then pins it"))),
            _ => Ok(()),
        }
    }

    pub(super) fn downloads(&self, step: &Step, task: &dyn Task) -> Result<Vec<Fetched>> {
        task.stage("downloading");
        a_few_at_once(&step.downloads, |fetch| self.file(fetch, &step.artifacts, task))
    }

    pub fn file(&self, fetch: &Fetch, pinned: &[Artifact], task: &dyn Task) -> Result<Fetched> {
        let sha256 = self.hash_of(fetch, pinned);
        if let Some(fetched) = self.at_hand(&fetch.file, sha256, task)? {
            return Ok(fetched);
        }
        let unreachable = |cause| Error::new(ErrorCode::Unreachable, format!("{}: {cause}", fetch.file));
        let url = self.url_of(fetch, sha256).map_err(unreachable)?;
        self.download(&url, &fetch.file, sha256, task).map_err(|error| match error.code {
            ErrorCode::Unreachable | ErrorCode::NotAnArchive => {
                let page = fetch.page.as_ref().unwrap_or(&fetch.url);
                error.hint(format!(
                    "run the command again, or get {} from {page} and drop it into {}",
                    fetch.file,
                    self.drop_dir().display()
                ))
            }
            _ => error,
        })
    }

    pub(super) fn lacking_downloads(&self, step: &Step) -> Result<Vec<String>> {
        let lacks = in_parallel(&step.downloads, |fetch| self.lack_of(fetch, self.hash_of(fetch, &step.artifacts)));
        lacks.into_iter().filter_map(Result::transpose).collect()
    }

    /// Why this file can't be had, and where a person can get it.
    fn lack_of(&self, fetch: &Fetch, sha256: Option<&str>) -> Result<Option<String>> {
        if self.is_at_hand(&fetch.file, sha256)? {
            return Ok(None);
        }
        let Err(cause) = self.url_of(fetch, sha256).and_then(|url| self.http.probe(&url)) else { return Ok(None) };
        let page = fetch.page.as_ref().map(|page| format!("\n    page: {page}")).unwrap_or_default();
        let has_more_to_say =
            matches!(self.settings.mirror, Some(Mirror::Url(_))) || self.cache_entry(&fetch.file, sha256).is_err();
        let more = (has_more_to_say && !self.settings.offline).then(|| self.why_not_at_hand(&fetch.file, sha256));
        let more = more.map(|why| format!(", and {why}")).unwrap_or_default();
        Ok(Some(format!("{}: {cause}{more}\n    from: {}{page}", fetch.file, fetch.url)))
    }

    fn url_of(&self, fetch: &Fetch, sha256: Option<&str>) -> Result<Url, String> {
        if self.settings.offline {
            return Err(format!("{}, and --offline is set", self.why_not_at_hand(&fetch.file, sha256)));
        }
        fetch.url.expose().map_err(|cause| format!("its address is not a URL ({cause})"))
    }

    /// Goes on from an earlier run's part of the file, where its hash can vouch for the joined result.
    pub(super) fn download(&self, url: &Url, file: &str, sha256: Option<&str>, task: &dyn Task) -> Result<Fetched> {
        let scratch = self.store.scratch()?;
        let private = scratch.path().join("download");
        // The claim only saves work: without it the file is a private one, and the hash is checked either way.
        let (mut part, path) = match sha256.and_then(|sha256| self.claim_partial(sha256)) {
            Some(claimed) => claimed,
            None => (fs_err::File::create(&private)?, private),
        };
        let was_resumed = part.metadata()?.len() > 0;
        self.http.download(url, part.file_mut(), task)?;
        let kept = self.keep(&path, file, sha256);
        if kept.is_err() {
            fs_err::remove_file(path)?;
            if was_resumed {
                return self.download(url, file, sha256, task);
            }
        }
        kept
    }
}

pub(super) fn a_few_at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let shares: Vec<&[T]> = items.chunks(items.len().div_ceil(AT_ONCE).max(1)).collect();
    in_parallel(&shares, |share| share.iter().map(&work).collect::<Vec<_>>()).into_iter().flatten().collect()
}
