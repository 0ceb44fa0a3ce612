//! How `fleet` compares nodes with the majority, a baseline or a lock.

use serde_json::json;

use super::*;

fn gpu(number: usize) -> Value {
    healthy(&format!("gpu{number:03}"))
}

#[test]
fn nodes_that_differ_come_first_and_each_cause_is_listed_once() {
    let mut reports: Vec<Value> = (1..=63).map(gpu).collect();
    reports[6] = with(gpu(7), "stack", "nccl", "2.21.5");
    reports[20]["inventory"].as_object_mut().unwrap().remove("mlx5_0 firmware");
    reports[30] = failing("gpu031");
    reports[31] = failing("gpu032");
    pipe(&Sandbox::new(), lines(reports), &["--expect", "gpu[001-064]"]).exits(1).matches_snapshot("fleet-64-nodes");
}

#[test]
fn the_json_summary_holds_groups_differences_findings_and_nodes() {
    let input = lines([gpu(1), with(gpu(2), "stack", "nccl", "2.21.5"), failing("gpu003")]);
    pipe(&Sandbox::new(), input, &["--json"]).exits(1).matches_snapshot("fleet-json");
}

#[test]
fn a_difference_warns_unless_it_is_strict_or_ignored() {
    let sandbox = Sandbox::new();
    let input = lines([gpu(1), with(gpu(2), "inventory", "mlx5_0:1 mtu", "1024")]);
    assert_eq!(
        roll_call(&pipe(&sandbox, &input, &["--json"]).exits(0).json()),
        ["gpu001 ok", "gpu002 warn fleet.drift"]
    );
    pipe(&sandbox, &input, &["--strict"]).exits(1);
    pipe(&sandbox, &input, &["--strict", "--ignore", "*MTU"]).exits(0).stdout_has("Verdict: OK");
    pipe(&sandbox, lines([failing("a")]), &["--ignore", "driver.reboot-needed"]).exits(0);
    pipe(&sandbox, &input, &["--ignore", "*", "--expect", "gpu003"]).exits(1);
}

#[test]
fn low_bandwidth_and_high_latency_stand_out_but_noise_and_speed_do_not() {
    let figures = [(50.0, 5.0), (48.0, 5.5), (12.0, 5.0), (25.0, 5.0), (50.0, 9.0), (90.0, 1.0), (51.0, 5.0)];
    let input = lines(figures.iter().zip(1..).map(|((gb_s, us), number)| measuring(&format!("n{number}"), *gb_s, *us)));
    let sandbox = Sandbox::new();
    assert_eq!(
        pipe(&sandbox, &input, &["--json"]).json()["drift"],
        json!([
            { "id": "fleet.slow", "key": "verify.bandwidth GPU 0 h2d_gb_s", "expected": "50.0", "found": "12.0 to 25.0", "count": 2, "nodes": "n[3-4]" },
            { "id": "fleet.slow", "key": "verify.bandwidth GPU 0 launch_us", "expected": "5.00", "found": "9.00", "count": 1, "nodes": "n5" },
        ])
    );
    pipe(&sandbox, &input, &["--tolerance", "90", "--strict"]).exits(0);
}

#[test]
fn a_node_that_sent_one_of_two_reports_has_that_one_difference() {
    let verified = |host| measuring(host, 50.0, 5.0);
    let input = lines([healthy("a"), verified("a"), verified("b"), healthy("b"), verified("c")]);
    let fleet = pipe(&Sandbox::new(), input, &["--json"]).json();
    assert_eq!(roll_call(&fleet), ["a ok", "b ok", "c warn fleet.drift"]);
    assert_eq!(fleet["nodes"][2]["findings"][0]["summary"], "reports: verify (usual: doctor and verify)");
}

#[test]
fn a_baseline_node_overrides_the_majority() {
    let sandbox = Sandbox::new();
    let good = with(gpu(3), "stack", "nccl", "2.19.4");
    sandbox.write("good.json", pretty(&good));
    let input = lines([gpu(1), gpu(2), good]);
    for baseline in ["gpu003", "good.json"] {
        let ran =
            pipe(&sandbox, &input, &["--json", "--baseline", baseline]).stdout_has("nccl: 2.22.3 (baseline: 2.19.4)");
        assert_eq!(roll_call(&ran.json()), ["gpu001 warn fleet.drift", "gpu002 warn fleet.drift", "gpu003 ok"]);
    }
    sandbox.write("empty.json", "");
    pipe(&sandbox, &input, &["--baseline", "gpu009"]).exits(2).stderr_has("neither a node");
    pipe(&sandbox, &input, &["--baseline", "empty.json"]).exits(2).stderr_has("holds no report");
}

