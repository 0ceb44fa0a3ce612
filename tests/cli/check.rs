//! `gpuenv check`, which judges a typed stack against the compatibility matrix.

mod frameworks;

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox};

fn run(line: &str) -> Ran {
    Sandbox::new().run(&["check"].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
}

fn check(line: &str) -> Ran {
    run(&format!("{line} --json"))
}

fn finding(line: &str, id: &str) -> Value {
    let report = check(line).json();
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} in {report}")).clone()
}

#[test]
fn working_stacks_give_no_warning_or_failure() {
    for line in [
        "--driver 535.54.03 --cuda 12.2 --nccl 2.19.3 --nvshmem 2.9 --openmpi 4.1.5 --gcc 11.4.0",
        "--driver 580.95.05 --cuda 11.8 --gpu H100",
        "--driver 580 --cuda 12.9 --gpu v100",
        "--cuda 12.4 --nccl 2.18.5 --nvshmem 3.0 --mpich 4.2",
        "--driver 535 --cuda 13.0 --gpu H100 --given cuda-compat=13.0",
        "--driver 580 --cuda 13.0 --nccl 2.21.5 --given nccl-cuda=12.4",
        "--nccl 2.29.2 --given arch=x86_64",
        "--cuda 11.5 --gcc 11.1",
        "--cuda 11.6 --gcc 11.4",
        "--cuda 12.9 --given ubuntu=24.04.3",
        "--cuda 12.9 --given ubuntu=25.04 --given glibc=2.39",
        "--driver 535.183.01 --given kernel=6.8.0-45-generic",
        "--driver 535 --given kernel=6.14",
        "--driver 525.60.13 --given kernel=5.15",
        "--driver 580.178.04 --given kernel=7.2.6",
        "--driver 545.29.02 --given kernel=6.8 --given driver-source=patched",
        "--gdrcopy 2.5.2 --gpu B200 --given kernel=6.17 --given module=open",
        "--gdrcopy 2.5.1 --gpu B200 --given kernel=6.14 --given rhel=10.0",
        "--gdrcopy 2.4.4 --given kernel=5.14 --given rhel=9.5",
        "--gdrcopy 2.5.0 --gpu B200 --given kernel=6.17 --given gdrdrv=2.6",
    ] {
        assert_eq!(check(&format!("{line} --strict")).exits(0).json()["status"], "ok", "{line}");
    }
}

