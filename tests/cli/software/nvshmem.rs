use super::*;

fn node() -> Tree {
    let tree = workstation();
    nvshmem(&tree, "/opt/nvshmem", "3.3.24");
    open_mpi(&tree, "/opt/ompi", "4.1.6");
    tree.env("NVSHMEM_HOME", "/opt/nvshmem").env("LD_LIBRARY_PATH", "/opt/other/lib:/opt/nvshmem/lib:/opt/ompi/lib");
    tree.env("PATH", "/opt/ompi/bin:/usr/local/cuda/bin:/usr/bin");
    tree
}

#[test]
fn the_host_library_must_not_be_of_an_earlier_minor_release() {
    let tree = node();
    for (host, raised) in [("3.4.5", &[][..]), ("3.3.20", &[]), ("3.2.5", &["nvshmem.mismatch=fail"])] {
        nvshmem(&tree, "/opt/other", host);
        assert_eq!(tree.raised(), raised, "{host}");
    }
    assert_eq!(
        fix(&tree, "nvshmem.mismatch"),
        "export LD_LIBRARY_PATH=/opt/nvshmem/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    );
}

#[test]
fn the_plugins_that_are_asked_for_must_be_there() {
    let tree = node();
    assert_eq!(tree.env("NVSHMEM_REMOTE_TRANSPORT", "IBRC").raised(), NOTHING);
    assert_eq!(tree.env("NVSHMEM_REMOTE_TRANSPORT", "ucx").raised(), ["nvshmem.plugins=fail"]);
    tree.remove("/opt/nvshmem/lib/nvshmem_transport_ibrc.so").remove("/opt/nvshmem/lib/nvshmem_transport_ibgda.so");
    assert_eq!(tree.env("NVSHMEM_REMOTE_TRANSPORT", "").raised(), ["nvshmem.plugins=fail"]);
    assert_eq!(tree.env("NVSHMEM_REMOTE_TRANSPORT", "none").raised(), NOTHING);
    assert_eq!(tree.env("NVSHMEM_BOOTSTRAP", "SHMEM").raised(), ["nvshmem.plugins=fail"]);
}

#[test]
fn the_bootstrap_must_fit_the_launcher() {
    let tree = node();
    assert_eq!((notes(&tree, "nvshmem.bootstrap"), tree.raised().len()), (1, 0));
    assert_eq!((notes(tree.env("NVSHMEM_BOOTSTRAP", "mpi"), "nvshmem.bootstrap"), tree.raised().len()), (0, 0));
    assert_eq!(tree.env("NVSHMEM_BOOTSTRAP", "PMIX").raised(), ["nvshmem.bootstrap=fail"]);
    tree.env("NVSHMEM_BOOTSTRAP", "MPI").env("LD_LIBRARY_PATH", "/opt/nvshmem/lib");
    assert!(fix(&tree, "nvshmem.bootstrap").starts_with("export LD_LIBRARY_PATH=/opt/ompi/lib"));
    mpich(&tree, "/opt/mpich", "4.2.3");
    assert_eq!(tree.env("PATH", "/opt/mpich/bin:/usr/bin").raised(), ["nvshmem.bootstrap=fail"]);
    assert_eq!(tree.env("NVSHMEM_BOOTSTRAP", "PMI").raised(), NOTHING);
}

#[test]
fn ibgda_needs_the_drivers_parameters_only_where_it_is_asked_for() {
    let tree = node();
    assert_eq!(tree.env("NVSHMEM_IB_ENABLE_IBGDA", "false").raised(), NOTHING);
    assert_eq!(tree.env("NVSHMEM_IB_ENABLE_IBGDA", "1").raised(), ["nvshmem.ibgda=warn"]);
    tree.write("/etc/modprobe.d/a.conf", "options nvidia NVreg_RegistryDwords=\"PeerMappingOverride=1;\"\n");
    assert_eq!(fix(&tree, "nvshmem.ibgda"), "sudo update-initramfs -u && sudo reboot");
    for (value, raised) in [("1;", &[][..]), ("0x1", &[]), ("0", &["nvshmem.ibgda=warn"])] {
        let params = format!("EnableStreamMemOPs: 1\nRegistryDwords: \"A=2; PeerMappingOverride={value}\"\n");
        assert_eq!(tree.write("/proc/driver/nvidia/params", params).raised(), raised, "{value}");
    }
    assert_eq!(tree.env("NVSHMEM_IBGDA_NIC_HANDLER", "cpu").raised(), NOTHING);
}

#[test]
fn pmi_fails_where_open_mpi_is_the_only_launcher() {
    let tree = node();
    assert_eq!(tree.env("NVSHMEM_BOOTSTRAP", "PMI").raised(), ["nvshmem.bootstrap=fail"]);
    assert_eq!(tree.executable("/usr/bin/srun").raised(), NOTHING);
}

#[test]
fn nvidias_mpi_bootstrap_is_open_mpis_even_where_it_names_no_library() {
    let tree = node();
    mpich(&tree, "/opt/mpich", "4.2.3");
    tree.library("/opt/nvshmem/lib/nvshmem_bootstrap_mpi.so.3", "plugin.so", "").env("NVSHMEM_BOOTSTRAP", "MPI");
    assert_eq!(
        tree.env("PATH", "/opt/mpich/bin:/usr/bin").env("LD_LIBRARY_PATH", "/opt/nvshmem/lib").raised(),
        NOTHING
    );
    let text = "NVSHMEM v3.3.24\\0CUDA_HOME=/gpgpu/toolkit/r12.4/build/cuda";
    tree.library("/opt/nvshmem/lib/libnvshmem_host.so.3", "libnvshmem_host.so.3", text);
    assert_eq!(tree.raised(), ["nvshmem.bootstrap=fail"]);
}

#[test]
fn ibgda_is_judged_where_nvshmem_is_linked_into_the_program() {
    assert_eq!(workstation().env("NVSHMEM_IB_ENABLE_IBGDA", "1").raised(), ["nvshmem.ibgda=warn"]);
}

#[test]
fn pytorchs_own_host_library_must_serve_extensions_too() {
    let tree = node();
    venv(&tree);
    wheel(&tree, "torch", "2.9.0", "");
    let path = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nvshmem/lib";
    needing(&tree, &format!("{SITE}/torch/lib/libtorch_nvshmem.so"), "libnvshmem_host.so.3", &[path]);
    for (host, raised) in [("3.3.20", &[][..]), ("3.2.5", &["nvshmem.mismatch=warn"])] {
        nvshmem(&tree, &format!("{SITE}/nvidia/nvshmem"), host);
        assert_eq!(tree.raised(), raised, "{host}");
    }
    assert_eq!(tree.env("LD_PRELOAD", "/opt/nvshmem/lib/libnvshmem_host.so.3").raised(), NOTHING);

    // A later PyTorch opens the wheel's copy by its path, so both copies are then in the process.
    tree.remove(&format!("{SITE}/torch-2.9.0.dist-info"));
    wheel(&tree, "torch", "2.11.0", "");
    wheel(&tree, "nvidia-nvshmem-cu12", "3.2.5", "");
    tree.write(&format!("{SITE}/torch/version.py"), "cuda = '12.4'\n");
    assert!(tree.raised().contains(&"nvshmem.mismatch=warn".to_owned()));
    let fixes = tree.finding("nvshmem.mismatch")["fix"].to_string();
    assert!(fixes.contains("--no-deps 'nvidia-nvshmem-cu12==3.3.*'"), "{fixes}");
    assert!(fixes.contains("unset LD_PRELOAD") && !fixes.contains("export LD_PRELOAD"), "{fixes}");
    nvshmem(&tree, &format!("{SITE}/nvidia/nvshmem"), "3.3.24");
    assert_eq!(tree.env("LD_PRELOAD", "").raised(), NOTHING);
}
