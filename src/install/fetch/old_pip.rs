//! Wheels through a pip that cannot list its index (before 21.2) or disregard Requires-Python (before 21.0).
//!
//! Before 20.3 pip also takes only one platform tag. So gpuenv reads the index's links from pip's log, chooses the
//! wheel itself, and has pip fetch it by that wheel's tag.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, PoisonError};
use std::time::Duration;

use regex::Regex;
use reqwest::Url;

use super::pip::{BRIEFLY, Listing, cause, failure, name_and_version};
use super::tags::Platforms;
use super::{Fetcher, PATIENCE};
use crate::process::{self, Output};
use crate::stack::{Error, ErrorCode, Result, Version, wheel_name};

const NO_MATCH: &str = "No matching distribution";

/// A wheel that the index has for the target.
#[derive(Clone)]
pub struct Link {
    /// With its hash, and without credentials: pip has those from the address of its index.
    url: Url,
    platform: String,
    /// A release of Python that its Requires-Python takes.
    python: String,
}

impl Fetcher<'_> {
    pub(super) fn old_pip_listing(&self, requirement: &str) -> Result<Listing> {
        Ok(self.links(requirement)?.err().unwrap_or(Listing::Offered))
    }

    pub(super) fn old_pip_download(&self, requirement: &str, dir: &Path) -> Result<()> {
        let fail = |lack: String| Error::new(ErrorCode::FetchFailed, lack);
        let links = self.links(requirement)?.map_err(|answer| fail(answer.lack(requirement).unwrap_or_default()))?;
        // Before 19.2 pip holds a link's Requires-Python against the Python that runs it. These links have none.
        let page = tempfile::Builder::new().suffix(".html").tempfile()?;
        let anchor = |link: &Link| format!("<a href=\"{}\"></a>\n", html_escape::encode_safe(link.url.as_str()));
        fs_err::write(page.path(), links.iter().map(anchor).collect::<String>())?;
        // The first link serves, unless the requirement is a range, which only pip can judge.
        let mut links = links.iter().peekable();
        while let Some(link) = links.next() {
            let mut command = self.pip_command(&["download", "--no-deps", requirement]).map_err(fail)?;
            command.args(["--platform", &link.platform, "--python-version", &link.python]);
            command.arg("--find-links").arg(page.path()).arg("--dest").arg(dir);
            let (output, log) = logged(&mut command, Duration::MAX)?;
            // pip checks and saves a wheel before it reads the metadata, which it may refuse and gpuenv does not need.
            if output.end.success() || log.lines().any(|line| line.contains(" Saved ") && line.ends_with(".whl")) {
                break;
            }
            if links.peek().is_none() || !output.stderr.contains(NO_MATCH) {
                return Err(self.client_failure("pip", &command, &output, cause));
            }
        }
        Ok(())
    }

    /// At least one link, or else why there is none.
    fn links(&self, requirement: &str) -> Result<Result<Vec<Link>, Listing>> {
        let known = || self.old_pip_links.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(links) = known().get(requirement) {
            return Ok(Ok(links.clone()));
        }
        let (name, version) = name_and_version(requirement);
        // No release matches this, so pip logs every link and fetches none.
        let mut command = match self.pip_command(&["download", "--no-deps", &format!("{name}<0,>0")]) {
            Ok(command) => command,
            Err(cause) => return Ok(Err(Listing::Failed { cause, is_network: false })),
        };
        let (output, log) = logged(command.args(BRIEFLY), PATIENCE)?;
        let links = links_in(&log, name, version, &Platforms::of(&self.target));
        if links.is_empty() {
            return Ok(Err(match failure(&output) {
                Listing::Failed { is_network: false, .. } if output.stderr.contains(NO_MATCH) => Listing::Unlisted,
                failed => failed,
            }));
        }
        known().insert(requirement.to_owned(), links.clone());
        Ok(Ok(links))
    }
}

/// The log has every detail, however quiet the user has made pip. It may hold a password, so it is not kept.
fn logged(command: &mut Command, deadline: Duration) -> Result<(Output, String)> {
    let log = tempfile::NamedTempFile::new()?;
    let output = process::run(command.arg("--log").arg(log.path()), deadline)?;
    Ok((output, String::from_utf8_lossy(&fs_err::read(log.path())?).into_owned()))
}

/// The wheels of a release that need no particular Python and run on the target, best first.
fn links_in(log: &str, name: &str, version: &str, platforms: &Platforms) -> Vec<Link> {
    static WHEEL: LazyLock<Regex> = LazyLock::new(|| {
        let file = r"(?<file>(?<name>[^\s/-]+)-(?<version>[^\s/-]+)-[^\s/]*py3-none-[^\s/]+?\.whl)";
        let python = r"(?:.*requires-python:[^)]*(?:>=?|~=|==) ?3\.(?<minor>\d+))?";
        Regex::new(&format!(r"(?<url>(?:https?|file)://\S*/{file}(?:[?#][^\s,;]*)?){python}")).expect("it is valid")
    });
    let wanted = version.parse::<Version>().ok();
    let link = |found: regex::Captures| {
        let (release, (rank, platform)) = (Version::leading(&found["version"]), platforms.best_of(&found["file"])?);
        let is_wanted =
            wanted.as_ref().is_none_or(|wanted| release.as_ref().is_some_and(|one| one.agrees_with(wanted)));
        let mut url =
            Url::parse(&found["url"]).ok().filter(|_| is_wanted && wheel_name(&found["name"]) == wheel_name(name))?;
        // Both fail only for a local file, which has no credentials.
        let _ = (url.set_username(""), url.set_password(None));
        let python = format!("3.{}.99", found.name("minor").map_or("99", |minor| minor.as_str()));
        Some(((Reverse(release), rank), Link { url, platform: platform.to_owned(), python }))
    };
    let mut links: Vec<_> = WHEEL.captures_iter(log).filter_map(link).collect();
    links.sort_by(|one, other| one.0.cmp(&other.0));
    let mut seen = BTreeSet::new();
    links.into_iter().map(|(_, link)| link).filter(|link| seen.insert(link.url.clone())).collect()
}
