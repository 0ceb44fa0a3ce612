//! The collection, run by the real ansible-playbook over SSH.

mod cluster;
mod installing;

use std::path::Path;

use serde_json::json;

use crate::fleet::roll_call;
use crate::support::{Ran, Sandbox, repository};
use crate::system::chroot::Chroot;
use cluster::{Cluster, recap};

#[test]
#[ignore = "needs root, sshd and ansible-core"]
fn preflight_from_a_checkout_names_the_bad_nodes_and_leaves_nothing_behind() {
    let cluster = Cluster::start();
    let playbook = repository("ansible/playbooks/preflight.yml");
    let ran = cluster.play(playbook.to_str().unwrap(), json!({ "gpuenv_ignore": ["gpu.none"] }), &[]).exits(4);
    assert_eq!(
        ["healthy", "broken", "unreachable"].map(|host| recap(&ran, host)),
        ["changed=0 unreachable=0 failed=0", "changed=0 unreachable=0 failed=1", "changed=0 unreachable=1 failed=0"]
    );
    let (_, last_task) = ran.stdout.rsplit_once("TASK [").unwrap();
    assert!(last_task.starts_with("Fleet summary"), "{last_task}");
    assert!(last_task.contains("Verdict: FAIL (3 nodes: 1 failed, 1 without"), "{last_task}");
    // Ansible reports a broken pipe where ssh has given up before it was sent anything.
    assert!(["refused", "pipe"].iter().any(|cause| last_task.contains(cause)), "{last_task}");
    ran.stdout_has("cuda.broken-link: ").stdout_has("[fix: ");

    let nodes = roll_call(&cluster.sandbox.run(&["fleet", "--json", "gpuenv-preflight/reports.jsonl"]).json());
    assert!(nodes[0].starts_with("broken fail cuda.broken-link"), "{nodes:?}");
    assert!(!nodes[1].contains("fail"), "{nodes:?}");
    assert_eq!(nodes[2], "unreachable fail fleet.no-report");
    assert!(cluster.sandbox.path("gpuenv-preflight/fleet.html").exists());
    assert_eq!([cluster.files("healthy"), cluster.files("broken")], [[Path::new("tmp")]; 2]);
}

#[test]
#[ignore = "needs root, sshd and ansible-core"]
fn the_installed_preflight_prints_a_summary_even_when_every_node_fails() {
    let cluster = Cluster::start();
    cluster.install_collection();
    let variables = json!({ "gpuenv_require": ["gpus=99"] });
    let ran = cluster.play("gpuenv.cluster.preflight", variables, &["--limit", "healthy", "--check"]).exits(2);
    ran.stdout_has("[fix: ").stdout_has("Verdict: FAIL (1 node: 1 failed)");
    assert_eq!(cluster.files("healthy"), [Path::new("tmp")]);
    let variables = json!({ "gpuenv_target": "/no/such/venv" });
    let ran = cluster.play("gpuenv.cluster.preflight", variables, &["--limit", "healthy"]).exits(2);
    ran.stdout_has("/no/such/venv does not exist");
}

#[test]
#[ignore = "needs root, mmdebstrap and ansible-core"]
fn the_install_module_is_idempotent_and_reports_that_a_reboot_is_required() {
    let (sandbox, chroot) = (Sandbox::new(), Chroot::posing_as("ubuntu", "22.04", "apt.sh"));
    let (gpuenv, mirror) = chroot.gpuenv_and_mirror();
    let install = |mut options: serde_json::Value, flags: &[&str]| {
        (options["executable"], options["mirror"]) = (json!(gpuenv), json!(mirror));
        (options["system"], options["offline"]) = (json!(true), json!(true));
        let mut ansible = sandbox.program("ansible");
        ansible.args(["localhost", "-m", "gpuenv.cluster.install", "-a", &options.to_string()]).args(flags);
        ansible.env("ANSIBLE_COLLECTIONS_PATH", repository("ansible/playbooks/collections"));
        Ran::of(ansible.env("LC_ALL", "C.UTF-8"))
    };
    let mut node = json!({ "versions": { "ofed": "24.10", "driver": "580" } });
    install(node.clone(), &[]).exits(2).stdout_has("no checksum is known for MLNX_OFED");
    node["trust_unverified"] = json!(true);
    install(node.clone(), &["--check"]).exits(0).stdout_has("| CHANGED");
    assert_eq!(chroot.calls(), "");
    install(node.clone(), &[]).exits(0).stdout_has("| CHANGED").stdout_has("\n    \"reboot_required\": true");
    assert!(chroot.calls().contains("payload modules 580."));
    install(node, &[]).exits(0).stdout_has("| SUCCESS").stdout_has("\n    \"reboot_required\": true");
    install(json!({ "features": ["ibgda"] }), &[]).exits(0).stdout_has("| CHANGED");
    chroot.sh("cat /etc/modprobe.d/*gpuenv*").stdout_has("PeerMappingOverride=1");
}
