//! Which components a place holds, and in which versions.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::header::Header;
use super::places::{HOMES, Place, prefix_of};
use super::survey::{Survey, dir_of, file_name};
use super::{Install, Library, cuda, mpi, nvshmem, python};
use crate::host::loader::Fit;
use crate::host::node::Node;
use crate::host::{Problem, Topic, Trouble};
use crate::stack::{Component, CudaHeader, RECEIPT, Version};

/// The files by which a component is known.
pub struct Marks {
    pub component: Component,
    pub programs: &'static [&'static str],
    pub headers: &'static [&'static str],
    pub libraries: &'static [&'static str],
}

const fn marks(component: Component, files: [&'static [&'static str]; 3]) -> Marks {
    Marks { component, programs: files[0], headers: files[1], libraries: files[2] }
}

const RUNTIMES: &[&str] =
    &["libcudart.so", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", "libcudart_static.a"];
const NVSHMEM_LIBRARIES: &[&str] =
    &["libnvshmem_host.so.3", "libnvshmem_host.so.2", "libnvshmem_host.so", "libnvshmem.a"];

pub static MARKS: [Marks; 9] = [
    marks(Component::CUDA, [&["nvcc"], &["cuda_runtime_api.h", "cuda.h"], RUNTIMES]),
    marks(Component::GDRCOPY, [&[], &["gdrapi.h"], &["libgdrapi.so.2"]]),
    marks(Component::UCX, [&["ucx_info"], &["ucp/api/ucp_version.h"], &["libucp.so.0"]]),
    marks(Component::NCCL, [&[], &["nccl.h"], &["libnccl.so.2"]]),
    marks(Component::OPENMPI, [&["mpicc", "mpirun"], &["mpi.h"], &["libmpi.so.40", "libmpi.so.20", "libmpi.so"]]),
    marks(Component::MPICH, [&["mpicc", "mpirun"], &["mpi.h"], &["libmpich.so.12", "libmpi.so.12"]]),
    marks(Component::NVSHMEM, [&[], &["nvshmem.h", "non_abi/nvshmem_version.h"], NVSHMEM_LIBRARIES]),
    marks(Component::PERFTEST, [&["ib_write_bw"], &[], &[]]),
    marks(Component::NCCL_TESTS, [&["all_reduce_perf"], &[], &[]]),
];

pub fn marks_of(component: Component) -> Option<&'static Marks> {
    MARKS.iter().find(|marks| marks.component == component)
}

/// Whether a copy of `component`, or a part of one, may be behind a path that could not be read.
pub fn may_hide(problem: &Problem, component: Component) -> bool {
    let names: Vec<&str> = match component {
        Component::DRIVER => vec!["libcuda", "libnvidia-ml"],
        Component::RDMA_CORE | Component::OFED | Component::DOCA_OFED => vec!["libibverbs"],
        _ => marks_of(component).map(|marks| [marks.libraries, marks.headers].concat()).unwrap_or_default(),
    };
    let topics: &[Topic] = match marks_of(component) {
        Some(_) => &[Topic::Variables, Topic::Libraries, Topic::Software],
        None => &[Topic::Variables, Topic::Libraries],
    };
    // Most closed directories in /opt are other software's, and only one that is named after the component counts.
    let is_named = problem.path.to_string_lossy().to_lowercase().contains(component.role());
    let is_likely = problem.hides_any(&[Topic::OtherCopies]) && (is_named || problem.path == Path::new("/opt"));
    let ended_the_search = problem.trouble == Trouble::Hung && problem.hides_any(&[Topic::Software]);
    is_likely || ended_the_search || (problem.hides_any(topics) && problem.can_hide(&names))
}

/// A component's own directories in a place, and the first of its marks in each kind.
pub struct Parts<'a> {
    pub place: &'a Place,
    pub bin: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub lib: Vec<PathBuf>,
    pub library: Option<PathBuf>,
}

/// What a component's files tell of it.
#[derive(Default)]
pub struct Reading {
    pub version: Option<Version>,
    pub complete: bool,
    pub built_for: Option<Version>,
    pub cuda_aware: Option<bool>,
    pub maths_header: Option<CudaHeader>,
}

impl Parts<'_> {
    pub fn header(&self, survey: &Survey, name: &str) -> Option<Header> {
        Header::read(survey.root, &survey.first_in(&self.include, name)?)
    }

    pub fn read_library(&self, survey: &Survey) -> Library {
        let shared = self.library.as_deref().filter(|path| !file_name(path).ends_with(".a"));
        shared.map(|path| Library::read(survey, path)).unwrap_or_default()
    }
}

