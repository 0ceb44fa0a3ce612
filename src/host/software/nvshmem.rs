//! Reads NVSHMEM: its host and device libraries, and the plugins that the host library can load.

use std::path::{Path, PathBuf};

use super::header::Header;
use super::install_dirs::{Detected, InstallDirs};
use super::model::{Install, Library, Nvshmem, Software};
use super::scanner::{Scanner, dir_of, distinct};
use super::version_text::{NVIDIAS_TOOLKIT, cuda_in_build_vars};
use crate::host::loader::{Elf, LoadStatus, Object};
use crate::stack::{Component, Version};

const VERSION_HEADERS: [&str; 4] =
    ["c_api/nvshmem_version.h", "non_abi/nvshmem_version.h", "common/nvshmem_version.h", "nvshmem_version.h"];
const VERSION_MACROS: [&str; 3] =
    ["NVSHMEM_VENDOR_MAJOR_VERSION", "NVSHMEM_VENDOR_MINOR_VERSION", "NVSHMEM_VENDOR_PATCH_VERSION"];

pub fn read(scanner: &Scanner, dirs: &InstallDirs) -> Detected {
    let header = version_header(scanner, &dirs.include);
    let library = dirs.read_library(scanner);
    let built_for = || cuda_in_build_vars(header.as_ref()?.value("NVSHMEM_BUILD_VARS")?.split_once("CUDA_HOME=")?.1);
    Detected {
        version: library.version.or_else(|| header.as_ref()?.version(&VERSION_MACROS)),
        built_for: library.built_for.or_else(built_for),
        complete: !dirs.include.is_empty() && device_library(scanner, &dirs.lib).is_some(),
        ..Detected::default()
    }
}

pub fn inspect(scanner: &Scanner, software: &Software) -> Option<Nvshmem> {
    let active = software.active(Component::NVSHMEM)?;
    let built_with = software.named(Component::NVSHMEM).unwrap_or(active);
    let device = versioned_device_library(scanner, built_with);
    let host = host_library(scanner, software, built_with, active)?;
    let (chain, elf) = ([scanner.loader.object(&host.path).ok()?], Elf::open(scanner.root, &host.path).ok()?);
    let plugins = plugin_files(scanner, &host, &chain);
    let opens = |kind| active.version.major() >= 3 || elf.contains(".rodata", kind);
    let transports = ["IBRC", "IBGDA", "IBDEVX", "UCX", "LIBFABRIC"].map(|name| format!("NVSHMEM_{name}_SUPPORT=ON"));
    let has_transports = transports.iter().any(|option| elf.contains(".rodata", option))
        || !elf.contains(".rodata", "NVSHMEM_IBRC_SUPPORT=");
    let mpi_bootstrap = plugins.iter().find(|(name, _)| name == "bootstrap_mpi");
    Some(Nvshmem {
        device,
        opens_bootstraps: opens("nvshmem_bootstrap_"),
        opens_transports: opens("nvshmem_transport_") && has_transports,
        mpi_library: mpi_bootstrap.and_then(|(_, path)| mpi_library(scanner, path, &chain, &elf)),
        plugins: distinct(plugins.into_iter().map(|(name, _)| name)),
        ibgda_configured_in: scanner.variable("NVSHMEM_IB_ENABLE_IBGDA").and_then(|_| ibgda_configured_in(scanner)),
        host,
    })
}

fn version_header(scanner: &Scanner, include: &[PathBuf]) -> Option<Header> {
    Header::read(scanner.root, &VERSION_HEADERS.iter().find_map(|name| scanner.first_in(include, name))?)
}

fn device_library(scanner: &Scanner, lib: &[PathBuf]) -> Option<PathBuf> {
    ["libnvshmem_device.a", "libnvshmem.a"].iter().find_map(|name| scanner.first_in(lib, name))
}

fn versioned_device_library(scanner: &Scanner, install: &Install) -> Option<(PathBuf, Version)> {
    Some((device_library(scanner, &install.lib)?, version_header(scanner, &install.include)?.version(&VERSION_MACROS)?))
}

/// A program asks for the soname of the release that it was built with.
fn host_library(scanner: &Scanner, software: &Software, built_with: &Install, active: &Install) -> Option<Library> {
    let [wanted, other] = [built_with, active].map(|install| format!("libnvshmem_host.so.{}", install.version.major()));
    let loaded = software.libraries.get(&wanted).or(software.libraries.get(&other)).cloned();
    loaded.or_else(|| Some(Library::read(scanner, &scanner.first_in(&active.lib, &other)?)))
}

/// The plugins beside the host library, on `LD_LIBRARY_PATH` and in the cache.
fn plugin_files(scanner: &Scanner, host: &Library, chain: &[Object]) -> Vec<(String, PathBuf)> {
    let beside = [dir_of(&host.path), dir_of(&host.real)];
    let dirs = distinct(beside.into_iter().chain(scanner.loader.library_path().iter().map(PathBuf::as_path)));
    let listed = dirs.iter().flat_map(|dir| scanner.root.glob(dir, "nvshmem_*.so*"));
    let cached = scanner.loader.cache_entries("nvshmem_").filter_map(|(name, _)| scanner.loader.find_for(name, chain));
    let named = |path: PathBuf| {
        let name = super::library::stem(path.file_name()?.to_str()?).strip_prefix("nvshmem_")?;
        Some((name.to_owned(), path))
    };
    let files = listed.chain(cached.map(|found| found.path));
    files.filter(|path| scanner.loader.fit(path) == LoadStatus::Loads).filter_map(named).collect()
}

fn mpi_library(scanner: &Scanner, plugin: &Path, parents: &[Object], host: &Elf) -> Option<(String, bool)> {
    let plugin = scanner.loader.object(plugin).ok()?;
    let linked = plugin.dynamic.needed.iter().find(|name| name.starts_with("libmpi")).cloned();
    // A plugin that links no MPI library takes MPI from the program, and NVIDIA compiles its own against Open MPI.
    let name = linked.or_else(|| host.contains(".rodata", NVIDIAS_TOOLKIT).then(|| "libmpi.so.40".to_owned()))?;
    let is_found = super::library::that_loads(scanner, &name, &[&[plugin], parents].concat()).is_some();
    Some((name, is_found))
}

fn ibgda_configured_in(scanner: &Scanner) -> Option<PathBuf> {
    let sets_it = |line: &str| line.trim_start().starts_with("options") && line.contains("PeerMappingOverride=");
    let files = scanner.root.glob("/etc/modprobe.d", "*.conf");
    files.into_iter().find(|file| scanner.root.text(file).is_some_and(|text| text.lines().any(sets_it)))
}
