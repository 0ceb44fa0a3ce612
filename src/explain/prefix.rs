//! Parses the prefixes that launchers and libraries put before a message, to find its host and rank.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern::compile;

/// Prefixes that launchers put on every line, including the later lines of a multi-line message.
const LAUNCHERS: &[&str] = &[
    // SGLang's time and rank.
    r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[.\d]* (?:[A-Z]P\d+ )?TP(?<rank>\d+)(?: [A-Z]P\d+)*\]",
    // Dates and times: ISO, dmesg, dmesg -T, syslog, a bare time, and the container runtimes' stream names.
    r"\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]?:?(?: std(?:out|err) [FP])?",
    r"\[ *\d+\.\d+\]|\[?\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}\]?|\[?\d\d:\d\d:\d\d[.,\d]*\]?|#\d+ \d+\.\d+",
    r"[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d[.\d]* (?<host>[\w.-]+) [\w.-]+(?:\[\d+\])?:",
    // mpirun --tag-output, of Open MPI 4 and 5.
    r"\[[\w.@-]+,(?<rank>\d+)\](?:\[(?<host>[\w.-]+):\d+\])? ?<std\w+>:",
    // torchrun, Horovod, Hydra's -prepend-rank and PMI client, and srun --label.
    r"\[(?:[Rr]ank ?|default|cli_)?(?<rank>\d+)\](?:<std\w+>)?:?",
    r"(?<rank>\d{1,6}):(?: |$)",
    // Ray and vLLM, kubectl --prefix, and docker compose.
    r"\(\w+ rank=(?<rank>\d+) pid=\d+\)",
    r"\([\w.: -]*pid=\d+(?:, ip=(?<host>[\w.:]+))?\)",
    r"\[pod/(?<host>[\w.-]+)/[\w.-]+\]",
    r"(?<host>[a-z][\w.-]*\d) +\| ",
    // pdsh and clush. A name that ends in a number is taken for a host rather than a program.
    r"(?<host>[a-zA-Z0-9][a-zA-Z0-9.-]*\d[a-z]?(?:\.[a-z][a-z0-9-]*\.[a-z.]+)?): ",
];

/// Prefixes on only the first line of a message: that of NCCL and NVSHMEM, then that of UCX and Open MPI.
const LIBRARIES: &[&str] = &[r"(?<host>[\w.-]+):\d+:\d+ \[-?\d+\]", r"\[(?<host>[\w.-]+):\d+ *(?::\d+)*\]"];

/// Programs and drivers whose `name: ` prefix looks like pdsh's `host: `.
const NOT_HOSTS: &[&str] = &["collect2", "cc1", "python", "mlx4", "mlx5", "hfi1", "lib"];

/// The number of leading bytes that are compared to decide whether two lines start alike.
const COMPARED: usize = 3;
const OUTLINE: usize = 48;

static LAUNCHER_PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| at_line_start(LAUNCHERS));
static LIBRARY_PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| at_line_start(LIBRARIES));

/// All the launcher prefixes in one pattern without captures, which is fast enough to run on every line.
static ANY_LAUNCHERS: LazyLock<Regex> = LazyLock::new(|| {
    let any = LAUNCHERS.join("|").replace("(?<host>", "(?:").replace("(?<rank>", "(?:");
    compile(&format!(r"^(?:\s*(?:{any}))+"))
});

/// The length of the launcher prefix, if the line starts like the previous line apart from digits. Otherwise 0, because
/// what looks like a prefix may then be the rest of a wrapped line.
pub fn repeated_length(line: &[u8], before: &[u8]) -> usize {
    if starts_alike(line, before) { launchers_length(line) } else { 0 }
}

pub fn launchers_length(line: &[u8]) -> usize {
    ANY_LAUNCHERS.find(line).map_or(0, |prefix| prefix.end())
}

/// Strips launcher prefixes quickly. Most lines start like the previous one apart from digits, and for those it reuses
/// the previous length instead of running the pattern.
pub struct Stripper {
    last_start: [u8; COMPARED],
    outline: [u8; OUTLINE],
    length: usize,
}

impl Default for Stripper {
    fn default() -> Self {
        Self { last_start: [0; COMPARED], outline: [0; OUTLINE], length: 0 }
    }
}