/// The copies whose version is known, and the others.
pub fn find(survey: &Survey, places: &[Place], node: &Node) -> (Vec<Install>, Vec<(Component, PathBuf)>) {
    let (mut installs, mut unversioned) = (Vec::<Install>::new(), Vec::new());
    let mut packaged = Vec::new();
    for place in places {
        let first = installs.len();
        for marks in MARKS.iter().filter(|marks| place.only.is_none_or(|only| only == marks.component)) {
            let component = marks.component;
            if place.only.is_none() && packaged.contains(&(component, &place.prefix)) {
                continue;
            }
            let Some(mut parts) = parts(survey, place, marks) else { continue };
            let Some(reading) = read(survey, component, &mut parts) else { continue };
            // Its version may have come from elsewhere, and a header that can't be read still stops every build.
            for header in marks.headers.iter().filter_map(|name| survey.first_in(&parts.include, name)) {
                survey.root.open(header);
            }
            packaged.extend(place.only.map(|_| (component, &place.prefix)));
            match version(survey, component, place, &reading, node) {
                Some(version) => installs.push(install(component, version, parts, reading)),
                None => unversioned.push((component, place.prefix.clone())),
            }
        }
        // A prefix with the libraries of two components is neither's alone.
        let owners = installs.iter().skip(first).filter(|install| !install.lib.is_empty()).count();
        installs.iter_mut().skip(first).for_each(|install| install.shared |= owners > 1 && !place.in_store);
    }
    name_homes(survey, &mut installs);
    (installs, unversioned)
}

fn parts<'a>(survey: &Survey, place: &'a Place, marks: &Marks) -> Option<Parts<'a>> {
    let holding = |dirs: &[PathBuf], names: &[&str]| {
        let holds = |dir: &&PathBuf| names.iter().any(|name| survey.root.exists(dir.join(name)));
        let mut seen = BTreeSet::new();
        dirs.iter().filter(holds).filter(|dir| seen.insert(survey.real(dir))).cloned().collect::<Vec<_>>()
    };
    let (bin, lib) = (holding(&place.bin, marks.programs), holding(&place.lib, marks.libraries));
    let is_there = match marks.component {
        Component::CUDA | Component::PERFTEST | Component::NCCL_TESTS => !bin.is_empty() || !lib.is_empty(),
        _ => !lib.is_empty(),
    };
    let library = marks.libraries.iter().find_map(|name| survey.first_in(&lib, name));
    let is_foreign = |library: &PathBuf| survey.loader.fit(library) == Fit::Foreign;
    (is_there && !library.as_ref().is_some_and(is_foreign)).then(|| Parts {
        place,
        include: holding(&place.include, marks.headers),
        library,
        bin,
        lib,
    })
}

/// `None` where the files turn out to be another component's.
fn read(survey: &Survey, component: Component, parts: &mut Parts) -> Option<Reading> {
    let complete = !parts.include.is_empty();
    let in_header = |name, macros: &[&str]| parts.header(survey, name)?.version(macros);
    Some(match component {
        Component::CUDA => cuda::read(survey, parts),
        Component::OPENMPI | Component::MPICH => mpi::read(survey, component, parts)?,
        Component::NVSHMEM => nvshmem::read(survey, parts),
        Component::NCCL => {
            let Library { version, built_for, .. } = parts.read_library(survey);
            let version = version.or_else(|| in_header("nccl.h", &["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"]));
            let built_for = built_for.or_else(|| cuda_of_package(survey, parts, "nvidia-nccl"));
            Reading { version, built_for, complete, ..Reading::default() }
        }
        Component::UCX => Reading {
            version: in_pkgconfig(survey, &parts.lib, "ucx")
                .or_else(|| parts.read_library(survey).version)
                .or_else(|| in_header("ucp/api/ucp_version.h", &["UCP_API_MAJOR", "UCP_API_MINOR"])),
            cuda_aware: Some(has_cuda_transport(survey, &ucx_dirs(survey, parts))),
            complete,
            ..Reading::default()
        },
        Component::GDRCOPY => {
            let in_header = || in_header("gdrapi.h", &["GDR_API_MAJOR_VERSION", "GDR_API_MINOR_VERSION"]);
            Reading { version: parts.read_library(survey).version.or_else(in_header), complete, ..Reading::default() }
        }
        _ => Reading { complete: true, ..Reading::default() },
    })
}

