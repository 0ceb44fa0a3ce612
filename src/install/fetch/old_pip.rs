//! Fetches wheels through a pip that can't list its index (before 21.2) or ignore Requires-Python (before 21.0).
//!
//! Before 20.3, pip also accepts only one platform tag. So gpuenv reads the index's links from pip's log, chooses the
//! wheel itself, and has pip fetch that wheel by its tag.

use std::path::Path;
use std::process::Command;
use std::sync::PoisonError;
use std::time::Duration;

use super::fetcher::{Fetcher, QUERY_TIMEOUT};
use super::pip_client::{IndexAnswer, QUICK_QUERY, cause, failed_query};
use super::wheels::{Platforms, WheelLink, links_in, name_and_version};
use crate::process::{self, Output};
use crate::stack::{ErrorCode, Result};

const NO_MATCH: &str = "No matching distribution";

impl Fetcher<'_> {
    pub(super) fn old_pip_query(&self, requirement: &str) -> Result<IndexAnswer> {
        Ok(self.links(requirement)?.err().unwrap_or(IndexAnswer::Offered))
    }

    pub(super) fn old_pip_download(&self, requirement: &str, dir: &Path) -> Result<()> {
        let fail = |reason: String| ErrorCode::FetchFailed.error(reason);
        let links = self.links(requirement)?.map_err(|answer| fail(answer.problem(requirement).unwrap_or_default()))?;
        // Before 19.2, pip compares a link's Requires-Python with the Python that runs pip. So give pip a page of the
        // same links without that attribute.
        let page = tempfile::Builder::new().suffix(".html").tempfile()?;
        let anchor = |link: &WheelLink| format!("<a href=\"{}\"></a>\n", html_escape::encode_safe(link.url.as_str()));
        fs_err::write(page.path(), links.iter().map(anchor).collect::<String>())?;
        // The first link normally works. If the requirement is a range, only pip can tell which links match it.
        let mut links = links.iter().peekable();
        while let Some(link) = links.next() {
            let mut command = self.pip_command(&["download", "--no-deps", requirement]).map_err(fail)?;
            command.args(["--platform", &link.platform, "--python-version", &link.python]);
            command.arg("--find-links").arg(page.path()).arg("--dest").arg(dir);
            let (output, log) = run_with_log(&mut command, Duration::MAX)?;
            // pip checks and saves a wheel before it reads the metadata. It may then reject the metadata, which gpuenv
            // does not need, so a saved wheel counts as success.
            if output.end.success() || log.lines().any(|line| line.contains(" Saved ") && line.ends_with(".whl")) {
                break;
            }
            if links.peek().is_none() || !output.stderr.contains(NO_MATCH) {
                return Err(self.client_failure("pip", &command, &output, &cause(&output)));
            }
        }
        Ok(())
    }

    /// Returns the index's links for a requirement (at least one), or else why there is none.
    fn links(&self, requirement: &str) -> Result<Result<Vec<WheelLink>, IndexAnswer>> {
        let known = || self.state.old_pip_links.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(links) = known().get(requirement) {
            return Ok(Ok(links.clone()));
        }
        let (name, version) = name_and_version(requirement);
        // No release matches this, so pip logs every link and fetches none.
        let mut command = match self.pip_command(&["download", "--no-deps", &format!("{name}<0,>0")]) {
            Ok(command) => command,
            Err(cause) => return Ok(Err(IndexAnswer::Failed { cause, is_network: false })),
        };
        let (output, log) = run_with_log(command.args(QUICK_QUERY), QUERY_TIMEOUT)?;
        let links = links_in(&log, name, version, &Platforms::of(&self.target));
        if links.is_empty() {
            let failed = failed_query(&output);
            let was_reached = matches!(failed, IndexAnswer::Failed { is_network: false, .. });
            return Ok(Err(if was_reached && output.stderr.contains(NO_MATCH) {
                IndexAnswer::Unlisted
            } else {
                failed
            }));
        }
        known().insert(requirement.to_owned(), links.clone());
        Ok(Ok(links))
    }
}

/// Runs pip and returns its log, which is complete however quiet pip is configured to be. The log may hold a password,
/// so its file is deleted.
fn run_with_log(command: &mut Command, deadline: Duration) -> Result<(Output, String)> {
    let log = tempfile::NamedTempFile::new()?;
    let output = process::run(command.arg("--log").arg(log.path()), deadline)?;
    Ok((output, String::from_utf8_lossy(&fs_err::read(log.path())?).into_owned()))
}
