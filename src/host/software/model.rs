//! What the inspection of software finds, as plain data. These types are part of the snapshot format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, Same};

use crate::host::loader::{LoadError, SearchRule};
use crate::stack::{AnyComponent, Component, CudaHeader, Key, Version};

/// The link to the system's default CUDA toolkit.
pub const DEFAULT_LINK: &str = "/usr/local/cuda";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Software {
    pub glibc: Option<Version>,
    pub compilers: Vec<Compiler>,
    pub installs: Vec<Install>,
    /// By soname, the copy that a program with no search path of its own would load.
    /// For a running process, the copy that it has loaded.
    pub libraries: BTreeMap<String, Library>,
    /// The prefixes of copies whose version could not be read. They are not in `installs`.
    #[serde(deserialize_with = "As::<Vec<(AnyComponent, Same)>>::deserialize")]
    pub unversioned: Vec<(Component, PathBuf)>,
    pub cuda: Cuda,
    pub mpi: Mpi,
    pub nvshmem: Option<Nvshmem>,
    pub python: Python,
    /// `/dev/gdrdrv` exists.
    pub gdrcopy_device: bool,
    /// For each active component whose library would fail to load, the reason. Older snapshots lack this field.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "As::<Option<BTreeMap<AnyComponent, Same>>>::deserialize")]
    pub load_errors: Option<BTreeMap<Component, LoadError>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Compiler {
    /// `gcc` or `clang`.
    pub family: Key,
    pub version: Version,
    pub cc: PathBuf,
    /// `None` where only the C compiler is installed, which is not enough for nvcc.
    pub cxx: Option<PathBuf>,
    /// nvcc would use this compiler.
    pub default: bool,
}

/// One copy of a component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Install {
    #[serde(deserialize_with = "As::<AnyComponent>::deserialize")]
    pub component: Component,
    pub version: Version,
    pub prefix: PathBuf,
    /// The prefix holds other software too, as `/usr` and conda prefixes do.
    pub shared: bool,
    /// Where its programs, headers and libraries are. Empty where it has none of its own.
    pub bin: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub lib: Vec<PathBuf>,
    /// Programs can be built with it: it has its headers, and its nvcc, mpicc or device library.
    pub complete: bool,
    /// This is the copy that would be used.
    pub active: bool,
    /// It is a package of a gpuenv store.
    pub in_store: bool,
    /// The CUDA that a binary was built for.
    pub built_for: Option<Version>,
    pub cuda_aware: Option<bool>,
    /// For a CUDA toolkit that compiles against the host's glibc: whether its maths header has been patched.
    pub maths_header: Option<CudaHeader>,
    /// The variable, such as `NCCL_HOME`, that points to it.
    pub named_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Library {
    /// The path at which the loader finds it.
    pub path: PathBuf,
    /// The path with all links resolved.
    pub real: PathBuf,
    pub version: Option<Version>,
    /// The CUDA that it was built for, or that a forward-compatibility copy offers.
    pub built_for: Option<Version>,
    /// A link-time stand-in from a toolkit, which cannot run anything.
    pub stub: bool,
    /// A forward-compatibility copy of the driver's library.
    pub compat: bool,
    /// The file is truncated, or is not a shared library.
    pub damaged: bool,
    /// The search rule by which the loader finds it.
    pub rule: Option<SearchRule>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cuda {
    /// The nvcc on `PATH`, or else the active toolkit's.
    pub nvcc: Option<Nvcc>,
    pub host_compiler: HostCompiler,
    /// `CUDA_HOME`, `CUDA_PATH` and `/usr/local/cuda`, where they are set.
    pub pointers: Vec<Pointer>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nvcc {
    pub path: PathBuf,
    pub on_path: bool,
    /// Its toolkit's prefix and version.
    pub toolkit: Option<(PathBuf, Version)>,
    /// The release that the program itself states. It may differ from that of its toolkit's headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Version>,
    /// The header in which the toolkit states the newest compilers that it accepts.
    pub host_config: Option<PathBuf>,
    pub newest_gcc: Option<u32>,
    pub newest_clang: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pointer {
    /// `None` for the link `/usr/local/cuda`.
    pub variable: Option<String>,
    /// The path, then each link's target.
    pub steps: Vec<PathBuf>,
    pub exists: bool,
    /// The version of the toolkit that it points to.
    pub version: Option<Version>,
}

/// How nvcc chooses its host compiler.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostCompiler {
    /// The variable that names the compiler, and the compiler that it names.
    pub setting: Option<(String, String)>,
    /// The program that nvcc would run, which may be neither GCC nor Clang.
    pub program: Option<PathBuf>,
}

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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nvshmem {
    /// The host library that would load.
    pub host: Library,
    /// The device library that programs are built with, and the version in its headers.
    pub device: Option<(PathBuf, Version)>,
    /// The plugins that can be loaded, such as `bootstrap_mpi` and `transport_ibrc`.
    pub plugins: Vec<String>,
    /// Whether it loads these as plugins. Older releases have them built in, and a build may have no transports.
    pub opens_bootstraps: bool,
    pub opens_transports: bool,
    /// The MPI library that the MPI bootstrap is linked with, and whether it would be found.
    pub mpi_library: Option<(String, bool)>,
    /// The file in `modprobe.d` that sets the driver up for IBGDA.
    pub ibgda_configured_in: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Python {
    /// The directories that packages are imported from, in the order of `sys.path`.
    pub sites: Vec<PathBuf>,
    /// The conda prefix in use, unless a virtual environment is active over it.
    pub conda: Option<PathBuf>,
    /// uv made the virtual environment in use, and left pip out of it.
    pub needs_uv: bool,
    /// The NCCL wheels of the first directory to have any, and the one library that they all install.
    pub nccl_wheels: Vec<Wheel>,
    pub nccl_wheel_library: Option<Library>,
    /// The wheel of the CUDA runtime that PyTorch uses, or else the newest.
    pub runtime: Option<Wheel>,
    pub torch: Option<Torch>,
    /// The nvJitLink wheel, and the copy that the other wheels would load.
    pub jit_link: Option<(Wheel, Library)>,
    /// A virtual environment or conda prefix is in use, or the system's Python has a framework.
    #[serde(skip)]
    pub has_own_packages: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wheel {
    /// As pip knows it: `nvidia-nccl-cu12`.
    pub name: String,
    pub version: Version,
    /// Its `.dist-info` directory.
    pub record: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Torch {
    pub wheel: Wheel,
    /// The NCCL wheel that it requires, and the version.
    pub needs_nccl: Option<(String, Version)>,
    /// The copy that it would load.
    pub nccl: Option<Library>,
    /// The NVSHMEM host library that it would load, which then serves every extension too.
    pub nvshmem: Option<Library>,
    /// The CUDA that it was built with.
    pub cuda: Option<Version>,
    /// It is linked with NCCL, and the loader finds none.
    #[serde(default)]
    pub lacks_nccl: bool,
}

impl Software {
    /// The copy in the active conda prefix. Programs there find it through their rpath, without LD_LIBRARY_PATH.
    pub fn in_conda(&self, component: Component) -> Option<&Install> {
        self.all(component).find(|install| Some(&install.prefix) == self.python.conda.as_ref())
    }

    /// The forward-compatibility libcuda that would load, if it is newer than the kernel module.
    pub fn compat_over(&self, driver: Option<&Version>) -> Option<&Library> {
        let is_newer = |compat: &&Library| match (&compat.version, driver) {
            (Some(library), Some(driver)) => library > driver,
            (library, _) => library.is_none(),
        };
        self.libraries.get("libcuda.so.1").filter(|library| library.compat).filter(is_newer)
    }

    pub fn active(&self, component: Component) -> Option<&Install> {
        self.installs.iter().find(|install| install.component == component && install.active)
    }

    pub fn all(&self, component: Component) -> impl Iterator<Item = &Install> {
        self.installs.iter().filter(move |install| install.component == component)
    }

    /// The copy that a variable such as `NCCL_HOME` points to, which is the one that builds use.
    pub fn named(&self, component: Component) -> Option<&Install> {
        self.all(component).find(|install| install.named_by.is_some())
    }
}

impl Python {
    /// The CUDA that its programs run with.
    pub fn cuda(&self) -> Option<&Version> {
        self.runtime.as_ref().map(|wheel| &wheel.version).or_else(|| self.torch.as_ref()?.cuda.as_ref())
    }

    /// The position in `sys.path` of the directory that holds this path.
    pub fn rank_of(&self, path: &Path) -> Option<usize> {
        self.sites.iter().rposition(|site| path.starts_with(site))
    }
}
