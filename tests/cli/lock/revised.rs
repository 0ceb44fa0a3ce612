//! A lock file keeps working after its recipes change.

use std::fs;

use serde_json::{Value, json};

use crate::download::clients::{WHEEL, WHEEL_BUILD, wheel};
use crate::support::site::tarball;
use crate::support::{Ran, Sandbox, repository};

/// The frozen project, whose NCCL is locked at revision 3, with these replacements in that recipe.
fn sample_with(replacements: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    Ran::of(sandbox.program("cp").arg("-R").arg(repository("tests/samples/project-1/.")).arg(".")).exits(0);
    let mut recipe = fs::read_to_string(sandbox.path("site/recipes/nccl.toml")).unwrap();
    for (old, new) in replacements {
        assert!(recipe.contains(old), "{old}");
        recipe = recipe.replace(old, new);
    }
    sandbox.write("site/recipes/nccl.toml", recipe);
    sandbox
}

fn offline(sandbox: &Sandbox, command: &str) -> Ran {
    let words: Vec<&str> = command.split(' ').chain(["--offline", "--json", "--mirror", "mirror"]).collect();
    sandbox.run(&words)
}

fn revised(ran: &Ran) -> Vec<Value> {
    ran.json()["findings"].as_array().unwrap().iter().filter(|one| one["id"] == "lock.revised").cloned().collect()
}

fn files(ran: &Ran) -> Value {
    ran.json()["steps"].as_array().unwrap().iter().map(|step| step["artifacts"].clone()).collect()
}

const INSTALL: &str = "install --locked --no-verify";
const REVISED: (&str, &str) =
    ("revision = 3", "revision = 5\nchanges = { 3 = 'an old change', 4 = 'a new word', 5 = 'a new directory' }");

#[test]
fn an_old_lock_installs_the_same_files_with_the_revised_recipe_and_reports_the_changes() {
    let before = offline(&sample_with(&[]), INSTALL).exits(0);
    assert_eq!(revised(&before), [Value::Null; 0]);
    // The checksum in the lock applies even though the recipe's checksum has changed.
    let sandbox = sample_with(&[REVISED, ("\"edited\"", "\"fixed\""), ("f775a53f", "00000000")]);
    let lock = fs::read(sandbox.path("gpuenv.lock")).unwrap();
    for command in [INSTALL, "install --no-verify", "bundle usb"] {
        let ran = offline(&sandbox, command).exits(0);
        assert_eq!((files(&ran), &ran.json()["status"]), (files(&before), &json!("ok")), "{command}");
        let [finding] = &revised(&ran)[..] else { panic!("{}", ran.stdout) };
        assert_eq!((&finding["subject"], &finding["status"]), (&json!("nccl"), &json!("info")));
    }
    assert_eq!(fs::read_to_string(sandbox.path("store/envs/sample/nccl/lib/libnccl.so")).unwrap().trim(), "fixed");
    sandbox.run(&["plan", "--locked"]).exits(0).stdout_has(
        "laid out by revision 5 of its recipe instead of revision 3: a new word; a new directory (lock.revised)",
    );
    assert_eq!(fs::read(sandbox.path("gpuenv.lock")).unwrap(), lock);

    let renewed = offline(&sandbox, "lock").exits(0);
    assert_eq!((files(&renewed), &renewed.json()["changed"]), (files(&before), &json!(true)));
    assert_eq!(revised(&offline(&sandbox, INSTALL).exits(0)), [Value::Null; 0]);
}

#[test]
fn a_file_that_the_recipe_has_gained_is_left_out_until_the_lock_is_renewed() {
    let head = "[[recipe.build.download]]";
    let sandbox = sample_with(&[REVISED, (head, &format!("{head}\nurl = 'http://127.0.0.1:9/extra.tgz'\n{head}"))]);
    sandbox.write("mirror/extra.tgz", tarball(&[("extra", "")]));
    let has_extra = || sandbox.path("store/envs/sample/nccl/extra").exists();
    offline(&sandbox, INSTALL).exits(0).stdout_has("extra.tgz is left out");
    assert!(!has_extra());
    offline(&sandbox, "lock --trust-unverified").exits(0);
    offline(&sandbox, INSTALL).exits(0);
    assert!(has_extra());
}

