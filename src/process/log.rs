//! Works on a command's log file: hides the secrets in it, and picks the lines that explain a failure.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::stack::{hide_secrets_in_output, lookup};

/// How much of the log's end is searched.
const TAIL_BYTES: u64 = 1 << 20;
const ERROR_MARKS: [&str; 8] =
    ["error:", "error :", "ERROR:", "Error!", "CMake Error", "fatal ", "undefined reference", "make.log"];
const LINES_BEFORE_ERROR: usize = 2;
const LINES_AROUND_ERROR: usize = 10;
const LAST_LINES: usize = 5;
const LINE_LENGTH: usize = 300;

/// Hides the secrets of the URLs that a command has printed from byte `start` on.
pub fn hide_secrets_in_log(log: &Path, start: u64) -> io::Result<()> {
    let file = lookup::unless_absent(fs_err::File::options().read(true).append(true).open(log))?;
    let (Some(mut file), mut output) = (file, Vec::new()) else { return Ok(()) };
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output);
    let hidden = hide_secrets_in_output(&output);
    if hidden != output {
        file.set_len(start)?;
        file.write_all(hidden.as_bytes())?;
    }
    Ok(())
}

/// Returns an excerpt of the log from byte `start` on, with a line break before each line. It has the last lines, and
/// also the lines around the first error, because apt and a parallel make print much more after the cause.
pub fn failure_excerpt(log: &Path, start: u64) -> io::Result<String> {
    let (mut file, mut tail) = (fs_err::File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES).max(start)))?;
    file.read_to_end(&mut tail)?;
    let text = String::from_utf8_lossy(&tail);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();

    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LAST_LINES));
    let first_error = earlier.iter().position(|line| ERROR_MARKS.iter().any(|mark| line.contains(mark)));
    let from = first_error.map_or(earlier.len().saturating_sub(LAST_LINES), |at| at.saturating_sub(LINES_BEFORE_ERROR));
    let gap = (from + LINES_AROUND_ERROR < earlier.len()).then_some(&"...");
    let shown = earlier.iter().skip(from).take(LINES_AROUND_ERROR).chain(gap).chain(last);
    let cleaned = |line: &str| line.replace(char::is_control, " ").chars().take(LINE_LENGTH).collect::<String>();
    Ok(shown.map(|line| format!("\n  | {}", cleaned(line))).collect())
}
