//! The Python environment in use: its NVIDIA wheels, and what its PyTorch would load.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::library::that_loads;
use super::survey::{Survey, dir_of, distinct, file_name};
use super::{Library, sites};
use crate::host::loader::Object;
use crate::stack::Version;

/// The requirements come before the long description.
const METADATA_HEAD: u64 = 32 << 10;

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
    #[serde(default)]
    pub nvshmem: Option<Library>,
    /// The CUDA that it was built with.
    #[serde(default)]
    pub cuda: Option<Version>,
    /// It is linked with NCCL, and the loader finds none.
    #[serde(default)]
    pub lacks_nccl: bool,
}

impl Python {
    /// The CUDA that its programs run with.
    pub fn cuda(&self) -> Option<&Version> {
        self.runtime.as_ref().map(|wheel| &wheel.version).or_else(|| self.torch.as_ref()?.cuda.as_ref())
    }

    /// The place in `sys.path` of the directory that holds this path.
    pub fn rank_of(&self, path: &Path) -> Option<usize> {
        self.sites.iter().rposition(|site| path.starts_with(site))
    }
}

pub struct Environment {
    /// Virtual environments and conda prefixes.
    pub prefixes: Vec<PathBuf>,
    interpreter: Option<PathBuf>,
    sites: Vec<PathBuf>,
}

impl Environment {
    pub fn find(survey: &Survey) -> Self {
        let root = survey.root;
        let interpreter = survey.which("python3").or_else(|| survey.which("python"));
        // A virtual environment that is first on PATH is in use, whether or not it was activated.
        let before_python = |dir: &&PathBuf| Some(dir.as_path()) != interpreter.as_deref().and_then(Path::parent);
        let reached = survey
            .path
            .iter()
            .take_while(before_python)
            .map(PathBuf::as_path)
            .chain(interpreter.as_deref().map(dir_of));
        let is_environment =
            |prefix: &&Path| ["pyvenv.cfg", "conda-meta"].iter().any(|name| root.exists(prefix.join(name)));
        let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| survey.variable(name)).map(Path::new);
        let prefixes = reached.map(dir_of).filter(is_environment).chain(named);
        let prefixes = distinct(prefixes.filter_map(|prefix| root.resolve(prefix)));
        let sites = sites::in_order(survey, &prefixes, interpreter.as_deref());
        Self { prefixes, interpreter, sites: distinct(sites.iter().map(|site| survey.real(site))) }
    }

    /// Each wheel of a component is a prefix of its own; those of CUDA 13 share one.
    pub fn wheel_dirs(&self, survey: &Survey) -> Vec<PathBuf> {
        let dirs = ["nvidia/cu[0-9]*", "nvidia/cuda_runtime", "nvidia/nccl", "nvidia/nvshmem", "libucx"];
        self.sites.iter().flat_map(|site| dirs.iter().flat_map(move |dir| survey.root.glob(site, dir))).collect()
    }

    fn needs_uv(&self, survey: &Survey) -> bool {
        let settings = self.prefixes.first().and_then(|prefix| survey.root.text(prefix.join("pyvenv.cfg")));
        settings.is_some_and(|settings| settings.lines().any(|line| line.starts_with("uv =")))
            && survey.first_in(&self.sites, "pip").is_none()
    }

    pub fn library_dirs(&self, survey: &Survey) -> Vec<PathBuf> {
        let of_site = |site: &PathBuf| [survey.root.glob(site, "nvidia/*/lib"), vec![site.join("torch/lib")]].concat();
        self.sites.iter().flat_map(of_site).collect()
    }
}

/// Wheels leave the version out of their libraries' names; the wheel whose record lists the file has it.
pub fn version_of_wheel_holding(survey: &Survey, file: &Path) -> Option<Version> {
    let site = site_of(file)?;
    let entry = format!("{},", file.strip_prefix(site).ok()?.display());
    let lists_it = |wheel: &Wheel| {
        survey
            .root
            .text(wheel.record.join("RECORD"))
            .is_some_and(|record| record.lines().any(|line| line.starts_with(&entry)))
    };
    wheels_in(survey, site).into_iter().find(lists_it).map(|wheel| wheel.version)
}

/// The 12 of `nvidia-nccl-cu12`, where only one wheel of that name is beside `dir`.
pub fn cuda_of_wheel(survey: &Survey, dir: &Path, name: &str) -> Option<Version> {
    let wheels = wheels_in(survey, site_of(dir)?);
    let mut majors = wheels.iter().filter_map(|wheel| wheel.name.strip_prefix(name)?.strip_prefix("-cu")?.parse().ok());
    majors.next().filter(|_| majors.next().is_none())
}

fn site_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|dir| file_name(dir).ends_with("-packages"))
}

