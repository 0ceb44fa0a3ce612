//! One copy of a shared library: its version, and whether it is a stub or a forward-compatibility copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::survey::{Mapped, Survey, dir_of, file_name};
use crate::host::Trouble;
use crate::host::loader::{Candidate, Elf, Object, Refusal, Rule};
use crate::stack::Version;

/// The names that are looked up on every host.
pub const SONAMES: [&str; 17] = [
    "libcuda.so.1",
    "libcuda.so",
    "libnvidia-ml.so.1",
    "libcudart.so.13",
    "libcudart.so.12",
    "libcudart.so.11.0",
    "libnccl.so.2",
    "libnvshmem_host.so.3",
    "libnvshmem_host.so.2",
    "libmpi.so.40",
    "libmpi.so.12",
    "libmpich.so.12",
    "libucp.so.0",
    "libgdrapi.so.2",
    "libibverbs.so.1",
    "libmlx5.so.1",
    "librdmacm.so.1",
];

/// Stubs are about 100 KB, and the smallest real library of the driver is over 1 MB.
const STUB_SIZE: u64 = 512 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Library {
    /// As the loader names it.
    pub path: PathBuf,
    /// The file behind its links.
    pub real: PathBuf,
    pub version: Option<Version>,
    /// The CUDA that it was built for, or that a forward-compatibility copy offers.
    pub built_for: Option<Version>,
    /// A link-time stand-in from a toolkit, which cannot run anything.
    pub stub: bool,
    /// A forward-compatibility copy of the driver's library.
    pub compat: bool,
    /// It is cut short, or is no library.
    pub damaged: bool,
    /// How the loader comes to it.
    pub rule: Option<Rule>,
}

pub fn loaded(survey: &Survey) -> BTreeMap<String, Library> {
    // Any other release of the CUDA runtime that the cache knows.
    let runtimes = survey.loader.cache_entries("libcudart.so.").map(|(name, _)| name);
    let names = super::survey::distinct(SONAMES.into_iter().chain(runtimes));
    names.into_iter().filter_map(|name| Some((name.to_owned(), that_loads(survey, name, &[])?))).collect()
}

/// The copy in the judged process's memory, or else the one that the first file of `chain` would get.
pub fn that_loads(survey: &Survey, name: &str, chain: &[Object]) -> Option<Library> {
    let mapped = survey.mapped.iter().find(|mapped| answers_to(survey, mapped, name));
    let mapped = mapped.map(|mapped| Library { rule: Some(Rule::Mapped), ..in_memory(survey, mapped) });
    mapped.or_else(|| Some(Library::found(survey, &survey.loader.find_for(name, chain)?)))
}

fn answers_to(survey: &Survey, mapped: &Mapped, name: &str) -> bool {
    let file = file_name(&mapped.path);
    // A file that is gone has only its name left, and the driver's number stands where the soname has 1.
    let by_name = || file.starts_with(name) || (name.ends_with(".so.1") && driver_version(file).is_some());
    stem(file) == stem(name)
        && match Elf::open(survey.root, &mapped.path).ok().filter(|_| !mapped.deleted) {
            Some(elf) => elf.dynamic.soname.is_some_and(|soname| soname == name) || file == name,
            None => name.contains(".so.") && by_name(),
        }
}

fn in_memory(survey: &Survey, mapped: &Mapped) -> Library {
    if !mapped.deleted {
        return Library::read(survey, &mapped.path);
    }
    let (path, name) = (mapped.path.clone(), file_name(&mapped.path));
    let version = driver_version(name).or_else(|| version_in_name(name));
    Library { real: path.clone(), compat: is_in_compat(&path), path, version, ..Library::default() }
}

impl Library {
    pub(super) fn found(survey: &Survey, found: &Candidate) -> Self {
        Self { rule: Some(found.rule), ..Self::read(survey, &found.path) }
    }

