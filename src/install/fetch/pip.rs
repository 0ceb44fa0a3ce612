//! Wheels, by name, through the user's own pip.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::direct::a_few_at_once;
use super::local::pinned_hash;
use super::tags::Platforms;
use super::{Fetched, Fetcher, Mirror, PATIENCE, last_line, trust};
use crate::install::Task;
use crate::plan::Step;
use crate::process::{self, End, Output};
use crate::stack::{Error, ErrorCode, Result, Version, lookup, wheel_name};

pub const HOW_TO_GET: &str = "get pip from the distribution (python3-pip) or with `python3 -m ensurepip --user`";

/// For a question to the index.
pub const BRIEFLY: [&str; 2] = ["--retries=1", "--timeout=10"];
/// gpuenv runs no Python from a wheel.
const ANY_PYTHON: &str = "--ignore-requires-python";

/// What pip's index says of one requirement.
pub enum Listing {
    Offered,
    Unlisted,
    Failed { cause: String, is_network: bool },
}

impl Listing {
    pub fn lack(self, requirement: &str) -> Option<String> {
        match self {
            Self::Unlisted => Some(format!("{requirement}: pip's index lacks it for this machine")),
            Self::Failed { cause, .. } => Some(format!("{requirement}: {cause}")),
            Self::Offered => None,
        }
    }
}

