//! CUDA toolkits, nvcc, and the variables and the link that point to a toolkit.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::header::Header;
use super::installs::{Parts, Reading};
use super::places::prefix_of;
use super::survey::{Survey, dir_of, file_name};
use super::{Software, active};
use crate::host::loader::Elf;
use crate::stack::{Component, CudaHeader, Version};

pub const DEFAULT_LINK: &str = "/usr/local/cuda";
/// No release has had more updates; a larger third field is a build number or a date.
const LAST_UPDATE: u32 = 9;
/// The start of the maths header, which holds its C declarations.
const MATHS_DECLARATIONS: u64 = 256 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cuda {
    /// The nvcc on `PATH`, or else the active toolkit's.
    pub nvcc: Option<Nvcc>,
    pub host_compiler: super::HostCompiler,
    /// `CUDA_HOME`, `CUDA_PATH` and `/usr/local/cuda`, as far as they are set.
    pub pointers: Vec<Pointer>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nvcc {
    pub path: PathBuf,
    pub on_path: bool,
    /// Its toolkit's prefix and version.
    pub toolkit: Option<(PathBuf, Version)>,
    /// The header in which the toolkit states the newest compilers that it accepts.
    pub host_config: Option<PathBuf>,
    pub newest_gcc: Option<u32>,
    pub newest_clang: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pointer {
    /// `None` for the link.
    pub variable: Option<String>,
    /// The path, then each link's target.
    pub steps: Vec<PathBuf>,
    pub exists: bool,
    /// The toolkit that is there.
    pub version: Option<Version>,
}

pub fn read(survey: &Survey, parts: &Parts) -> Reading {
    let in_header = |(name, code)| {
        let code = parts.header(survey, name)?.number(code)?;
        Some(Version::from_fields(&[code / 1000, code % 1000 / 10]))
    };
    let series = [("cuda_runtime_api.h", "CUDART_VERSION"), ("cuda.h", "CUDA_VERSION")].into_iter().find_map(in_header);
    let series = series.or_else(|| Some(parts.read_library(survey).version?.truncated(2)));
    let stated = stated_release(survey, &parts.place.prefix);
    let version = stated.filter(|stated| series.as_ref().is_none_or(|series| stated.starts_with(series))).or(series);
    let in_nvcc = || {
        let nvcc = Elf::open(survey.root, survey.first_in(&parts.bin, "nvcc")?).ok()?;
        nvcc.find(".rodata", "Cuda compilation tools, release ", Version::leading)
    };
    Reading {
        version: version.or_else(in_nvcc).or_else(|| release_in_path(&parts.place.prefix)),
        complete: !parts.bin.is_empty() && !parts.include.is_empty(),
        maths_header: maths_header(survey, parts),
        ..Reading::default()
    }
}

/// NVIDIA gives these functions no exception specification, or one through a macro of its own.
fn maths_header(survey: &Survey, parts: &Parts) -> Option<CudaHeader> {
    // conda's compilers bring glibc's headers along, so the host's do not matter.
    if !survey.root.glob(&parts.place.prefix, "*-conda-linux-gnu/sysroot").is_empty() {
        return None;
    }
    let path = survey.first_in(&parts.include, "crt/math_functions.h");
    let header = path.and_then(|path| survey.root.bytes(path, MATHS_DECLARATIONS)).unwrap_or_default();
    let is_patched = |declaration: &str| {
        let rest =
            memchr::memmem::find(&header, declaration.as_bytes()).and_then(|at| header.get(at + declaration.len()..));
        rest.is_some_and(|rest| ![";", "__NV_", "_NV_"].iter().any(|own| rest.trim_ascii().starts_with(own.as_bytes())))
    };
    Some(match [" cospi(double x)", " rsqrt(double x)"].map(is_patched) {
        [_, true] => CudaHeader::Patched,
        [true, false] => CudaHeader::HalfPatched,
        [false, false] => CudaHeader::Stock,
    })
}

fn stated_release(survey: &Survey, prefix: &Path) -> Option<Version> {
    let in_json = || {
        let stated: serde_json::Value = serde_json::from_str(&survey.root.text(prefix.join("version.json"))?).ok()?;
        Version::leading(stated.pointer("/cuda/version")?.as_str()?)
    };
    let in_text = || Version::leading(survey.root.text(prefix.join("version.txt"))?.strip_prefix("CUDA Version")?);
    let stated = in_json().or_else(in_text)?;
    Some(stated.truncated(if stated.fields().get(2).is_some_and(|update| *update <= LAST_UPDATE) { 3 } else { 2 }))
}

/// As in `/usr/local/cuda-12.4/compat`, `/opt/cuda/12.4.1` or `cuda-compat-12-4`.
pub fn release_in_path(path: &Path) -> Option<Version> {
    let text = path.to_str()?.to_ascii_lowercase();
    text.rmatch_indices("cuda").find_map(|(at, word)| {
        let rest = text.get(at + word.len()..)?.trim_start_matches("-compat").strip_prefix(['-', '/'])?;
        let version = Version::leading(&rest.replace('-', "."))?;
        (version.fields().len() > 1).then(|| version.truncated(2))
    })
}

pub fn inspect(survey: &Survey, software: &Software) -> Cuda {
    let variables = ["CUDA_HOME", "CUDA_PATH"].into_iter();
    let variables = variables.filter_map(|name| Some((Some(name.to_owned()), Path::new(survey.variable(name)?))));
    let link = Some(Path::new(DEFAULT_LINK)).filter(|link| survey.root.read_link(link).is_some());
    let pointer = |(variable, path): (Option<String>, &Path)| {
        let target = |link: &PathBuf| Some(dir_of(link).join(survey.root.read_link(link)?));
        let prefix = survey.root.resolve(prefix_of(path));
        let toolkit = software.all(Component::CUDA).find(|install| Some(&install.prefix) == prefix.as_ref());
        Pointer {
            variable,
            steps: std::iter::successors(Some(path.to_owned()), target).take(4).collect(),
            exists: survey.root.exists(path),
            version: toolkit.map(|toolkit| toolkit.version.clone()),
        }
    };
    let pointers = variables.chain(link.map(|link| (None, link))).map(pointer).collect();
    Cuda { nvcc: nvcc(survey, software), pointers, ..Cuda::default() }
}

fn nvcc(survey: &Survey, software: &Software) -> Option<Nvcc> {
    let on_path = survey.which("nvcc");
    let path = on_path.clone().or_else(|| survey.first_in(&software.active(Component::CUDA)?.bin, "nvcc"))?;
    let toolkit = active::owner(survey, software, Component::CUDA, &path);
    let host_config = toolkit.and_then(|toolkit| survey.first_in(&toolkit.include, "crt/host_config.h"));
    let header = host_config.as_deref().and_then(|path| Header::read(survey.root, path));
    Some(Nvcc {
        path,
        on_path: on_path.is_some(),
        toolkit: toolkit.map(|toolkit| (toolkit.prefix.clone(), toolkit.version.clone())),
        newest_gcc: header.as_ref().and_then(|header| header.limit("__GNUC__", ">")),
        newest_clang: header.and_then(|header| header.limit("__clang_major__", ">=")?.checked_sub(1)),
        host_config,
    })
}

impl Nvcc {
    /// The directory that nvcc puts in front of `PATH` before it looks for a compiler.
    pub(super) fn own_dir(&self, survey: &Survey) -> PathBuf {
        let debian = Path::new("/usr/lib/nvidia-cuda-toolkit/bin");
        let dir = survey.real(dir_of(&self.path));
        let is_debians = dir == Path::new("/usr/bin") && survey.root.exists(debian.join(file_name(&self.path)));
        if is_debians { debian.to_owned() } else { dir }
    }
}
