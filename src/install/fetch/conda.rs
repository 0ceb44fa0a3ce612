//! Fetches conda-forge packages through the user's micromamba, mamba or conda. The client solves and downloads, gpuenv
//! hashes the archives, and the client then links exactly those archives offline.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, PoisonError};
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use walkdir::WalkDir;

use super::conda_cause::cause;
use super::fetcher::{Fetcher, MissingFiles, QUERY_TIMEOUT, try_in_parallel};
use super::trust;
use crate::install::checksum::{Fetched, pinned_hash};
use crate::install::prefix::conda::unpack_program;
use crate::install::progress::Task;
use crate::plan::{Step, TargetSpec};
use crate::process::{self, Output};
use crate::stack::{Error, ErrorCode, Result, lookup};
use crate::store::Artifact;

pub const HOW_TO_GET: &str = "get micromamba, one file that needs no root, as https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html says; mamba and conda work too";

/// mamba and micromamba list each new prefix in `~/.conda/environments.txt`, and no setting turns that off. But they
/// skip a prefix with this text in its path, which marks the prefixes of conda-build.
const UNLISTED_PREFIX: &str = "placehold_pl";

const CHANNEL: [&str; 3] = ["--override-channels", "--channel", "conda-forge"];

/// conda reads only the first of these variables, and mamba only the second.
const SSL_VERIFY: [&str; 2] = ["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"];

struct CondaError {
    error: Error,
    /// The channel answered, and the specs have no solution there.
    is_unsolvable: bool,
}

impl From<Error> for CondaError {
    fn from(error: Error) -> Self {
        Self { error, is_unsolvable: false }
    }
}

impl From<CondaError> for Error {
    fn from(failure: CondaError) -> Self {
        failure.error
    }
}

