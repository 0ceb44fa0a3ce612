//! A requirement holds only if the library would load.

use std::fs;

use super::{DRIVER, SITE, mpich, nccl, needing, nvshmem, open_mpi, venv, wheel, workstation};
use crate::support::tree::{LIB, Tree, compile};

/// Each requirement with the file that it rests on.
const LIBRARIES: [(&str, &str); 10] = [
    ("cuda>=12", "/usr/local/cuda-12.4/lib64/libcudart.so.12.4.89"),
    ("nccl>=2.19", "/opt/nccl/lib/libnccl.so.2"),
    ("nvshmem", "/opt/nvshmem/lib/libnvshmem_host.so.3"),
    ("mpi", "/opt/ompi/lib/libmpi.so.40.30.6"),
    ("openmpi>=4", "/opt/ompi/lib/libmpi.so.40.30.6"),
    ("ucx", "/opt/ucx/lib/libucp.so.0"),
    ("gdrcopy", "/opt/gdrcopy/lib/libgdrapi.so.2.4"),
    ("driver>=550", "/usr/lib/x86_64-linux-gnu/libcuda.so.550.90.07"),
    ("driver", "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.550.90.07"),
    ("rdma-core", "/usr/lib/x86_64-linux-gnu/libibverbs.so.1.14.44.0"),
];

fn whole_stack() -> Tree {
    let tree = workstation();
    nccl(&tree, "/opt/nccl", "2.22.3", "12.4");
    nvshmem(&tree, "/opt/nvshmem", "3.2.5");
    open_mpi(&tree, "/opt/ompi", "4.1.6");
    tree.library("/opt/ucx/lib/libucp.so.0", "libucp.so.0", "")
        .write("/opt/ucx/lib/pkgconfig/ucx.pc", "Version: 1.17.0");
    tree.library("/opt/gdrcopy/lib/libgdrapi.so.2.4", "libgdrapi.so.2", "");
    tree.library(&format!("{LIB}/libibverbs.so.1.14.44.0"), "libibverbs.so.1", "");
    tree.env("PATH", "/usr/local/cuda/bin:/opt/ompi/bin:/usr/bin");
    tree.env("LD_LIBRARY_PATH", "/opt/nccl/lib:/opt/nvshmem/lib:/opt/ucx/lib:/opt/gdrcopy/lib");
    tree
}

/// The requirement's own status, which a snapshot must give too, redacted or not.
#[track_caller]
fn is_met(tree: &Tree, demand: &str) -> bool {
    tree.run(&["snapshot", "--output", "node.json"]).exits(0);
    tree.run(&["snapshot", "--redact", "--output", "public.json"]).exits(0);
    let from = |snapshot| tree.sandbox.run(&["doctor", "--json", "--snapshot", snapshot, "--require", demand]);
    let ran = tree.run(&["doctor", "--json", "--require", demand]);
    assert_eq!(ran.json()["findings"], from("node.json").json()["findings"]);
    assert_eq!(ran.ids("fail"), from("public.json").ids("fail"));
    !ran.ids("fail").contains(&"software.required".to_owned())
}

#[test]
fn no_kind_of_damage_to_any_library_passes() {
    let tree = whole_stack();
    let object = compile("int one;", &["-c"]);
    for (demand, path) in LIBRARIES {
        let mut whole = fs::read(tree.path(path)).unwrap();
        whole.truncate(1 << 20);
        assert!(is_met(&tree, demand), "{demand}");
        let mut foreign = whole.clone();
        foreign[18] ^= 1;
        for content in [&[][..], &whole[..2000], b"<html>Not Found</html>", &foreign, &object] {
            assert!(!is_met(tree.write(path, content), demand), "{demand} with {} bytes", content.len());
        }
        needing(&tree, path, "libgone.so.1", &[]);
        assert!(!is_met(&tree, demand), "{demand} without what it needs");
        assert!(!is_met(tree.link(path, "gone"), demand), "{demand} with a dangling link");
        assert!(!is_met(tree.link(path, path), demand), "{demand} with a link loop");
        assert!(!is_met(tree.remove(path), demand), "{demand} with no file");
        tree.write(path, whole);
    }
}

#[test]
fn a_library_that_has_lost_the_link_by_which_programs_ask_for_it_does_not_hold() {
    assert!(!is_met(whole_stack().remove("/opt/ompi/lib/libmpi.so.40"), "mpi"));
}

