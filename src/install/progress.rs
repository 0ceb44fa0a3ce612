//! The traits through which an install reports its progress, and the readers that measure it. `report::progress` draws it.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use crate::recipe::ProgressLines;

pub trait Progress: Sync {
    /// Starts a task, such as one package. The task ends when it is dropped.
    fn task(&self, title: &str) -> Box<dyn Task>;
    fn note(&self, text: &str);
}

pub trait Task: Sync {
    /// Begins a stage, such as `unpacking`, whose bytes are then counted.
    fn stage(&self, name: &str);
    /// Adds to the number of bytes that the stage will process.
    fn expect(&self, bytes: u64);
    /// Adds to the number of bytes that the stage has processed.
    fn advance(&self, bytes: u64);
    /// Sets how far a build has got. This is called repeatedly, also with an unchanged value.
    fn reach(&self, percent: u64);
}

/// A reader that reports each byte to a task.
pub struct ProgressReader<'a, R>(pub R, pub &'a dyn Task);

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.advance(*count as u64))
    }
}

/// While a subproject is being built, a percentage that is more than this far ahead is taken to be the subproject's.
const MAX_STEP: u64 = 5;

/// Estimates a running build's progress from the lines that it adds to its log.
pub struct BuildProgress<'a> {
    log: BufReader<fs_err::File>,
    /// The start of a line that the build is still writing.
    line: Vec<u8>,
    /// The lines to count, for a build that prints no percentages.
    counted: Option<&'a ProgressLines>,
    count: u64,
    percent: u64,
    /// A project that CMake builds inside another counts to 100 by itself, in the same log.
    in_subproject: bool,
}

impl<'a> BuildProgress<'a> {
    /// Follows the log from byte `start` on.
    pub fn new(log: &Path, start: u64, counted: Option<&'a ProgressLines>) -> io::Result<Self> {
        let mut log = BufReader::new(fs_err::File::open(log)?);
        log.seek(SeekFrom::Start(start))?;
        Ok(Self { log, line: Vec::new(), counted, count: 0, percent: 0, in_subproject: false })
    }

    /// Reads the new lines and returns the percentage, or `None` if the build has shown no progress yet.
    pub fn read(&mut self) -> Option<u64> {
        while self.log.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = std::mem::take(&mut self.line);
            // Parallel jobs print their percentages out of order.
            self.percent = self.percent.max(self.percent_in(&String::from_utf8_lossy(&line)).unwrap_or(0));
        }
        (self.percent > 0).then_some(self.percent)
    }

    fn percent_in(&mut self, line: &str) -> Option<u64> {
        if let Some(counted) = self.counted {
            self.count += u64::from(line.contains(&counted.with));
            // The recipe's count is an estimate, so it never shows a running build as done.
            return Some((self.count * 100 / counted.count.max(1)).min(99));
        }
        let percent = stated_percent(line).filter(|percent| !self.in_subproject || *percent <= self.percent + MAX_STEP);
        self.in_subproject =
            line.contains("] Performing build step for '") || (self.in_subproject && !line.contains("] Completed '"));
        percent
    }
}

/// CMake's makefiles start a line with `[ 45%]`, and Ninja starts it with `[12/80]`.
fn stated_percent(line: &str) -> Option<u64> {
    let (mark, _) = line.strip_prefix('[')?.split_once(']')?;
    let (done, all) = mark.strip_suffix('%').map(|percent| (percent, "100")).or_else(|| mark.split_once('/'))?;
    let (done, all): (u32, u32) = (done.trim().parse().ok()?, all.trim().parse().ok()?);
    (u64::from(done) * 100).checked_div(all.into()).filter(|percent| *percent <= 100)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The percentage after each piece is added to the log.
    fn readings(counted: Option<&ProgressLines>, pieces: &[&str]) -> Vec<Option<u64>> {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"[100%] an earlier step\n").unwrap();
        let mut progress = BuildProgress::new(log.path(), 23, counted).unwrap();
        let reading = |piece: &&str| {
            log.write_all(piece.as_bytes()).unwrap();
            progress.read()
        };
        pieces.iter().map(reading).collect()
    }

    #[test]
    fn follows_cmake_and_ninja_and_never_goes_back() {
        let pieces = ["[  4%] a\n[ 2", "0%] b\n", "[ 10%] c\n", "[3/4] d\n", "a.c [99%]\n[1/0] e\n[9/2] f\n[x%]\n"];
        assert_eq!(readings(None, &pieces), [4, 20, 20, 75, 75].map(Some));
    }

    /// NVSHMEM 3.4 builds its device library as a subproject.
    #[test]
    fn passes_over_the_percentages_of_a_subproject() {
        let pieces = [
            "-- Configuring\n",
            "[ 19%] Performing build step for 'device'\n[ 25%] a\n[ 20%] b\n[100%] Built target device\n",
            "[ 22%] Completed 'device'\n[ 40%] c\n",
        ];
        assert_eq!(readings(None, &pieces), [None, Some(20), Some(40)]);
    }

    #[test]
    fn counts_the_lines_that_the_recipe_names() {
        let counted = ProgressLines { with: "Compiling ".into(), count: 4 };
        let pieces = ["Compiling a\nwarning: x\n", &"Compiling b\n".repeat(9)];
        assert_eq!(readings(Some(&counted), &pieces), [Some(25), Some(99)]);
    }
}