pub fn inspect(survey: &Survey, environment: &Environment) -> Python {
    let wheels: Vec<Wheel> = environment.sites.iter().flat_map(|site| wheels_in(survey, site)).collect();
    let named = |start: &'static str| {
        let all = wheels.iter().filter(move |wheel| wheel.is(start));
        let site = all.clone().next().map(Wheel::site);
        all.filter(move |wheel| Some(wheel.site()) == site)
    };
    let torch = named("torch").next();
    let requirements = torch.map(|torch| requirements(survey, torch)).unwrap_or_default();
    let cuda = torch.and_then(|torch| cuda_of_torch(survey, torch, &requirements));
    // The wheels of another CUDA stay behind when PyTorch is replaced, and nothing loads them.
    let in_use = |start: &'static str| match &cuda {
        Some(cuda) => wheels.iter().find(|wheel| wheel.is(start) && wheel.version.major() == cuda.major()),
        None => named(start).max_by_key(|wheel| &wheel.version),
    };
    let program = environment.interpreter.as_deref().and_then(|interpreter| survey.loader.program(interpreter).ok());
    let torch_cuda =
        torch.and_then(|torch| survey.loader.object(&torch.site().join("torch/lib/libtorch_cuda.so")).ok());
    let asks_for_nccl =
        torch_cuda.as_ref().is_some_and(|torch| torch.dynamic.needed.iter().any(|name| name == "libnccl.so.2"));
    let chain: Vec<Object> = torch_cuda.into_iter().chain(program).collect();
    let nccl_file = named("nvidia-nccl").next().map(|wheel| wheel.site().join("nvidia/nccl/lib/libnccl.so.2"));
    let nccl = asks_for_nccl.then(|| that_loads(survey, "libnccl.so.2", &chain)).flatten();
    Python {
        sites: environment.sites.clone(),
        conda: environment.prefixes.first().filter(|prefix| survey.root.exists(prefix.join("conda-meta"))).cloned(),
        needs_uv: environment.needs_uv(survey),
        nccl_wheels: named("nvidia-nccl").cloned().collect(),
        nccl_wheel_library: nccl_file.filter(|file| survey.root.exists(file)).map(|file| Library::read(survey, &file)),
        runtime: in_use("nvidia-cuda-runtime").cloned(),
        jit_link: in_use("nvidia-nvjitlink").and_then(|wheel| jit_link(survey, wheel, &chain)),
        torch: torch.map(|wheel| Torch {
            wheel: wheel.clone(),
            needs_nccl: requirements.iter().find(|(name, _)| name.starts_with("nvidia-nccl")).cloned(),
            lacks_nccl: asks_for_nccl && nccl.is_none(),
            nccl,
            cuda: cuda.clone(),
            nvshmem: nvshmem_of(survey, wheel, &chain),
        }),
    }
}

/// From `cuda: Optional[str] = '12.8'` in its `version.py`, or else from the runtime that it pins.
fn cuda_of_torch(survey: &Survey, torch: &Wheel, requirements: &[(String, Version)]) -> Option<Version> {
    let text = survey.root.text(torch.site().join("torch/version.py")).unwrap_or_default();
    let stated = text.lines().find_map(|line| Version::leading(line.strip_prefix("cuda")?.split('\'').nth(1)?));
    let is_runtime = |name: &str| name.starts_with("cuda-toolkit") || name.starts_with("nvidia-cuda-runtime");
    stated.or_else(|| Some(requirements.iter().find(|(name, _)| is_runtime(name))?.1.clone()))
}

fn nvshmem_of(survey: &Survey, torch: &Wheel, parents: &[Object]) -> Option<Library> {
    let asker = survey.loader.object(&torch.site().join("torch/lib/libtorch_nvshmem.so")).ok()?;
    let name = asker.dynamic.needed.iter().find(|name| name.starts_with("libnvshmem_host."))?.clone();
    that_loads(survey, &name, &[&[asker], parents].concat())
}

impl Wheel {
    pub fn site(&self) -> &Path {
        dir_of(&self.record)
    }

    /// It has this name, alone or with an ending such as `-cu12`.
    fn is(&self, name: &str) -> bool {
        let is_tag = |ending: &str| ending.strip_prefix("-cu").is_some_and(|major| major.parse::<u32>().is_ok());
        self.name.strip_prefix(name).is_some_and(|ending| ending.is_empty() || is_tag(ending))
    }
}

fn wheels_in(survey: &Survey, site: &Path) -> Vec<Wheel> {
    let records =
        survey.root.list(site).into_iter().filter(|name| name.starts_with("nvidia_") || name.starts_with("torch-"));
    let wheel = |record: String| {
        let (name, version) = record.strip_suffix(".dist-info")?.split_once('-')?;
        Some(Wheel { name: name.replace('_', "-"), version: Version::leading(version)?, record: site.join(&record) })
    };
    records.filter_map(wheel).collect()
}

/// The wheels that it pins, from `Requires-Dist: name==1.2; ...` or `name (==1.2)`.
fn requirements(survey: &Survey, wheel: &Wheel) -> Vec<(String, Version)> {
    let head = survey.root.bytes(wheel.record.join("METADATA"), METADATA_HEAD).unwrap_or_default();
    let pin = |line: &str| {
        let requirement = line.strip_prefix("Requires-Dist:")?.split(';').next()?;
        let (name, version) = requirement.split_once("==").or_else(|| requirement.split_once(">="))?;
        Some((name.trim_matches([' ', '(']).replace('_', "-"), Version::leading(version)?))
    };
    String::from_utf8_lossy(&head).lines().filter_map(pin).collect()
}

/// cuSPARSE is the wheel that asks for it first.
fn jit_link(survey: &Survey, wheel: &Wheel, parents: &[Object]) -> Option<(Wheel, Library)> {
    let name = format!("libnvJitLink.so.{}", wheel.version.major());
    let dirs = ["cusparse".to_owned(), format!("cu{}", wheel.version.major())];
    let files =
        dirs.iter().flat_map(|dir| survey.root.glob(wheel.site().join("nvidia").join(dir), "lib/libcusparse.so.*"));
    let asker = files.filter_map(|file| survey.loader.object(&file).ok()).take(1);
    let chain: Vec<Object> = asker.chain(parents.iter().cloned()).collect();
    Some((wheel.clone(), that_loads(survey, &name, &chain)?))
}