#[test]
fn each_fault_raises_its_own_finding_and_no_other() {
    for (line, status, id) in [
        ("--driver 575.57.08 --cuda 13.2", "fail", "cuda.driver-too-old"),
        ("--driver 535 --nccl 2.28 --given nccl-cuda=13.0", "fail", "nccl.cuda"),
        ("--cuda 12.3 --gcc g++-13", "fail", "cuda.compiler"),
        ("--cuda 11.5 --gcc 11.4", "fail", "cuda.compiler"),
        ("--cuda 11.4 --gcc 11", "fail", "cuda.compiler"),
        ("--cuda 11.5 --gcc 12", "fail", "cuda.compiler"),
        ("--cuda 11.6.0 --gcc 11.3", "warn", "cuda.compiler"),
        ("--cuda 11.3 --gcc 10.3.0", "warn", "cuda.compiler"),
        ("--cuda 12.9 --given ubuntu=25.04", "fail", "cuda.compiler"),
        ("--cuda 12.9 --given debian=13.1", "fail", "cuda.compiler"),
        ("--cuda 13.1 --given ubuntu=26.04", "fail", "cuda.compiler"),
        ("--cuda 12.6 --given rhel=7.9", "warn", "os.too-old"),
        ("--cuda 12.6 --given sles=15.2", "warn", "os.too-old"),
        ("--driver 545.29.02 --given kernel=6.8.10", "warn", "driver.kernel"),
        ("--driver 535.104.05 --given kernel=6.8.0-45-generic", "warn", "driver.kernel"),
        ("--driver 550 --given kernel=6.17", "warn", "driver.kernel"),
        ("--driver 470.256.02 --given kernel=6.11", "warn", "driver.kernel"),
        ("--driver 580.119.02 --given kernel=7.0.9", "warn", "driver.kernel"),
        ("--cuda 12.4 --given clang=18", "fail", "cuda.compiler"),
        ("--cuda 13.0 --gpu H100 --gpu V100", "fail", "cuda.arch"),
        ("--driver 590 --gpu V100", "fail", "driver.gpu"),
        ("--gpu rtx5090 --given module=proprietary", "fail", "driver.flavour"),
        ("--nvshmem 2.9 --gpu sm_61", "fail", "nvshmem.arch"),
        ("--gdrcopy 2.5.0 --given kernel=6.15", "fail", "gdrcopy.module"),
        ("--gdrcopy 2.5.1 --given kernel=6.17.0-5-generic", "fail", "gdrcopy.module"),
        ("--gdrcopy 2.3.1 --given kernel=6.3", "fail", "gdrcopy.module"),
        ("--gdrcopy 2.1 --given kernel=5.10", "fail", "gdrcopy.module"),
        ("--gdrcopy 2.4.2 --given rhel=9.5", "fail", "gdrcopy.module"),
        ("--gdrcopy 2.3.0 --given kernel=5.19", "warn", "gdrcopy.module"),
        ("--gdrcopy 2.4.2 --given kernel=6.15", "warn", "gdrcopy.module"),
        ("--gdrcopy 2.4.1 --driver 550 --given module=open", "warn", "gdrcopy.module"),
        ("--gdrcopy 2.5.0 --gpu B200", "warn", "gdrcopy.module"),
        ("--gdrcopy 2.5.0 --given rhel=10.0", "warn", "gdrcopy.module"),
        ("--gdrcopy 2.6 --given kernel=6.18 --given module=proprietary", "warn", "gdrcopy.module"),
        ("--driver 565.77 --cuda 12.8", "warn", "cuda.ptx"),
        ("--driver 545 --cuda 13.0 --gpu A100 --given cuda-compat=13.0", "warn", "driver.compat"),
        ("--cuda 12.6 --gpu sm_120", "warn", "cuda.arch"),
        ("--driver 440.33.01", "warn", "driver.too-old"),
        ("--nccl 2.18.1", "warn", "nccl.known-bad"),
        ("--nccl 2.29.2", "warn", "nccl.known-bad"),
        ("--nvshmem 2.8 --openmpi 4.0.3", "warn", "nvshmem.mpi"),
        ("--ofed 5.8 --given ubuntu=24.04", "warn", "ofed.os"),
        ("--cuda 12.6 --given glibc=2.17", "warn", "os.too-old"),
        ("--given gpudirect=dmabuf --given kernel=5.4.0-26-generic", "warn", "rdma.gpudirect"),
    ] {
        let ran = check(line).exits(i32::from(status == "fail"));
        assert_eq!([ran.ids("fail"), ran.ids("warn")].concat(), [id], "{line}");
        assert_eq!(ran.json()["status"], status, "{line}");
    }
}

#[test]
fn a_stack_that_fits_shows_what_was_checked() {
    run("--driver 535.54.03 --cuda 12.2 --nccl 2.19.3 --gcc 11 --gpu A100").exits(0).matches_snapshot("check-fits");
}

#[test]
fn a_broken_rule_shows_its_name_source_and_fixes() {
    run("--driver 535.54.03 --cuda 13.0").exits(1).matches_snapshot("check-driver-too-old");
    check("--driver 535.54.03 --cuda 13.0").exits(1).matches_snapshot("check-driver-too-old-json");
}

#[test]
fn fixes_suggest_the_nearest_versions_that_break_no_other_rule() {
    for (line, id, wanted) in [
        ("--cuda 12.3 --gcc 13", "cuda.compiler", vec![("gcc", "12"), ("cuda", "12.4.0")]),
        ("--cuda 11.5 --gcc 11.4", "cuda.compiler", vec![("gcc", "10"), ("cuda", "11.6.1")]),
        ("--driver 535.104.05 --given kernel=6.14", "driver.kernel", vec![("driver", "535.247.01")]),
        ("--nccl 2.18.1", "nccl.known-bad", vec![("nccl", "2.18.3")]),
        ("--driver 450.51.05", "driver.too-old", vec![("driver", "450.80.02")]),
        // Every toolkit that takes GCC 15 has dropped this GPU.
        ("--cuda 12.9 --gcc 15 --gpu V100", "cuda.compiler", vec![("gcc", "14")]),
        ("--nvshmem 2.9 --gpu sm_61", "nvshmem.arch", vec![]),
    ] {
        let wanted: Value = wanted.iter().map(|(key, version)| json!({ "key": key, "version": version })).collect();
        assert_eq!(finding(line, id)["details"]["changes"], wanted, "{line}");
    }
}

#[test]
fn a_change_that_brings_a_warning_says_so_and_comes_last() {
    let fixes = &finding("--driver 535 --cuda 13.0 --gcc 14", "cuda.driver-too-old")["fix"];
    assert_eq!(fixes[0], "Use driver 580");
    assert!(fixes[1].as_str().unwrap().starts_with("Use CUDA 12.9.2 (with a warning: PTX"), "{fixes}");
}

