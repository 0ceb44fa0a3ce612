//! What `install` and `verify` do for each NVSHMEM and each target, with a stand-in nvcc.

use std::fs;

use super::rig::{Rig, fails_once, finding};
use crate::download::rig::build;
use crate::support::site::tarball;
use crate::support::{Ran, repository};

/// A stand-in nvcc. If `NCCL_REFUSES` is set, the program it writes fails like NVSHMEM when two PEs share a GPU.
const NVCC: &str = r#"#!/bin/sh
[ "$1" = --list-gpu-code ] && exec printf 'sm_%s\n' 70 80 90
echo "$@" >>"$NVCC_LOG"
cat >probe <<'END'
#!/bin/sh
if [ "$1" = put ] && [ -n "$NCCL_REFUSES" ] && [ "$PMI_SIZE" -gt "$GPUS" ] && [ "$NVSHMEM_DISABLE_NCCL" != 1 ]; then
    echo "Failed, NCCL error src/team/team_internal.cu:139 'invalid usage'" && exit 1
fi
echo "gpuenv-rank ${PMI_RANK:-0} ${PMI_SIZE:-1} here ok mapped"
END
chmod +x probe
"#;

/// Installs a CUDA with the stand-in nvcc and this NVSHMEM as `default`, on a machine with stand-in H100s.
fn installed(gpus: usize, nvshmem: &str, flags: &str) -> (Rig, Ran) {
    let rig = Rig::with_gpus(gpus);
    let log = rig.text_path("compiled");
    let rig =
        rig.with("NVCC_LOG", &log).with("NCCL_REFUSES", if ["2.9.0", "2.10.1"].contains(&nvshmem) { "1" } else { "" });
    for (component, version, files) in [
        ("cuda", "12.2.2", &[("bin/nvcc", NVCC), ("include/cuda_runtime.h", ""), ("lib/libcudart_static.a", "")]),
        (
            "nvshmem",
            nvshmem,
            &[("include/nvshmem.h", ""), ("lib/libnvshmem_host.so", ""), ("lib/libnvshmem_device.a", "")],
        ),
    ] {
        let (archive, url) = (tarball(files), format!("http://127.0.0.1:9/{component}.tgz"));
        let head = format!("format = 1\n[recipe]\ncomponent = '{component}'\nprovides = ['{}']\n", files[0].0);
        let needs = if component == "nvshmem" { "needs = ['cuda']\n" } else { "" };
        let own = build("site", version, "from = 'vendor'", &url, Some(&archive));
        rig.sandbox.write(&format!("site/recipes/{component}.toml"), head + needs + &own);
        rig.sandbox.write(&format!("store/mirror/{component}.tgz"), archive);
    }
    let request =
        format!("install --offline --from vendor --driver 580 --gcc 11 --cuda 12.2.2 --nvshmem {nvshmem} {flags}");
    let ran = Ran::of(&mut rig.gpuenv(&request)).exits(0);
    (rig, ran)
}

fn summary(rig: &Rig, probe: &str) -> String {
    let ran = rig.json(&format!("{probe} --env default")).exits(0);
    finding(&ran, &format!("verify.{probe}"), "")["summary"].as_str().unwrap().to_owned()
}

#[test]
fn nccl_is_turned_off_only_where_pes_share_a_gpu_and_the_release_needs_that() {
    for (gpus, nvshmem, turned_off) in
        [(1, "2.9.0", true), (1, "2.10.1", true), (2, "2.9.0", false), (1, "2.11.0", false), (1, "3.0.6", false)]
    {
        let (_, ran) = installed(gpus, nvshmem, "--gpu H100");
        let ran = ran.stdout_has("PE 0 of 2, PE 1 of 2");
        assert_eq!(ran.stdout.contains("with NVSHMEM_DISABLE_NCCL=1"), turned_off, "{}", ran.stdout);
    }
}

