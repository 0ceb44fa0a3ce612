//! Reads the versions that are written in paths, and in the strings of binaries.

use std::path::Path;

use crate::host::loader::Elf;
use crate::stack::Version;

/// The CUDA release in a path such as `/usr/local/cuda-12.4/compat`, `/opt/cuda/12.4.1` or `cuda-compat-12-4`.
pub fn cuda_in_path(path: &Path) -> Option<Version> {
    let text = path.to_str()?.to_ascii_lowercase();
    text.rmatch_indices("cuda").find_map(|(at, word)| {
        let rest = text.get(at + word.len()..)?.trim_start_matches("-compat").strip_prefix(['-', '/'])?;
        let version = Version::leading(&rest.replace('-', "."))?;
        (version.fields().len() > 1).then(|| version.truncated(2))
    })
}

/// NVIDIA's own builds use a toolkit whose path has this text before its release, as in `toolkit/r12.8/`.
pub const NVIDIAS_TOOLKIT: &str = "toolkit/r";

/// The CUDA release that NVSHMEM was built with. `text` is what follows `CUDA_HOME=` in its build variables.
pub fn cuda_in_build_vars(text: &str) -> Option<Version> {
    let path = text.split_whitespace().next()?;
    let nvidias = path.split_once(NVIDIAS_TOOLKIT).and_then(|(_, rest)| Version::leading(rest));
    nvidias.or_else(|| cuda_in_path(Path::new(path)))
}

/// The release of an Open MPI or MPICH library.
pub fn mpi_release(elf: &Elf) -> Option<Version> {
    let labelled =
        ["Open MPI v", "MPICH Version:"].iter().find_map(|label| elf.find(".rodata", label, Version::leading));
    // Most builds hold the bare version as a string. The highest major is tried first, to skip the MPI standard's version.
    let bare = |major: u32| {
        let read = |rest: &str| three_fields(&major.to_string(), rest);
        ["", "v"].iter().find_map(|tag| elf.find(".rodata", &format!("\0{tag}{major}."), read))
    };
    labelled.or_else(|| (2..=6).rev().find_map(bare))
}

/// Parses `major.rest`, if that is a version of exactly three fields.
pub fn three_fields(major: &str, rest: &str) -> Option<Version> {
    format!("{major}.{rest}").parse().ok().filter(|version: &Version| version.fields().len() == 3)
}

/// The NCCL and CUDA releases in `NCCL version 2.27.5+cuda12.9` or `NCCL version 2.28.3 compiled with CUDA 13.0`.
/// Some builds have no number after `cuda`.
pub fn nccl_release(elf: &Elf) -> Option<(Option<Version>, Option<Version>)> {
    elf.find(".rodata", "NCCL version ", |text| {
        let version = Version::leading(text).filter(|version| version.fields().len() >= 3)?;
        let cuda = ["+cuda", "with CUDA "].iter().find_map(|label| Version::leading(text.split_once(label)?.1));
        Some((Some(version), cuda))
    })
}
