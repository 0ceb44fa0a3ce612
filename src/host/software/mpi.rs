//! Open MPI and MPICH, and which of them the launcher and the compiler wrapper belong to.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::installs::{Parts, Reading, has_cuda_transport, in_pkgconfig};
use super::survey::{Survey, dir_of, file_name};
use super::{Install, Software, active, library};
use crate::host::loader::Elf;
use crate::stack::{Component, Version};

pub const SONAMES: [(&str, Component); 3] =
    [("libmpi.so.40", Component::OPENMPI), ("libmpi.so.12", Component::MPICH), ("libmpich.so.12", Component::MPICH)];

const PMI_LAUNCHERS: [&str; 4] = ["srun", "nvshmrun", "nvshmrun.hydra", "mpiexec.hydra"];
const CUDA_SWITCH: &str = "opal_cuda_support";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Mpi {
    /// `mpirun`, or else `mpiexec`, on `PATH`.
    pub launcher: Option<MpiProgram>,
    /// `mpicc` on `PATH`.
    pub compiler: Option<MpiProgram>,
    /// By soname, the MPI that each library that would load belongs to.
    pub libraries: Vec<(String, MpiProgram)>,
    /// The variable or file that switches off the active Open MPI's use of CUDA.
    pub cuda_switched_off_by: Option<String>,
    /// A launcher that speaks PMI, such as `srun`, is on `PATH`.
    pub pmi_launcher: bool,
    /// The UCX transport library that would load, where it has no CUDA transport.
    pub uct_without_cuda: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MpiProgram {
    pub path: PathBuf,
    /// `mpich` stands for its derivatives too, such as Intel MPI and MVAPICH.
    pub family: Component,
    pub version: Option<Version>,
}

/// `None` where the files are the other family's. Leaves in `parts` only the directories of this one.
pub fn read(survey: &Survey, component: Component, parts: &mut Parts) -> Option<Reading> {
    let header = parts.header(survey, "mpi.h");
    let in_header = header.as_ref().and_then(|header| match component {
        Component::OPENMPI => header.version(&["OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION"]),
        _ => Version::leading(header.value("MPICH_VERSION")?.trim_matches('"')),
    });
    let elf = Elf::open(survey.root, parts.library.as_ref()?).ok();
    let soname =
        elf.as_ref().and_then(|elf| elf.dynamic.soname.as_deref()).unwrap_or(file_name(parts.library.as_ref()?));
    let is_mpich = soname.ends_with(".so.12");
    // Intel MPI says that it is an MPICH, and is not one that could be built against as such.
    let is_intel = header.is_some_and(|header| header.value("I_MPI_VERSION").is_some());
    if is_intel || is_mpich != (component == Component::MPICH) || (soname.ends_with(".so") && in_header.is_none()) {
        return None;
    }
    let is_own = |dir: &Path, name| {
        let program = dir.join(name);
        survey.root.exists(&program) && family(survey, &program).is_none_or(|family| family == component)
    };
    parts.bin.retain(|dir| is_own(dir, "mpicc") || is_own(dir, "mpirun"));
    parts.include.retain(|_| in_header.is_some());
    let needs_cuda = elf.is_some_and(|elf| elf.dynamic.needed.iter().any(|name| name.starts_with("libcuda")));
    Some(Reading {
        complete: in_header.is_some() && parts.bin.iter().any(|dir| is_own(dir, "mpicc")),
        version: in_header
            .or_else(|| in_pkgconfig(survey, &parts.lib, if is_mpich { "mpich" } else { "ompi" }))
            .or_else(|| parts.read_library(survey).version),
        cuda_aware: if is_mpich { needs_cuda.then_some(true) } else { is_built_with_cuda(survey, parts) },
        ..Reading::default()
    })
}

/// Components may be linked in, so that only their presence proves anything.
fn is_built_with_cuda(survey: &Survey, parts: &Parts) -> Option<bool> {
    let extension = parts.header(survey, "openmpi/mpiext/mpiext_cuda_c.h");
    let stated = extension.and_then(|header| header.number("MPIX_CUDA_AWARE_SUPPORT")).map(|flag| flag != 0);
    let components = ["openmpi/mca_btl_smcuda.so", "openmpi/mca_accelerator_cuda.so"];
    stated.or_else(|| components.iter().any(|name| survey.first_in(&parts.lib, name).is_some()).then_some(true))
}

/// The release that a library of either family states.
pub fn version_in(elf: &Elf) -> Option<Version> {
    let labelled =
        ["Open MPI v", "MPICH Version:"].iter().find_map(|label| elf.find(".rodata", label, Version::leading));
    // Most builds keep the number, or its tag, as a string of its own. That of the MPI standard is lower, or absent.
    let bare = |major: u32| {
        let read = |rest: &str| library::release(&major.to_string(), rest);
        ["", "v"].iter().find_map(|tag| elf.find(".rodata", &format!("\0{tag}{major}."), read))
    };
    labelled.or_else(|| (2..=6).rev().find_map(bare))
}

/// By the name of the real file, or else by its neighbours.
pub fn family(survey: &Survey, program: &Path) -> Option<Component> {
    let real = survey.real(program);
    let name = file_name(&real);
    let beside = |names: &[&str]| names.iter().any(|name| survey.root.exists(dir_of(&real).join(name)));
    if name.ends_with(".openmpi") || ["orterun", "opal_wrapper", "prterun", "prte"].contains(&name) {
        return Some(Component::OPENMPI);
    }
    if [".mpich", ".hydra", ".gforker"].iter().any(|end| name.ends_with(end)) {
        return Some(Component::MPICH);
    }
    match (beside(&["ompi_info", "opal_wrapper", "orterun", "prterun"]), beside(&["mpiexec.hydra", "mpichversion"])) {
        (true, false) => Some(Component::OPENMPI),
        (false, true) => Some(Component::MPICH),
        // Only MPICH's wrappers are scripts.
        (true, true) if survey.root.bytes(&real, 2)? == b"#!" => Some(Component::MPICH),
        (true, true) => Some(Component::OPENMPI),
        (false, false) => None,
    }
}

/// The family of a program on `PATH`, where need be from the installation that it lies in.
pub fn family_within(survey: &Survey, software: &Software, program: &Path) -> Option<Component> {
    let owns = |family: &Component| active::owner(survey, software, *family, program).is_some_and(|mpi| !mpi.shared);
    family(survey, program).or_else(|| [Component::OPENMPI, Component::MPICH].into_iter().find(owns))
}

pub fn inspect(survey: &Survey, software: &Software) -> Mpi {
    let described = |path: PathBuf, family| {
        let version = active::owner(survey, software, family, &path).map(|install| install.version.clone());
        MpiProgram { path, family, version }
    };
    let program = |name: &str| {
        let path = survey.which(name)?;
        family_within(survey, software, &path).map(|family| described(path, family))
    };
    let library = |(name, family): &(&str, Component)| {
        Some(((*name).to_owned(), described(software.libraries.get(*name)?.path.clone(), *family)))
    };
    Mpi {
        launcher: program("mpirun").or_else(|| program("mpiexec")),
        compiler: program("mpicc"),
        libraries: SONAMES.iter().filter_map(library).collect(),
        cuda_switched_off_by: software.active(Component::OPENMPI).and_then(|mpi| cuda_switched_off_by(survey, mpi)),
        pmi_launcher: PMI_LAUNCHERS.iter().any(|name| survey.which(name).is_some()),
        uct_without_cuda: uct_without_cuda(survey),
    }
}

fn uct_without_cuda(survey: &Survey) -> Option<PathBuf> {
    let path = survey.loader.find("libuct.so.0")?.path;
    let dirs = [dir_of(&path).to_owned(), dir_of(&survey.real(&path)).to_owned()];
    (!has_cuda_transport(survey, &dirs)).then_some(path)
}

/// The variable comes first, then the user's file, then the installation's.
fn cuda_switched_off_by(survey: &Survey, mpi: &Install) -> Option<String> {
    let variable = format!("OMPI_MCA_{CUDA_SWITCH}");
    let own = survey.variable("HOME").map(|home| Path::new(home).join(".openmpi/mca-params.conf"));
    let dir = if mpi.prefix == Path::new("/usr") { "/etc/openmpi".into() } else { mpi.prefix.join("etc") };
    let in_file = |file: PathBuf| {
        let text = survey.root.text(&file)?;
        let (_, value) =
            text.lines().rev().filter_map(|line| line.split_once('=')).find(|(name, _)| name.trim() == CUDA_SWITCH)?;
        Some((file.display().to_string(), value.trim().to_owned()))
    };
    let in_variable = survey.variable(&variable).map(|value| (variable.clone(), value.to_owned()));
    let (source, value) =
        in_variable.or_else(|| own.into_iter().chain([dir.join("openmpi-mca-params.conf")]).find_map(in_file))?;
    ["0", "false", "no", "disabled"].contains(&value.to_ascii_lowercase().as_str()).then_some(source)
}
