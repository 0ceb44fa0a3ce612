//! `gpuenv check --torch` and `--jax`.

use serde_json::json;

use super::{check, finding, run};
use crate::support::Sandbox;

#[test]
fn builds_that_fit_give_no_warning_or_failure() {
    for line in [
        "--torch 2.10.0+cu128 --cuda 12.8 --driver 570.133.07 --gpu sm_120",
        // Machine code needs only a driver of the same major CUDA release, and runs on later GPUs of its generation.
        "--torch 2.10.0+cu128 --driver 535 --gpu L40S",
        "--torch 2.11.0+cu126 --driver 580 --gpu V100",
        "--torch 2.11 --driver 535 --gpu H100 --given cuda-compat=13.0",
        "--torch 2.11 --driver 580 --gpu Thor",
        "--torch 2.10 --nccl 2.27 --cudnn 9.10.2.21 --nvshmem 3.4 --given ubuntu=22.04",
        "--torch 2.5.1 --nvshmem 3.3",
        "--jax 0.8.0+cuda12 --driver 535 --gpu V100 --cuda 12.2 --cudnn 9.10 --nccl 2.27",
        "--jax 0.8.0+cuda13 --torch 2.11 --driver 580 --gpu B200",
    ] {
        assert_eq!(check(&format!("{line} --strict")).exits(0).json()["status"], "ok", "{line}");
    }
}

#[test]
fn each_fault_raises_its_own_finding_and_names_a_build_that_fits() {
    for (line, status, id, better) in [
        ("--torch 2.5.1+cu121 --gpu sm_120", "fail", "framework.arch", "2.7.0+cu128"),
        ("--torch 2.11.0+cu128 --gpu H100,V100", "fail", "framework.arch", "2.11.0+cu126"),
        ("--torch 2.11 --gpu sm_110 --given arch=x86_64", "fail", "framework.arch", ""),
        ("--torch 2.12.0.dev20260301+cu130 --gpu V100", "fail", "framework.arch", "2.12.0+cu126"),
        ("--torch 2.11.0+cu130 --driver 550.90.07", "fail", "framework.driver", "2.11.0+cu126"),
        ("--torch 2.11.0+cu130 --cuda 12.8", "fail", "framework.toolkit", "2.11.0+cu128"),
        ("--torch 2.10.0+cpu --gpu H100", "fail", "framework.build", "2.10.0+cu128"),
        ("--torch 2.10.0+rocm7.1", "warn", "framework.build", "2.10.0+cu128"),
        ("--torch 2.10 --gpu GH200 --given arch=aarch64", "fail", "framework.build", "2.10.0+cu126"),
        ("--torch 2.8 --nccl 2.26.2", "fail", "framework.pin", "2.7.1+cu126"),
        ("--torch 2.9.1 --nccl 2.27.3", "warn", "framework.pin", "2.8.0+cu128"),
        ("--torch 2.8 --cudnn 9.8", "fail", "framework.pin", "2.7.1+cu126"),
        ("--torch 2.3 --cudnn 9.1.0", "fail", "framework.pin", "2.4.0+cu121"),
        ("--torch 2.7 --given rhel=7.9", "fail", "framework.pin", "2.6.0+cu124"),
        ("--jax 0.8.0+cuda13 --driver 570", "fail", "framework.driver", "0.8.0+cuda12"),
        ("--jax 0.8.0+cuda13 --gpu V100", "fail", "framework.arch", "0.8.0+cuda12"),
        ("--jax 0.8.0+cuda13 --cuda 12.8", "warn", "framework.pin", "0.8.0+cuda12"),
        ("--jax 0.8.0+cuda12 --cudnn 9.5", "fail", "framework.pin", "0.5.3+cuda12"),
        ("--jax 0.5.3 --gpu B200 --driver 570", "warn", "framework.arch", "0.6.0+cuda12"),
    ] {
        let ran = check(line).exits(i32::from(status == "fail"));
        assert_eq!([ran.ids("fail"), ran.ids("warn")].concat(), [id], "{line}");
        assert_eq!(ran.json()["status"], status, "{line}");
        let change = &finding(line, id)["details"]["changes"][0];
        assert_eq!(change["version"].as_str().unwrap_or_default(), better, "{line}");
        if let Some(flag) = change["key"].as_str() {
            let rest = line.splitn(3, ' ').nth(2).map(|rest| format!(" {rest}")).unwrap_or_default();
            check(&format!("--{flag} {better}{rest} --strict")).exits(0);
        }
    }
}

#[test]
fn ptx_needs_a_driver_as_new_as_the_builds_cuda() {
    let only_ptx = finding("--jax 0.5.3 --gpu B200 --driver 535", "framework.arch");
    assert_eq!((&only_ptx["status"], &only_ptx["rule"]), (&json!("fail"), &json!("cuda-12.3-ptx")));
}

#[test]
fn a_failure_shows_the_build_and_the_driver_that_would_do() {
    run("--torch 2.11 --driver 550.90.07 --gpu H100").exits(1).matches_snapshot("check-torch");
}