#[test]
fn leaving_a_suggested_stack_is_a_note_and_a_warning_fails_only_when_strict() {
    assert_eq!(check("--nvshmem 2.9 --cuda 12.4 --strict").exits(0).ids("info"), ["stack.suggested"]);
    check("--nccl 2.18.1 --strict").exits(1);
}

#[test]
fn the_fix_for_a_gdrcopy_module_that_does_not_build_is_a_release_that_does() {
    let changes = &finding("--gdrcopy 2.4.4 --given kernel=6.15", "gdrcopy.module")["details"]["changes"];
    assert_eq!(changes, &json!([{ "key": "gdrdrv", "version": "2.5.2" }]));
}

#[test]
fn a_series_or_range_resolves_to_its_newest_release() {
    for (line, key, version) in [
        ("--cuda cu124", "cuda", "12.4.1"),
        ("--nccl >=2.19,<2.22", "nccl", "2.21.5"),
        ("--nccl 2.20", "nccl", "2.20.5"),
        ("--nvshmem v2.9.0-2", "nvshmem", "2.9.0"),
        ("--gdrcopy 2.5.0", "gdrcopy", "2.5"),
        ("--gdrcopy <2.5.1", "gdrcopy", "2.5"),
        ("--driver 535.230.02", "driver", "535.230.02"),
        ("--driver <550", "driver", "545"),
        ("--ofed 23.10", "ofed", "23.10-5.1.4.0"),
        ("--ofed MLNX_OFED_LINUX-24.10-2.1.8.0", "ofed", "24.10-2.1.8.0"),
        ("--ofed 4.9", "ofed", "4.9-7.1.0.0"),
        ("--ofed 2.10", "doca-ofed", "2.10.0"),
        ("--ofed doca-3.1", "doca-ofed", "3.1.0"),
    ] {
        let report = check(line).exits(0).json();
        assert_eq!((&report["stack"], &report["status"]), (&json!({ key: version }), &json!("ok")), "{line}");
    }
}

#[test]
fn a_version_newer_than_the_matrix_is_neither_a_failure_nor_ok() {
    for line in ["--cuda 99.0 --driver 580 --gcc 30", "--nccl >9", "--driver 999.1 --cuda 12.4", "--gpu sm_990"] {
        check(&format!("{line} --strict")).exits(1);
        let ran = check(line).exits(0).stdout_has("is not known to the matrix");
        assert_eq!(ran.json()["status"], "skip", "{line}");
    }
    run("--cuda 99.0 --driver 580").stdout_has("Verdict: SKIP");
}

#[test]
fn a_kernel_or_a_distribution_newer_than_the_matrix_is_not_vouched_for() {
    for line in ["--driver 620 --given kernel=99.1", "--cuda 13.2 --given ubuntu=98.04"] {
        assert_eq!(check(line).exits(0).json()["status"], "skip", "{line}");
    }
    // What fails on the last known one fails on a later one too.
    assert_eq!(check("--cuda 12.9 --given debian=99").ids("fail"), ["cuda.compiler"]);
    assert_eq!(check("--driver 550 --given kernel=99.1").ids("warn"), ["driver.kernel"]);
}

#[test]
fn a_site_can_add_the_glibc_of_a_distribution() {
    let sandbox = Sandbox::new();
    let entry =
        |name| format!("format = 1\n[[distribution]]\nname = '{name}'\nglibc = {{ '98.04' = '2.99' }}\ncite = 'x'");
    let args = ["check", "--json", "--cuda", "13.2", "--given", "ubuntu=98.04"];
    sandbox.write("site/matrix/site.toml", entry("Ubuntu"));
    let report = sandbox.run(&args).exits(0).json();
    assert_eq!((&report["stack"]["glibc"], &report["status"]), (&json!("2.99"), &json!("ok")));
    sandbox.write("site/matrix/site.toml", entry("kernel"));
    sandbox.run(&args).exits(2).stdout_has("one of ubuntu, debian, rhel, sles");
}

#[test]
fn bad_input_names_the_cause_and_the_next_step() {
    for (line, text) in [
        ("--cuda 12.7", "12.6.3, 12.8.0"),
        ("--nccl 2.2", "the nearest are 2.12.7"),
        ("--nccl >=2.22,<2.20", "all of its parts must hold at once"),
        ("--gpu H1000", "did you mean H100"),
        ("--ofed new", "--ofed: `new` is not a version"),
        ("--gcc new", "is not a GCC version"),
        ("--given kernal=5.4", "did you mean `kernel`"),
        ("--given module=closed", "one of open, proprietary"),
        ("--given cuda=12", "a flag of its own"),
        ("--strict", "nothing to check"),
    ] {
        run(line).exits(2).stderr_has(text);
    }
}
