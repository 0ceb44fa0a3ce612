//! The flags of `gpuenv verify`.

use super::rig::Rig;

#[test]
fn bad_flags_name_the_cause() {
    let rig = Rig::real();
    for (arguments, cause) in [
        ("nccll", "did you mean `nccl`"),
        ("--np 0", "--np"),
        ("--timeout 0", "above zero"),
        ("--min-bandwidth 100Gb/s", "gigabytes"),
        ("--min-bandwidth NaN", "gigabytes"),
        ("--launcher ssh", "mpirun"),
        ("--hosts a:8,b:8", "--np sets the number of ranks"),
        ("--hosts node[1-4]", "scontrol show hostnames"),
        ("--hosts ' , '", "names no host"),
        ("--hosts a,b,c --np 2", "untested"),
        ("gpu --hosts a,b", "would do nothing"),
        ("gpu --min-bandwidth 5", "would do nothing"),
    ] {
        rig.text(arguments).exits(2).stderr_has(cause);
    }
}

#[test]
fn strict_fails_where_no_probe_could_run() {
    let rig = Rig::with_gpus(0);
    // The reason differs between a machine without a GPU and a machine whose GPUs the test hides.
    rig.text("nccl")
        .exits(0)
        .matches_snapshot_with("verify-no-gpu", &[(r"not tested: .* \(", "not tested: [REASON] (")]);
    rig.text("nccl --strict").exits(1);
}
