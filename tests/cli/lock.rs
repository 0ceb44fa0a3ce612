//! The manifest `gpuenv.toml`, `gpuenv lock` and `--locked`.

mod revised;

use std::fs;

use crate::support::{Ran, Sandbox, repository};

fn lock(sandbox: &Sandbox, args: &[&str]) -> Ran {
    Ran::of(&mut sandbox.offline("lock", args))
}

fn planned(manifest: impl AsRef<[u8]>) -> Ran {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.write("gpuenv.toml", manifest);
    sandbox.run(&["plan", "--json", "--fresh"])
}

#[test]
fn case_spacing_and_version_spelling_in_a_manifest_do_not_change_the_plan() {
    let clean = planned("cuda = '12.4'\nnccl = '2.20'\ngpu = 'sm_90'\ngcc = '11'\nfrom = ['vendor']\n").exits(0).json();
    assert_eq!(clean["stack"]["nccl"], "2.20.5");
    for typed in [
        "\u{feff}cuda = '12.4'\r\nnccl = '2.20'\r\ngpu = 'sm_90'\r\ngcc = '11'\r\nfrom = 'vendor'\r\n",
        "\n  CUDA = 12.4  \n\nNccl = 2.20\nGPU = 9.0\ngcc = 11\nFrom = ' Vendor '",
        "format = 1\ncuda = 'cu124'\nnccl = 'v2.20.5-1'\ngpu = ['SM90']\ngcc = 'gcc-11'\nfrom = 'vendor'",
        "cuda = ' 12.4.X '\nnccl = '>= 2.20, < 2.21'\ngpu = 'h100'\ngcc = 11\nfrom = 'vendor'",
    ] {
        let plan = planned(typed).exits(0).json();
        assert_eq!((&plan["stack"], &plan["target"]), (&clean["stack"], &clean["target"]), "{typed}");
    }
}

#[test]
fn a_wrong_manifest_is_refused_with_its_line_and_cause() {
    planned("cuda = '12'\nncl = '2.20'").exits(2).stdout_has("gpuenv.toml:2: unknown key `ncl`; did you mean `nccl`?");
    planned("\ncuda = 12.2.2").exits(2).stdout_has("gpuenv.toml:2").stdout_has("go in quotes");
    planned("name = 'x'\ncuda = 'twelve'").exits(2).stdout_has("gpuenv.toml:2: cuda: `twelve` is not a version");
    planned("name = '../x'\ncuda = '12'").exits(2).stdout_has("cannot name an environment");
    planned(b"\xff\xfec\0u\0").exits(2).stdout_has("is not UTF-8");
    planned("format = 2\ncuda = '12'").exits(2).stdout_has("newer-format");
    planned(format!("cuda = {}", "[".repeat(100_000))).exits(2).stdout_has("gpuenv.toml:1");
    planned("").exits(2).stdout_has("nothing is asked for");
}

#[test]
fn the_nearest_manifest_names_the_request_and_the_environment() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.4", "--name", "other"]).exits(0);
    sandbox.write("gpuenv.toml", "name = 'project'\ncuda = '12.2'");
    assert_eq!(sandbox.install(&[]).exits(0).json()["name"], "project");
    fs::create_dir(sandbox.path("deep")).unwrap();
    assert_eq!(
        Ran::of(sandbox.command(&["run", "nvcc"]).current_dir(sandbox.path("deep"))).exits(0).stdout,
        "12.2.2\n"
    );
}

#[test]
fn a_lock_pins_every_file_and_is_stable() {
    let sandbox = Sandbox::with_stand_ins();
    assert_eq!(lock(&sandbox, &["--nccl", "2.20", "--cuda", "12.2", "--dry-run"]).exits(0).json()["changed"], true);
    assert!(!sandbox.path("gpuenv.lock").exists());
    lock(&sandbox, &["--nccl", "2.20", "--cuda", "12.2"]).exits(0);
    let text = fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap();
    let archive = fs::read(sandbox.path("mirror/nccl-2.20.5.tar.gz")).unwrap();
    assert!(text.contains(&crate::support::site::sha256(&archive)), "{text}");
    assert_eq!(lock(&sandbox, &["--cuda", "12.2", "--nccl", "2.20"]).exits(0).json()["changed"], false);
    assert_eq!(fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap(), text);
}

#[test]
fn locked_reproduces_the_lock_although_something_newer_fits() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.stand_in("cuda", "bin/nvcc", &["12.2.2"], "");
    sandbox.write("gpuenv.toml", "cuda = '12.2'");
    lock(&sandbox, &[]).exits(0);
    sandbox.stand_in("cuda", "bin/nvcc", &["12.2.2", "12.2.9"], "");
    let path = sandbox.path("gpuenv.lock");
    fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', " \r\n"))).unwrap();
    sandbox.install(&["--locked"]).exits(0);
    assert_eq!(sandbox.nvcc("default"), "12.2.2");
    assert_eq!(lock(&sandbox, &[]).exits(0).json()["changed"], false);
    assert_eq!(lock(&sandbox, &["--upgrade"]).exits(0).json()["stack"]["cuda"], "12.2.9");
}