/// The CUDA major in the name of its wheel, or of its directory such as `nvshmem/12`, for builds that hold no other trace.
pub fn cuda_of_package(survey: &Survey, parts: &Parts, wheel: &str) -> Option<Version> {
    match parts.place.only {
        Some(_) => file_name(parts.lib.first()?).parse().ok(),
        None => python::cuda_of_wheel(survey, &parts.place.prefix, wheel),
    }
}

/// UCX looks for its transports beside its real file.
fn ucx_dirs(survey: &Survey, parts: &Parts) -> Vec<PathBuf> {
    let real = parts.library.iter().map(|library| dir_of(&survey.real(library)).to_owned());
    parts.lib.iter().cloned().chain(real).collect()
}

pub fn has_cuda_transport(survey: &Survey, lib: &[PathBuf]) -> bool {
    ["ucx/libuct_cuda.so.0", "ucx/libuct_cuda.so"].iter().any(|name| survey.first_in(lib, name).is_some())
}

/// A record of the installation adds the fields that the files leave out, and never overrules them.
fn version(survey: &Survey, component: Component, place: &Place, reading: &Reading, node: &Node) -> Option<Version> {
    match &reading.version {
        Some(read) if read.fields().len() >= 3 || !place.in_store => Some(read.clone()),
        Some(read) => in_receipt(survey, place).filter(|recorded| recorded.starts_with(read)).or(Some(read.clone())),
        None if place.in_store => in_receipt(survey, place),
        None if place.prefix == Path::new("/usr") => {
            let is_its =
                |name: &str| name.trim_start_matches("lib").trim_end_matches(char::is_numeric) == component.name();
            node.packages.iter().find(|package| is_its(&package.name))?.release()
        }
        None => in_conda(survey, place, component).or_else(|| in_dir_name(&place.prefix, component)),
    }
}

fn in_receipt(survey: &Survey, place: &Place) -> Option<Version> {
    let receipt: serde_json::Value = serde_json::from_str(&survey.root.text(place.prefix.join(RECEIPT))?).ok()?;
    receipt.get("version")?.as_str()?.parse().ok()
}

fn in_conda(survey: &Survey, place: &Place, component: Component) -> Option<Version> {
    let records = survey.root.list(place.prefix.join("conda-meta"));
    records.iter().find_map(|record| Version::leading(record.strip_prefix(component.name())?.strip_prefix('-')?))
}

/// As in `nccl-tests-2.13.9` or `nccl-tests/2.13.9`.
fn in_dir_name(prefix: &Path, component: Component) -> Option<Version> {
    let (_, rest) = prefix.to_str()?.rsplit_once(component.name())?;
    Version::leading(rest.strip_prefix(['-', '/'])?).filter(|version| version.fields().len() > 1)
}

pub fn in_pkgconfig(survey: &Survey, lib: &[PathBuf], name: &str) -> Option<Version> {
    let text = survey.root.text(survey.first_in(lib, &format!("pkgconfig/{name}.pc"))?)?;
    text.lines().find_map(|line| Version::leading(line.strip_prefix("Version:")?))
}

fn install(component: Component, version: Version, parts: Parts, reading: Reading) -> Install {
    let Parts { place, bin, include, lib, .. } = parts;
    let Reading { complete, built_for, cuda_aware, maths_header, .. } = reading;
    let (prefix, shared, in_store) = (place.prefix.clone(), place.shared, place.in_store);
    let (active, named_by) = (false, None);
    Install {
        component,
        version,
        prefix,
        shared,
        bin,
        include,
        lib,
        complete,
        active,
        in_store,
        built_for,
        cuda_aware,
        maths_header,
        named_by,
    }
}

/// Of several variables for one component, the first that leads to a copy counts.
fn name_homes(survey: &Survey, installs: &mut [Install]) {
    for (name, components) in HOMES {
        let Some(prefix) = survey.variable(name).and_then(|home| survey.root.resolve(prefix_of(home.as_ref()))) else {
            continue;
        };
        let mut copies: Vec<_> =
            installs.iter_mut().filter(|install| components.contains(&install.component)).collect();
        if copies.iter().all(|install| install.named_by.is_none())
            && let Some(install) = copies.iter_mut().find(|install| install.prefix == prefix)
        {
            install.named_by = Some(name.to_owned());
        }
    }
}
