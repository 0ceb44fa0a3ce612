//! Reads one copy of a shared library: its version, and whether it is a stub or a forward-compatibility copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::model::{DEFAULT_LINK, Library};
use super::scanner::{Mapped, Scanner, dir_of, distinct, file_name};
use super::version_text::{cuda_in_build_vars, cuda_in_path, mpi_release, nccl_release, three_fields};
use crate::host::ProblemKind;
use crate::host::loader::{Candidate, Elf, ElfError, Object, SearchRule};
use crate::stack::{Component, Version};

/// The libraries of the driver and of rdma-core.
const SYSTEM_SONAMES: [&str; 6] =
    ["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libibverbs.so.1", "libmlx5.so.1", "librdmacm.so.1"];

/// Stubs are about 100 KB, and the smallest real library of the driver is over 1 MB.
const STUB_SIZE: u64 = 512 << 10;

/// The names that are looked up on every host.
pub fn sonames<'a>() -> impl Iterator<Item = &'a str> {
    SYSTEM_SONAMES.into_iter().chain(Component::all().flat_map(|component| component.definition().sonames()))
}

/// By soname, the copy that would load.
pub fn loaded(scanner: &Scanner) -> BTreeMap<String, Library> {
    // The loader's cache may know releases of the CUDA runtime that the definition does not list.
    let runtimes = scanner.loader.cache_entries("libcudart.so.").map(|(name, _)| name);
    let names = distinct(sonames().chain(runtimes));
    names.into_iter().filter_map(|name| Some((name.to_owned(), that_loads(scanner, name, &[])?))).collect()
}

/// The copy that the inspected process has loaded, or else the copy that the first file of `chain` would load.
pub fn that_loads(scanner: &Scanner, name: &str, chain: &[Object]) -> Option<Library> {
    let mapped = scanner.mapped.iter().find(|mapped| has_soname(scanner, mapped, name));
    let mapped = mapped.map(|mapped| Library { rule: Some(SearchRule::Mapped), ..in_memory(scanner, mapped) });
    let read = |found: Candidate| Library { rule: Some(found.rule), ..Library::read(scanner, &found.path) };
    mapped.or_else(|| scanner.loader.find_for(name, chain).map(read))
}

fn has_soname(scanner: &Scanner, mapped: &Mapped, name: &str) -> bool {
    let file = file_name(&mapped.path);
    // A deleted file can only be matched by name. The driver's files end in its version where the soname ends in 1.
    let by_name = || file.starts_with(name) || (name.ends_with(".so.1") && driver_version(file).is_some());
    stem(file) == stem(name)
        && match Elf::open(scanner.root, &mapped.path).ok().filter(|_| !mapped.deleted) {
            Some(elf) => elf.dynamic.soname.is_some_and(|soname| soname == name) || file == name,
            None => name.contains(".so.") && by_name(),
        }
}

fn in_memory(scanner: &Scanner, mapped: &Mapped) -> Library {
    if !mapped.deleted {
        return Library::read(scanner, &mapped.path);
    }
    let (path, name) = (mapped.path.clone(), file_name(&mapped.path));
    let version = driver_version(name).or_else(|| version_in_name(name));
    Library { real: path.clone(), compat: is_in_compat(&path), path, version, ..Library::default() }
}

