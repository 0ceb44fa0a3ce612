//! Cuts a log into blocks of lines, in bounded memory. Blocks overlap by a few lines, so that a message which spans two
//! blocks is still found.

use std::io::{self, Read};
use std::ops::Range;

use anstream::adapter::strip_bytes;

use super::json::Unwrapper;
use super::prefilter::normalise;
use super::prefix::Stripper;

/// A longer line is split, and treated like a wrapped line.
const LINE_BYTES: usize = 4 << 10;
/// The most lines by which a message can extend beyond the line of its anchor.
pub const CONTEXT_LINES: usize = 4;
pub const ESCAPE: u8 = 0x1b;
const BLOCK_BYTES: u64 = 128 << 10;
/// The deepest nesting: a program's JSON inside a container runtime's JSON inside a log service's JSON.
const NESTING: usize = 3;

/// A non-empty line. A carriage return also ends a line, because progress bars use it to overwrite theirs.
#[derive(Clone)]
struct Line {
    bytes: Range<usize>,
    normalised_start: usize,
    number: u64,
}

#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    lines: Vec<Line>,
    /// The offset of the last, incomplete line.
    rest: usize,
    newlines: u64,
    /// The number of lines that came before this block.
    dropped: usize,
    uncoloured: Vec<u8>,
    stripper: Stripper,
    /// The lower-case letters and digits of all the lines, which is what the prefilter searches.
    pub normalised: Vec<u8>,
    /// The lines to examine in this block. The lines before and after them are only context.
    pub due: Range<usize>,
    ended: bool,
}

impl Block {
    /// Reads the next block. Returns false once the whole stream has been examined.
    pub fn advance(&mut self, reader: &mut ChunkReader<impl Read>) -> bool {
        if self.ended {
            return false;
        }
        self.drop_examined();
        reader.append_to(&mut self.bytes);
        self.ended = reader.ended;
        self.cut_lines();
        let end = self.lines.len().saturating_sub(if self.ended { 0 } else { CONTEXT_LINES });
        self.due = self.due.end..end.max(self.due.end);
        true
    }

    /// A copy for the search thread, without the state that is needed only to continue reading.
    pub fn copy_for_search(&self) -> Self {
        let (bytes, lines, normalised) = (self.bytes.clone(), self.lines.clone(), self.normalised.clone());
        let Self { newlines, dropped, .. } = *self;
        Self { bytes, lines, normalised, due: self.due.clone(), newlines, dropped, ..Self::default() }
    }

    pub fn raw(&self, line: usize) -> &[u8] {
        self.lines.get(line).and_then(|line| self.bytes.get(line.bytes.clone())).unwrap_or_default()
    }

    /// The line without colour codes and control characters, or `None` if it is outside the block.
    pub fn text(&self, line: usize) -> Option<String> {
        self.lines.get(line)?;
        let text = String::from_utf8_lossy(self.raw(line));
        Some(anstream::adapter::strip_str(&text).to_string().replace('\u{feff}', "").replace(['‘', '’'], "'"))
    }

    pub fn number(&self, line: usize) -> u64 {
        self.lines.get(line).map_or(self.newlines, |line| line.number)
    }

    pub fn position(&self, line: usize) -> usize {
        self.dropped + line
    }

    /// The line that contains this offset of `normalised`. The search starts at the line `from`.
    pub fn line_at(&self, position: usize, from: usize) -> usize {
        from + self.lines.iter().skip(from + 1).take_while(|line| line.normalised_start <= position).count()
    }

    fn drop_examined(&mut self) {
        let dropped = self.due.end.saturating_sub(CONTEXT_LINES);
        self.lines.drain(..dropped);
        self.dropped += dropped;
        self.due.end -= dropped;
        let normalised = self.lines.first().map_or(self.normalised.len(), |line| line.normalised_start);
        self.normalised.drain(..normalised);
        // Move the kept lines one at a time, so that any run of empty lines between them is dropped.
        let mut kept = 0;
        for line in &mut self.lines {
            self.bytes.copy_within(line.bytes.clone(), kept);
            line.bytes = kept..kept + line.bytes.len();
            line.normalised_start -= normalised;
            kept = line.bytes.end;
        }
        self.bytes.drain(kept..self.rest);
        self.rest = kept;
    }

    fn cut_lines(&mut self) {
        let coloured = memchr::memchr(ESCAPE, &self.bytes).is_some();
        while let Some(rest) = self.bytes.get(self.rest..).filter(|rest| !rest.is_empty()) {
            let head = &rest[..rest.len().min(LINE_BYTES)];
            let (line, ending) = match memchr::memchr2(b'\n', b'\r', head) {
                Some(end) => (&head[..end], Some(head[end])),
                None if self.ended || head.len() == LINE_BYTES => (head, None),
                None => break,
            };
            if !line.is_empty() {
                let bytes = self.rest..self.rest + line.len();
                self.lines.push(Line { bytes, normalised_start: self.normalised.len(), number: self.newlines + 1 });
                let mut plain = line;
                if coloured && memchr::memchr(ESCAPE, line).is_some() {
                    self.uncoloured.clear();
                    strip_bytes(line).for_each(|part| self.uncoloured.extend_from_slice(part));
                    plain = &self.uncoloured;
                }
                // Strip the prefix, so that an anchor is found even if it wraps onto a second prefixed line.
                normalise(self.stripper.strip(plain), &mut self.normalised);
            }
            self.newlines += u64::from(ending == Some(b'\n'));
            self.rest += line.len() + usize::from(ending.is_some());
        }
    }
}

/// Reads a stream one chunk at a time, and rewrites any JSON in it as plain lines.
pub struct ChunkReader<R> {
    stream: R,
    /// The incomplete line at the end of the previous chunk.
    tail: Vec<u8>,
    unwrappers: [Unwrapper; NESTING],
    ended: bool,
    /// Why the stream ended early.
    pub error: Option<io::Error>,
}

impl<R: Read> ChunkReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, tail: Vec::new(), unwrappers: Default::default(), ended: false, error: None }
    }

    fn append_to(&mut self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.append(&mut self.tail);
        let read = self.stream.by_ref().take(BLOCK_BYTES).read_to_end(bytes);
        self.ended = !matches!(read, Ok(length) if length as u64 == BLOCK_BYTES);
        self.error = read.err();
        if !self.ended {
            // If no line ends in this chunk, cut at a comma or space, so that no escape or number is split.
            let block = &bytes[start..];
            let last = memchr::memrchr2(b'\n', b'\r', block).or_else(|| memchr::memrchr2(b',', b' ', block));
            let end =
                last.filter(|last| block.len() - last < BLOCK_BYTES as usize).map_or(block.len(), |last| last + 1);
            self.tail.extend_from_slice(&block[end..]);
            bytes.truncate(start + end);
        }
        let mut has_quotes = memchr::memchr(b'"', &bytes[start..]).is_some();
        for unwrapper in &mut self.unwrappers {
            if has_quotes || unwrapper.is_in_json() {
                let block = bytes.split_off(start);
                unwrapper.rewrite(&block, self.ended, bytes);
                has_quotes = bytes[start..] != block && memchr::memchr(b'"', &bytes[start..]).is_some();
            }
        }
    }
}