    pub(super) fn read(survey: &Survey, path: &Path) -> Self {
        let mut library = Self { path: path.to_owned(), real: survey.real(path), ..Self::default() };
        let opened = Elf::open(survey.root, path);
        let elf = match opened.and_then(|elf| if elf.is_shared { Ok(elf) } else { Err(Refusal::Damaged) }) {
            Ok(elf) => elf,
            Err(refusal) => {
                library.damaged = refusal == Refusal::Damaged;
                if library.damaged {
                    survey.root.report(&library.real, Trouble::Damaged);
                }
                return library;
            }
        };
        let name = file_name(&library.real);
        let in_name = version_in_name(name);
        match stem(elf.dynamic.soname.as_deref().unwrap_or(name)) {
            "libcuda" | "libnvidia-ml" => library.read_driver(survey, &elf),
            "libnccl" => (library.version, library.built_for) = nccl_release(&elf).unwrap_or((in_name, None)),
            "libnvshmem_host" => {
                library.version = elf.find(".rodata", "NVSHMEM v", Version::leading).or(in_name);
                library.built_for = elf.find(".rodata", "CUDA_HOME=", super::nvshmem::cuda_in_path);
            }
            // These number their files by interface, not by release.
            "libmpi" | "libmpich" => library.version = super::mpi::version_in(&elf),
            "libucp" | "libuct" | "libucs" => library.version = elf.find(".rodata", "1.", |rest| release("1", rest)),
            "libibverbs" | "libmlx5" | "librdmacm" | "libefa" => {
                library.version = in_name.and_then(|number| number.fields().get(2..4).map(Version::from_fields));
            }
            "libgdrapi" => library.version = number_in_name(name).filter(|number| number.fields().len() > 1),
            _ => library.version = in_name,
        }
        library
    }

    fn read_driver(&mut self, survey: &Survey, elf: &Elf) {
        let name = file_name(&self.real);
        self.version = driver_version(name);
        // On WSL2 and Jetson the real libraries may be as small as a stub, and as nameless.
        let is_jetsons = || {
            ["nvidia", "tegra"].contains(&file_name(dir_of(&self.real))) && survey.root.exists("/etc/nv_tegra_release")
        };
        let is_hollow = elf.size < STUB_SIZE
            && self.version.is_none()
            && !survey.root.exists("/dev/dxg")
            && !self.real.starts_with("/usr/lib/wsl")
            && name != "libcuda.so.1.1"
            && !is_jetsons()
            && (elf.dynamic.needed.is_empty() || elf.contains(".rodata", "stub library"));
        self.stub = is_hollow || dir_of(&self.real).ends_with("stubs");
        if let Some(home) = self.compat_home(survey).filter(|_| !self.stub) {
            (self.compat, self.built_for) = (true, super::cuda::release_in_path(&home));
        }
    }

    /// Its path in a toolkit's `compat` directory. Container runtimes mount those files among the driver's own too.
    fn compat_home(&self, survey: &Survey) -> Option<PathBuf> {
        if is_in_compat(&self.real) || is_in_compat(&self.path) {
            return Some(self.real.clone());
        }
        let version = self.version.as_ref()?;
        let has_its_driver = survey.root.exists(self.real.with_file_name(format!("libnvidia-ml.so.{version}")));
        let shipped = || survey.root.resolve(format!("{}/compat/libcuda.so.{version}", super::DEFAULT_LINK));
        (!has_its_driver).then(shipped)?
    }
}

/// `libnccl` of `libnccl.so.2`.
pub fn stem(name: &str) -> &str {
    name.split_once(".so").map_or(name, |(stem, _)| stem)
}

/// `major` followed by two more fields and nothing else.
pub fn release(major: &str, rest: &str) -> Option<Version> {
    format!("{major}.{rest}").parse().ok().filter(|version: &Version| version.fields().len() == 3)
}

fn is_in_compat(path: &Path) -> bool {
    let is_compat = |dir: &Path| file_name(dir) == "compat" || file_name(dir).starts_with("cuda-compat");
    path.ancestors().skip(1).take(2).any(is_compat)
}

fn number_in_name(name: &str) -> Option<Version> {
    name.split_once(".so.")?.1.parse().ok()
}

/// A shorter number is only the soname.
fn version_in_name(name: &str) -> Option<Version> {
    number_in_name(name).filter(|number| number.fields().len() >= 3)
}

/// Driver branches have three digits; `libcuda.so.1.1` on WSL2 and Jetson tells nothing.
fn driver_version(name: &str) -> Option<Version> {
    number_in_name(name).filter(|number| number.major() >= 100)
}

/// From `NCCL version 2.27.5+cuda12.9` or `NCCL version 2.28.3 compiled with CUDA 13.0`; some builds have no number after `cuda`.
fn nccl_release(elf: &Elf) -> Option<(Option<Version>, Option<Version>)> {
    elf.find(".rodata", "NCCL version ", |text| {
        let version = Version::leading(text).filter(|version| version.fields().len() >= 3)?;
        let cuda = ["+cuda", "with CUDA "].iter().find_map(|label| Version::leading(text.split_once(label)?.1));
        Some((Some(version), cuda))
    })
}