#[test]
fn a_renamed_download_is_matched_by_checksum_and_a_removed_one_is_refused() {
    let renamed = ("nccl-sample.tar.gz", "renamed.tar.gz");
    offline(&sample_with(&[REVISED, renamed]), INSTALL).exits(0);
    let lost = sample_with(&[REVISED, renamed, ("f775a53f", "00000000")]);
    offline(&lost, INSTALL).exits(2).stdout_has("no longer has nccl-sample.tar.gz");
}

#[test]
fn a_lock_of_a_later_revision_than_this_machine_knows_is_refused() {
    let sandbox = sample_with(&[("revision = 3", "revision = 2")]);
    offline(&sandbox, INSTALL).exits(2).stdout_has("needs revision 3 of the recipe of NCCL 2.20.5");
}

#[test]
fn pip_is_asked_for_the_locked_wheels_and_not_for_the_revised_recipes() {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    sandbox.write(&format!("wheels/{WHEEL}"), wheel(|_| ()));
    Ran::of(&mut sandbox.fenced("lock", "--cuda 12.4.1 --from pip --mirror wheels")).exits(0);
    let packages = "revision = 2\npackages = ['tool-kit=={version}.post1', 'extra==1.0']";
    sandbox.recipe("cuda", "bin/nvcc", &WHEEL_BUILD.replace("packages = ['tool-kit=={version}']", packages));
    let ran = sandbox.fetch("--locked --mirror wheels --json").exits(0).stdout_has("extra==1.0 is left out");
    assert_eq!(ran.json()["steps"][0]["packages"], json!(["tool-kit==12.4.1"]));
}

/// The first release wrote this lock, with its built-in recipes. It is frozen.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_released_lock_of_nvshmem_2_9_still_plans_its_own_files() {
    let (sandbox, path) = (Sandbox::new(), repository("tests/samples/nvshmem-2.9-1.lock"));
    fs::create_dir_all(sandbox.path("store/mirror")).unwrap();
    let mut plan = sandbox.command(&["plan", "--locked", "--json", "--gcc", "12", "--driver", "535", "--gpu", "H100"]);
    let ran = Ran::of(plan.arg("--lock-file").arg(&path)).exits(0);
    let lock: Value = toml::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    assert_eq!(
        files(&ran),
        Value::from_iter(lock["package"].as_array().unwrap().iter().map(|one| one["artifact"].clone()))
    );
    let nvshmem = revised(&ran).into_iter().find(|finding| finding["subject"] == "nvshmem").unwrap();
    assert!(nvshmem["summary"].as_str().unwrap().contains("NVML"), "{nvshmem}");
}

/// Locks refer to builds by name and source, so a released build must never go away. `builds.txt` lists them all.
#[test]
fn every_released_build_is_kept_and_each_revision_says_what_it_changed() {
    for line in fs::read_to_string(repository("tests/samples/builds.txt")).unwrap().lines() {
        let [component, name, source, versions @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let builds = crate::builds::builds_of(component);
        let build = builds.iter().find(|build| build["name"].as_str() == Some(name)).expect(line);
        assert_eq!(build["from"].as_str(), Some(*source), "{line}");
        assert!(
            versions.iter().all(|version| build["versions"].as_array().unwrap().contains(&(*version).into())),
            "{line}"
        );
        let mut revisions = 2..=build.get("revision").and_then(toml::Value::as_integer).unwrap_or(1);
        assert!(revisions.all(|number| build["changes"].get(number.to_string()).is_some()), "{line}");
    }
}
