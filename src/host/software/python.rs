//! Inspects the active Python environment: its NVIDIA wheels, and the libraries that its PyTorch would load.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::library::that_loads;
use super::model::{Library, Python, Torch, Wheel};
use super::scanner::{Scanner, dir_of, distinct, file_name};
use super::sites;
use crate::host::Root;
use crate::host::Target;
use crate::host::loader::Object;
use crate::stack::{Component, Version, wheel_name};

/// How much of a wheel's METADATA is read. The requirements come before the long description.
const METADATA_HEAD: u64 = 32 << 10;

#[derive(Default)]
pub struct Environment {
    /// Virtual environments and conda prefixes.
    pub prefixes: Vec<PathBuf>,
    /// The conda prefix in use, unless a virtual environment is active over it.
    pub conda: Option<PathBuf>,
    pub interpreter: Option<PathBuf>,
    /// What the names of its extension modules have after `cpython-`, such as `312`.
    pub abi_tag: Option<String>,
    pub sites: Vec<PathBuf>,
    /// A script's own directory, and those of `PYTHONPATH`.
    pub python_path: Vec<PathBuf>,
}

impl Environment {
    pub fn find(scanner: &Scanner) -> Self {
        let root = scanner.root;
        let on_path = scanner.which("python3").or_else(|| scanner.which("python"));
        let interpreter = scanner.scope.interpreter.clone().or(on_path);
        // A virtual environment that is first on PATH is in use, whether or not it was activated.
        let before_python = |dir: &&PathBuf| Some(dir.as_path()) != interpreter.as_deref().and_then(Path::parent);
        let earlier = scanner.path.iter().take_while(before_python).map(PathBuf::as_path);
        let reached = earlier.chain(interpreter.as_deref().map(dir_of));
        let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| scanner.variable(name)).map(Path::new);
        let prefixes = reached.map(dir_of).filter(|prefix| is_environment(root, prefix)).chain(named);
        let prefixes = distinct(prefixes.filter_map(|prefix| root.resolve(prefix)));
        let conda = prefixes.first().filter(|prefix| root.exists(prefix.join("conda-meta"))).cloned();
        if scanner.scope.target.as_ref().is_some_and(Target::is_native) {
            return Self { prefixes, conda, ..Self::default() };
        }
        let interpreter = interpreter.map(|program| behind_shim(scanner, &program).unwrap_or(program));
        let (own, python_path) = (sites::own(scanner, &prefixes, interpreter.as_deref()), sites::python_path(scanner));
        let minor_of = |dir: &Path| file_name(&scanner.real(dir)).strip_prefix("python3.").map(str::to_owned);
        let abi_tag = own.iter().find_map(|site| minor_of(dir_of(site)));
        let sites = distinct(sites::in_order(scanner, &python_path, own).iter().map(|site| scanner.real(site)));
        // `VIRTUAL_ENV` may name an environment whose programs are not on PATH.
        let is_inside =
            |program: &PathBuf| prefixes.first().is_none_or(|prefix| scanner.real(dir_of(dir_of(program))) == *prefix);
        let interpreter = interpreter.filter(is_inside).or_else(|| Some(prefixes.first()?.join("bin/python")));
        Self { prefixes, conda, interpreter, abi_tag: abi_tag.map(|minor| format!("3{minor}")), sites, python_path }
    }

    fn has_framework(&self, scanner: &Scanner) -> bool {
        let is_frameworks = |entry: String| {
            let name =
                entry.strip_suffix("-info").and_then(|record| record.split(['-', '.']).next()).unwrap_or_default();
            Component::frameworks()
                .any(|(_, framework)| framework.rank_of(&name.to_lowercase().replace('_', "-")).is_some())
        };
        self.sites.iter().flat_map(|site| scanner.root.list(site)).any(is_frameworks)
    }

    /// The prefixes that components' wheels have made.
    pub fn wheel_dirs(&self, scanner: &Scanner) -> Vec<PathBuf> {
        let dirs = || Component::all().flat_map(|component| &component.definition().wheel_dirs);
        self.sites.iter().flat_map(|site| dirs().flat_map(move |dir| scanner.root.glob(site, dir))).collect()
    }

    pub fn library_dirs(&self, scanner: &Scanner) -> Vec<PathBuf> {
        let of_site = |site: &PathBuf| [scanner.root.glob(site, "nvidia/*/lib"), vec![site.join("torch/lib")]].concat();
        self.sites.iter().flat_map(of_site).collect()
    }
}

/// Whether a directory is a virtual environment or a conda prefix.
pub fn is_environment(root: &Root, prefix: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|name| root.exists(prefix.join(name)))
}

