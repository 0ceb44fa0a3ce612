//! Cuts a stream into blocks of lines that overlap a little, in bounded memory.

use std::io::Read;
use std::ops::Range;

use anstream::adapter::strip_bytes;

use super::feed::Feed;
use super::prefix::Stripper;
use super::sieve::boil_down;

/// A longer line is cut, and read like a wrapped one.
const LINE_BYTES: usize = 4 << 10;
/// How many lines around an anchor a message can take up.
pub const REACH: usize = 4;
pub const ESCAPE: u8 = 0x1b;

/// A line that is not empty. A carriage return ends one too, as progress bars overwrite theirs with it.
#[derive(Clone)]
struct Line {
    bytes: Range<usize>,
    boiled_start: usize,
    number: u64,
}

#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    lines: Vec<Line>,
    /// Where the line that is not yet whole starts.
    rest: usize,
    newlines: u64,
    /// How many lines came before those that it holds.
    dropped: usize,
    uncoloured: Vec<u8>,
    stripper: Stripper,
    /// The letters and digits of all lines.
    pub boiled: Vec<u8>,
    /// The lines to examine now. Those around them are there as context.
    pub due: Range<usize>,
    ended: bool,
}

impl Block {
    /// Moves on; false once the whole stream has been due.
    pub fn advance(&mut self, feed: &mut Feed<impl Read>) -> bool {
        if self.ended {
            return false;
        }
        self.drop_examined();
        feed.append_to(&mut self.bytes);
        self.ended = feed.ended;
        self.cut_lines();
        let end = self.lines.len().saturating_sub(if self.ended { 0 } else { REACH });
        self.due = self.due.end..end.max(self.due.end);
        true
    }

    /// A copy to search, without what is needed to read on.
    pub fn lines_alone(&self) -> Self {
        let (bytes, lines, boiled) = (self.bytes.clone(), self.lines.clone(), self.boiled.clone());
        Self {
            bytes,
            lines,
            boiled,
            due: self.due.clone(),
            newlines: self.newlines,
            dropped: self.dropped,
            ..Self::default()
        }
    }

    pub fn raw(&self, line: usize) -> &[u8] {
        self.lines.get(line).and_then(|line| self.bytes.get(line.bytes.clone())).unwrap_or_default()
    }

    /// Without colour codes and control characters; `None` beyond the block.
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

    /// The line that holds this position of `boiled`, looking on from the line `from`.
    pub fn line_at(&self, position: usize, from: usize) -> usize {
        from + self.lines.iter().skip(from + 1).take_while(|line| line.boiled_start <= position).count()
    }

    fn drop_examined(&mut self) {
        let dropped = self.due.end.saturating_sub(REACH);
        self.lines.drain(..dropped);
        self.dropped += dropped;
        self.due.end -= dropped;
        let boiled = self.lines.first().map_or(self.boiled.len(), |line| line.boiled_start);
        self.boiled.drain(..boiled);
        // Line by line, so that a run of empty lines between them is not kept.
        let mut kept = 0;
        for line in &mut self.lines {
            self.bytes.copy_within(line.bytes.clone(), kept);
            line.bytes = kept..kept + line.bytes.len();
            line.boiled_start -= boiled;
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
                self.lines.push(Line { bytes, boiled_start: self.boiled.len(), number: self.newlines + 1 });
                let mut plain = line;
                if coloured && memchr::memchr(ESCAPE, line).is_some() {
                    self.uncoloured.clear();
                    strip_bytes(line).for_each(|part| self.uncoloured.extend_from_slice(part));
                    plain = &self.uncoloured;
                }
                // Without its prefix, so that an anchor is found where a wrapped line's second part has one too.
                boil_down(self.stripper.strip(plain), &mut self.boiled);
            }
            self.newlines += u64::from(ending == Some(b'\n'));
            self.rest += line.len() + usize::from(ending.is_some());
        }
    }
}
