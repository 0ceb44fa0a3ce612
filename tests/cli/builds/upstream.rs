//! Imitates NVIDIA's download site and GitHub: the same paths, with tiny archives that have the real layout.

use std::io::Write;

use regex::Regex;

const NVSHMEM: &str = include_str!("stand-ins/nvshmem.sh");
/// Source code that makes the same calls as NVSHMEM before 2.11.
const CALLS_NVML: &str = r#"#include <nvml.h>
#include <cstdio>
int main() {
    int device = 0, status = 0, started = nvmlInit();
    nvmlDeviceGetHandleByPciBusId("7", &device);
    nvmlDeviceGetP2PStatus(device, 2, 3, &status);
    std::printf("started %d, status %d, ended %d\n", started, status, nvmlShutdown());
}"#;

/// Source code that calls GDRCopy even in a build without it, like the IBGDA transport of 3.0.6 to 3.2.5.
const CALLS_GDRCOPY: &str = "struct Memory { struct { long cpu_ptr; } aligned; };
long progress(Memory *prod_idx_mobject, int num_prod_idx_slots) {
        long sum = prod_idx_mobject->aligned.cpu_ptr;

        gdrcopy_ftable.copy(num_prod_idx_slots);

        for (int i = 0; i < num_prod_idx_slots; ++i) sum += i;
        return sum;
}";

/// The top directory of an archive, and its files. A content that starts with `->` makes a link.
type Layout = (String, Vec<(&'static str, &'static str)>);

/// The file at `/host/path`, if upstream has such a path.
pub fn file(path: &str) -> Option<Vec<u8>> {
    let is_runfile = |(dir, name): (&str, &str)| {
        let version = dir.strip_prefix("/developer.download.nvidia.com/compute/cuda/");
        version.is_some_and(|version| name.starts_with(&format!("cuda_{version}_")) && name.ends_with(".run"))
    };
    if path.split_once("/local_installers/").is_some_and(is_runfile) {
        return Some(include_bytes!("stand-ins/runfile.sh").to_vec());
    }
    let (host, rest) = path.strip_prefix('/')?.split_once('/')?;
    let (top, files) = match host {
        "developer.download.nvidia.com" => nvidia(rest.strip_prefix("compute/")?)?,
        "github.com" => github(rest.strip_prefix("NVIDIA/")?)?,
        _ => return None,
    };
    Some(compressed(path, &tar(&top, &files)))
}

fn nvidia(path: &str) -> Option<Layout> {
    match path.split('/').collect::<Vec<_>>()[..] {
        [product @ ("cuda" | "nvshmem"), "redist", part, platform, name] => {
            let top = name.strip_suffix(".tar.xz").filter(|top| top.starts_with(&format!("{part}-{platform}-")))?;
            let shape = if product == "cuda" { r"-[\d.]+-archive$" } else { r"-[\d.]+_cuda1\d-archive$" };
            let files = [&[("LICENSE", "")], redist(part)?].concat();
            Regex::new(shape).unwrap().is_match(top).then(|| (top.to_owned(), files))
        }
        ["redist", "nccl", dir, name] => {
            let start = format!("nccl_{}-1+cuda", dir.strip_prefix('v')?);
            let top = name.strip_suffix(".txz").filter(|top| top.starts_with(&start))?;
            Some((top.to_owned(), vec![("include/nccl.h", ""), ("lib/libnccl.so.2.0.0", "")]))
        }
        ["redist", "nvshmem", version, "source", name]
            if name.starts_with("nvshmem_src_") && name.contains(version) =>
        {
            Some(nvshmem_source(version))
        }
        _ => None,
    }
}

