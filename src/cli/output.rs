//! Writes to standard output, and defines `--json` and `--format`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;

use crate::ops::is_failure;
use crate::stack::{ErrorCode, Result, Status};

/// The values of a command's `--format`. Every command has at least `text` and `json`.
pub trait OutputFormat: clap::ValueEnum + Copy + PartialEq + Send + Sync + 'static {
    const JSON: Self;
    const HELP: &str;
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

impl OutputFormat for TextOrJson {
    const JSON: Self = Self::Json;
    const HELP: &str = "How to print the result";
}

#[derive(clap::Args)]
pub struct Output<F: OutputFormat = TextOrJson> {
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[arg(long, value_enum, ignore_case = true, default_value = "text", help = F::HELP)]
    format: F,
}

impl<F: OutputFormat> Output<F> {
    pub fn format(&self) -> F {
        if self.json { F::JSON } else { self.format }
    }
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.format() == TextOrJson::Json
    }

    pub fn show<T: Serialize>(&self, data: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        print(&if self.is_json() { json(data)? } else { text(data) })
    }
}

pub fn json(data: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(data)? + "\n")
}

/// Prints styled text. It is not an error if the reader has closed the pipe.
pub fn print(text: &str) -> Result<()> {
    write_to(anstream::stdout(), text)
}

/// Prints text for a program to read, byte for byte.
pub fn print_raw(text: &str) -> Result<()> {
    write_to(io::stdout(), text)
}

fn write_to(mut stream: impl Write, text: &str) -> Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(ErrorCode::Io.error(format!("could not write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn exit_code(status: Status, strict: bool) -> ExitCode {
    ExitCode::from(u8::from(is_failure(status, strict)))
}
