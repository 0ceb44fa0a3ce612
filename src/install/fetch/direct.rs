//! Downloads the files that a recipe names by URL, such as source tarballs and NVIDIA's archives.

use reqwest::Url;

use super::fetcher::{Fetcher, Mirror, try_in_parallel};
use crate::install::checksum::{Fetched, pinned_hash};
use crate::install::progress::Task;
use crate::plan::{Fetch, Step};
use crate::process::in_parallel;
use crate::stack::{ErrorCode, Result};
use crate::store::Artifact;

impl Fetcher<'_> {
    /// Returns the step's files with their hashes, if the recipe or `--sha256` gives a hash for every file.
    pub fn declared(&self, step: &Step) -> Option<Vec<Artifact>> {
        let artifact =
            |fetch: &Fetch| Some(Artifact { file: fetch.file.clone(), sha256: self.hash_of(fetch, &[])?.to_owned() });
        let mut artifacts: Vec<Artifact> = step.downloads.iter().map(artifact).collect::<Option<_>>()?;
        artifacts.sort();
        Some(artifacts).filter(|artifacts| !artifacts.is_empty())
    }

    fn hash_of<'x>(&'x self, fetch: &'x Fetch, pinned: &'x [Artifact]) -> Option<&'x str> {
        // `--sha256 HASH` with no file name applies to the file whose recipe has no hash.
        let given =
            self.settings.checksums.get(&fetch.file).or(fetch.sha256.as_ref()).or(self.settings.checksums.get(""));
        pinned_hash(pinned, &fetch.file).or(given.map(String::as_str))
    }

    /// Refuses files with no known hash, unless the user has opted in.
    pub fn require_checksums<'x>(&self, files: impl IntoIterator<Item = (&'x Fetch, &'x [Artifact])>) -> Result<()> {
        let unknown = files.into_iter().filter(|(fetch, pinned)| self.hash_of(fetch, pinned).is_none());
        let unknown: Vec<&str> = unknown.map(|(fetch, _)| fetch.file.as_str()).collect();
        let Some(first) = unknown.first().filter(|_| !self.settings.trust_unverified) else { return Ok(()) };
        let advice = "or accept it unchecked with --trust-unverified; `gpuenv lock` then pins it";
        let hint = format!("give it as --sha256 {first}=HASH, {advice}");
        Err(ErrorCode::NoChecksum.error(format!("no checksum is known for {}", unknown.join(", "))).hint(hint))
    }

    pub(super) fn downloads(&self, step: &Step, task: &dyn Task) -> Result<Vec<Fetched>> {
        task.stage("downloading");
        try_in_parallel(&step.downloads, |fetch| self.file(fetch, &step.artifacts, task))
    }

    pub fn file(&self, fetch: &Fetch, pinned: &[Artifact], task: &dyn Task) -> Result<Fetched> {
        let sha256 = self.hash_of(fetch, pinned);
        if let Some(fetched) = self.find_local(&fetch.file, sha256, task)? {
            return Ok(fetched);
        }
        let Fetch { file, page, url, .. } = fetch;
        let unreachable = |cause| ErrorCode::Unreachable.error(format!("{file}: {cause}"));
        let (page, dir) = (page.as_ref().unwrap_or(url), self.drop_dir());
        let hint = format!("run the command again, or get {file} from {page} and drop it into {}", dir.display());
        let url = self.url_of(fetch, sha256).map_err(unreachable)?;
        self.download(&url, file, sha256, task).map_err(|error| match error.code {
            ErrorCode::Unreachable | ErrorCode::NotAnArchive => error.hint(hint),
            _ => error,
        })
    }

    pub(super) fn unavailable_downloads(&self, step: &Step) -> Result<Vec<String>> {
        let reasons = in_parallel(&step.downloads, step.downloads.len(), |fetch| {
            self.why_unavailable(fetch, self.hash_of(fetch, &step.artifacts))
        });
        reasons.into_iter().filter_map(Result::transpose).collect()
    }

    /// Returns `None` if the file is available. Otherwise says why it is not, and where to download it by hand.
    fn why_unavailable(&self, fetch: &Fetch, sha256: Option<&str>) -> Result<Option<String>> {
        if self.is_local(&fetch.file, sha256)? {
            return Ok(None);
        }
        let Err(cause) = self.url_of(fetch, sha256).and_then(|url| self.http.probe(&url)) else { return Ok(None) };
        let page = fetch.page.as_ref().map(|page| format!("\n    page: {page}")).unwrap_or_default();
        let has_more_to_say =
            matches!(self.settings.mirror, Some(Mirror::Url(_))) || self.cache_entry(&fetch.file, sha256).is_err();
        let more = (has_more_to_say && !self.settings.offline).then(|| self.why_not_local(&fetch.file, sha256));
        let more = more.map(|why| format!(", and {why}")).unwrap_or_default();
        Ok(Some(format!("{}: {cause}{more}\n    from: {}{page}", fetch.file, fetch.url)))
    }

    fn url_of(&self, fetch: &Fetch, sha256: Option<&str>) -> Result<Url, String> {
        if self.settings.offline {
            return Err(format!("{}, and --offline is set", self.why_not_local(&fetch.file, sha256)));
        }
        fetch.url.expose().map_err(|cause| format!("its address is not a URL ({cause})"))
    }
}
