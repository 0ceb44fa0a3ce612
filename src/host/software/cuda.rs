//! Reads CUDA toolkits, and finds nvcc and the variables and link that point to a toolkit.

use std::path::{Path, PathBuf};

use super::header::Header;
use super::install_dirs::{Detected, InstallDirs};
use super::model::{Cuda, DEFAULT_LINK, Nvcc, Pointer, Software};
use super::prefixes::prefix_of;
use super::scanner::{Scanner, dir_of, file_name, owner};
use super::version_text::cuda_in_path;
use crate::host::loader::Elf;
use crate::stack::{Component, CudaHeader, Version};

/// No CUDA release has had more updates than this, so a larger third field is a build number or a date.
const LAST_UPDATE: u32 = 9;
/// The start of the maths header, which holds its C declarations.
const MATHS_DECLARATIONS: u64 = 256 << 10;

pub fn read(scanner: &Scanner, dirs: &InstallDirs) -> Detected {
    let in_header = |(name, code)| {
        let code = dirs.header(scanner, name)?.number(code)?;
        Some(Version::from_fields(&[code / 1000, code % 1000 / 10]))
    };
    let series = [("cuda_runtime_api.h", "CUDART_VERSION"), ("cuda.h", "CUDA_VERSION")].into_iter().find_map(in_header);
    let series = series.or_else(|| Some(dirs.read_library(scanner).version?.truncated(2)));
    let stated = stated_release(scanner, &dirs.prefix.path);
    let version = stated.filter(|stated| series.as_ref().is_none_or(|series| stated.starts_with(series))).or(series);
    let in_nvcc = || release_of_nvcc(scanner, &scanner.first_in(&dirs.bin, "nvcc")?);
    Detected {
        version: version.or_else(in_nvcc).or_else(|| cuda_in_path(&dirs.prefix.path)),
        complete: !dirs.bin.is_empty() && !dirs.include.is_empty(),
        maths_header: maths_header(scanner, dirs),
        ..Detected::default()
    }
}

fn release_of_nvcc(scanner: &Scanner, nvcc: &Path) -> Option<Version> {
    Elf::open(scanner.root, nvcc).ok()?.find(".rodata", "Cuda compilation tools, release ", Version::leading)
}

/// Whether the header was patched. NVIDIA declares `cospi` and `rsqrt` with no exception specification, or with one
/// of its own macros, so anything else is a patch.
fn maths_header(scanner: &Scanner, dirs: &InstallDirs) -> Option<CudaHeader> {
    // conda's compilers bring glibc's headers along, so the host's do not matter.
    if !scanner.root.glob(&dirs.prefix.path, "*-conda-linux-gnu/sysroot").is_empty() {
        return None;
    }
    let path = scanner.first_in(&dirs.include, "crt/math_functions.h");
    let header = path.and_then(|path| scanner.root.bytes(path, MATHS_DECLARATIONS)).unwrap_or_default();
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

fn stated_release(scanner: &Scanner, prefix: &Path) -> Option<Version> {
    let in_json = || {
        let stated: serde_json::Value = serde_json::from_str(&scanner.root.text(prefix.join("version.json"))?).ok()?;
        Version::leading(stated.pointer("/cuda/version")?.as_str()?)
    };
    let in_text = || Version::leading(scanner.root.text(prefix.join("version.txt"))?.strip_prefix("CUDA Version")?);
    let stated = in_json().or_else(in_text)?;
    Some(stated.truncated(if stated.fields().get(2).is_some_and(|update| *update <= LAST_UPDATE) { 3 } else { 2 }))
}

pub fn inspect(scanner: &Scanner, software: &Software) -> Cuda {
    let variables = Component::CUDA.definition().home.iter();
    let variables = variables.filter_map(|name| Some((Some(name.to_owned()), Path::new(scanner.variable(name)?))));
    let link = Some(Path::new(DEFAULT_LINK)).filter(|link| scanner.root.read_link(link).is_some());
    let pointer = |(variable, path): (Option<String>, &Path)| {
        let target = |link: &PathBuf| Some(dir_of(link).join(scanner.root.read_link(link)?));
        let prefix = scanner.root.resolve(prefix_of(path));
        let toolkit = software.all(Component::CUDA).find(|install| Some(&install.prefix) == prefix.as_ref());
        Pointer {
            variable,
            steps: std::iter::successors(Some(path.to_owned()), target).take(4).collect(),
            exists: scanner.root.exists(path),
            version: toolkit.map(|toolkit| toolkit.version.clone()),
        }
    };
    let pointers = variables.chain(link.map(|link| (None, link))).map(pointer).collect();
    Cuda { nvcc: nvcc(scanner, software), pointers, ..Cuda::default() }
}

fn nvcc(scanner: &Scanner, software: &Software) -> Option<Nvcc> {
    let on_path = scanner.which("nvcc");
    let path = on_path.clone().or_else(|| scanner.first_in(&software.active(Component::CUDA)?.bin, "nvcc"))?;
    let toolkit = owner(scanner, software, Component::CUDA, &path);
    let host_config = toolkit.and_then(|toolkit| scanner.first_in(&toolkit.include, "crt/host_config.h"));
    let header = host_config.as_deref().and_then(|path| Header::read(scanner.root, path));
    Some(Nvcc {
        release: toolkit.and_then(|_| release_of_nvcc(scanner, &path)),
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
    pub(super) fn own_dir(&self, scanner: &Scanner) -> PathBuf {
        let debian = Path::new("/usr/lib/nvidia-cuda-toolkit/bin");
        let dir = scanner.real(dir_of(&self.path));
        let is_debians = dir == Path::new("/usr/bin") && scanner.root.exists(debian.join(file_name(&self.path)));
        if is_debians { debian.to_owned() } else { dir }
    }
}
