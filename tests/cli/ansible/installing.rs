//! The modules that change a node, with a tiny package that a site recipe takes from a directory.

use std::fs;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::cluster::{Cluster, recap};
use crate::support::Ran;

const RECIPE: &str = r#"
format = 1
[recipe]
component = "gdrcopy"
provides = ["include/gdrapi.h"]
[[recipe.build]]
name = "site"
from = "vendor"
versions = ["2.4.4", "2.5"]
[[recipe.build.download]]
url = "http://127.0.0.1:9/site-gdrcopy.tar.gz"
sha256 = { "2.4.4" = "{hash}", "2.5" = "{hash}" }
"#;

const SWITCHING: &str = r#"
- hosts: healthy
  gather_facts: false
  vars:
    site: &site { executable: "{{ playbook_dir }}/gpuenv" }
    source: &source { <<: *site, sources: [vendor], mirror: "{{ playbook_dir }}/mirror", offline: true, verify: false }
  tasks:
    - gpuenv.cluster.stack_facts: *site
    - gpuenv.cluster.install: { <<: *source, name: old, versions: { gdrcopy: "2.4.4" } }
    - gpuenv.cluster.install: { <<: *source, name: new, versions: { gdrcopy: "2.5" } }
    - gpuenv.cluster.install: { <<: *source, name: new, versions: { gdrcopy: 2.50 } }
      register: unquoted
      failed_when: false
    - { gpuenv.cluster.use: { <<: *site, name: new }, register: predicted, check_mode: true }
    - { gpuenv.cluster.use: { <<: *site, name: new }, register: switched }
    - { gpuenv.cluster.use: { <<: *site, name: new }, register: again }
    - { gpuenv.cluster.use: { <<: *site, name: absent }, register: absent, failed_when: false }
    - assert:
        that:
          - ansible_facts.gpuenv_inventory.arch is defined and ansible_facts.gpuenv_stack.glibc is defined
          - "'in quotes' in unquoted.msg and 'absent' in absent.msg"
          - predicted is changed and switched is changed and again is not changed
"#;

fn cluster_with_mirror() -> Cluster {
    let cluster = Cluster::start();
    let sandbox = &cluster.sandbox;
    sandbox.write("gdrcopy/include/gdrapi.h", "#define GDR_API_MAJOR_VERSION 2\n#define GDR_API_MINOR_VERSION 5\n");
    let tarball = sandbox.write("mirror/site-gdrcopy.tar.gz", "");
    Ran::of(sandbox.program("tar").arg("czf").arg(&tarball).arg("gdrcopy")).exits(0);
    let hash = hex::encode(Sha256::digest(fs::read(tarball).unwrap()));
    sandbox.write("site/recipes/gdrcopy.toml", RECIPE.replace("{hash}", &hash));
    cluster.install_collection();
    cluster
}

#[test]
#[ignore = "needs root, sshd and ansible-core"]
fn a_rollout_writes_nothing_under_check_changes_once_and_stops_at_a_bad_batch() {
    let cluster = cluster_with_mirror();
    cluster.sandbox.run(&["lock", "--gdrcopy", "2.5", "--from", "vendor", "--mirror", "mirror", "--offline"]).exits(0);
    let mut variables =
        json!({ "gpuenv_mirror": cluster.sandbox.path("mirror"), "gpuenv_offline": true, "gpuenv_probes": ["gpu"] });
    let roll = |flags: &[&str]| cluster.play("gpuenv.cluster.rollout", variables.clone(), flags);

    let predicted =
        roll(&["--limit", "healthy", "--check", "--diff"]).exits(0).stdout_has("gdrcopy").stdout_has("+++ after");
    assert_eq!(cluster.files("healthy"), [Path::new("tmp")]);
    let first = roll(&["--limit", "healthy"]).exits(0);
    assert_eq!([recap(&predicted, "healthy"), recap(&first, "healthy")], ["changed=3 unreachable=0 failed=0"; 2]);
    assert!(cluster.sandbox.path("healthy/store/current/gdrcopy/include/gdrapi.h").exists());
    assert_eq!(recap(&roll(&["--limit", "healthy"]).exits(0), "healthy"), "changed=0 unreachable=0 failed=0");

    variables["gpuenv_require"] = json!(["gpus=99"]);
    let stopped = cluster.play("gpuenv.cluster.rollout", variables.clone(), &[]).exits(2).stdout_has("verify.gpu: ");
    assert_eq!(recap(&stopped, "healthy"), "changed=0 unreachable=0 failed=1");
    assert_eq!(cluster.files("broken"), [Path::new("tmp")]);

    // A second lock also fails verification, so the node keeps its current stack.
    let generation = || fs::canonicalize(cluster.sandbox.path("healthy/store/current")).unwrap();
    let before = generation();
    cluster
        .sandbox
        .run(&["lock", "--gdrcopy", "2.4.4", "--from", "vendor", "--mirror", "mirror", "--offline"])
        .exits(0);
    cluster.play("gpuenv.cluster.rollout", variables.clone(), &[]).exits(2).stdout_has("verify.gpu: ");
    assert_eq!(generation(), before);
    variables["gpuenv_force"] = json!(true);
    cluster.play("gpuenv.cluster.rollout", variables, &[]).exits(2);
    assert_ne!(generation(), before);
}

#[test]
#[ignore = "needs root, sshd and ansible-core"]
fn the_modules_gather_facts_switch_once_and_refuse_an_unquoted_version() {
    let cluster = cluster_with_mirror();
    cluster.sandbox.write("switching.yml", SWITCHING);
    cluster.play("switching.yml", json!({}), &["--diff"]).exits(0).stdout_has("-old\n+new\n");
    let modules = ["stack_facts", "preflight", "verify", "install", "use"].map(|name| format!("gpuenv.cluster.{name}"));
    cluster
        .run("ansible-doc", &modules.each_ref().map(String::as_str))
        .exits(0)
        .stdout_has("The gpuenv program on the node");
}