impl Stripper {
    /// Returns the line without the prefix that it shares with the previous line.
    pub fn strip<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let before = std::mem::replace(&mut self.last_start, line.first_chunk().copied().unwrap_or_default());
        if !starts_alike(line, &before) {
            return line;
        }
        let mut outline = line.first_chunk().copied().unwrap_or([0; OUTLINE]);
        for byte in &mut outline {
            *byte = if byte.is_ascii_digit() { b'0' } else { *byte };
        }
        // Compare a little beyond the prefix, because a second prefix could start there.
        let compared = ..(self.length + 2).max(16);
        let is_known =
            line.len() >= OUTLINE && outline.get(compared).is_some_and(|start| self.outline.starts_with(start));
        if !is_known {
            (self.outline, self.length) = (outline, repeated_length(line, &before));
        }
        line.get(self.length..).unwrap_or_default()
    }
}

fn starts_alike(line: &[u8], before: &[u8]) -> bool {
    line.iter().zip(before).take(COMPARED).all(|(a, b)| a == b || (a.is_ascii_digit() && b.is_ascii_digit()))
}

fn at_line_start(patterns: &[&str]) -> Vec<Regex> {
    patterns.iter().map(|pattern| compile(&format!(r"^\s*(?:{pattern})"))).collect()
}

/// The parts of a line's prefix, as byte offsets.
#[derive(Clone, Default)]
pub struct Prefix {
    pub host: Option<Range<usize>>,
    pub rank: Option<Range<usize>>,
    /// The end of the launcher prefix.
    pub end: usize,
    /// Whether a library's own prefix follows, in which case this line cannot continue the previous one.
    pub opens_message: bool,
}

impl Prefix {
    pub fn of(line: &str) -> Self {
        const MAX_DEPTH: usize = 6;
        let mut prefix = Self::default();
        for _ in 0..MAX_DEPTH {
            if prefix.take(&LIBRARY_PATTERNS, line).is_some() {
                prefix.opens_message = true;
                break;
            }
            let Some(end) = prefix.take(&LAUNCHER_PATTERNS, line) else { break };
            prefix.end = end;
        }
        prefix
    }

    /// Matches one more prefix, records its host and rank, and returns its end.
    fn take(&mut self, patterns: &[Regex], line: &str) -> Option<usize> {
        let rest = line.as_bytes().get(self.end..)?;
        let found = patterns.iter().find(|pattern| pattern.is_match(rest))?.captures(rest)?;
        let is_program = |name: &[u8]| NOT_HOSTS.iter().any(|program| name.starts_with(program.as_bytes()));
        if found.name("host").is_some_and(|host| is_program(host.as_bytes()) && !host.as_bytes().contains(&b'-')) {
            return None;
        }
        let span = |name| found.name(name).map(|part| self.end + part.start()..self.end + part.end());
        let (host, rank) = (span("host"), span("rank"));
        self.host = self.host.take().or(host);
        // The innermost rank is the job's own: srun numbers torchrun's agents, and torchrun numbers their workers.
        self.rank = rank.or(self.rank.take());
        Some(self.end + found.get_match().end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_ranks_are_read_from_each_launcher() {
        for (line, host, rank) in [
            ("[1,12]<stderr>:boom", "", "12"),
            ("[prterun-login-77@1,3]<stdout>: boom", "", "3"),
            (" 9: gpu02:881:903 [1] NCCL WARN boom", "gpu02", "9"),
            ("1: [rank15]: boom", "", "15"),
            ("[default2]:boom", "", "2"),
            ("gpu-7.example.org: [2026-01-02 03:04:05] boom", "gpu-7.example.org", ""),
            ("192.0.2.7: boom", "192.0.2.7", ""),
            ("(RayTrainWorker pid=41, ip=192.0.2.9) boom", "192.0.2.9", ""),
            ("[pod/train-worker-0/main] 2026-01-02T03:04:05.678Z boom", "train-worker-0", ""),
            ("[1700000000.123456] [gpu3:4242 :0] ib_md.c:1 UCX ERROR boom", "gpu3", ""),
            ("Jan  2 03:04:05 gpu4 kernel: [  12.5] NVRM: boom", "gpu4", ""),
            ("collect2: error: boom", "", ""),
            ("libmlx5.so.1: boom", "", ""),
            ("modprobe: boom", "", ""),
        ] {
            let prefix = Prefix::of(line);
            let part = |range: Option<Range<usize>>| range.map_or("", |range| &line[range]);
            assert_eq!((part(prefix.host), part(prefix.rank)), (host, rank), "{line}");
        }
    }
}
