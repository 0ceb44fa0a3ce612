//! Fetches wheels by name through the user's own pip, so that the site's index, proxy and credentials apply.

use std::cmp::Reverse;
use std::sync::atomic::Ordering;
use std::time::Duration;

use itertools::Itertools;

use super::fetcher::{Fetcher, MissingFiles, QUERY_TIMEOUT, try_in_parallel};
use super::pip_client::{IndexAnswer, QUICK_QUERY, cause, failed_query};
use super::wheels::{Platforms, name_and_version};
use crate::install::checksum::{Fetched, pinned_hash};
use crate::install::prefix::layout::file_names;
use crate::install::progress::Task;
use crate::plan::Step;
use crate::process::{self, Output};
use crate::stack::{ErrorCode, Result, Version, wheel_name};

/// gpuenv takes only libraries and headers from a wheel, so the version of Python does not matter.
const ANY_PYTHON: &str = "--ignore-requires-python";

impl Fetcher<'_> {
    pub(super) fn wheels(&self, step: &Step, task: &dyn Task) -> Result<Vec<Fetched>> {
        if let Some(fetched) = self.find_all_local(&step.artifacts, task)? {
            return Ok(fetched);
        }
        let hash_of =
            |file: &str| pinned_hash(&step.artifacts, file).or(self.settings.checksums.get(file).map(String::as_str));
        if let Some(files) = self.wheels_in_mirror(step)? {
            task.stage("checking");
            let fetched = try_in_parallel(&files, |file| self.find_local(file, hash_of(file), task))?;
            return Ok(fetched.into_iter().flatten().collect());
        }
        task.stage("fetching with pip");
        let scratch = self.store.scratch()?;
        let mut command = match self.pip_command(&["download", "--no-deps", "--progress-bar=off", ANY_PYTHON]) {
            Ok(command) => command,
            Err(cause) => {
                let files = self.missing_locally(&step.artifacts)?.iter().map(|one| &one.file).join(", ");
                let hint = "run it where pip reaches its index, or name a directory that has the files with --mirror";
                return Err(ErrorCode::Unreachable.error(format!("{} ({files}): {cause}", step.title())).hint(hint));
            }
        };
        command.args(self.platform_flags()).arg("--dest").arg(scratch.path()).args(&step.packages);
        let output = process::run(&mut command, Duration::MAX)?;
        if is_too_old(&output) {
            try_in_parallel(&step.packages, |one| self.old_pip_download(one, scratch.path()))?;
        } else if !output.end.success() {
            return Err(self.client_failure("pip", &command, &output, &cause(&output)));
        }
        let files = file_names(scratch.path())?;
        if let Some(absent) = step.artifacts.iter().find(|artifact| !files.contains(&artifact.file)) {
            let message = format!("pip fetched {}, and not the pinned {}", files.join(", "), absent.file);
            let hint = "`gpuenv lock --upgrade` or `gpuenv install --upgrade` takes what the index has now";
            return Err(ErrorCode::Checksum.error(message).hint(hint));
        }
        try_in_parallel(&files, |file| self.add_to_cache(&scratch.path().join(file), file, hash_of(file)))
    }

    pub(super) fn unavailable_wheels(&self, step: &Step) -> Result<MissingFiles> {
        let absent = self.missing_locally(&step.artifacts)?;
        if absent.is_empty() && (!step.artifacts.is_empty() || self.wheels_in_mirror(step)?.is_some()) {
            return Ok(MissingFiles::default());
        }
        if self.settings.offline && !absent.is_empty() {
            let reasons = absent.iter().map(|one| format!("{}, and --offline is set", self.describe_not_local(one)));
            return Ok(MissingFiles::new(reasons, false));
        }
        let Some((first, others)) = step.packages.split_first() else { return Ok(MissingFiles::default()) };

        match self.query_index(first)? {
            IndexAnswer::Failed { cause, is_network } if absent.is_empty() => {
                Ok(MissingFiles::new(step.packages.iter().map(|name| format!("{name}: {cause}")), is_network))
            }
            IndexAnswer::Failed { cause, is_network } => {
                Ok(MissingFiles::new(absent.iter().map(|one| self.describe_unfetchable(one, &cause)), is_network))
            }
            // pip does not list a yanked release but can still fetch it, so a pinned file need not be in the list.
            _ if !step.artifacts.is_empty() => Ok(MissingFiles::default()),
            answer => {
                let answers = [answer].into_iter().chain(try_in_parallel(others, |one| self.query_index(one))?);
                let reasons = step.packages.iter().zip(answers).filter_map(|(one, answer)| answer.problem(one));
                Ok(MissingFiles::new(reasons, false))
            }
        }
    }

    fn query_index(&self, requirement: &str) -> Result<IndexAnswer> {
        if self.state.pip_lacks_index.load(Ordering::Relaxed) {
            return self.old_pip_query(requirement);
        }
        let mut command = match self.pip_command(&["index", "versions", "--pre", ANY_PYTHON]) {
            Ok(command) => command,
            Err(cause) => return Ok(IndexAnswer::Failed { cause, is_network: false }),
        };
        let (name, version) = name_and_version(requirement);
        let output = process::run(command.args(QUICK_QUERY).args(self.platform_flags()).arg(name), QUERY_TIMEOUT)?;
        if output.end.success() {
            return Ok(if is_unlisted(version, &output.stdout) { IndexAnswer::Unlisted } else { IndexAnswer::Offered });
        }
        if is_too_old(&output) {
            tracing::debug!("this pip has no `pip index`, so its log is read instead");
            self.state.pip_lacks_index.store(true, Ordering::Relaxed);
            return self.old_pip_query(requirement);
        }
        Ok(failed_query(&output))
    }

    /// Asks for the target's wheels, whatever this machine is.
    fn platform_flags(&self) -> impl Iterator<Item = String> {
        Platforms::of(&self.target).0.into_iter().map(|platform| format!("--platform={platform}"))
    }

    /// Finds a wheel for each requirement in the mirror directories by its file name, so that a node needs no pip.
    fn wheels_in_mirror(&self, step: &Step) -> Result<Option<Vec<String>>> {
        if !step.artifacts.is_empty() {
            return Ok(None);
        }
        let files: Vec<String> = self.mirror_dirs().iter().map(|dir| file_names(dir)).flatten_ok().try_collect()?;
        let platforms = Platforms::of(&self.target);
        let wheel_for = |requirement: &String| {
            let (name, version) = name_and_version(requirement);
            let start = format!("{}-{version}-", wheel_name(name)).to_lowercase();
            let named = files.iter().filter(|file| file.to_lowercase().starts_with(&start));
            let ranked = named.filter_map(|file| Some((Reverse(platforms.best_of(file)?.0), file)));
            ranked.max().map(|(_, file)| file.clone())
        };
        Ok(step.packages.iter().map(wheel_for).collect())
    }
}

/// Whether pip printed a list of versions that lacks this one. As in pip, 2.0 equals 2.0.0.
fn is_unlisted(version: &str, printed: &str) -> bool {
    let listed = printed.lines().find_map(|line| line.strip_prefix("Available versions:"));
    let (Some(listed), Ok(version)) = (listed, version.parse::<Version>()) else { return false };
    !listed.split(',').filter_map(Version::leading).any(|one| one.agrees_with(&version))
}

fn is_too_old(output: &Output) -> bool {
    !output.end.success() && ["unknown command", "no such option"].iter().any(|words| output.stderr.contains(words))
}
