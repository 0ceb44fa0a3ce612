//! What gpuenv knows about shared libraries by their names, from `matrix/binaries/libraries.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use serde::Deserialize;

use super::Version;
use super::document::Document;

/// The first CUDA whose wheels have no ending such as `-cu12`.
const FIRST_WITHOUT_SUFFIX: u32 = 13;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let file = Document::new("libraries.toml", include_str!("../../matrix/binaries/libraries.toml"));
    file.toml().expect("the built-in file is valid")
});

/// Keys are in lower case, as in every file that gpuenv reads.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Table {
    compiler_wheels: Vec<String>,
    driver: Vec<String>,
    nvidia: Vec<String>,
    library: BTreeMap<String, KnownLibrary>,
    libstdcxx: BTreeMap<String, Version>,
}

/// One of NVIDIA's libraries.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct KnownLibrary {
    pub title: String,
    sonames: BTreeMap<String, String>,
    any: Vec<String>,
    wheel: String,
    suffixed: bool,
    pub conda: String,
    /// Frameworks refuse a release that is older than the one that they were built with.
    pub version_is_checked: bool,
    parts: Vec<String>,
}

impl KnownLibrary {
    /// The library that this file is, or is a part of. `name` may also be a bare stem, such as `libcublas`.
    pub fn of(name: &str) -> Option<&'static Self> {
        let has_part = |library: &&Self| library.parts.iter().any(|part| stem(part) == stem(name));
        TABLE.library.get(&stem(name).to_lowercase()).or_else(|| TABLE.library.values().find(has_part))
    }

    /// What may follow `.so.` in its soname for this CUDA major, newest first.
    pub fn endings(&self, cuda: u32) -> impl Iterator<Item = &str> {
        self.sonames.get(&cuda.to_string()).into_iter().chain(&self.any).map(String::as_str)
    }

    pub fn all_endings(&self) -> impl Iterator<Item = &str> {
        self.sonames.values().rev().chain(&self.any).map(String::as_str)
    }

    /// The libraries that the copy with this soname opens by name.
    pub fn parts(&self, soname: &str) -> impl Iterator<Item = &str> {
        self.parts.iter().map(String::as_str).filter(move |part| ending(part) == ending(soname))
    }

    /// Whether this is its wheel for some CUDA.
    pub fn is_in_wheel(&self, name: &str) -> bool {
        name.strip_prefix(&self.wheel).is_some_and(|rest| rest.is_empty() || rest.starts_with("-cu1"))
    }

    pub fn wheel(&self, cuda: u32) -> String {
        if self.suffixed || cuda < FIRST_WITHOUT_SUFFIX {
            format!("{}-cu{cuda}", self.wheel)
        } else {
            self.wheel.clone()
        }
    }
}

/// The CUDA major that a library of this name belongs to, if only one has that soname.
pub fn cuda_of(name: &str) -> Option<u32> {
    let majors = KnownLibrary::of(name)?.sonames.iter().filter(|(_, own)| Some(own.as_str()) == ending(name));
    majors.exactly_one().ok()?.0.parse().ok()
}

/// `libcudart` of `libcudart.so.12`, and of the renamed copy `libcudart-41118559.so.12` that a wheel may carry.
pub fn stem(name: &str) -> &str {
    name.split(['.', '-']).next().unwrap_or(name)
}

/// `12` of `libcudart.so.12`.
pub fn ending(name: &str) -> Option<&str> {
    Some(name.split_once(".so.")?.1)
}

pub fn is_drivers(name: &str) -> bool {
    TABLE.driver.iter().any(|start| name.starts_with(start))
}

pub fn is_nvidias(name: &str) -> bool {
    let name = name.to_lowercase();
    TABLE.library.keys().chain(&TABLE.nvidia).chain(&TABLE.driver).any(|start| name.starts_with(start))
}

/// The wheels that make up a compiler, nvcc's first.
pub fn compiler_wheels() -> &'static [String] {
    &TABLE.compiler_wheels
}

/// The first GCC whose libstdc++ has this symbol version.
pub fn gcc_with(version: &str) -> Option<&'static Version> {
    TABLE.libstdcxx.get(&version.to_lowercase())
}
