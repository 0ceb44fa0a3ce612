//! `gpuenv fleet`. This file builds the reports that the tests in `fleet/` feed to it.

mod age;
mod browser;
mod comparing;
mod limits;
mod page;
mod reading;

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox};

fn healthy(host: &str) -> Value {
    json!({
        "format": 1, "kind": "doctor", "gpuenv": "0.1.0", "status": "ok", "host": host,
        "stack": { "driver": "550.90.07", "cuda": "12.4", "nccl": "2.22.3" },
        "inventory": { "gpus": "8", "mlx5_0 firmware": "28.39.1002", "mlx5_0:1 mtu": "4096" },
        "findings": [{ "id": "gpu.found", "status": "ok", "summary": "8 GPUs" }],
    })
}

fn with(mut report: Value, part: &str, key: &str, value: &str) -> Value {
    report[part][key] = value.into();
    report
}

fn failing(host: &str) -> Value {
    let mut report = healthy(host);
    report["status"] = "fail".into();
    report["findings"] = json!([
        { "id": "driver.reboot-needed", "subject": "nvidia", "status": "fail", "fix": ["sudo reboot"],
          "summary": "the loaded driver is older than its libraries", "evidence": ["/sys/module/nvidia/version: 550.54.15"] },
        { "id": "rdma.gpudirect", "status": "skip", "summary": "needs the driver", "cause": "driver.reboot-needed" },
    ]);
    report
}

fn measuring(host: &str, gb_s: f64, us: f64) -> Value {
    json!({
        "format": 1, "kind": "verify", "status": "ok", "host": host,
        "findings": [{ "id": "verify.bandwidth", "subject": "GPU 0", "status": "ok", "summary": "copied",
                       "measured": { "h2d_gb_s": gb_s, "launch_us": us } }],
    })
}

fn pretty(report: &Value) -> String {
    format!("{report:#}\n")
}

fn lines(reports: impl IntoIterator<Item = Value>) -> String {
    reports.into_iter().map(|report| format!("{report}\n")).collect()
}

fn pipe(sandbox: &Sandbox, input: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let input = File::open(sandbox.write("input", input)).unwrap();
    Ran::of(sandbox.command(&["fleet"]).args(args).stdin(input))
}

/// One line for each node: its name, its status, and the ids of its warnings and failures.
pub fn roll_call(fleet: &Value) -> Vec<String> {
    let describe = |node: &Value| {
        let findings = node["findings"].as_array().unwrap().iter();
        let problems = findings.filter(|finding| finding["status"] == "fail" || finding["status"] == "warn");
        let words = [&node["host"], &node["status"]].into_iter().chain(problems.map(|finding| &finding["id"]));
        words.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    fleet["nodes"].as_array().unwrap().iter().map(describe).collect()
}
