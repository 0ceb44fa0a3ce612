//! Works out from a conda client's output why the client failed.

use itertools::Itertools;
use serde_json::Value;

use super::fetcher::last_line;
use super::trust;
use crate::process::Output;
use crate::stack::hide_secrets_in_output;

/// Returns the cause as one line, and whether it is that the specs have no solution.
///
/// micromamba and conda put the cause in their JSON answer, mamba 2.5 prints it on standard error, and mamba 1 may
/// print it before its answer.
pub fn cause(output: &Output) -> (String, bool) {
    let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    let list = |key: &str| answer[key].as_array().into_iter().flatten();
    let logged = list("log_history").find(|entry| entry["level"] == "error" || entry["level"] == "critical");
    let answered = logged.or(list("errors").next()).unwrap_or(&answer)["message"].as_str().or(answer["error"].as_str());
    let before_answer = output.stdout.split_once("\n{").map(|(text, _)| text).filter(|_| answer.is_null());
    let message = answered.map(str::to_owned).or_else(|| printed_error(&output.stderr));
    let message = message.or(before_answer.map(str::to_owned)).unwrap_or_else(|| last_line(&output.stderr));
    let problems = list("solver_problems").filter_map(Value::as_str).filter(|_| answered.is_none());
    let message = problems.fold(message, |all, problem| format!("{all}; {problem}"));
    let message = hide_secrets_in_output(&message);
    // What follows the cause is advice on the client's own cache, and where to report a bug.
    let lines = message.lines().take_while(|line| !line.trim_start().starts_with("If you "));
    let message = lines.flat_map(str::split_whitespace).join(" ");
    let message = message.trim_start_matches("Multiple errors occurred: ");
    let exception = answer["exception_name"].as_str().unwrap_or_default();
    let is_unsolvable = answer["solver_problems"].is_array()
        || message.starts_with("Could not solve")
        || ["NotFound", "Unsatisfiable"].iter().any(|word| exception.contains(word));
    let short: String = message.chars().take(300).collect();
    let message = if is_unsolvable {
        format!("the packages cannot be solved: {short}")
    } else if ["SSL peer certificate", "CERTIFICATE_VERIFY_FAILED"].iter().any(|words| message.contains(words)) {
        format!("{short}; {}", trust::advice())
    } else {
        short
    };
    (message, is_unsolvable)
}

/// Returns libmamba's fatal log record, or else its first error. A record is a line such as `critical libmamba ...`
/// with the indented lines below it.
fn printed_error(stderr: &str) -> Option<String> {
    ["critical", "error"].into_iter().find_map(|level| {
        let mut lines = stderr.lines();
        let first = lines.find_map(|line| line.strip_prefix(level)?.trim_start().strip_prefix("libmamba"))?;
        Some(lines.take_while(|line| line.starts_with(' ')).fold(first.to_owned(), |all, line| all + "\n" + line))
    })
}
