//! Gives pip and conda the CAs that gpuenv trusts, where the user has set no others. Many bring a list of their own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::Fetcher;
use super::local::readable_file;
use crate::stack::{Result, lookup};

/// Each is read by only one of conda and mamba.
const SSL_VERIFY: [&str; 2] = ["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"];
const BUNDLE: &str = "ca.pem";

impl Fetcher<'_> {
    /// Through the first configuration file that pip reads, since `PIP_CERT` would override the user's files.
    pub(super) fn give_cas_to_pip(&self, command: &mut Command) -> Result<()> {
        let make = || {
            let Some(dir) = bundle(cas())? else { return Ok(None) };
            let config = format!("[global]\ncert = {}\n", dir.path().join(BUNDLE).display());
            fs_err::create_dir(dir.path().join("pip"))?;
            fs_err::write(dir.path().join("pip/pip.conf"), config)?;
            Ok(Some(dir))
        };
        if self.variable("PIP_CERT").is_some() {
            return Ok(());
        }
        let Some(dir) = self.pip_cas.get_or_init(make).as_ref().map_err(Clone::clone)? else { return Ok(()) };
        // With this setting pip reads no file at all.
        if self.variable("PIP_CONFIG_FILE") == Some("/dev/null") {
            command.env("PIP_CERT", dir.path().join(BUNDLE));
        }
        let mut dirs = OsString::from(dir.path());
        dirs.extend([":", self.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg")].map(OsString::from));
        command.env("XDG_CONFIG_DIRS", dirs);
        Ok(())
    }

    /// These variables override the user's files, so they are set only once the client has said that it has no setting.
    pub(super) fn give_cas_to_conda(&self, command: &mut Command) -> Result<()> {
        let make = || {
            // A user who has named CAs to one client means them for the others, which would not read that variable.
            let named = SSL_VERIFY.into_iter().chain(["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]);
            let mut named = named.filter_map(|name| self.variable(name)).map(PathBuf::from);
            let named = named.find(|path| lookup::exists(path).unwrap_or(true));
            match self.conda_setting("ssl_verify") {
                Some(setting) if setting == true || setting == "<system>" => {
                    bundle(named.map_or_else(cas, |path| vec![path]))
                }
                _ => Ok(None),
            }
        };
        if let Some(dir) = self.conda_cas.get_or_init(make).as_ref().map_err(Clone::clone)? {
            // conda refuses its variable beside that variable's other spelling.
            command.envs(SSL_VERIFY.map(|name| (name, dir.path().join(BUNDLE)))).env_remove("CONDA_VERIFY_SSL");
        }
        Ok(())
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// What to do about a certificate that is not trusted, with each file of CAs that cannot be read.
pub fn advice() -> String {
    let files = cas().into_iter().flat_map(|place| files_in(&place).unwrap_or_else(|cause| vec![Err(cause)]));
    let unread = files.filter_map(Result::err).map(|cause| format!("; {cause}"));
    format!("SSL_CERT_FILE names a private CA's certificate{}", unread.collect::<String>())
}

/// The files and directories of the CAs that the user has named for every program, or else the system's.
fn cas() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let dirs = variable("SSL_CERT_DIR");
    let dirs = dirs.iter().flat_map(std::env::split_paths);
    let named: Vec<PathBuf> = dirs.chain(variable("SSL_CERT_FILE").map(PathBuf::from)).collect();
    if !named.is_empty() {
        return named;
    }
    let system = openssl_probe::probe();
    system.cert_file.map_or(system.cert_dir, |file| vec![file])
}

/// The place itself must be readable. A directory of CAs often holds a server's own files too, which only root may read,
/// so each of its files has an outcome of its own.
fn files_in(place: &Path) -> io::Result<Vec<io::Result<PathBuf>>> {
    if !lookup::is_dir(place)? {
        return Ok(readable_file(place.to_owned())?.into_iter().map(Ok).collect());
    }
    let files = fs_err::read_dir(place)?.map(|entry| readable_file(entry?.path()));
    Ok(files.filter_map(Result::transpose).collect())
}

/// A directory whose [`BUNDLE`] has each certificate of these files and directories once, since a client takes only one file.
fn bundle(places: Vec<PathBuf>) -> Result<Option<TempDir>> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut certificates = BTreeSet::new();
    for place in places {
        for file in files_in(&place)?.into_iter().flatten() {
            let bytes = fs_err::read(file)?;
            let text = String::from_utf8_lossy(&bytes);
            let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
            certificates.extend(bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")));
        }
    }
    if certificates.is_empty() {
        return Ok(None);
    }
    let dir = TempDir::with_prefix("gpuenv-cas-")?;
    fs_err::write(dir.path().join(BUNDLE), String::from_iter(certificates))?;
    Ok(Some(dir))
}
