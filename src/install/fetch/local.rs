//! Files that need no trip to their source: those in the cache and in a mirror.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use reqwest::Url;
use sha2::{Digest, Sha256};

use super::{Fetched, Fetcher};
use crate::install::Task;
use crate::stack::{Error, ErrorCode, Result, SafeUrl, lookup};
use crate::store::Artifact;

/// A flat set of files by name, as `gpuenv bundle` writes it.
#[derive(Clone, Debug)]
pub enum Mirror {
    Dir(PathBuf),
    /// Its path ends in a slash.
    Url(SafeUrl),
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dir = match SafeUrl::new(text.trim()).expose() {
            Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                return Ok(Self::Url(url.into()));
            }
            Ok(url) if url.scheme() == "file" => url.to_file_path().unwrap_or_default(),
            _ => PathBuf::from(text),
        };
        match std::path::absolute(dir) {
            Ok(dir) if lookup::is_dir(&dir).map_err(|cause| cause.to_string())? => Ok(Self::Dir(dir)),
            _ => Err("it is neither a directory nor an http(s) address".to_owned()),
        }
    }
}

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
    fn on_mirror_server(&self, file: &str) -> Option<Url> {
        let Some(Mirror::Url(base)) = &self.settings.mirror else { return None };
        let mut url = base.expose().ok()?;
        url.path_segments_mut().ok()?.pop_if_empty().push(file);
        Some(url)
    }

    fn in_mirror_server(&self, file: &str) -> Option<Url> {
        self.on_mirror_server(file).filter(|url| self.http.probe(url).is_ok())
    }

    /// A mirror that is down, or a cache that cannot be read, must not look like one that lacks the file.
    pub(super) fn why_not_at_hand(&self, file: &str, sha256: Option<&str>) -> String {
        let mirror = match self.on_mirror_server(file).and_then(|url| self.http.probe(&url).err()) {
            Some(cause) => format!("the mirror does not give it ({cause})"),
            None => "it is in no mirror".to_owned(),
        };
        match self.cache_entry(file, sha256) {
            Err(cause) => format!("the cache cannot be read ({cause}), {mirror}"),
            Ok(_) => mirror,
        }
    }

    pub(super) fn is_at_hand(&self, file: &str, sha256: Option<&str>) -> Result<bool> {
        let is_cached = matches!(self.cache_entry(file, sha256), Ok(Some(_)));
        Ok(is_cached || self.in_mirror_dir(file)?.is_some() || self.in_mirror_server(file).is_some())
    }

    pub(super) fn not_at_hand<'x>(&self, artifacts: &'x [Artifact]) -> Result<Vec<&'x Artifact>> {
        let absent = |one: &'x Artifact| Ok((!self.is_at_hand(&one.file, Some(&one.sha256))?).then_some(one));
        artifacts.iter().map(absent).filter_map(Result::transpose).collect()
    }

    /// A line of an [`Obstacle`](super::Obstacle) for a pinned file that is not at hand.
    pub(super) fn lack_at_hand(&self, artifact: &Artifact) -> String {
        format!("{}: {}", artifact.file, self.why_not_at_hand(&artifact.file, Some(&artifact.sha256)))
    }

    /// The cause for which a pinned file cannot be fetched, with the one for which the cache does not serve.
    pub(super) fn lack_at_source(&self, artifact: &Artifact, cause: &str) -> String {
        match self.cache_entry(&artifact.file, Some(&artifact.sha256)) {
            Err(_) => format!("{}, and {cause}", self.lack_at_hand(artifact)),
            Ok(_) => format!("{}: {cause}", artifact.file),
        }
    }

    /// A mirror's file is used where it lies. One that is damaged or cannot be read is an error.
    pub(super) fn at_hand(&self, file: &str, sha256: Option<&str>, task: &dyn Task) -> Result<Option<Fetched>> {
        if let Some(fetched) = self.cached(file, sha256) {
            return Ok(Some(fetched));
        }
        if let Some(path) = self.in_mirror_dir(file)? {
            return checked(&path, file, sha256)
                .map(Some)
                .map_err(|error| error.hint(format!("replace {} with the right file", path.display())));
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

    /// All of these files, if every one is at hand.
    pub(super) fn all_at_hand(&self, artifacts: &[Artifact], task: &dyn Task) -> Result<Option<Vec<Fetched>>> {
        if artifacts.is_empty() || !self.not_at_hand(artifacts)?.is_empty() {
            return Ok(None);
        }
        task.stage("checking");
        super::direct::a_few_at_once(artifacts, |artifact| self.at_hand(&artifact.file, Some(&artifact.sha256), task))
            .map(|found| found.into_iter().collect())
    }
}

/// `None` where no file is there, and an error where one may be and cannot be opened.
pub(super) fn readable_file(path: PathBuf) -> io::Result<Option<PathBuf>> {
    if !lookup::is_file(&path)? {
        return Ok(None);
    }
    Ok(lookup::unless_absent(fs_err::File::open(&path))?.map(|_| path))
}

pub(super) fn pinned_hash<'x>(artifacts: &'x [Artifact], file: &str) -> Option<&'x str> {
    artifacts.iter().find(|artifact| artifact.file == file).map(|artifact| artifact.sha256.as_str())
}

pub(super) fn checked(path: &Path, file: &str, expected: Option<&str>) -> Result<Fetched> {
    let sha256 = sha256_of(path)?;
    if expected != Some(&sha256) && is_web_page(path)? {
        return Err(Error::new(
            ErrorCode::NotAnArchive,
            format!("{file} is an HTML page, perhaps one that asks for a login"),
        )
        .hint("fetch the file with a browser, and give its directory to --mirror"));
    }
    match expected.filter(|expected| *expected != sha256) {
        Some(expected) => Err(Error::new(
            ErrorCode::Checksum,
            format!("{file} has the wrong checksum: its sha256 is {sha256}, and should be {expected}"),
        )
        .hint("the file was damaged on its way or has been replaced at its source; nothing of it was used")),
        None => Ok(Fetched { path: path.to_owned(), artifact: Artifact { file: file.to_owned(), sha256 } }),
    }
}

fn is_web_page(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    fs_err::File::open(path)?.take(256).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start).to_lowercase();
    Ok(["<!doctype html", "<html"].iter().any(|tag| start.trim_start_matches('\u{feff}').trim_start().starts_with(tag)))
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut block) = (fs_err::File::open(path)?, Sha256::new(), vec![0; 256 << 10]);
    while let count @ 1.. = file.read(&mut block)? {
        hash.update(&block[..count]);
    }
    Ok(hex::encode(hash.finalize()))
}
