//! Helpers for terminal text. Styles are always written, and the output stream strips them if it is not a terminal.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use crate::host::Problem;
use crate::stack::Status;

pub use crate::stack::count;

/// Aligns the lines below a finding with the start of its summary.
pub const INDENT: &str = "       ";
const WIDTH: usize = 100;
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// `[OK]`, `[WARN]` and so on, padded to one width.
pub fn mark(status: Status) -> String {
    let style = match status {
        Status::Ok => AnsiColor::Green.on_default(),
        Status::Info => AnsiColor::Cyan.on_default(),
        Status::Warn => AnsiColor::Yellow.on_default().bold(),
        Status::Fail => AnsiColor::Red.on_default().bold(),
        Status::Skip => DIM,
    };
    format!("{style}{:<6}{style:#}", format!("[{}]", status.into_str().to_uppercase()))
}

/// Replaces control characters, with which untrusted text could send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// One line for each path that could not be read.
pub fn not_checked(problems: &[Problem]) -> String {
    problems.iter().map(|problem| printable(&format!("Not checked: {problem}.")) + "\n").collect()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// One row of a [`table`].
pub fn cells<const N: usize>(values: [&dyn Display; N]) -> Vec<String> {
    values.map(ToString::to_string).into()
}

/// Lays rows out in aligned columns under a heading.
pub fn table(heading: &[impl ToString], rows: &[Vec<String>]) -> String {
    let heading: Vec<String> = heading.iter().map(ToString::to_string).collect();
    let width = |column: usize| {
        rows.iter().chain([&heading]).filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..heading.len()).map(|column| width(column).unwrap_or(0)).collect();
    let line = |row: &Vec<String>| {
        let pad = |(cell, width): (&String, &usize)| printable(cell) + &" ".repeat(width - cell.chars().count());
        row.iter().zip(&widths).map(pad).join("  ").trim_end().to_owned()
    };
    let body: String = rows.iter().map(|row| line(row) + "\n").collect();
    format!("{BOLD}{}{BOLD:#}\n{body}", line(&heading))
}

/// Breaks lines between words, but not inside a `command`, so that it can be copied.
pub fn wrapped(text: &str, first_indent: &str, later_indent: &str) -> String {
    const UNBROKEN: &str = "\u{a0}";
    let part =
        |(index, part): (usize, &str)| if index % 2 == 1 { part.replace(' ', UNBROKEN) } else { part.to_owned() };
    let text = text.split('`').enumerate().map(part).join("`");
    let options = textwrap::Options::new(WIDTH).initial_indent(first_indent).subsequent_indent(later_indent);
    let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&text, options).replace(UNBROKEN, " ") + "\n"
}

/// Puts a backslash before each of the `special` characters.
pub fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