#[test]
fn locked_refuses_any_difference_from_the_lock_and_names_it() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--locked"]).exits(2).stdout_has("there is no gpuenv.lock");
    sandbox.write("gpuenv.toml", "cuda = '12.2'");
    lock(&sandbox, &[]).exits(0);
    sandbox.write("gpuenv.toml", "cuda = '12.4'");
    sandbox.install(&["--locked"]).exits(2).stdout_has("cuda: 12.4 is asked for, and the lock was made for 12.2");
    sandbox.write("gpuenv.toml", "cuda = '12.2'");
    Ran::of(&mut sandbox.command(&["plan", "--locked", "--from", "vendor", "--driver", "470"]))
        .exits(1)
        .stdout_has("cuda.driver-too-old");
    sandbox.stand_in("cuda", "bin/other", &["12.2.2"], "");
    sandbox.install(&["--locked"]).exits(3).stdout_has("wrong checksum");
    assert_eq!(sandbox.names("store/envs"), [""; 0]);
}

#[test]
fn a_damaged_or_newer_lock_is_refused_and_left_alone() {
    let sandbox = Sandbox::with_stand_ins();
    lock(&sandbox, &["--cuda", "12.2"]).exits(0);
    let text = fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap();
    sandbox.write("gpuenv.lock", text.replace("file = \"cuda", "file = \"../cuda"));
    sandbox.install(&["--locked"]).exits(2).stdout_has("is not a file's name");
    sandbox.write("gpuenv.lock", &text[..text.find("[[package]]").unwrap()]);
    sandbox.install(&["--locked"]).exits(2).stdout_has("it asks for cuda, and has no package of it");
    let newer = text.replace("format = 1", "format = 2");
    sandbox.write("gpuenv.lock", &newer);
    lock(&sandbox, &["--cuda", "12.4", "--upgrade"]).exits(2).stdout_has("newer-format");
    assert_eq!(fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap(), newer);
}

/// These files are frozen: every later release must open them as they are.
#[test]
fn the_first_format_of_manifest_lock_and_recipe_still_installs() {
    let sandbox = Sandbox::new();
    let samples = repository("tests/samples/project-1");
    let mut install =
        sandbox.command(&["install", "--locked", "--offline", "--no-verify", "--json", "--mirror", "mirror"]);
    let installed = Ran::of(install.current_dir(&samples).env("GPUENV_SITE", samples.join("site"))).exits(0).json();
    assert_eq!(installed["stack"], serde_json::json!({ "cuda": "12.2.2", "nccl": "2.20.5" }));
    assert_eq!(sandbox.nvcc("sample"), "12.2.2");
}

#[test]
fn every_gpu_of_a_manifest_counts() {
    assert_eq!(
        planned("cuda = '12.2'\ngcc = 11\ngpu = 'V100, H100'").exits(0).json()["target"]["gpus"],
        serde_json::json!(["7.0", "9.0"])
    );
    planned("cuda = '12.2'\ngpu = 'V100 H100'").exits(2).stdout_has("more than one GPU");
}

#[test]
fn a_lock_that_has_lost_a_needed_package_is_refused() {
    let sandbox = Sandbox::with_stand_ins();
    lock(&sandbox, &["--nccl", "2.20"]).exits(0);
    let text = fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap();
    sandbox.write(
        "gpuenv.lock",
        [&text[..text.find("[[package]]").unwrap()], &text[text.rfind("[[package]]").unwrap()..]].concat(),
    );
    sandbox.install(&["--locked"]).exits(2).stdout_has("nccl needs cuda, which the lock lacks");
}

#[test]
fn version_flags_keep_the_target_from_the_manifest() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.write("gpuenv.toml", "cuda = '12.2'\ndriver = '535'");
    sandbox.run(&["plan", "--cuda", "13.0", "--fresh"]).exits(1).stdout_has("cuda.driver-too-old");
}

#[test]
fn version_flags_keep_the_name_from_the_manifest() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.write("gpuenv.toml", "name = 'project'\ncuda = '12.2'\nnccl = '2.20'");
    let installed = sandbox.install(&["--cuda", "12.4"]).exits(0).json();
    assert_eq!(
        (&installed["name"], &installed["stack"]),
        (&"project".into(), &serde_json::json!({ "cuda": "12.4.1" }))
    );
}

#[test]
fn a_lock_is_refused_for_a_gpu_that_cannot_run_its_builds() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.stand_in("nccl", "lib/libnccl.so.2", &["2.20.5"], "steps = [['echo', '{gencode}']]");
    lock(&sandbox, &["--cuda", "12.2.2", "--nccl", "2.20.5"]).exits(0);
    let plan = |gpu| sandbox.run(&["plan", "--locked", "--driver", "580", "--gcc", "11", "--gpu", gpu]);
    plan("sm_86").exits(0);
    plan("h100").exits(2).stderr_has("for sm_80, which sm_90 cannot run");
}
