//! `fleet` refuses oversized or unrelated input early, and reports each file that it cannot read.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use super::*;

const EVENT: &str = r#"{"ph":"X","name":"gemm","host":"n1","args":{"stream":7}}"#;

#[test]
fn a_foreign_file_is_listed_once() {
    let sandbox = Sandbox::new();
    sandbox.write("reports/gpu1.json", pretty(&healthy("gpu1")));
    let each = |line: &dyn Fn(usize) -> String| (0..50).map(line).collect::<String>();
    for content in [
        format!("{{\"traceEvents\":[\n{}{{}}]}}", each(&|_| format!("{EVENT},\n"))),
        format!("[{}{{}}]", each(&|_| format!("{EVENT},"))),
        each(&|number| format!("{{\"host\":\"n{number}\",\"format\":1,\"loss\":2}}\n")),
        each(&|number| format!("rank{number}: {EVENT}\n")),
        each(&|number| format!("step {number}\n\n{{'loss': 2}}\n")),
        format!("{{\"traceEvents\":[\"{}\"]}}", "x".repeat(17 << 20)),
    ] {
        sandbox.write("reports/trace.json", &content);
        let fleet = sandbox.run(&["fleet", "reports", "--json"]).exits(1).json();
        assert_eq!(roll_call(&fleet), ["gpu1 ok", "trace fail fleet.unreadable"], "{content:.80}");
    }
    for junk in [format!("{EVENT}\n"), "some words\n\n".to_owned()] {
        let fleet = pipe(&sandbox, lines([healthy("gpu1")]) + &junk.repeat(50), &["--json"]).exits(1).json();
        assert_eq!(fleet["counts"]["nodes"], 2);
    }
}

#[test]
fn foreign_json_after_a_nodes_report_still_fails_it() {
    let input = format!("0: {}\n0: {{\ngpu2: {}\ngpu2: {EVENT}\n", healthy("gpu1"), healthy("gpu2"));
    let fleet = pipe(&Sandbox::new(), input, &["--json"]).json();
    assert_eq!(roll_call(&fleet), ["gpu1 fail fleet.unreadable", "gpu2 fail fleet.unreadable"]);
}

#[test]
fn endless_input_is_refused() {
    let long = "x".repeat(4000);
    let endless: [(&dyn Fn(usize) -> String, &str); 5] = [
        (&|_| format!("{long}\n"), "16 MiB without a report"),
        (&|_| format!("{{\"a\":\"{long}"), "16 MiB without a report"),
        (&|number| format!("n{number}: x\n"), "200000 nodes"),
        (&|_| "clush: gpu[1-90000] (90000): command timeout\n".to_owned(), "200000 nodes"),
        (&|_| lines([healthy("gpu1")]), "10000 reports of gpu1"),
    ];
    let sandbox = Sandbox::new();
    for (part, reason) in endless {
        let mut fleet = sandbox.command(&["fleet"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut input = fleet.stdin.take().unwrap();
        let was_stopped = (0..300_000).any(|number| input.write_all(part(number).as_bytes()).is_err());
        drop(input);
        let ended = fleet.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(was_stopped, "{reason}: {said}");
        assert_eq!(ended.status.code(), Some(2), "{reason}: {said}");
        assert!(said.contains(reason), "{reason}: {said}");
    }
}

#[test]
fn a_list_of_more_nodes_than_any_cluster_has_is_refused() {
    let sandbox = Sandbox::new();
    for list in ["gpu[1-999999]", "a[1-999]b[1-999]", "a[1-200000],b", &format!("{}[1-9]", "a".repeat(300))] {
        pipe(&sandbox, "", &["--expect", list]).exits(2).stderr_has("than the limit of");
    }
    pipe(&sandbox, "srun: error: gpu[1-999999]: tasks 0-999998: Killed\n", &[])
        .exits(2)
        .stderr_has("than the limit of");
}

#[test]
fn a_long_array_of_reports_and_a_large_summary_are_within_the_limits() {
    let sandbox = Sandbox::new();
    let wordy = |number: u32| {
        let mut report = healthy(&format!("gpu{number}"));
        let note = json!({ "id": "host.found", "status": "info", "summary": "x".repeat(1 << 20) });
        report["findings"].as_array_mut().unwrap().push(note);
        report
    };
    pipe(&sandbox, Value::from_iter((1..=18).map(wordy)).to_string(), &["--json", "--output", "earlier.json"]).exits(0);
    pipe(&sandbox, lines([healthy("gpu1")]), &["--baseline", "earlier.json"])
        .exits(1)
        .stdout_has("17 without a report");
}

#[test]
fn an_unreadable_file_is_reported_and_not_treated_as_missing() {
    let sandbox = Sandbox::new();
    sandbox.write("reports/gpu1.json", pretty(&healthy("gpu1")));
    let close = |name: &str| symlink(sandbox.path(name), sandbox.path(name)).unwrap();
    let fleet = || sandbox.run(&["fleet", "reports", "--expect", "gpu[1-3]", "--json"]).exits(1);
    close("reports/gpu2.json");
    let ran = fleet().stdout_has("reports/gpu2.json cannot be read");
    assert_eq!(roll_call(&ran.json())[1..], ["gpu2 fail fleet.unreadable", "gpu3 fail fleet.no-report"]);
    close("reports/rack2");
    assert_eq!(roll_call(&fleet().stdout_has("may be in reports/rack2").json())[2], "gpu3 fail fleet.unreadable");
    for (baseline, path) in [("reports", "cannot be read"), ("reports/rack2", "reports/rack2")] {
        sandbox
            .run(&["fleet", "reports/gpu1.json", "--baseline", baseline])
            .exits(2)
            .stderr_has("could not be read completely")
            .stderr_has(path);
    }
}