#[test]
fn an_earlier_run_as_baseline_shows_changed_and_missing_nodes() {
    let sandbox = Sandbox::new();
    let small = || with(healthy("c"), "inventory", "gpus", "4");
    let earlier = lines([healthy("a"), measuring("a", 50.0, 5.0), healthy("b"), small(), healthy("d"), healthy("e")]);
    sandbox.write("earlier/all.jsonl", earlier);
    sandbox.run(&["fleet", "earlier", "--json", "--output", "earlier.json"]).exits(0);
    let upgraded = with(healthy("b"), "stack", "cuda", "12.6");
    let input = lines([healthy("a"), measuring("a", 20.0, 5.0), upgraded, small(), healthy("e"), healthy("new")]);
    for baseline in ["earlier", "earlier.json"] {
        assert_eq!(
            roll_call(&pipe(&sandbox, &input, &["--json", "--baseline", baseline]).exits(1).json()),
            ["a warn fleet.slow", "b warn fleet.drift", "c ok", "d fail fleet.no-report", "e ok", "new ok"]
        );
    }
}

#[test]
fn a_summary_of_format_1_stays_readable_and_a_newer_one_is_refused() {
    let frozen = r#"{ "format": 1, "kind": "fleet", "gpuenv": "0.1.0", "status": "ok",
        "counts": { "nodes": 1, "ok": 1, "warn": 0, "fail": 0, "skip": 0, "missing": 0 },
        "groups": [{ "nodes": "a", "count": 1, "status": "ok", "reports": ["doctor"], "values": { "nccl": "2.18.5" } }],
        "drift": [], "findings": [], "nodes": [{ "host": "a", "status": "ok", "group": 0, "findings": [] }] }"#;
    let sandbox = Sandbox::new();
    sandbox.write("old.json", frozen);
    sandbox.write("new.json", frozen.replace(r#""format": 1"#, r#""format": 2"#));
    pipe(&sandbox, lines([healthy("a")]), &["--baseline", "old.json"]).stdout_has("nccl: 2.22.3 (baseline: 2.18.5)");
    pipe(&sandbox, lines([healthy("a")]), &["--baseline", "new.json"]).exits(2).stderr_has("format 2");
}

#[test]
fn escape_codes_in_a_report_do_not_reach_the_terminal() {
    let input = lines([healthy("a"), healthy("b"), with(failing("c\u{1b}[2J"), "stack", "nccl", "\u{1b}[2J")]);
    let sandbox = Sandbox::new();
    let ran = Ran::of(sandbox.command(&["fleet"]).arg(sandbox.write("all", input)).env("CLICOLOR_FORCE", "1"));
    assert!(ran.stdout.contains("c [2J"), "{}", ran.stdout);
    assert!(!ran.stdout.contains("\u{1b}[2J"), "{}", ran.stdout);
}

#[test]
fn a_lock_fails_every_node_that_departs_from_it_even_the_majority() {
    let sandbox = Sandbox::new();
    let (mut bare, locked) = (gpu(3), with(gpu(4), "stack", "nccl", "2.21.5"));
    bare["stack"].as_object_mut().unwrap().remove("nccl");
    let input = lines([gpu(1), gpu(2), bare, locked]);
    pipe(&sandbox, &input, &["--locked"]).exits(2).stderr_has("gpuenv lock");

    let package =
        |name, version| format!("[[package]]\ncomponent = '{name}'\nversion = '{version}'\nsource = 'host'\n");
    let packages = package("cuda", "12.4.1") + &package("nccl", "2.21.5");
    sandbox.write("gpuenv.lock", format!("format = 1\n[request]\n[target]\n{packages}"));
    for flags in [&["--json", "--locked"][..], &["--json", "--lock-file", "gpuenv.lock"]] {
        let ran = pipe(&sandbox, &input, flags).exits(1).stdout_has("nccl: none (locked: 2.21.5)");
        let departed = ["gpu001", "gpu002", "gpu003"].map(|node| format!("{node} fail fleet.lock"));
        assert_eq!(roll_call(&ran.json()), [&departed[..], &["gpu004 ok".to_owned()]].concat());
    }
}

#[test]
fn measurements_missing_from_the_baseline_use_the_majority_and_missing_reports_are_noted() {
    let sandbox = Sandbox::new();
    let doctors = lines([healthy("a"), healthy("b")]);
    let both = doctors.clone() + &lines([measuring("a", 50.0, 5.0), measuring("b", 3.0, 5.0)]);
    sandbox.write("doctors", &doctors);
    sandbox.write("both", &both);
    let ran = pipe(&sandbox, &both, &["--json", "--baseline", "doctors"]).stdout_has("3.00 (usual: 50.0)");
    assert_eq!(roll_call(&ran.json()), ["a ok", "b warn fleet.slow"]);
    pipe(&sandbox, &doctors, &["--baseline", "both"]).exits(0).stdout_has("verify report was not compared");
}