impl Fetcher<'_> {
    /// Finds a client, fastest first. After `conda init` and its like, the client is a shell function and not on
    /// `PATH`, but `MAMBA_EXE` or `CONDA_EXE` holds its path.
    pub(super) fn conda_on_path(&self) -> Option<PathBuf> {
        let named = |variable| self.variables.get(variable).map(PathBuf::from).filter(|path| may_be_file(path));
        let fast = self.on_path("micromamba").or_else(|| self.on_path("mamba")).or_else(|| named("MAMBA_EXE"));
        fast.or_else(|| self.on_path("conda")).or_else(|| named("CONDA_EXE"))
    }

    /// Asks the client for the value of a setting, after all its configuration files and variables are applied.
    fn conda_setting(&self, key: &str) -> Option<Value> {
        let client = self.conda_on_path()?;
        // mamba 1 has no `config`, and takes its settings from the conda beside it.
        let conda = client.canonicalize().ok()?.with_file_name("conda");
        let mut questions = [(&client, "list"), (if may_be_file(&conda) { &conda } else { &client }, "--show")];
        if client.ends_with("conda") {
            questions.reverse();
        }
        questions.into_iter().find_map(|(program, verb)| {
            let output =
                process::run(self.client(program).args(["config", verb, key, "--json"]), QUERY_TIMEOUT).ok()?;
            serde_json::from_str::<Value>(&output.stdout).ok()?.get(key).cloned()
        })
    }

    pub fn conda_packages(&self, specs: &[String], pinned: &[Artifact], task: &dyn Task) -> Result<Vec<Fetched>> {
        if let Some(fetched) = self.find_all_local(pinned, task)? {
            return Ok(fetched);
        }
        task.stage("fetching with conda");
        let pinned_stems = pinned.iter().map(|artifact| stem(&artifact.file).to_owned());
        let stems = if pinned.is_empty() { self.solve(specs)? } else { pinned_stems.collect() };
        let scratch = self.store.scratch()?;
        let mut command = self.online_command(scratch.path())?;
        command.args(["--download-only", "--no-deps"]).args(stems.iter().map(|stem| exact_spec(stem)));
        self.run_conda(&mut command)?;
        let fetched = Archives::in_caches([scratch.path().join("pkgs")]);
        // The client fetches nothing that is in one of the user's own package caches.
        let cached = LazyLock::new(|| {
            let dirs = self.conda_setting("pkgs_dirs").unwrap_or_default();
            Archives::in_caches(dirs.as_array().into_iter().flatten().filter_map(Value::as_str).map(PathBuf::from))
        });
        try_in_parallel(&stems, |wanted| {
            let names = [".conda", ".tar.bz2"].map(|end| format!("{wanted}{end}"));
            let names = || names.iter().filter(|name| pinned.is_empty() || pinned_hash(pinned, name).is_some());
            if let Some((file, path)) = names().find_map(|name| fetched.by_name.get_key_value(name)) {
                return self.add_to_cache(path, file, pinned_hash(pinned, file));
            }
            let (file, path) = names().find_map(|name| cached.by_name.get_key_value(name)).ok_or_else(|| {
                let unread = fetched.unread.iter().chain(&cached.unread).map(|why| format!("; {why}")).join("");
                let hint = "a directory of its `pkgs_dirs` may have that package unpacked, without the archive";
                ErrorCode::FetchFailed.error(format!("the conda client did not fetch {wanted}{unread}")).hint(hint)
            })?;
            let copy = scratch.path().join(file);
            fs_err::copy(path, &copy)?;
            self.add_to_cache(&copy, file, pinned_hash(pinned, file))
        })
    }

    pub(super) fn unavailable_conda_packages(&self, step: &Step) -> Result<MissingFiles> {
        let absent = self.missing_locally(&step.artifacts)?;
        if !step.artifacts.is_empty() && (absent.is_empty() || self.settings.offline) {
            let client = if self.conda_on_path().is_none() { self.settings.micromamba.as_slice() } else { &[] };
            let files = absent.into_iter().chain(self.missing_locally(client)?);
            return Ok(MissingFiles::new(files.map(|one| self.describe_not_local(one)), false));
        }
        let exact: Vec<String> = step.artifacts.iter().map(|artifact| exact_spec(stem(&artifact.file))).collect();
        let solution = self.solve(if exact.is_empty() { &step.packages } else { &exact });
        let Err(CondaError { error, is_unsolvable }) = solution else { return Ok(MissingFiles::default()) };
        if !matches!(error.code, ErrorCode::FetchFailed | ErrorCode::Unreachable) {
            return Err(error);
        }
        let reasons = match absent.as_slice() {
            [] => vec![format!("{}: {}", step.packages.join(" "), error.message)],
            files => files.iter().map(|one| self.describe_unfetchable(one, &error.message)).collect(),
        };
        Ok(MissingFiles::new(reasons, !is_unsolvable))
    }

    /// Solves the specs, and returns the `name-version-build` of each package in the solution.
    fn solve(&self, specs: &[String]) -> Result<Vec<String>, CondaError> {
        // Hold the lock during the solve, so that parallel steps fetch the channel's index only once.
        let mut solved = self.state.solved.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(stems) = solved.get(specs) {
            return Ok(stems.clone());
        }
        let scratch = self.store.scratch()?;
        let output = self.run_conda(self.online_command(scratch.path())?.arg("--dry-run").args(specs))?;
        let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let stem = |package: &Value| {
            let [name, version, build] = ["name", "version", "build_string"].map(|key| package[key].as_str());
            Some(format!("{}-{}-{}", name?, version?, build?))
        };
        let stems: Option<Vec<String>> =
            answer["actions"]["LINK"].as_array().and_then(|packages| packages.iter().map(stem).collect());
        let stems = stems.ok_or_else(|| ErrorCode::FetchFailed.error("the conda client's answer lists no packages"))?;
        tracing::debug!("conda solved {specs:?} as {stems:?}");
        solved.insert(specs.to_vec(), stems.clone());
        Ok(stems)
    }

    /// Makes an environment of exactly these files, with no network.
    pub fn link_conda_packages(&self, files: &[Fetched], prefix: &Path, task: &dyn Task) -> Result<()> {
        let scratch = self.store.scratch()?;
        // List links to the files, because micromamba drops a package whose path has a space, as a mirror's may.
        let (list, mut text) = (scratch.path().join("explicit.txt"), "@EXPLICIT\n".to_owned());
        for fetched in files {
            let link = scratch.path().join(&fetched.artifact.file);
            fs_err::os::unix::fs::symlink(&fetched.path, &link)?;
            text += &format!("{}\n", link.display());
        }
        fs_err::write(&list, text)?;
        let client = match self.conda_on_path() {
            Some(client) => client,
            None => unpack_program(&self.micromamba(task)?, "micromamba", scratch.path(), task)?,
        };
        let mut command = self.conda_command(&client, scratch.path(), prefix);
        // Otherwise micromamba would list the prefix among the user's own environments.
        command.env("HOME", scratch.path());
        self.run_conda(command.arg("--offline").arg("--file").arg(list))?;
        Ok(())
    }

    /// Fetches the package of micromamba itself: the lock's, or else the channel's newest.
    pub fn micromamba(&self, task: &dyn Task) -> Result<Fetched> {
        let fetched = self.conda_packages(&["micromamba".to_owned()], self.settings.micromamba.as_slice(), task)?;
        let package = fetched.into_iter().find(|one| one.artifact.file.starts_with("micromamba-"));
        package.ok_or_else(|| ErrorCode::FetchFailed.error("the conda client did not fetch micromamba"))
    }

    /// A command that may use the network. Packages go to a scratch directory; only the channel's index is kept between runs.
    fn online_command(&self, scratch: &Path) -> Result<Command> {
        if self.settings.offline {
            return Err(ErrorCode::Unreachable
                .error("--offline is set, and conda packages come from a mirror only as a lock names them"));
        }
        let missing = || ErrorCode::Unreachable.error("it is in no mirror, and micromamba cannot be found");
        let client = self.conda_on_path().ok_or_else(|| missing().hint(HOW_TO_GET))?;
        // Keep the directory private, because micromamba writes each package's URL there, with the channel's password.
        fs_err::set_permissions(scratch, PermissionsExt::from_mode(0o700))?;
        fs_err::create_dir(scratch.join("pkgs"))?;
        // If this user may not write to the cache, the client fetches the index again.
        if let Ok(index) = self.conda_index_cache() {
            fs_err::os::unix::fs::symlink(index, scratch.join("pkgs/cache"))?;
        }
        let mut command = self.conda_command(&client, scratch, &scratch.join(UNLISTED_PREFIX));
        command.args(CHANNEL);
        self.pass_ca_bundle_to_conda(&mut command)?;
        Ok(command)
    }

    fn run_conda(&self, command: &mut Command) -> Result<Output, CondaError> {
        let output = process::run(command, Duration::MAX).map_err(Error::from)?;
        if output.end.success() {
            return Ok(output);
        }
        let (message, is_unsolvable) = cause(&output);
        Err(CondaError { error: self.client_failure("conda", command, &output, &message), is_unsolvable })
    }

    /// The variables that name the bundle override the user's files, so they are set only if the client reports that
    /// `ssl_verify` has its default.
    fn pass_ca_bundle_to_conda(&self, command: &mut Command) -> Result<()> {
        let make = || {
            // CAs that the user named in one client's variable are passed to the other clients too.
            let named = SSL_VERIFY.into_iter().chain(["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]);
            let mut named = named.filter_map(|name| self.variable(name)).map(PathBuf::from);
            let named = named.find(|path| lookup::exists(path).unwrap_or(true));
            match self.conda_setting("ssl_verify") {
                Some(setting) if setting == true || setting == "<system>" => {
                    trust::bundle(named.map_or_else(trust::ca_paths, |path| vec![path]))
                }
                _ => Ok(None),
            }
        };
        if let Some(dir) = self.state.conda_cas.get_or_init(make).as_ref().map_err(Clone::clone)? {
            // conda fails if both CONDA_SSL_VERIFY and its alias CONDA_VERIFY_SSL are set.
            command.envs(SSL_VERIFY.map(|name| (name, dir.path().join(trust::BUNDLE)))).env_remove("CONDA_VERIFY_SSL");
        }
        Ok(())
    }

    fn conda_command(&self, client: &Path, scratch: &Path, prefix: &Path) -> Command {
        let mut command = self.client(client);
        command.args(["create", "--yes", "--json", "--prefix"]).arg(prefix);
        command.env("CONDA_PKGS_DIRS", scratch.join("pkgs")).env("CONDA_REGISTER_ENVS", "false");
        // The solve is for the target, whatever driver and glibc the login node has.
        let TargetSpec { glibc, arch, .. } = &self.target;
        command.env("CONDA_OVERRIDE_CUDA", "");
        command.envs(glibc.as_ref().map(|glibc| ("CONDA_OVERRIDE_GLIBC", glibc.as_str())));
        command.envs(arch.as_ref().map(|arch| ("CONDA_SUBDIR", format!("linux-{}", arch.trim_start_matches("x86_")))));
        command.env_remove("CONDA_BUILD").env_remove("PKG_NAME");
        // Keep micromamba from creating a root prefix in the user's home. mamba keeps its own root prefix, which may
        // hold the site's settings.
        let is_mamba = client.canonicalize().is_ok_and(|program| program.ends_with("mamba"));
        if !is_mamba && !self.variables.contains_key("MAMBA_ROOT_PREFIX") {
            command.env("MAMBA_ROOT_PREFIX", scratch.join("root"));
        }
        command
    }
}

/// A path that can't be examined counts as a file, so that the attempt to run it reports the real error.
fn may_be_file(path: &Path) -> bool {
    lookup::is_file(path).unwrap_or(true)
}

/// The files in conda's package caches, apart from those inside unpacked packages.
#[derive(Default)]
struct Archives {
    by_name: BTreeMap<String, PathBuf>,
    /// The error of each directory that could not be searched.
    unread: Vec<String>,
}

impl Archives {
    fn in_caches(dirs: impl IntoIterator<Item = PathBuf>) -> Self {
        let is_package = |path: &Path| matches!(lookup::exists(&path.join("info/index.json")), Ok(true));
        let walk = |dir| WalkDir::new(dir).max_depth(8).into_iter().filter_entry(|entry| !is_package(entry.path()));
        let mut archives = Self::default();
        for entry in dirs.into_iter().flat_map(walk) {
            match lookup::unless_absent(entry.map_err(std::io::Error::from)) {
                Ok(Some(entry)) if entry.file_type().is_file() => {
                    archives.by_name.insert(entry.file_name().to_string_lossy().into_owned(), entry.into_path());
                }
                Ok(_) => {}
                Err(cause) => archives.unread.push(cause.to_string()),
            }
        }
        archives
    }
}

fn stem(file: &str) -> &str {
    file.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
}

/// Turns `name-1.2-build` into `name==1.2=build`. Only the name may contain dashes.
fn exact_spec(stem: &str) -> String {
    match stem.rsplitn(3, '-').collect::<Vec<_>>()[..] {
        [build, version, name] => format!("{name}=={version}={build}"),
        _ => stem.to_owned(),
    }
}
