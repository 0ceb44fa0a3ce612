//! How `fleet` reads its input. No node may be lost, and a node without a report is never counted as healthy.

use serde_json::json;

use super::*;
use crate::support::GPUENV;

/// The lines of all outputs in turn, as a parallel shell prints them.
fn interleaved(outputs: &[(&str, String)]) -> String {
    let longest = outputs.iter().map(|(_, text)| text.lines().count()).max().unwrap();
    let round =
        |at| outputs.iter().filter_map(move |(label, text)| Some(format!("{label}: {}\n", text.lines().nth(at)?)));
    (0..longest).flat_map(round).collect()
}

#[test]
fn every_way_of_saving_reports_reads_the_same() {
    let reports = [healthy("gpu1"), failing("gpu2"), healthy("gpu3")];
    let texts = reports.each_ref().map(pretty);
    let labelled = |labels: [&'static str; 3]| interleaved(&labels.into_iter().zip(texts.clone()).collect::<Vec<_>>());
    let sandbox = Sandbox::new();
    let expected = pipe(&sandbox, lines(reports.clone()), &["--json"]).exits(1).json();
    assert_eq!(roll_call(&expected), ["gpu1 ok", "gpu2 fail driver.reboot-needed", "gpu3 ok"]);
    for input in [
        texts.concat(),
        texts.concat().replace('\n', ""),
        texts.concat().replace("  ", ""),
        texts.each_ref().map(|text| format!("\u{feff}{}\r\n", text.replace('\n', " \r\n"))).concat(),
        pretty(&json!(reports)),
        labelled(["gpu1", "gpu2", "gpu3"]),
        labelled([" 8", " 9", "10"]).replace('\n', "\r\n"),
    ] {
        assert_eq!(pipe(&sandbox, &input, &["--json"]).json(), expected, "{input}");
    }
    let names = ["a.JSON", "rack/b.json", "c"].map(|name| format!("reports/{name}"));
    names.iter().zip(&texts).for_each(|(name, text)| drop(sandbox.write(name, format!("Welcome\n{text}"))));
    assert_eq!(sandbox.run(&["fleet", "--json", "reports"]).json(), expected);
    assert_eq!(sandbox.run(&["fleet", "--json", &names[0], &names[1], &names[2]]).json(), expected);
}

#[test]
fn files_that_hold_no_report_are_listed_with_the_reason() {
    let sandbox = Sandbox::new();
    let error = json!({ "format": 1, "error": { "code": "usage", "message": "no such flag", "hint": "see --help" } });
    let cases: [(&str, Vec<u8>, &str); 9] = [
        ("gpu1.json", "".into(), "the file is empty"),
        ("gpu2.doctor.json", "bash: gpuenv: command not found\n".into(), "bash: gpuenv: command not found"),
        ("gpu3/doctor.json", pretty(&healthy("gpu3"))[..40].into(), "cut off"),
        ("gpu4.json", pretty(&error).into(), "no such flag"),
        ("gpu5.json", r#"{"format": 2, "status": "ok"}"#.into(), "format 2"),
        ("gpu6.json", b"\xff\xfe{\x00}\x00".into(), "not UTF-8"),
        ("gpu7.json", r#"{"status": "ok"}"#.into(), "not a gpuenv report"),
        ("gpu8.json", pretty(&healthy("gpu8")).replace("doctor", "check").into(), "`gpuenv check`"),
        ("gpu9.json", "{'status': 'ok'}".into(), "not valid JSON"),
    ];
    cases.iter().for_each(|(name, content, _)| drop(sandbox.write(&format!("reports/{name}"), content)));
    let fleet = sandbox.run(&["fleet", "reports", "--json"]).exits(1).json();
    assert_eq!(fleet["counts"], json!({ "nodes": 9, "ok": 0, "warn": 0, "fail": 0, "skip": 0, "missing": 9 }));
    for (node, (name, _, reason)) in fleet["nodes"].as_array().unwrap().iter().zip(&cases) {
        assert_eq!(node["host"], name[..4]);
        assert!(node["findings"][0]["summary"].as_str().unwrap().contains(reason), "{node}");
    }
}

#[test]
fn stderr_mixed_into_the_input_identifies_silent_nodes_and_breaks_no_report() {
    let chatty = pretty(&failing("gpu1")).replacen('\n', "\nWarning: Permanently added 'gpu1'\n", 2);
    let input = interleaved(&[("gpu1", chatty), ("gpu2", "bash: gpuenv: command not found".into())])
        + "pdsh@login: gpu1: ssh exited with exit code 1\npdsh@login: gpu2: ssh exited with exit code 127\n\
           clush: gpu[3-4] (2): command timeout\nsrun: job 7 queued and waiting for resources\n\
           srun: error: gpu5: task 4: Killed\ngpu7: \n";
    let ran =
        pipe(&Sandbox::new(), input, &["--json", "--expect", "gpu[1-6]"]).exits(1).stdout_has("command not found");
    let silent = (3..=7).map(|number| format!("gpu{number} fail fleet.no-report"));
    let others = ["gpu1 fail driver.reboot-needed", "gpu2 fail fleet.unreadable"].map(String::from);
    assert_eq!(roll_call(&ran.json()), others.into_iter().chain(silent).collect::<Vec<_>>());
}

#[test]
fn a_broken_line_is_listed_and_the_other_reports_are_still_read() {
    let cut_off = r#"{"format":1,"host":"gpu2","findings":["#;
    let input = format!("{}\n{cut_off}\n{}\nSegmentation fault\n", healthy("gpu1"), healthy("gpu3"));
    assert_eq!(
        roll_call(&pipe(&Sandbox::new(), input, &["--json"]).exits(1).json()),
        ["gpu1 ok", "gpu2 fail fleet.unreadable", "gpu3 ok", "standard input:4 fail fleet.unreadable"]
    );
}

#[test]
fn expected_names_match_in_any_case_and_without_the_domain() {
    let input = lines([healthy("GPU01.example"), healthy("gpu02")]);
    let fleet = pipe(&Sandbox::new(), input, &["--json", "--expect", "gpu01,gpu[02-03].example"]).exits(1).json();
    assert_eq!(roll_call(&fleet), ["GPU01.example ok", "gpu02 ok", "gpu03.example fail fleet.no-report"]);
}

#[test]
fn a_repeated_host_name_hides_neither_report() {
    let input = lines([healthy("gpu1"), measuring("gpu1", 50.0, 5.0), failing("gpu1")]);
    assert_eq!(
        roll_call(&pipe(&Sandbox::new(), input, &["--json"]).exits(1).json()),
        ["gpu1 warn fleet.duplicate", "gpu1#2 fail driver.reboot-needed fleet.duplicate fleet.drift"]
    );
}

#[test]
fn a_node_gets_the_worst_of_its_reported_status_and_its_findings() {
    let (mut understated, mut bare, mut unchecked) = (failing("a"), healthy("b"), healthy("c"));
    understated["status"] = "ok".into();
    bare["status"] = "fail".into();
    unchecked["findings"][0]["status"] = "skip".into();
    let sandbox = Sandbox::new();
    let fleet = pipe(&sandbox, lines([understated, bare, unchecked.clone()]), &["--json"]).json();
    assert_eq!(roll_call(&fleet), ["a fail driver.reboot-needed", "b fail fleet.unreadable", "c skip"]);
    pipe(&sandbox, lines([healthy("a"), unchecked]), &[]).stdout_has("Verdict: SKIP (2 nodes: 1 not checked, 1 ok)");
}

#[test]
fn strict_fails_where_any_node_checked_nothing() {
    let sandbox = Sandbox::new();
    let skipped = json!({ "id": "gpu.rules", "status": "skip", "summary": "not checked" });
    let listed = json!({ "id": "host.found", "status": "ok", "summary": "Debian 12" });
    for findings in [json!([]), json!([skipped]), json!([skipped, listed])] {
        let mut idle = healthy("b");
        idle["findings"] = findings;
        let input = lines([healthy("a"), idle]) + "pdsh@login: b: ssh exited with exit code 1\n";
        assert_eq!(roll_call(&pipe(&sandbox, &input, &["--json"]).exits(0).json()), ["a ok", "b skip"]);
        pipe(&sandbox, &input, &["--strict"]).exits(1);
    }
}

#[test]
fn no_input_is_an_error_and_not_a_healthy_fleet() {
    let sandbox = Sandbox::new();
    pipe(&sandbox, "\n", &[]).exits(2).stderr_has("no reports");
    pipe(&sandbox, "", &["--expect", "gpu[1-2]"]).exits(1).stdout_has("2 without a report");
    pipe(&sandbox, "", &["--expect", ""]).exits(2).stderr_has("the list is empty");
    pipe(&sandbox, "", &["--expect", "gpu[1-"]).exits(2).stderr_has("brackets");
    sandbox.run(&["fleet", "nowhere"]).exits(2).stderr_has("nowhere");
}

#[test]
fn the_html_page_in_the_report_directory_is_not_read_as_a_node() {
    let sandbox = Sandbox::new();
    sandbox.write("reports/gpu1.json", pretty(&healthy("gpu1")));
    for _ in 0..2 {
        sandbox.run(&["fleet", "reports", "--format", "html", "--output", "reports/fleet.html"]).exits(0);
    }
    let redirected = File::create(sandbox.path("reports/fleet.html")).unwrap();
    Ran::of(sandbox.command(&["fleet", "reports"]).stdout(redirected)).exits(0);
}

#[test]
#[ignore = "needs pdsh and clush"]
fn reads_what_the_real_pdsh_and_clush_print() {
    let sandbox = Sandbox::new();
    sandbox.write("gpu1", pretty(&healthy("gpu1")));
    sandbox.write("gpu2", pretty(&failing("gpu2")));
    // Their `exec` transport runs the command here, once for each name.
    for launch in ["pdsh -R exec -w 'gpu[1-3]' cat %h", "clush --nostdin -R exec -w 'gpu[1-3]' cat %h"] {
        let mut shell = sandbox.program("sh");
        let fleet = Ran::of(shell.args(["-c", &format!("{launch} 2>&1 | \"$0\" fleet --json"), GPUENV])).json();
        assert_eq!(roll_call(&fleet), ["gpu1 ok", "gpu2 fail driver.reboot-needed", "gpu3 fail fleet.unreadable"]);
    }
}

#[test]
fn a_crash_or_timeout_after_a_report_fails_the_node_and_gpuenvs_own_exit_code_does_not() {
    let reports = [("gpu1", healthy("gpu1")), ("gpu2", healthy("gpu2")), ("gpu3", failing("gpu3"))];
    let by_name = interleaved(&reports.each_ref().map(|(name, report)| (*name, pretty(report))));
    let by_task = by_name.replace("gpu1: ", "0: ").replace("gpu2: ", "1: ").replace("gpu3: ", "2: ");
    let by_srun = "srun: error: gpu2: task 1: Segmentation fault\nsrun: error: gpu3: task 2: Exited with exit code 1\n";
    for input in [
        format!("{by_name}pdsh@login: gpu2: command timeout\npdsh@login: gpu3: ssh exited with exit code 1\n"),
        format!("{by_name}clush: gpu[2-3] (2): exited with exit code 1\n"),
        format!("{by_task}{by_srun}"),
        format!("{by_task}srun: error: slurm[2-3]: tasks 1-2: Exited with exit code 1\n"),
        lines(reports.map(|(_, report)| report)) + by_srun,
    ] {
        let fleet = pipe(&Sandbox::new(), &input, &["--json"]).stdout_has("the launcher says").json();
        assert_eq!(roll_call(&fleet), ["gpu1 ok", "gpu2 fail fleet.no-report", "gpu3 fail driver.reboot-needed"]);
    }
}

#[test]
fn a_node_that_never_started_is_listed_once_with_its_error() {
    let input = format!(
        "0: {}\n1: slurmstepd: error: execve(): gpuenv: No such file\nsrun: error: gpu2: task 1: Exited with exit code 2\n\
         gpu3: ssh: connect to host gpu3 port 22: No route to host\n",
        healthy("gpu1")
    );
    let ran = pipe(&Sandbox::new(), input, &["--json"]).stdout_has("execve").stdout_has("No route");
    assert_eq!(roll_call(&ran.json()), ["gpu1 ok", "gpu2 fail fleet.unreadable", "gpu3 fail fleet.no-report"]);
}

#[test]
fn slurms_ordinary_notes_and_repeated_task_numbers_blame_no_healthy_node() {
    let input = format!(
        "salloc: Granted job allocation 7\npyxis: importing docker image\n0: {}\n\
         srun: error: gpu1: task 0: Exited with exit code 1\n0: {}\nsrun: gpu2: task 0: Completed\n",
        failing("gpu1"),
        healthy("gpu2")
    );
    assert_eq!(
        roll_call(&pipe(&Sandbox::new(), input, &["--json"]).json()),
        ["gpu1 fail driver.reboot-needed", "gpu2 ok"]
    );
}
