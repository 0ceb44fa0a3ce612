//! Prints an error in the format that the user asked for. The format is read from the raw arguments, because the error
//! may be that clap could not parse them.

use super::output::{json, print};
use crate::ops::note;
use crate::report::failure::Failure;
use crate::report::text::BOLD;
use crate::stack::document::Format;
use crate::stack::{Error, ErrorCode, SafeUrl};

const NAGIOS_UNKNOWN: u8 = 3;
const RUN_FAILED: u8 = 125;

/// Prints the error, and returns the exit code for it.
pub fn report(error: &Error) -> u8 {
    match requested_format().as_deref() {
        Some("json") => _ = json(&Failure { format: Format, error: error.clone() }).and_then(|text| print(&text)),
        Some("nagios") => {
            let _ = print(&format!("GPUENV UNKNOWN - {}\n", error.message.replace(['|', '\n'], " ")));
            return NAGIOS_UNKNOWN;
        }
        _ => {
            note(&format!("{BOLD}error:{BOLD:#} {}", error.message));
            error.hint.iter().for_each(|hint| note(&format!("{BOLD}hint:{BOLD:#} {hint}")));
        }
    }
    exit_code(error.code)
}

pub fn report_usage(usage: &clap::Error) -> u8 {
    if !usage.use_stderr() {
        let _ = usage.print();
        return 0;
    }
    if matches!(requested_format().as_deref(), Some("json" | "nagios")) {
        let text = without_typed_secrets(usage.render().to_string());
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        return report(&ErrorCode::Usage.error(cause).hint("--help lists the command's flags"));
    }
    note(without_typed_secrets(usage.render().ansi().to_string()).trim_end());
    exit_code(ErrorCode::Usage)
}

/// Hides secrets in clap's message, which quotes the bad argument. That argument may be a URL with credentials, even
/// if its scheme is mistyped or missing.
fn without_typed_secrets(text: String) -> String {
    let like_url = regex::regex!(r"://|:.*@|@.*[/:]|\?.*=");
    std::env::args_os().skip(1).fold(text, |text, word| {
        let word = word.to_string_lossy();
        let value = word.split_once('=').filter(|(flag, _)| flag.starts_with("--")).map_or(&*word, |(_, value)| value);
        if like_url.is_match(value) { text.replace(value, &SafeUrl::new(value).to_string()) } else { text }
    })
}

fn exit_code(code: ErrorCode) -> u8 {
    // `run` exits 125 for its own failures, so that they can be told from its command's exit codes.
    let is_run = std::env::args_os().nth(1).is_some_and(|command| command == "run");
    if is_run { RUN_FAILED } else { code.exit_code() }
}

fn requested_format() -> Option<String> {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().to_lowercase());
    loop {
        match words.next()?.as_str() {
            "--" | "run" => return None,
            "--json" => return Some("json".to_owned()),
            "--format" => return words.next(),
            word if word.starts_with("--format=") => return word.split_once('=').map(|(_, format)| format.to_owned()),
            _ => {}
        }
    }
}