/// The Python that a shim of pyenv's would run, by its variable, the nearest `.python-version`, or its default.
fn behind_shim(scanner: &Scanner, shim: &Path) -> Option<PathBuf> {
    let (root, home) = (scanner.root.unrecorded(), dir_of(shim.parent().filter(|dir| dir.ends_with("shims"))?));
    let local = scanner.loader.working_dir.ancestors().map(|dir| dir.join(".python-version"));
    let in_file = || local.chain([home.join("version")]).find_map(|file| root.text(file));
    let chosen = scanner.variable("PYENV_VERSION").map(str::to_owned).or_else(in_file)?;
    let program = home.join("versions").join(chosen.split([':', '\r', '\n', ' ']).next()?).join("bin/python");
    root.exists(&program).then_some(program)
}

/// Wheels leave the version out of their libraries' names; the wheel whose record lists the file has it.
pub fn version_of_wheel_holding(scanner: &Scanner, file: &Path) -> Option<Version> {
    let site = site_of(file)?;
    let entry = format!("{},", file.strip_prefix(site).ok()?.display());
    let record = |wheel: &Wheel| scanner.root.text(wheel.record.join("RECORD")).unwrap_or_default();
    let lists_it = |wheel: &Wheel| record(wheel).lines().any(|line| line.starts_with(&entry));
    wheels_in(scanner, site).into_iter().find(lists_it).map(|wheel| wheel.version)
}

/// The CUDA major in a wheel's name, as in `nvidia-nccl-cu12`. `None` if wheels for two majors are installed.
pub fn cuda_of_wheel(scanner: &Scanner, dir: &Path, name: &str) -> Option<Version> {
    let wheels = wheels_in(scanner, site_of(dir)?);
    let majors = wheels.iter().filter_map(|wheel| wheel.name.strip_prefix(name)?.strip_prefix("-cu")?.parse().ok());
    majors.exactly_one().ok()
}

fn site_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|dir| file_name(dir).ends_with("-packages"))
}

pub fn inspect(scanner: &Scanner, environment: &Environment) -> Python {
    let wheels: Vec<Wheel> = environment.sites.iter().flat_map(|site| wheels_in(scanner, site)).collect();
    let named = |start: &'static str| {
        let all = wheels.iter().filter(move |wheel| wheel.is(start));
        let site = all.clone().next().map(Wheel::site);
        all.filter(move |wheel| Some(wheel.site()) == site)
    };
    let torch = named("torch").next();
    let requirements = torch.map(|torch| requirements(scanner, torch)).unwrap_or_default();
    let cuda = torch.and_then(|torch| cuda_of_torch(scanner, torch, &requirements));
    // The wheels of another CUDA stay behind when PyTorch is replaced, and nothing loads them.
    let in_use = |start: &'static str| match &cuda {
        Some(cuda) => wheels.iter().find(|wheel| wheel.is(start) && wheel.version.major() == cuda.major()),
        None => named(start).max_by_key(|wheel| &wheel.version),
    };
    let program = environment.interpreter.as_deref().and_then(|interpreter| scanner.loader.program(interpreter).ok());
    let torch_cuda =
        torch.and_then(|torch| scanner.loader.object(&torch.site().join("torch/lib/libtorch_cuda.so")).ok());
    let asks_for_nccl =
        torch_cuda.as_ref().is_some_and(|torch| torch.dynamic.needed.iter().any(|name| name == "libnccl.so.2"));
    let chain: Vec<Object> = torch_cuda.into_iter().chain(program).collect();
    let nccl_file = named("nvidia-nccl").next().map(|wheel| wheel.site().join("nvidia/nccl/lib/libnccl.so.2"));
    let nccl = asks_for_nccl.then(|| that_loads(scanner, "libnccl.so.2", &chain)).flatten();
    let settings = environment.prefixes.first().and_then(|prefix| scanner.root.text(prefix.join("pyvenv.cfg")));
    let is_of_uv = |settings: String| settings.lines().any(|line| line.starts_with("uv ="));
    let exists = |path: &PathBuf| scanner.root.exists(path);
    Python {
        sites: environment.sites.clone(),
        conda: environment.conda.clone(),
        has_own_packages: !environment.prefixes.is_empty() || environment.has_framework(scanner),
        needs_uv: settings.is_some_and(is_of_uv) && scanner.first_in(&environment.sites, "pip").is_none(),
        nccl_wheels: named("nvidia-nccl").cloned().collect(),
        nccl_wheel_library: nccl_file.filter(exists).map(|file| Library::read(scanner, &file)),
        runtime: in_use("nvidia-cuda-runtime").cloned(),
        jit_link: in_use("nvidia-nvjitlink").and_then(|wheel| jit_link(scanner, wheel, &chain)),
        torch: torch.map(|wheel| Torch {
            wheel: wheel.clone(),
            needs_nccl: requirements.iter().find(|(name, _)| name.starts_with("nvidia-nccl")).cloned(),
            lacks_nccl: asks_for_nccl && nccl.is_none(),
            nccl,
            cuda: cuda.clone(),
            nvshmem: nvshmem_of(scanner, wheel, &chain),
        }),
    }
}

