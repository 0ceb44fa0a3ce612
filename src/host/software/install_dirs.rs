//! The directories of one copy of a component, and ways to read facts from the files in them.

use std::path::PathBuf;

use super::header::Header;
use super::model::Library;
use super::prefixes::Prefix;
use super::scanner::{Scanner, file_name};
use crate::stack::{CudaHeader, Version};

/// Those directories of a prefix that hold a component's files.
pub struct InstallDirs<'a> {
    pub prefix: &'a Prefix,
    pub bin: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub lib: Vec<PathBuf>,
    /// The first of its libraries that is there.
    pub library: Option<PathBuf>,
}

/// What was read from a copy's files.
#[derive(Default)]
pub struct Detected {
    pub version: Option<Version>,
    pub complete: bool,
    pub built_for: Option<Version>,
    pub cuda_aware: Option<bool>,
    pub maths_header: Option<CudaHeader>,
}

impl InstallDirs<'_> {
    pub fn header(&self, scanner: &Scanner, name: &str) -> Option<Header> {
        Header::read(scanner.root, &scanner.first_in(&self.include, name)?)
    }

    pub fn read_library(&self, scanner: &Scanner) -> Library {
        let shared = self.library.as_deref().filter(|path| !file_name(path).ends_with(".a"));
        shared.map(|path| Library::read(scanner, path)).unwrap_or_default()
    }
}

/// Whether a UCX in these directories has its CUDA transport.
pub fn has_cuda_transport(scanner: &Scanner, lib: &[PathBuf]) -> bool {
    ["ucx/libuct_cuda.so.0", "ucx/libuct_cuda.so"].iter().any(|name| scanner.first_in(lib, name).is_some())
}

pub fn in_pkgconfig(scanner: &Scanner, lib: &[PathBuf], name: &str) -> Option<Version> {
    let text = scanner.root.text(scanner.first_in(lib, &format!("pkgconfig/{name}.pc"))?)?;
    text.lines().find_map(|line| Version::leading(line.strip_prefix("Version:")?))
}