#[test]
fn what_a_library_needs_is_followed_to_its_end() {
    let tree = whole_stack();
    needing(&tree, "/opt/ompi/lib/libmpi.so.40.30.6", "libopen-pal.so.40", &[]);
    needing(&tree, "/opt/ompi/lib/libopen-pal.so.40", "libhwloc.so.15", &[]);
    let said = "/opt/ompi/lib/libopen-pal.so.40 needs libhwloc.so.15";
    tree.run(&["doctor", "--require", "mpi"]).exits(1).stdout_has(said).stdout_has("(would not load");
    tree.env("LD_LIBRARY_PATH", "/opt/ompi/lib").run(&["why", "libmpi.so.40"]).exits(1).stdout_has(said);
    assert!(!is_met(tree.write(&format!("{LIB}/libhwloc.so.15"), ""), "mpi"));
    needing(&tree, &format!("{LIB}/libhwloc.so.15"), "libc.so.6", &[]);
    assert!(is_met(&tree, "mpi"));
}

#[test]
fn the_drivers_libraries_fail_without_being_required() {
    let tree = whole_stack();
    tree.write(&format!("{LIB}/libnvidia-ml.so.{DRIVER}"), "");
    assert_eq!(tree.doctor().ids("fail"), ["driver.nvml"]);
    needing(tree.driver_libraries(DRIVER), &format!("{LIB}/libcuda.so.{DRIVER}"), "libgone.so.1", &[]);
    assert_eq!(tree.doctor().ids("fail"), ["driver.missing"]);
}

#[test]
fn a_copy_that_only_a_variable_names_does_not_load() {
    let tree = workstation();
    nccl(&tree, "/opt/nccl", "2.22.3", "12.4");
    let ran = tree.env("NCCL_HOME", "/opt/nccl").run(&["doctor", "--require", "nccl"]).exits(1);
    ran.stdout_has("export LD_LIBRARY_PATH=/opt/nccl/lib");
}

#[test]
fn another_copy_does_not_hide_the_loss() {
    let tree = whole_stack();
    tree.library("/opt/old/lib/libcudart.so.12.1.55", "libcudart.so.12", "");
    mpich(&tree, "/opt/mpich", "4.2.3");
    tree.env("LD_LIBRARY_PATH", "/opt/old/lib:/opt/mpich/lib").remove(LIBRARIES[0].1).remove(LIBRARIES[3].1);
    assert_eq!(["cuda>=12.4", "mpi"].map(|demand| is_met(&tree, demand)), [false; 2]);
}

#[test]
fn static_builds_other_mpis_wheels_and_conda_hold() {
    let tree = workstation();
    nvshmem(&tree, "/opt/nvshmem", "2.8.0");
    tree.remove("/opt/nvshmem/lib/libnvshmem_host.so.3").write("/opt/nvshmem/lib/libnvshmem.a", "!<arch>\n");
    assert!(is_met(tree.env("NVSHMEM_HOME", "/opt/nvshmem"), "nvshmem=2.8"));
    assert!(!is_met(tree.write("/opt/nvshmem/lib/libnvshmem.a", ""), "nvshmem"));

    tree.executable("/opt/intel/bin/mpiexec.hydra").link("/opt/intel/bin/mpirun", "mpiexec.hydra");
    tree.library("/opt/intel/lib/release/libmpi.so.12", "libmpi.so.12", "");
    assert!(is_met(tree.env("PATH", "/opt/intel/bin"), "mpi"));
    assert!(is_met(tree.remove("/opt/intel/lib").write("/opt/intel/lib/libmpi.a", "!<arch>\n"), "mpi"));
    assert!(!is_met(tree.remove("/opt/intel/lib"), "mpi"));

    venv(&tree);
    nccl(&tree, &format!("{SITE}/nvidia/nccl"), "2.22.3", "12.4");
    wheel(&tree, "nvidia-nccl-cu12", "2.22.3", "");
    needing(&tree, &format!("{SITE}/nvidia/nccl/lib/libnccl.so.2"), "libother.so.1", &[]);
    assert!(!is_met(&tree, "nccl"));
    assert!(is_met(tree.library(&format!("{SITE}/nvidia/other/lib/libother.so.1"), "libother.so.1", ""), "nccl"));

    nccl(&tree, "/opt/conda", "2.22.3", "12.4");
    assert!(is_met(
        tree.dir("/opt/conda/conda-meta").env("PATH", "/usr/bin").env("CONDA_PREFIX", "/opt/conda"),
        "nccl"
    ));
}

#[test]
fn a_snapshot_without_load_errors_still_shows_a_damaged_or_lost_library() {
    let tree = whole_stack();
    tree.write(LIBRARIES[1].1, "").remove(LIBRARIES[0].1).remove(LIBRARIES[3].1);
    let mut snapshot = tree.run(&["snapshot"]).json();
    snapshot["software"].as_object_mut().unwrap().remove("load_errors").unwrap();
    tree.sandbox.write("old.json", snapshot.to_string());
    let code = |demand| tree.sandbox.run(&["doctor", "--snapshot", "old.json", "--require", demand]).code;
    assert_eq!(["nccl", "cuda", "mpi", "nvshmem", "driver"].map(code), [1, 1, 1, 0, 0]);
}
