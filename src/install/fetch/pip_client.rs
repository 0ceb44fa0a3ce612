//! Finds the user's pip, builds its command lines, and interprets its failures.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use super::fetcher::{Fetcher, Mirror, QUERY_TIMEOUT, last_line};
use super::trust;
use crate::process::{self, End, Output};
use crate::stack::Result;

pub const HOW_TO_GET: &str = "get pip from the distribution (python3-pip) or with `python3 -m ensurepip --user`";

/// Flags that make a query fail quickly if the index is unreachable.
pub const QUICK_QUERY: [&str; 2] = ["--retries=1", "--timeout=10"];

/// What pip's index says of one requirement.
pub enum IndexAnswer {
    Offered,
    Unlisted,
    Failed { cause: String, is_network: bool },
}

impl IndexAnswer {
    /// Returns why the requirement can't be fetched, or `None` if it can.
    pub fn problem(self, requirement: &str) -> Option<String> {
        match self {
            Self::Unlisted => Some(format!("{requirement}: pip's index lacks it for this machine")),
            Self::Failed { cause, .. } => Some(format!("{requirement}: {cause}")),
            Self::Offered => None,
        }
    }
}

impl Fetcher<'_> {
    /// Only searches `PATH`, because `plan` calls this too and must be fast. A Python without pip is detected later.
    pub(super) fn may_have_pip(&self) -> bool {
        ["pip", "pip3", "python3"].iter().any(|program| self.on_path(program).is_some())
    }

    /// The program and first arguments that run pip.
    pub(super) fn pip(&self) -> Option<&[PathBuf]> {
        let as_module = || {
            let python = self.on_path("python3")?;
            let output = process::run(self.client(&python).args(["-m", "pip", "--version"]), QUERY_TIMEOUT).ok()?;
            output.end.success().then(|| vec![python, "-m".into(), "pip".into()])
        };
        let find = || self.on_path("pip").or_else(|| self.on_path("pip3")).map(|pip| vec![pip]).or_else(as_module);
        self.state.pip.get_or_init(find).as_deref()
    }

    /// Returns a pip command, or the reason why pip can't be used. Adds only flags that pip 9 already had.
    pub(super) fn pip_command(&self, arguments: &[&str]) -> Result<Command, String> {
        let server = if let Some(Mirror::Url(url)) = &self.settings.mirror { Some(url) } else { None };
        if self.settings.offline && server.is_none() {
            return Err("it is in no mirror, and --offline is set".to_owned());
        }
        let (program, first) =
            self.pip().and_then(<[_]>::split_first).ok_or("it is in no mirror, and pip cannot be found")?;
        let mut command = self.client(program);
        command.args(first).args(arguments).args(["--only-binary=:all:", "--disable-pip-version-check", "--no-input"]);
        command.args(self.settings.offline.then_some("--no-index"));
        match server {
            // Pass a URL with a secret in a variable, because every user can read a command line. Otherwise prefer the
            // flag, which adds to the links in `pip.conf`, whereas the variable replaces them.
            Some(url) if url.has_secret() => {
                let links = self.variables.get("PIP_FIND_LINKS").cloned().into_iter().chain([url.expose_text()]);
                command.env("PIP_FIND_LINKS", links.collect::<Vec<_>>().join(" "))
            }
            _ => command.args(server.map(|url| format!("--find-links={url}"))),
        };
        command.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_CONSTRAINT", "");
        self.pass_ca_bundle_to_pip(&mut command).map_err(|error| error.message)?;
        Ok(command)
    }

    /// Names the bundle in the configuration file of lowest priority, because `PIP_CERT` would override the user's files.
    fn pass_ca_bundle_to_pip(&self, command: &mut Command) -> Result<()> {
        let make = || {
            let Some(dir) = trust::bundle(trust::ca_paths())? else { return Ok(None) };
            let config = format!("[global]\ncert = {}\n", dir.path().join(trust::BUNDLE).display());
            fs_err::create_dir(dir.path().join("pip"))?;
            fs_err::write(dir.path().join("pip/pip.conf"), config)?;
            Ok(Some(dir))
        };
        if self.variable("PIP_CERT").is_some() {
            return Ok(());
        }
        let Some(dir) = self.state.pip_cas.get_or_init(make).as_ref().map_err(Clone::clone)? else { return Ok(()) };
        // With this setting pip reads no file at all.
        if self.variable("PIP_CONFIG_FILE") == Some("/dev/null") {
            command.env("PIP_CERT", dir.path().join(trust::BUNDLE));
        }
        let mut dirs = OsString::from(dir.path());
        dirs.extend([":", self.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg")].map(OsString::from));
        command.env("XDG_CONFIG_DIRS", dirs);
        Ok(())
    }
}

pub fn failed_query(output: &Output) -> IndexAnswer {
    let is_network = matches!(output.end, End::TimedOut(_)) || output.stderr.contains("Retrying");
    let cause = match certificate_error(output) {
        None if is_network => "pip cannot reach its index".to_owned(),
        None => format!("pip says: {}", cause(output)),
        Some(cause) => format!("pip cannot reach its index: {cause}"),
    };
    IndexAnswer::Failed { cause, is_network }
}

/// Says in one line why pip failed.
pub fn cause(output: &Output) -> String {
    certificate_error(output).unwrap_or_else(|| last_line(&output.stderr).trim_start_matches("ERROR: ").to_owned())
}

/// After a certificate error, pip's last line says only that it found nothing, so look through all its output.
fn certificate_error(output: &Output) -> Option<String> {
    let is_untrusted = [&output.stderr, &output.stdout].iter().any(|text| text.contains("CERTIFICATE_VERIFY_FAILED"));
    is_untrusted.then(|| format!("the server's certificate is not trusted; {}", trust::advice()))
}