#[test]
fn a_users_own_choice_about_nccl_is_tested_and_its_failure_explained() {
    let rig = installed(1, "2.9.0", "--gpu H100 --no-verify").0.with("NVSHMEM_DISABLE_NCCL", "0");
    fails_once(rig.json("nvshmem --env default"), "verify.nvshmem", "set NVSHMEM_DISABLE_NCCL=1");
}

#[test]
fn mig_instances_get_one_pe() {
    let rig = installed(4, "3.0.6", "--gpu H100 --no-verify").0.with("MIG_INSTANCES", "4");
    let summary = summary(&rig, "nvshmem");
    assert!(summary.contains("PE 0 of 1, so no link was tested (MIG instances"), "{summary}");
}

#[test]
fn with_no_gpu_the_probe_is_built_for_the_target_then_and_later() {
    for (gpu, words) in [("H100", "sm_90"), ("V100,H100", "sm_70 and sm_90")] {
        let (rig, ran) = installed(0, "2.9.0", &format!("--gpu {gpu}"));
        let compiled = format!("a program for {words} compiled");
        ran.stdout_has(&compiled);
        assert!(summary(&rig, "compile").starts_with(&compiled));
        let log = fs::read_to_string(rig.sandbox.path("compiled")).unwrap();
        assert!(log.contains("code=sm_90"), "{log}");
        assert!(!log.contains("sm_80"), "{log}");
    }
}

#[test]
fn install_compiles_for_the_target_gpu_and_not_for_the_gpu_of_the_login_node() {
    let (rig, ran) = installed(1, "3.0.6", "--gpu A100 --json");
    let ran =
        ran.stdout_has("a program for sm_80 compiled").stdout_has("the stack is for sm_80, and this machine has sm_90");
    assert_eq!(finding(&ran, "verify.nvshmem", "")["status"], "skip");
    assert!(summary(&rig, "compile").starts_with("a program for sm_90"), "verify tests the node that it runs on");
}

#[test]
fn install_prints_the_nvcc_command_for_its_release_and_target() {
    for (nvshmem, gpu, command) in [
        ("3.0.6", "H100", "-arch=sm_90 hello.cu -lnvshmem_host -lnvshmem_device\n"),
        ("3.0.6", "A100,H100", "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 hello.cu"),
        ("2.9.0", "A100", "-lnvshmem_device -L\"$CUDA_HOME\"/lib64/stubs -lcuda -lnvidia-ml\n"),
    ] {
        let (_, ran) = installed(0, nvshmem, &format!("--gpu {gpu} --no-verify"));
        ran.stdout_has("\n  nvcc -rdc=true -").stdout_has(command);
    }
}

/// NVSHMEM 2.9's headers say `using namespace std`, so names such as `rank` and `size` would collide.
#[test]
fn the_probes_declare_no_name_that_a_header_may_have() {
    let (rig, programs) = (Rig::real(), repository("src/verify/programs"));
    let declared = regex::Regex::new(
        r"(?m)^(?:#define (\w+)|(?:static|typedef|const|__global__) [^(=;\[,]*?(\w+) ?[(=;\[,]|enum \{ (\w+))",
    )
    .unwrap();
    for file in ["rank.h", "stack.cu", "mpi.c"] {
        let text = fs::read_to_string(programs.join(file)).unwrap();
        let names: Vec<&str> = declared
            .captures_iter(&text)
            .map(|found| found.iter().skip(1).flatten().next().unwrap().as_str())
            .collect();
        let is_own = |name: &&str| name.to_lowercase().starts_with("probe_") || *name == "_GNU_SOURCE";
        assert!(names.len() > 5, "{file}: {names:?}");
        assert!(names.iter().all(is_own), "{file}: {names:?}");
    }
    let source = "#include <iterator>\n#include <type_traits>\nusing namespace std;\n#include \"rank.h\"\n\
                  int main() { probe_answer(\"ok\", \"\"); }";
    rig.sandbox.write("open.cpp", source);
    Ran::of(rig.sandbox.program("c++").args(["-std=c++17", "-fsyntax-only", "open.cpp", "-I"]).arg(programs)).exits(0);
}