#[test]
fn a_later_library_or_another_minor_toolkit_is_only_mentioned() {
    assert_eq!(check("--torch 2.10 --nccl 2.28 --strict").exits(0).ids("info"), ["framework.pin"]);
    assert_eq!(check("--torch 2.10 --cuda 12.6 --strict").exits(0).ids("info"), ["framework.toolkit"]);
}

#[test]
fn builds_are_read_as_people_type_them() {
    for (flag, typed, build) in [
        ("torch", "2.10", "2.10.0+cu128"),
        ("torch", "2.1", "2.1.2+cu121"),
        ("torch", " 2.10.0+CU126\r", "2.10.0+cu126"),
        ("torch", "v2.9+cu13", "2.9.1+cu130"),
        ("torch", "torch==2.9.0+cu12.6", "2.9.0+cu126"),
        ("torch", "PyTorch 2.4.*", "2.4.1+cu121"),
        ("torch", ">=2.4,<2.7", "2.6.0+cu124"),
        ("torch", "cu118", "2.7.1+cu118"),
        ("torch", "2.12.0.dev20260301+cu130", "2.12.0.dev20260301+cu130"),
        ("jax", "jax[cuda13]==0.9.0", "0.9.0+cuda13"),
        ("jax", "jax[cuda12-local]==0.6.2", "0.6.2+cuda12"),
        ("jax", "0.8+cu128", "0.8.3+cuda12"),
    ] {
        let report = Sandbox::new().run(&["check", "--json", &format!("--{flag}={typed}")]).exits(0).json();
        assert_eq!(report["stack"][flag], build, "{typed}");
    }
}

#[test]
fn jax_without_a_label_is_the_plugin_that_fits() {
    assert_eq!(check("--jax 0.8.0 --cuda 13.0").exits(0).json()["stack"]["jax"], "0.8.0+cuda13");
    assert_eq!(check("--jax 0.8.0 --gpu V100").exits(0).json()["stack"]["jax"], "0.8.0+cuda12");
}

#[test]
fn what_is_not_known_of_a_build_is_never_ok() {
    for (line, id) in [
        ("--torch 2.12.0.dev20260301+cu130 --gpu H100 --driver 580", "framework.arch"),
        ("--torch 2.6.0a0+ecf3bae40a.nv25.01 --driver 580", "framework.driver"),
        ("--torch 2.10.0+cu990 --driver 580", "framework.driver"),
        ("--torch 2.10.0+cu121 --nccl 2.27", "framework.pin"),
        ("--torch 2.0.1+cu118 --nccl 2.19", "framework.pin"),
        ("--torch 9.9 --cuda 13.0", "framework.toolkit"),
        ("--torch 2.11.0+cu126 --gpu Orin", "framework.arch"),
        ("--jax 0.4.13+cuda11 --gpu A100", "framework.arch"),
    ] {
        assert_eq!(finding(line, id)["status"], "skip", "{line}");
        assert_eq!(check(&format!("{line} --strict")).exits(1).json()["status"], "skip", "{line}");
    }
    // The label alone says which driver a nightly needs.
    assert_eq!(check("--torch 2.12.0.dev20260301+cu130 --driver 570").exits(1).ids("fail"), ["framework.driver"]);
}

#[test]
fn bad_input_names_the_cause() {
    for (line, text) in [
        ("--torch new", "is not a version such as 2.10"),
        ("--torch=", "is not a version such as 2.10"),
        ("--torch 2.10.0+", "is not a build's label"),
        ("--torch 2.10.0+cu128+cpu", "is not a build's label"),
        ("--jax >99", "`gpuenv matrix jax` lists them all"),
    ] {
        run(line).exits(2).stderr_has(text);
    }
}

#[test]
fn a_site_can_add_its_own_build_and_rules_about_a_framework() {
    let sandbox = Sandbox::new();
    let file = |arch| {
        let build =
            format!("versions = ['2.10.0']\nlabel = 'site1'\ncuda = '12.9'\ntargets.{arch} = 'sm_90a'\ncite = 'x'");
        format!("format = 1\ncomponent = 'torch'\n[[build]]\n{build}")
    };
    let on = |gpu| sandbox.run(&["check", "--json", "--torch", "2.10.0+site1", "--gpu", gpu]);
    sandbox.write("site/matrix/frameworks/ours.toml", file("x86_64"));
    assert_eq!(on("H100").exits(0).json()["status"], "ok");
    assert_eq!(on("A100").exits(1).ids("fail"), ["framework.arch"]);
    sandbox.run(&["matrix", "torch"]).exits(0).stdout_has("site1").stdout_has("cu128 (default)");
    let rule = "name = 'ours'\nfinding = 'site.torch'\nstrength = 'caution'\nsummary = 's'\ncite = 'x'";
    sandbox.write("site/matrix/ours.toml", format!("format = 1\n[[rule]]\n{rule}\nwhen = {{ torch-cuda = '12' }}"));
    assert_eq!(on("H100").ids("warn"), ["site.torch"]);
    sandbox.write("site/matrix/frameworks/ours.toml", file("amd64"));
    on("H100").exits(2).stdout_has("`amd64` is none of x86_64");
}