fn redist(part: &str) -> Option<&'static [(&'static str, &'static str)]> {
    Some(match part {
        "cuda_nvcc" => &[("bin/nvcc", ""), ("bin/nvcc.profile", "TOP = $(_HERE_)/..")],
        "cuda_cudart" => &[
            ("include/cuda_runtime.h", ""),
            ("lib/libcudart.so.1.0.0", ""),
            ("lib/libcudart.so", "->libcudart.so.1.0.0"),
            ("lib/libcudart_static.a", ""),
            ("lib/libcudadevrt.a", ""),
            ("lib/stubs/libcuda.so", ""),
        ],
        "cuda_nvml_dev" => &[("include/nvml.h", ""), ("lib/stubs/libnvidia-ml.so", "")],
        "cuda_nvtx" => &[("include/nvtx3/nvToolsExt.h", "")],
        "cuda_cuobjdump" => &[("bin/cuobjdump", "")],
        "libnvvm" => &[("nvvm/bin/cicc", "")],
        "cuda_crt" | "cuda_cccl" | "cccl" | "cuda_profiler_api" | "cuda_culibos" => &[("include/more.h", "")],
        "libcublas" => &[("lib/libcublas.so.1.0.0", "")],
        "cuda_nvrtc" | "libnvjitlink" | "libcufft" | "libcurand" | "libcusolver" | "libcusparse" => {
            &[("lib/more.a", "")]
        }
        "libnvshmem" => &[
            ("bin/nvshmem-info", ""),
            ("include/nvshmem.h", ""),
            ("lib/libnvshmem_host.so.3", ""),
            ("lib/libnvshmem_device.a", ""),
            ("lib/nvshmem_bootstrap_mpi.so.3", ""),
        ],
        _ => return None,
    })
}

fn github(path: &str) -> Option<Layout> {
    let (repository, tag) = match path.strip_suffix(".tar.gz")?.split('/').collect::<Vec<_>>()[..] {
        [repository, "archive", tag] | [repository, "archive", "refs", "tags", tag] => (repository, tag),
        [repository, "releases", "download", tag, _] => (repository, tag),
        _ => return None,
    };
    let version = tag.strip_prefix('v')?;
    let files = match repository {
        "nvshmem" => nvshmem_source(version).1,
        "nccl" => vec![("Makefile", include_str!("stand-ins/nccl.sh"))],
        "nccl-tests" => vec![("src/Makefile", include_str!("stand-ins/nccl-tests.sh")), ("Makefile", "exit 1")],
        "gdrcopy" => vec![("Makefile", include_str!("stand-ins/gdrcopy.sh")), ("src/Makefile", "ldconfig -n .")],
        _ => return None,
    };
    Some((format!("{repository}-{version}"), files))
}

fn nvshmem_source(version: &str) -> Layout {
    let opens_driver = r#"snprintf(path, 1024, "%s", "libcuda.so");"#;
    let files = match version {
        "2.8.0" | "2.9.0" => vec![
            (if version == "2.8.0" { "Makefile" } else { "CMakeLists.txt" }, NVSHMEM),
            ("src/init/cudawrap.cpp", opens_driver),
            ("src/comm/transports/p2p/p2p.cpp", CALLS_NVML),
        ],
        "2.10.1" => vec![
            ("CMakeLists.txt", NVSHMEM),
            ("src/host/init/cudawrap.cpp", opens_driver),
            ("src/host/transport/p2p/p2p.cpp", CALLS_NVML),
            ("src/modules/transport/ibrc/ibrc.cpp", "#include \"gdrapi.h\""),
        ],
        _ if version.starts_with("2.") => {
            vec![("CMakeLists.txt", NVSHMEM), ("src/host/init/cudawrap.cpp", opens_driver)]
        }
        "3.0.6" => vec![("CMakeLists.txt", NVSHMEM), ("src/modules/transport/ibgda/ibgda.cpp", CALLS_GDRCOPY)],
        _ => vec![("CMakeLists.txt", NVSHMEM), ("src/host/init/cudawrap.cpp", "")],
    };
    (format!("nvshmem_src_{version}"), files)
}

fn tar(top: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let (mut header, path) = (tar::Header::new_gnu(), format!("{top}/{path}"));
        header.set_mode(0o755);
        if let Some(target) = content.strip_prefix("->") {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            archive.append_link(&mut header, path, target).unwrap();
        } else {
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
    }
    archive.into_inner().unwrap()
}

fn compressed(name: &str, tar: &[u8]) -> Vec<u8> {
    if name.ends_with("xz") {
        return liblzma::encode_all(tar, 0).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(tar).unwrap();
    encoder.finish().unwrap()
}
