//! Finds the certificate authorities (CAs) that gpuenv trusts, and writes them into one bundle for pip and conda. Many
//! builds of those clients bring their own list of CAs, which lacks a site's private CA.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::install::checksum::readable_file;
use crate::stack::{Result, lookup};

pub const BUNDLE: &str = "ca.pem";

/// Says what to do about an untrusted certificate, and names each file of CAs that can't be read.
pub fn advice() -> String {
    let files = ca_paths().into_iter().flat_map(|path| files_in(&path).unwrap_or_else(|cause| vec![Err(cause)]));
    let unread = files.filter_map(Result::err).map(|cause| format!("; {cause}"));
    format!("SSL_CERT_FILE names a private CA's certificate{}", unread.collect::<String>())
}

/// The files and directories that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, or else the system's.
pub fn ca_paths() -> Vec<PathBuf> {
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

/// Lists the files at a path, which must itself be readable. Each file has its own result, because a directory of CAs
/// often also holds a server's files, which only root may read.
fn files_in(path: &Path) -> io::Result<Vec<io::Result<PathBuf>>> {
    if !lookup::is_dir(path)? {
        return Ok(readable_file(path.to_owned())?.into_iter().map(Ok).collect());
    }
    let files = fs_err::read_dir(path)?.map(|entry| readable_file(entry?.path()));
    Ok(files.filter_map(Result::transpose).collect())
}

/// Writes the certificates at these paths into one file, [`BUNDLE`], in a new directory, because a client accepts only
/// one file. Returns `None` if there are no certificates.
pub fn bundle(paths: Vec<PathBuf>) -> Result<Option<TempDir>> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut certificates = BTreeSet::new();
    for path in paths {
        for file in files_in(&path)?.into_iter().flatten() {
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