/// PyTorch's CUDA release, from `cuda: Optional[str] = '12.8'` in its `version.py`, or else from the runtime that it pins.
fn cuda_of_torch(scanner: &Scanner, torch: &Wheel, requirements: &[(String, Version)]) -> Option<Version> {
    let text = scanner.root.text(torch.site().join("torch/version.py")).unwrap_or_default();
    let stated = text.lines().find_map(|line| Version::leading(line.strip_prefix("cuda")?.split('\'').nth(1)?));
    let is_runtime = |name: &str| name.starts_with("cuda-toolkit") || name.starts_with("nvidia-cuda-runtime");
    stated.or_else(|| Some(requirements.iter().find(|(name, _)| is_runtime(name))?.1.clone()))
}

fn nvshmem_of(scanner: &Scanner, torch: &Wheel, parents: &[Object]) -> Option<Library> {
    let dependent = scanner.loader.object(&torch.site().join("torch/lib/libtorch_nvshmem.so")).ok()?;
    let name = dependent.dynamic.needed.iter().find(|name| name.starts_with("libnvshmem_host."))?.clone();
    that_loads(scanner, &name, &[&[dependent], parents].concat())
}

impl Wheel {
    pub fn site(&self) -> &Path {
        dir_of(&self.record)
    }

    /// Whether it has this name, alone or with an ending such as `-cu12`.
    fn is(&self, name: &str) -> bool {
        let is_tag = |ending: &str| ending.strip_prefix("-cu").is_some_and(|major| major.parse::<u32>().is_ok());
        self.name.strip_prefix(name).is_some_and(|ending| ending.is_empty() || is_tag(ending))
    }
}

fn wheels_in(scanner: &Scanner, site: &Path) -> Vec<Wheel> {
    let of_components =
        Component::all().filter_map(|component| component.definition().wheel.as_deref()).map(wheel_name);
    let wanted: Vec<String> = of_components.chain(["nvidia_".into(), "torch-".into()]).collect();
    let records = scanner.root.list(site).into_iter().filter(|name| wanted.iter().any(|start| name.starts_with(start)));
    let wheel = |record: String| {
        let (name, version) = record.strip_suffix(".dist-info")?.split_once('-')?;
        Some(Wheel { name: name.replace('_', "-"), version: Version::leading(version)?, record: site.join(&record) })
    };
    records.filter_map(wheel).collect()
}

/// The versions that a wheel pins, from `Requires-Dist: name==1.2; ...` or `name (==1.2)`.
fn requirements(scanner: &Scanner, wheel: &Wheel) -> Vec<(String, Version)> {
    let head = scanner.root.bytes(wheel.record.join("METADATA"), METADATA_HEAD).unwrap_or_default();
    let pin = |line: &str| {
        let requirement = line.strip_prefix("Requires-Dist:")?.split(';').next()?;
        let (name, version) = requirement.split_once("==").or_else(|| requirement.split_once(">="))?;
        Some((name.trim_matches([' ', '(']).replace('_', "-"), Version::leading(version)?))
    };
    String::from_utf8_lossy(&head).lines().filter_map(pin).collect()
}

/// The nvJitLink that would load. cuSPARSE is the first library to need it, so its search path decides.
fn jit_link(scanner: &Scanner, wheel: &Wheel, parents: &[Object]) -> Option<(Wheel, Library)> {
    let name = format!("libnvJitLink.so.{}", wheel.version.major());
    let dirs = ["cusparse".to_owned(), format!("cu{}", wheel.version.major())];
    let files =
        dirs.iter().flat_map(|dir| scanner.root.glob(wheel.site().join("nvidia").join(dir), "lib/libcusparse.so.*"));
    let dependent = files.filter_map(|file| scanner.loader.object(&file).ok()).take(1);
    let chain: Vec<Object> = dependent.chain(parents.iter().cloned()).collect();
    Some((wheel.clone(), that_loads(scanner, &name, &chain)?))
}
