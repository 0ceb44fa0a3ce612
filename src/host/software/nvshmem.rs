//! NVSHMEM: its two halves, and the plugins that the host half can open.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::installs::{Parts, Reading, cuda_of_package};
use super::survey::{Survey, dir_of, distinct};
use super::{Install, Library, Software};
use crate::host::loader::{Elf, Fit, Object};
use crate::stack::{Component, Version};

const VERSION_HEADERS: [&str; 4] =
    ["c_api/nvshmem_version.h", "non_abi/nvshmem_version.h", "common/nvshmem_version.h", "nvshmem_version.h"];
const VERSION_MACROS: [&str; 3] =
    ["NVSHMEM_VENDOR_MAJOR_VERSION", "NVSHMEM_VENDOR_MINOR_VERSION", "NVSHMEM_VENDOR_PATCH_VERSION"];
/// In the path of the toolkit that NVIDIA builds with.
const NVIDIAS_TOOLKIT: &str = "toolkit/r";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nvshmem {
    /// The host library that would load.
    pub host: Library,
    /// The device library that programs are built with, and the version in its headers.
    pub device: Option<(PathBuf, Version)>,
    /// As `bootstrap_mpi` or `transport_ibrc`.
    pub plugins: Vec<String>,
    /// Older releases have their bootstraps or transports built in, and a build may leave all transports out.
    pub opens_bootstraps: bool,
    pub opens_transports: bool,
    /// The MPI library that the MPI bootstrap is linked with, and whether it would be found.
    pub mpi_library: Option<(String, bool)>,
    /// The file in `modprobe.d` that sets the driver up for IBGDA.
    pub ibgda_configured_in: Option<PathBuf>,
}

pub fn read(survey: &Survey, parts: &Parts) -> Reading {
    let header = version_header(survey, &parts.include);
    let library = parts.read_library(survey);
    let built_for = || cuda_in_path(header.as_ref()?.value("NVSHMEM_BUILD_VARS")?.split_once("CUDA_HOME=")?.1);
    Reading {
        version: library.version.or_else(|| header.as_ref()?.version(&VERSION_MACROS)),
        built_for: library.built_for.or_else(built_for).or_else(|| cuda_of_package(survey, parts, "nvidia-nvshmem")),
        complete: !parts.include.is_empty() && device_library(survey, &parts.lib).is_some(),
        ..Reading::default()
    }
}

/// The release in the toolkit path that `text` starts with; NVIDIA's own builds have `toolkit/r12.8/`.
pub fn cuda_in_path(text: &str) -> Option<Version> {
    let path = text.split_whitespace().next()?;
    let nvidias = path.split_once(NVIDIAS_TOOLKIT).and_then(|(_, rest)| Version::leading(rest));
    nvidias.or_else(|| super::cuda::release_in_path(Path::new(path)))
}

pub fn inspect(survey: &Survey, software: &Software) -> Option<Nvshmem> {
    let active = software.active(Component::NVSHMEM)?;
    let built_with = software.named(Component::NVSHMEM).unwrap_or(active);
    let device = device_half(survey, built_with);
    let host = host_half(survey, software, built_with, active)?;
    let (chain, elf) = ([survey.loader.object(&host.path).ok()?], Elf::open(survey.root, &host.path).ok()?);
    let plugins = plugin_files(survey, &host, &chain);
    let opens = |kind| active.version.major() >= 3 || elf.contains(".rodata", kind);
    let transports = ["IBRC", "IBGDA", "IBDEVX", "UCX", "LIBFABRIC"].map(|name| format!("NVSHMEM_{name}_SUPPORT=ON"));
    let has_transports = transports.iter().any(|option| elf.contains(".rodata", option))
        || !elf.contains(".rodata", "NVSHMEM_IBRC_SUPPORT=");
    Some(Nvshmem {
        device,
        opens_bootstraps: opens("nvshmem_bootstrap_"),
        opens_transports: opens("nvshmem_transport_") && has_transports,
        mpi_library: plugins
            .iter()
            .find(|(name, _)| name == "bootstrap_mpi")
            .and_then(|(_, path)| mpi_library(survey, path, &chain, &elf)),
        plugins: distinct(plugins.into_iter().map(|(name, _)| name)),
        ibgda_configured_in: survey.variable("NVSHMEM_IB_ENABLE_IBGDA").and_then(|_| ibgda_configured_in(survey)),
        host,
    })
}

fn version_header(survey: &Survey, include: &[PathBuf]) -> Option<Header> {
    Header::read(survey.root, &VERSION_HEADERS.iter().find_map(|name| survey.first_in(include, name))?)
}

fn device_library(survey: &Survey, lib: &[PathBuf]) -> Option<PathBuf> {
    ["libnvshmem_device.a", "libnvshmem.a"].iter().find_map(|name| survey.first_in(lib, name))
}

fn device_half(survey: &Survey, install: &Install) -> Option<(PathBuf, Version)> {
    Some((device_library(survey, &install.lib)?, version_header(survey, &install.include)?.version(&VERSION_MACROS)?))
}

/// A program asks for the soname of the release that it was built with.
fn host_half(survey: &Survey, software: &Software, built_with: &Install, active: &Install) -> Option<Library> {
    let [wanted, other] = [built_with, active].map(|install| format!("libnvshmem_host.so.{}", install.version.major()));
    let loaded = software.libraries.get(&wanted).or(software.libraries.get(&other)).cloned();
    loaded.or_else(|| Some(Library::read(survey, &survey.first_in(&active.lib, &other)?)))
}

/// Those beside the host library, on `LD_LIBRARY_PATH` and in the cache.
fn plugin_files(survey: &Survey, host: &Library, chain: &[Object]) -> Vec<(String, PathBuf)> {
    let beside = [dir_of(&host.path), dir_of(&host.real)];
    let dirs = distinct(beside.into_iter().chain(survey.loader.library_path().iter().map(PathBuf::as_path)));
    let listed = dirs.iter().flat_map(|dir| survey.root.glob(dir, "nvshmem_*.so*"));
    let cached = survey.loader.cache_entries("nvshmem_").filter_map(|(name, _)| survey.loader.find_for(name, chain));
    let named = |path: PathBuf| {
        let name = super::library::stem(path.file_name()?.to_str()?).strip_prefix("nvshmem_")?;
        Some((name.to_owned(), path))
    };
    let files = listed.chain(cached.map(|found| found.path));
    files.filter(|path| survey.loader.fit(path) == Fit::Loads).filter_map(named).collect()
}

fn mpi_library(survey: &Survey, plugin: &Path, parents: &[Object], host: &Elf) -> Option<(String, bool)> {
    let plugin = survey.loader.object(plugin).ok()?;
    let linked = plugin.dynamic.needed.iter().find(|name| name.starts_with("libmpi")).cloned();
    // A plugin that names none takes MPI from the program, and NVIDIA compiles its own against Open MPI.
    let name = linked.or_else(|| host.contains(".rodata", NVIDIAS_TOOLKIT).then(|| "libmpi.so.40".to_owned()))?;
    let is_found = super::library::that_loads(survey, &name, &[&[plugin], parents].concat()).is_some();
    Some((name, is_found))
}

fn ibgda_configured_in(survey: &Survey) -> Option<PathBuf> {
    let sets_it = |line: &str| line.trim_start().starts_with("options") && line.contains("PeerMappingOverride=");
    let files = survey.root.glob("/etc/modprobe.d", "*.conf");
    files.into_iter().find(|file| survey.root.text(file).is_some_and(|text| text.lines().any(sets_it)))
}
