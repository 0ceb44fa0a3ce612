//! Tells Open MPI from MPICH, and finds which of them the launcher, the compiler wrapper and each library belong to.

use std::path::{Path, PathBuf};

use super::install_dirs::{Detected, InstallDirs, has_cuda_transport, in_pkgconfig};
use super::model::{Install, Mpi, MpiProgram, Software};
use super::scanner::{Scanner, dir_of, file_name, owner};
use crate::host::loader::Elf;
use crate::host::mca_files;
use crate::stack::{Component, Version};

pub const SONAMES: [(&str, Component); 3] =
    [("libmpi.so.40", Component::OPENMPI), ("libmpi.so.12", Component::MPICH), ("libmpich.so.12", Component::MPICH)];

const PMI_LAUNCHERS: [&str; 4] = ["srun", "nvshmrun", "nvshmrun.hydra", "mpiexec.hydra"];
const CUDA_SWITCH: &str = "OMPI_MCA_opal_cuda_support";

/// Returns `None` if the files belong to the other MPI family. Removes the other family's directories from `dirs`.
pub fn read(scanner: &Scanner, component: Component, dirs: &mut InstallDirs) -> Option<Detected> {
    let header = dirs.header(scanner, "mpi.h");
    let in_header = header.as_ref().and_then(|header| match component {
        Component::OPENMPI => header.version(&["OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION"]),
        _ => Version::leading(header.value("MPICH_VERSION")?.trim_matches('"')),
    });
    let elf = Elf::open(scanner.root, dirs.library.as_ref()?).ok();
    let soname =
        elf.as_ref().and_then(|elf| elf.dynamic.soname.as_deref()).unwrap_or(file_name(dirs.library.as_ref()?));
    let is_mpich = soname.ends_with(".so.12");
    // Intel MPI defines MPICH's macros, but can't be used as an MPICH in builds.
    let is_intel = header.is_some_and(|header| header.value("I_MPI_VERSION").is_some());
    if is_intel || is_mpich != (component == Component::MPICH) || (soname.ends_with(".so") && in_header.is_none()) {
        return None;
    }
    let is_own = |dir: &Path, name| {
        let program = dir.join(name);
        scanner.root.exists(&program) && family(scanner, &program).is_none_or(|family| family == component)
    };
    dirs.bin.retain(|dir| is_own(dir, "mpicc") || is_own(dir, "mpirun"));
    dirs.include.retain(|_| in_header.is_some());
    let needs_cuda = elf.is_some_and(|elf| elf.dynamic.needed.iter().any(|name| name.starts_with("libcuda")));
    Some(Detected {
        complete: in_header.is_some() && dirs.bin.iter().any(|dir| is_own(dir, "mpicc")),
        version: in_header
            .or_else(|| in_pkgconfig(scanner, &dirs.lib, if is_mpich { "mpich" } else { "ompi" }))
            .or_else(|| dirs.read_library(scanner).version),
        cuda_aware: if is_mpich { needs_cuda.then_some(true) } else { is_built_with_cuda(scanner, dirs) },
        ..Detected::default()
    })
}

/// Open MPI's CUDA plugins may be linked into its library, so a missing plugin file proves nothing.
fn is_built_with_cuda(scanner: &Scanner, dirs: &InstallDirs) -> Option<bool> {
    let extension = dirs.header(scanner, "openmpi/mpiext/mpiext_cuda_c.h");
    let stated = extension.and_then(|header| header.number("MPIX_CUDA_AWARE_SUPPORT")).map(|flag| flag != 0);
    let components = ["openmpi/mca_btl_smcuda.so", "openmpi/mca_accelerator_cuda.so"];
    stated.or_else(|| components.iter().any(|name| scanner.first_in(&dirs.lib, name).is_some()).then_some(true))
}

/// The MPI family of a program, from the name of its real file or else from the programs beside it.
pub fn family(scanner: &Scanner, program: &Path) -> Option<Component> {
    let real = scanner.real(program);
    let name = file_name(&real);
    let beside = |names: &[&str]| names.iter().any(|name| scanner.root.exists(dir_of(&real).join(name)));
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
        (true, true) if scanner.root.bytes(&real, 2)? == b"#!" => Some(Component::MPICH),
        (true, true) => Some(Component::OPENMPI),
        (false, false) => None,
    }
}

/// The family of a program on `PATH`, or else that of the installation which contains it.
pub fn family_within(scanner: &Scanner, software: &Software, program: &Path) -> Option<Component> {
    let owns = |family: &Component| owner(scanner, software, *family, program).is_some_and(|mpi| !mpi.shared);
    family(scanner, program).or_else(|| [Component::OPENMPI, Component::MPICH].into_iter().find(owns))
}

pub fn inspect(scanner: &Scanner, software: &Software) -> Mpi {
    let described = |path: PathBuf, family| {
        let version = owner(scanner, software, family, &path).map(|install| install.version.clone());
        MpiProgram { path, family, version }
    };
    let program = |name: &str| {
        let path = scanner.which(name)?;
        family_within(scanner, software, &path).map(|family| described(path, family))
    };
    let library = |(name, family): &(&str, Component)| {
        Some(((*name).to_owned(), described(software.libraries.get(*name)?.path.clone(), *family)))
    };
    let lacks_cuda =
        |uct: &PathBuf| !has_cuda_transport(scanner, &[dir_of(uct).into(), dir_of(&scanner.real(uct)).into()]);
    Mpi {
        launcher: program("mpirun").or_else(|| program("mpiexec")),
        compiler: program("mpicc"),
        libraries: SONAMES.iter().filter_map(library).collect(),
        cuda_switched_off_by: software.active(Component::OPENMPI).and_then(|mpi| cuda_switched_off_by(scanner, mpi)),
        pmi_launcher: PMI_LAUNCHERS.iter().any(|name| scanner.which(name).is_some()),
        uct_without_cuda: scanner.loader.find("libuct.so.0").map(|found| found.path).filter(lacks_cuda),
    }
}

/// The variable comes before the parameter files.
fn cuda_switched_off_by(scanner: &Scanner, mpi: &Install) -> Option<String> {
    let in_file = || {
        let line = mca_files::parameters(scanner.root, scanner.variables, &mpi.prefix).remove(CUDA_SWITCH)?;
        Some((line.file.display().to_string(), line.value))
    };
    let in_variable = scanner.variable(CUDA_SWITCH).map(|value| (CUDA_SWITCH.to_owned(), value.to_owned()));
    let (source, value) = in_variable.or_else(in_file)?;
    ["0", "false", "no", "disabled"].contains(&value.trim().to_ascii_lowercase().as_str()).then_some(source)
}
