//! Prints an error in the form that the command line asked for, even where the rest of that line is wrong.

use std::process::ExitCode;

use regex::Regex;

use super::output::{json, note, print};
use crate::report::failure::Failure;
use crate::report::text::BOLD;
use crate::stack::document::Format;
use crate::stack::{Error, ErrorCode, SafeUrl};

const NAGIOS_UNKNOWN: u8 = 3;
const RUN_FAILED: u8 = 125;

pub fn report(error: &Error) -> ExitCode {
    match asked_format().as_deref() {
        Some("json") => {
            let _ = json(&Failure { format: Format, error: error.clone() }).and_then(|text| print(&text));
        }
        Some("nagios") => {
            let _ = print(&format!("GPUENV UNKNOWN - {}\n", error.message.replace(['|', '\n'], " ")));
            return ExitCode::from(NAGIOS_UNKNOWN);
        }
        _ => {
            note(&format!("{BOLD}error:{BOLD:#} {}", error.message));
            error.hint.iter().for_each(|hint| note(&format!("{BOLD}hint:{BOLD:#} {hint}")));
        }
    }
    exit_code(error.code)
}

pub fn report_usage(usage: &clap::Error) -> ExitCode {
    if !usage.use_stderr() {
        let _ = usage.print();
        return ExitCode::SUCCESS;
    }
    if matches!(asked_format().as_deref(), Some("json" | "nagios")) {
        let text = without_typed_secrets(usage.render().to_string());
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        return report(&Error::new(ErrorCode::Usage, cause).hint("--help lists the command's flags"));
    }
    note(without_typed_secrets(usage.render().ansi().to_string()).trim_end());
    exit_code(ErrorCode::Usage)
}

/// clap quotes the argument that it refuses. That may be a URL, perhaps with a mistyped scheme or none.
fn without_typed_secrets(text: String) -> String {
    let like_url = Regex::new(r"://|:.*@|@.*[/:]|\?.*=").expect("it is valid");
    std::env::args_os().skip(1).fold(text, |text, word| {
        let word = word.to_string_lossy();
        let value = word.split_once('=').filter(|(flag, _)| flag.starts_with("--")).map_or(&*word, |(_, value)| value);
        if like_url.is_match(value) { text.replace(value, &SafeUrl::new(value).to_string()) } else { text }
    })
}

fn exit_code(code: ErrorCode) -> ExitCode {
    // `run` leaves the low codes to its command.
    let is_run = std::env::args_os().nth(1).is_some_and(|command| command == "run");
    ExitCode::from(if is_run { RUN_FAILED } else { code.exit_code() })
}

fn asked_format() -> Option<String> {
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
