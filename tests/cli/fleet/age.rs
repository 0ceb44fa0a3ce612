//! `fleet` checks the age of each report, so that an old report never counts as the node's current state.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::*;
use crate::support::GPUENV;
use crate::support::tree::{H100, Tree};

const YEAR: i64 = 365 * 24;

fn hours_ago(hours: i64) -> SystemTime {
    let span = Duration::from_secs(hours.unsigned_abs() * 3600);
    if hours < 0 { SystemTime::now() + span } else { SystemTime::now() - span }
}

fn aged(mut report: Value, hours: i64) -> Value {
    report["time"] = humantime::format_rfc3339_seconds(hours_ago(hours)).to_string().into();
    report
}

fn set_age(file: &Path, hours: i64) {
    File::open(file).unwrap().set_modified(hours_ago(hours)).unwrap();
}

#[test]
fn the_age_comes_from_the_report_time_or_else_from_the_file_time() {
    let sandbox = Sandbox::new();
    for (report, file_age) in [
        (aged(healthy("a"), 23), YEAR),
        (aged(healthy("b"), 25), 0),
        (healthy("c"), 23),
        (healthy("d"), YEAR),
        (aged(healthy("e"), -14), 0),
        (aged(healthy("f"), -YEAR), 0),
        (aged(healthy("g"), -YEAR), YEAR),
        (healthy("h"), -YEAR),
    ] {
        set_age(
            &sandbox.write(&format!("reports/{}.json", report["host"].as_str().unwrap()), pretty(&report)),
            file_age,
        );
    }
    let fleet = sandbox.run(&["fleet", "reports", "--json"]).exits(1).stdout_has("365 days old").json();
    assert_eq!(
        roll_call(&fleet).join(", "),
        "a ok, b fail fleet.stale, c ok, d fail fleet.stale, e ok, f warn fleet.clock, g fail fleet.stale, h warn fleet.clock"
    );
    assert_eq!(fleet["counts"]["missing"], 3);
    sandbox.run(&["fleet", "reports", "--ignore", "*"]).exits(1);
    sandbox.run(&["fleet", "reports", "--format", "html"]).exits(1).stdout_has("fleet.stale");
    sandbox.run(&["fleet", "reports/a.json", "--max-age", "1h"]).exits(1);
    for limit in ["400d", "none"] {
        sandbox.run(&["fleet", "reports", "--strict", "--max-age", limit]).exits(0);
    }
    sandbox.run(&["fleet", "reports", "--max-age", "soon"]).exits(2).stderr_has("or none");
}

#[test]
fn a_redirected_file_has_an_age_and_a_pipe_has_none() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("all", format!("a: {}\nb: {}\n", healthy("a"), aged(healthy("b"), YEAR)));
    set_age(&file, YEAR);
    let run = |line: &str| Ran::of(sandbox.program("sh").args(["-c", line, GPUENV]));
    assert_eq!(roll_call(&run("\"$0\" fleet --json < all").json()), ["a fail fleet.stale", "b fail fleet.stale"]);
    let piped = run("cat all | \"$0\" fleet --json").stdout_has("its age was not checked");
    assert_eq!(roll_call(&piped.json()), ["a ok", "b fail fleet.stale"]);
}

#[test]
fn a_current_report_replaces_a_stale_one_and_stale_reports_are_not_compared() {
    let old = |host| aged(with(failing(host), "stack", "nccl", "2.18.5"), YEAR);
    let verified = aged(measuring("b", 50.0, 5.0), YEAR);
    let input =
        lines([old("a"), healthy("a"), old("a"), healthy("b"), verified, old("c"), old("c"), old("d"), old("e")]);
    assert_eq!(
        roll_call(&pipe(&Sandbox::new(), input, &["--json"]).json()).join(", "),
        "a ok, b fail fleet.stale, c fail fleet.stale, d fail fleet.stale, e fail fleet.stale"
    );
}

#[test]
fn a_baseline_file_may_have_any_age() {
    let sandbox = Sandbox::new();
    let old = aged(with(healthy("a"), "stack", "nccl", "2.18.5"), YEAR);
    set_age(&sandbox.write("good.json", pretty(&old)), YEAR);
    pipe(&sandbox, lines([healthy("b")]), &["--baseline", "good.json"]).exits(0).stdout_has("baseline: 2.18.5");
    pipe(&sandbox, lines([old, healthy("b")]), &["--baseline", "a"]).exits(2).stderr_has("365 days old");
}

#[test]
fn reports_carry_the_time_at_which_the_node_was_inspected() {
    let tree = Tree::with_gpus(H100, 1, "550.90.07");
    let sandbox = &tree.sandbox;
    let hours = |ran: Ran| {
        let time = humantime::parse_rfc3339(ran.json()["time"].as_str().unwrap()).unwrap();
        time.elapsed().unwrap().as_secs() / 3600
    };
    assert_eq!([tree.doctor(), sandbox.run(&["verify", "rdma", "--json"])].map(hours), [0, 0]);
    let mut snapshot = tree.run(&["snapshot", "--redact"]).json();
    let judge = |snapshot: &Value, format| {
        set_age(&sandbox.write("node.json", pretty(snapshot)), 50);
        sandbox.run(&["doctor", "--snapshot", "node.json", "--format", format])
    };
    assert_eq!(hours(judge(&snapshot, "json")), 0);
    snapshot["time"] = "1970-01-01T00:00:07Z".into();
    judge(&snapshot, "prometheus").stdout_has("gpuenv_last_run_timestamp_seconds{kind=\"doctor\"} 7\n");
    snapshot.as_object_mut().unwrap().remove("time");
    assert_eq!(hours(judge(&snapshot, "json")), 50);
}