impl Fetcher<'_> {
    /// Starts nothing, since `plan` asks too: a Python with no pip is found out later.
    pub(super) fn may_have_pip(&self) -> bool {
        ["pip", "pip3", "python3"].iter().any(|program| self.on_path(program).is_some())
    }

    /// The program and first arguments that run pip.
    pub(super) fn pip(&self) -> Option<&[PathBuf]> {
        let as_module = || {
            let python = self.on_path("python3")?;
            let works =
                process::run(self.client(&python).args(["-m", "pip", "--version"]), PATIENCE).ok()?.end.success();
            works.then(|| vec![python, "-m".into(), "pip".into()])
        };
        self.pip
            .get_or_init(|| {
                self.on_path("pip").or_else(|| self.on_path("pip3")).map(|pip| vec![pip]).or_else(as_module)
            })
            .as_deref()
    }

    pub(super) fn wheels(&self, step: &Step, task: &dyn Task) -> Result<Vec<Fetched>> {
        if let Some(fetched) = self.all_at_hand(&step.artifacts, task)? {
            return Ok(fetched);
        }
        let hash_of =
            |file: &str| pinned_hash(&step.artifacts, file).or(self.settings.checksums.get(file).map(String::as_str));
        if let Some(files) = self.wheels_in_mirror(step)? {
            task.stage("checking");
            let fetched = a_few_at_once(&files, |file| self.at_hand(file, hash_of(file), task))?;
            return Ok(fetched.into_iter().flatten().collect());
        }
        task.stage("fetching with pip");
        let scratch = self.store.scratch()?;
        let mut command = match self.pip_command(&["download", "--no-deps", "--progress-bar=off", ANY_PYTHON]) {
            Ok(command) => command,
            Err(cause) => {
                let files: Vec<&str> = self.not_at_hand(&step.artifacts)?.iter().map(|one| one.file.as_str()).collect();
                return Err(Error::new(
                    ErrorCode::Unreachable,
                    format!("{} ({}): {cause}", step.title(), files.join(", ")),
                )
                .hint("run it where pip reaches its index, or name a directory that has the files with --mirror"));
            }
        };
        command.args(self.platform_flags()).arg("--dest").arg(scratch.path()).args(&step.packages);
        let output = process::run(&mut command, Duration::MAX)?;
        if is_too_old(&output) {
            a_few_at_once(&step.packages, |one| self.old_pip_download(one, scratch.path()))?;
        } else if !output.end.success() {
            return Err(self.client_failure("pip", &command, &output, cause));
        }
        let files = fs_err::read_dir(scratch.path())?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<Result<Vec<_>>>()?;
        if let Some(absent) = step.artifacts.iter().find(|artifact| !files.contains(&artifact.file)) {
            return Err(Error::new(
                ErrorCode::Checksum,
                format!("pip fetched {}, and not the pinned {}", files.join(", "), absent.file),
            )
            .hint("`gpuenv lock --upgrade` or `gpuenv install --upgrade` takes what the index has now"));
        }
        a_few_at_once(&files, |file| self.keep(&scratch.path().join(file), file, hash_of(file)))
    }

    /// What is lacking, and whether the index as a whole is out of reach.
    pub(super) fn lacking_wheels(&self, step: &Step) -> Result<(Vec<String>, bool)> {
        let absent = self.not_at_hand(&step.artifacts)?;
        if absent.is_empty() && (!step.artifacts.is_empty() || self.wheels_in_mirror(step)?.is_some()) {
            return Ok(Default::default());
        }
        if self.settings.offline && !absent.is_empty() {
            let lacks = absent.iter().map(|one| format!("{}, and --offline is set", self.lack_at_hand(one)));
            return Ok((lacks.collect(), false));
        }
        let Some((first, others)) = step.packages.split_first() else { return Ok(Default::default()) };

        match self.listing(first)? {
            Listing::Failed { cause, is_network } if absent.is_empty() => {
                Ok((step.packages.iter().map(|name| format!("{name}: {cause}")).collect(), is_network))
            }
            Listing::Failed { cause, is_network } => {
                Ok((absent.iter().map(|one| self.lack_at_source(one, &cause)).collect(), is_network))
            }
            // pip lists no withdrawn release and still fetches it, so a pinned file is not looked for in the list.
            _ if !step.artifacts.is_empty() => Ok(Default::default()),
            answer => {
                let answers = [answer].into_iter().chain(a_few_at_once(others, |one| self.listing(one))?);
                Ok((step.packages.iter().zip(answers).filter_map(|(one, answer)| answer.lack(one)).collect(), false))
            }
        }
    }

    fn listing(&self, requirement: &str) -> Result<Listing> {
        if self.pip_lacks_index.load(Ordering::Relaxed) {
            return self.old_pip_listing(requirement);
        }
        let mut command = match self.pip_command(&["index", "versions", "--pre", ANY_PYTHON]) {
            Ok(command) => command,
            Err(cause) => return Ok(Listing::Failed { cause, is_network: false }),
        };
        let (name, version) = name_and_version(requirement);
        let output = process::run(command.args(BRIEFLY).args(self.platform_flags()).arg(name), PATIENCE)?;
        if output.end.success() {
            return Ok(if is_left_out(version, &output.stdout) { Listing::Unlisted } else { Listing::Offered });
        }
        if is_too_old(&output) {
            self.pip_lacks_index.store(true, Ordering::Relaxed);
            return self.old_pip_listing(requirement);
        }
        Ok(failure(&output))
    }

    /// Asks for the target's wheels, whatever this machine is.
    fn platform_flags(&self) -> impl Iterator<Item = String> {
        Platforms::of(&self.target).0.into_iter().map(|platform| format!("--platform={platform}"))
    }

    /// Adds only flags that pip 9 has too.
    pub(super) fn pip_command(&self, arguments: &[&str]) -> Result<Command, String> {
        let server = match &self.settings.mirror {
            Some(Mirror::Url(url)) => Some(url),
            _ => None,
        };
        if self.settings.offline && server.is_none() {
            return Err("it is in no mirror, and --offline is set".to_owned());
        }
        let (program, first) =
            self.pip().and_then(<[_]>::split_first).ok_or("it is in no mirror, and pip cannot be found")?;
        let mut command = self.client(program);
        command.args(first).args(arguments).args(["--only-binary=:all:", "--disable-pip-version-check", "--no-input"]);
        command.args(self.settings.offline.then_some("--no-index"));
        match server {
            // Every user of a machine can read a command line. The flag adds to a `pip.conf`, and the variable does not.
            Some(url) if url.has_secret() => {
                let links = self.variables.get("PIP_FIND_LINKS").cloned().into_iter().chain([url.expose_text()]);
                command.env("PIP_FIND_LINKS", links.collect::<Vec<_>>().join(" "))
            }
            _ => command.args(server.map(|url| format!("--find-links={url}"))),
        };
        command.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_CONSTRAINT", "");
        self.give_cas_to_pip(&mut command).map_err(|error| error.message)?;
        Ok(command)
    }

    /// A wheel for each requirement, found by its file name, so that a node with no pip can use a directory of wheels.
    fn wheels_in_mirror(&self, step: &Step) -> Result<Option<Vec<String>>> {
        if !step.artifacts.is_empty() {
            return Ok(None);
        }
        let mut files = Vec::new();
        for dir in self.mirror_dirs() {
            for entry in lookup::unless_absent(fs_err::read_dir(dir))?.into_iter().flatten() {
                files.extend(entry?.file_name().into_string());
            }
        }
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

pub fn name_and_version(requirement: &str) -> (&str, &str) {
    let name = requirement.split(['=', '<', '>', '~', '!']).next().unwrap_or_default();
    (name.trim(), requirement.split_once("==").map_or("", |(_, version)| version.trim()))
}

/// Whether pip has printed a list of versions, and this plain version is not in it. To pip, 2.0 is 2.0.0.
fn is_left_out(version: &str, printed: &str) -> bool {
    let listed = printed.lines().find_map(|line| line.strip_prefix("Available versions:"));
    let (Some(listed), Ok(version)) = (listed, version.parse::<Version>()) else { return false };
    !listed.split(',').filter_map(Version::leading).any(|one| one.agrees_with(&version))
}

fn is_too_old(output: &Output) -> bool {
    !output.end.success() && ["unknown command", "no such option"].iter().any(|words| output.stderr.contains(words))
}

pub fn failure(output: &Output) -> Listing {
    let is_network = matches!(output.end, End::TimedOut(_)) || output.stderr.contains("Retrying");
    let cause = match untrusted(output) {
        None if is_network => "pip cannot reach its index".to_owned(),
        None => format!("pip says: {}", cause(output)),
        Some(cause) => format!("pip cannot reach its index: {cause}"),
    };
    Listing::Failed { cause, is_network }
}

pub fn cause(output: &Output) -> String {
    untrusted(output).unwrap_or_else(|| last_line(&output.stderr).trim_start_matches("ERROR: ").to_owned())
}

/// pip's last words are then only that it found nothing.
fn untrusted(output: &Output) -> Option<String> {
    let is_untrusted = [&output.stderr, &output.stdout].iter().any(|text| text.contains("CERTIFICATE_VERIFY_FAILED"));
    is_untrusted.then(|| format!("the server's certificate is not trusted; {}", trust::advice()))
}