impl Library {
    pub(super) fn read(scanner: &Scanner, path: &Path) -> Self {
        let mut library = Self { path: path.to_owned(), real: scanner.real(path), ..Self::default() };
        let elf = match Elf::open(scanner.root, path) {
            Ok(elf) if elf.is_shared => elf,
            Ok(_) | Err(ElfError::Damaged) => {
                scanner.root.report(&library.real, ProblemKind::Damaged);
                return Self { damaged: true, ..library };
            }
            Err(_) => return library,
        };
        let name = file_name(&library.real);
        let in_name = version_in_name(name);
        match stem(elf.dynamic.soname.as_deref().unwrap_or(name)) {
            "libcuda" | "libnvidia-ml" => library.read_driver(scanner, &elf),
            "libnccl" => (library.version, library.built_for) = nccl_release(&elf).unwrap_or((in_name, None)),
            "libnvshmem_host" => {
                library.version = elf.find(".rodata", "NVSHMEM v", Version::leading).or(in_name);
                library.built_for = elf.find(".rodata", "CUDA_HOME=", cuda_in_build_vars);
            }
            // The number in an MPI's file name is its ABI version, not its release.
            "libmpi" | "libmpich" => library.version = mpi_release(&elf),
            "libucp" | "libuct" | "libucs" => {
                library.version = elf.find(".rodata", "1.", |rest| three_fields("1", rest))
            }
            "libibverbs" | "libmlx5" | "librdmacm" | "libefa" => {
                library.version = in_name.and_then(|number| number.fields().get(2..4).map(Version::from_fields));
            }
            // Two fields are a release too, as in libgdrapi.so.2.4, unless they are the soname's own.
            _ if elf.dynamic.soname.as_deref() == Some(name) => library.version = in_name,
            _ => library.version = number_in_name(name).filter(|number| number.fields().len() > 1),
        }
        library
    }

    fn read_driver(&mut self, scanner: &Scanner, elf: &Elf) {
        let name = file_name(&self.real);
        self.version = driver_version(name);
        // On WSL2 and Jetson the real libraries may be as small as a stub, and have no version in their names.
        let is_jetsons = || {
            ["nvidia", "tegra"].contains(&file_name(dir_of(&self.real))) && scanner.root.exists("/etc/nv_tegra_release")
        };
        let looks_like_stub = elf.size < STUB_SIZE
            && self.version.is_none()
            && !scanner.root.exists("/dev/dxg")
            && !self.real.starts_with("/usr/lib/wsl")
            && name != "libcuda.so.1.1"
            && !is_jetsons()
            && (elf.dynamic.needed.is_empty() || elf.contains(".rodata", "stub library"));
        self.stub = looks_like_stub || dir_of(&self.real).ends_with("stubs");
        if let Some(home) = self.compat_home(scanner).filter(|_| !self.stub) {
            (self.compat, self.built_for) = (true, cuda_in_path(&home));
        }
    }

    /// The library's path in a toolkit's `compat` directory. Container runtimes also mount such files beside the driver's.
    fn compat_home(&self, scanner: &Scanner) -> Option<PathBuf> {
        if is_in_compat(&self.real) || is_in_compat(&self.path) {
            return Some(self.real.clone());
        }
        let version = self.version.as_ref()?;
        let has_its_driver = scanner.root.exists(self.real.with_file_name(format!("libnvidia-ml.so.{version}")));
        let shipped = || scanner.root.resolve(format!("{}/compat/libcuda.so.{version}", DEFAULT_LINK));
        (!has_its_driver).then(shipped)?
    }
}

/// `libnccl` of `libnccl.so.2`.
pub fn stem(name: &str) -> &str {
    name.split_once(".so").map_or(name, |(stem, _)| stem)
}

fn is_in_compat(path: &Path) -> bool {
    let is_compat = |dir: &Path| file_name(dir) == "compat" || file_name(dir).starts_with("cuda-compat");
    path.ancestors().skip(1).take(2).any(is_compat)
}

fn number_in_name(name: &str) -> Option<Version> {
    name.split_once(".so.")?.1.parse().ok()
}

/// A number with fewer than three fields may be only the soname.
fn version_in_name(name: &str) -> Option<Version> {
    number_in_name(name).filter(|number| number.fields().len() >= 3)
}

/// Driver branches have three digits; `libcuda.so.1.1` on WSL2 and Jetson is not a driver version.
fn driver_version(name: &str) -> Option<Version> {
    number_in_name(name).filter(|number| number.major() >= 100)
}
