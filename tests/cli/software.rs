//! What doctor finds of CUDA, NCCL, NVSHMEM and MPI, and the faults that it names among them.

mod cuda;
mod driver;
mod layouts;
mod loading;
mod mpi;
mod nccl;
mod nvshmem;
mod python;
mod settings;

use crate::support::tree::{H100, Tree, compile};

const DRIVER: &str = "550.90.07";
const SITE: &str = "/opt/venv/lib/python3.12/site-packages";
const NOTHING: [&str; 0] = [];

/// One GPU, GCC 11, and CUDA 12.4 on PATH.
fn workstation() -> Tree {
    let tree = Tree::with_gpus(H100, 1, DRIVER);
    gcc(&tree, 11);
    toolkit(&tree, "/usr/local/cuda-12.4", "12.4", 13);
    tree.link("/usr/local/cuda", "cuda-12.4").env("PATH", "/usr/local/cuda/bin:/usr/bin");
    tree
}

/// Debian's packages of one release, which becomes the default.
fn gcc(tree: &Tree, major: u32) {
    tree.write(&format!("/usr/lib/gcc/x86_64-linux-gnu/{major}/crtbegin.o"), "");
    for tool in ["gcc", "g++"] {
        tree.executable(&format!("/usr/bin/{tool}-{major}"))
            .link(&format!("/usr/bin/{tool}"), &format!("{tool}-{major}"));
    }
}

fn toolkit(tree: &Tree, prefix: &str, version: &str, newest_gcc: u32) {
    let (major, minor) = version.split_once('.').unwrap();
    let code = major.parse::<u32>().unwrap() * 1000 + minor.parse::<u32>().unwrap() * 10;
    tree.executable(&format!("{prefix}/bin/nvcc"));
    tree.write(&format!("{prefix}/include/cuda_runtime_api.h"), format!("#define CUDART_VERSION  {code}\n"));
    tree.write(&format!("{prefix}/include/crt/host_config.h"), format!("#if __GNUC__ > {newest_gcc}\n#endif\n"));
    tree.library(&format!("{prefix}/lib64/libcudart.so.{version}.89"), &format!("libcudart.so.{major}"), "");
    tree.library(&format!("{prefix}/lib64/stubs/libcuda.so"), "libcuda.so.1", "");
}

fn defines(names: [&str; 3], version: &str) -> String {
    names.iter().zip(version.split('.')).map(|(name, value)| format!("#define {name} {value}\n")).collect()
}

fn nccl(tree: &Tree, prefix: &str, version: &str, cuda: &str) {
    tree.library(&format!("{prefix}/lib/libnccl.so.2"), "libnccl.so.2", &format!("NCCL version {version}+cuda{cuda}"));
    tree.write(&format!("{prefix}/include/nccl.h"), defines(["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"], version));
}

fn nvshmem(tree: &Tree, prefix: &str, version: &str) {
    let macros = ["NVSHMEM_VENDOR_MAJOR_VERSION", "NVSHMEM_VENDOR_MINOR_VERSION", "NVSHMEM_VENDOR_PATCH_VERSION"];
    tree.write(&format!("{prefix}/include/non_abi/nvshmem_version.h"), defines(macros, version));
    tree.library(&format!("{prefix}/lib/libnvshmem_host.so.3"), "libnvshmem_host.so.3", &format!("NVSHMEM v{version}"));
    tree.write(&format!("{prefix}/lib/libnvshmem_device.a"), "!<arch>\n");
    for plugin in ["bootstrap_pmi", "bootstrap_uid", "transport_ibrc", "transport_ibgda"] {
        tree.library(&format!("{prefix}/lib/nvshmem_{plugin}.so"), "plugin.so", "");
    }
    needing(tree, &format!("{prefix}/lib/nvshmem_bootstrap_mpi.so.3"), "libmpi.so.40", &[]);
}

fn open_mpi_headers(tree: &Tree, include: &str, version: &str, cuda_aware: bool) {
    let macros = ["OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION"];
    tree.write(&format!("{include}/mpi.h"), defines(macros, version));
    let flag = format!("#define MPIX_CUDA_AWARE_SUPPORT {}\n", u8::from(cuda_aware));
    tree.write(&format!("{include}/openmpi/mpiext/mpiext_cuda_c.h"), flag);
}

fn open_mpi(tree: &Tree, prefix: &str, version: &str) {
    open_mpi_headers(tree, &format!("{prefix}/include"), version, true);
    tree.library(&format!("{prefix}/lib/libmpi.so.40.30.6"), "libmpi.so.40", "");
    tree.executable(&format!("{prefix}/bin/mpirun")).executable(&format!("{prefix}/bin/opal_wrapper"));
    tree.link(&format!("{prefix}/bin/mpicc"), "opal_wrapper");
}

fn mpich(tree: &Tree, prefix: &str, version: &str) {
    tree.write(&format!("{prefix}/include/mpi.h"), format!("#define MPICH_VERSION \"{version}\"\n"));
    tree.library(&format!("{prefix}/lib/libmpi.so.12.4.3"), "libmpi.so.12", "");
    tree.executable(&format!("{prefix}/bin/mpiexec.hydra")).link(&format!("{prefix}/bin/mpirun"), "mpiexec.hydra");
}

/// A library that is linked with `soname`.
fn needing(tree: &Tree, path: &str, soname: &str, flags: &[&str]) {
    let needed =
        tree.sandbox.write("needed.so", compile("", &["-shared", "-nostdlib", &format!("-Wl,-soname,{soname}")]));
    let linking = ["-shared", "-nostdlib", "-Wl,--no-as-needed", needed.to_str().unwrap()];
    tree.write(path, compile(&format!("/* {soname} */"), &[&linking, flags].concat()));
}

/// A virtual environment that is first on PATH, and was never activated.
fn venv(tree: &Tree) {
    tree.write("/opt/venv/pyvenv.cfg", "").executable("/opt/venv/bin/python3").dir(SITE);
    tree.env("PATH", "/opt/venv/bin:/usr/local/cuda/bin:/usr/bin");
}

fn wheel(tree: &Tree, name: &str, version: &str, metadata: &str) {
    tree.write(&format!("{SITE}/{}-{version}.dist-info/METADATA", name.replace('-', "_")), metadata);
}

/// The first command that doctor gives for a finding.
#[track_caller]
fn fix(tree: &Tree, id: &str) -> String {
    tree.finding(id)["fix"][0].as_str().unwrap().to_owned()
}

fn notes(tree: &Tree, id: &str) -> usize {
    tree.doctor().ids("info").iter().filter(|one| *one == id).count()
}
