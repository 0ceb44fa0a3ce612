//! Runs the fixes that change variables in a real shell, and checks that each cures its finding.

use std::fs;
use std::process::Command;

use regex::regex;
use serde_json::Value;

use super::Ran;
use super::tree::Tree;

const ENVIRON: &str = "/proc/self/environ";

impl Tree {
    /// Tries each way to fix a finding that consists only of `export` and `unset`.
    #[track_caller]
    pub fn assert_fixes_cure(&self, report: &Value) {
        for finding in faults(report) {
            for script in scripts(&finding) {
                let Ok(before) = fs::read_to_string(self.path(ENVIRON)) else { return };
                let after = faults(&self.write(ENVIRON, changed(&before, &script)).doctor().json());
                self.write(ENVIRON, before);
                // A cured fault may leave a note of the same id.
                let is_same = |one: &&Value| ["id", "subject"].iter().all(|key| one[key] == finding[key]);
                let left =
                    after.iter().filter(is_same).find(|one| one["status"] != "info" || finding["status"] == "info");
                assert!(left.is_none(), "`{script}` does not cure {finding:#}\nafter it: {:#}", left.unwrap());
            }
        }
    }
}

fn faults(report: &Value) -> Vec<Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|finding| finding["status"] != "ok" && finding["status"] != "skip").cloned().collect()
}

/// A line that starts with "or" or "for" begins another way. Any other line is a further step of the same way.
fn scripts(finding: &Value) -> Vec<String> {
    let fixes = Vec::from_iter(finding["fix"].as_array().unwrap().iter().map(|fix| fix.as_str().unwrap()));
    let ways = fixes.chunk_by(|_, next| !regex!(r"^f?or\b").is_match(next));
    let command = |fix: &&str| Some(regex!(r"(?:^|: |^or )(export [A-Z].*|unset \w+)").captures(fix)?[1].to_owned());
    ways.filter_map(|steps| Some(steps.iter().map(command).collect::<Option<Vec<_>>>()?.join("\n"))).collect()
}

/// The variables after a shell has run the command.
fn changed(environ: &str, command: &str) -> String {
    let variables = environ.split('\0').filter_map(|entry| entry.split_once('='));
    // The shell itself must not start with the node's LD_PRELOAD, so it sets the variables once it runs.
    let script = format!(
        "for one; do export \"$one\"; done\n{command}\nfor one in $(compgen -e); do printf '%s=%s\\0' \"$one\" \"${{!one}}\"; done"
    );
    let mut shell = Command::new("/bin/bash");
    shell
        .env_clear()
        .args(["--norc", "-ec", &script, "bash"])
        .args(variables.map(|(name, value)| format!("{name}={value}")));
    let printed = Ran::of(&mut shell).exits(0).stdout;
    printed.split_inclusive('\0').filter(|entry| !entry.starts_with("PWD=") || environ.contains("\0PWD=")).collect()
}
