//! Splits a stream into JSON documents and other lines, and separates the nodes whose lines are interleaved.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use itertools::Itertools;

use super::limits;

/// A longer line, such as an array of all the reports, is read in parts of this size.
const PART_BYTES: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Segment<'a> {
    /// The `gpu001` of `gpu001: {`.
    pub label: Option<&'a str>,
    /// The number of the first line.
    pub line: usize,
    pub content: SegmentContent<'a>,
}

pub enum SegmentContent<'a> {
    /// From a `{` to its `}`, or to the point where the document was truncated.
    Json(&'a [u8]),
    /// A line that is not JSON. `text` excludes the label, and `whole` includes it.
    Other { text: &'a [u8], whole: &'a [u8] },
}

pub struct Splitter<R> {
    stream: R,
    part: Vec<u8>,
    pub bytes_read: usize,
    line: usize,
    position: Position,
    unlabelled: Option<JsonBuffer>,
    labelled: HashMap<String, Option<JsonBuffer>>,
}

/// Where the next part starts within its line.
enum Position {
    Start,
    /// In the JSON of this label.
    InJson(Option<String>),
    /// Inside other text. Only the first part of such a line is used.
    InText,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(stream: R) -> Self {
        let (part, labelled) = (Vec::new(), HashMap::new());
        Self { stream, part, bytes_read: 0, line: 0, position: Position::Start, unlabelled: None, labelled }
    }

    pub fn labels(&self) -> usize {
        self.labelled.len()
    }

    /// The bytes so far of the incomplete document that has no label.
    pub fn open_document(&self) -> &[u8] {
        self.unlabelled.as_ref().map_or(&[], |document| &document.bytes)
    }

    /// Reads one line, or one part of a long line. Returns false at the end of the stream.
    pub fn advance(&mut self, take: &mut impl FnMut(Segment)) -> io::Result<bool> {
        self.part.clear();
        if self.stream.by_ref().take(PART_BYTES as u64).read_until(b'\n', &mut self.part)? == 0 {
            self.take_unfinished(take);
            return Ok(false);
        }
        self.bytes_read += self.part.len();
        let ends_line = self.part.len() < PART_BYTES || self.part.ends_with(b"\n");
        let mut whole = if ends_line { self.part.trim_ascii_end() } else { &self.part };
        let position =
            std::mem::replace(&mut self.position, if ends_line { Position::Start } else { Position::InText });
        let (label, text) = match &position {
            Position::Start => {
                self.line += 1;
                whole = whole.strip_prefix(BYTE_ORDER_MARK).unwrap_or(whole);
                cut_label(whole)
            }
            Position::InJson(label) => (label.as_deref(), whole),
            Position::InText => return Ok(true),
        };
        // A node whose only line is blank must still be reported.
        let is_blank_start = text.is_empty() && label.is_some_and(|label| !self.labelled.contains_key(label));
        let open = match label {
            Some(label) => self.labelled.entry(label.to_owned()).or_default(),
            None => &mut self.unlabelled,
        };
        let done = &mut |document: &JsonBuffer| take(document.segment(label));
        let is_json = match position {
            Position::Start => !is_blank_start && feed_line(open, text, self.line, done),
            _ => feed(open, text, self.line, 0, done),
        };
        if !is_json {
            take(Segment { label, line: self.line, content: SegmentContent::Other { text, whole } });
        } else if !ends_line {
            self.position = Position::InJson(label.map(str::to_owned));
        }
        Ok(true)
    }

    fn take_unfinished(&self, take: &mut impl FnMut(Segment)) {
        let labelled = self.labelled.iter().map(|(label, open)| (Some(label.as_str()), open));
        let all = labelled.chain([(None, &self.unlabelled)]);
        let unfinished = all.filter_map(|(label, open)| Some(open.as_ref()?.segment(label)));
        unfinished.sorted_by_key(|segment| segment.line).for_each(take);
    }
}

/// Splits off the label. pdsh and clush put the node's name before each line, and srun a space-padded task number.
fn cut_label(line: &[u8]) -> (Option<&str>, &[u8]) {
    let text = line.trim_ascii_start();
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._-@".contains(byte);
    let length = text.iter().take(limits::NAME_BYTES).take_while(is_in_name).count();
    match text.split_at_checked(length) {
        Some((label @ [_, ..], [b':', rest @ ..])) if matches!(rest.first(), None | Some(b' ' | b'\t' | b'{')) => {
            (str::from_utf8(label).ok(), rest)
        }
        _ => (None, line),
    }
}

/// The callback for each document that ends.
type Done<'a> = &'a mut dyn FnMut(&JsonBuffer);

/// Adds a line to the open document, or starts a new document. Returns false if the line is not JSON.
fn feed_line(open: &mut Option<JsonBuffer>, line: &[u8], number: usize, done: Done) -> bool {
    let text = line.trim_ascii_start();
    let indent = line.len() - text.len();
    if let Some(cut_off) = open.take_if(|document| document.is_cut_off_by(text, indent)) {
        done(&cut_off);
    }
    if let Some(document) = open.as_mut().filter(|_| !text.is_empty()) {
        if !can_continue_json(text) {
            return false;
        }
        document.is_flat |= text.starts_with(b"\"") && indent <= document.indent;
        (document.in_string, document.is_escaped) = (false, false);
    }
    feed(open, text, number, indent, done)
}

/// Like [`feed_line`], for any part of a line.
fn feed(open: &mut Option<JsonBuffer>, mut rest: &[u8], line: usize, indent: usize, done: Done) -> bool {
    while !rest.is_empty() {
        if open.is_none() {
            // Reports may also come as the items of an array.
            let start = rest.iter().position(|byte| !b"[], \t\r".contains(byte)).unwrap_or(rest.len());
            rest = rest.get(start..).unwrap_or_default();
            if !rest.starts_with(b"{") {
                return rest.is_empty();
            }
        }
        rest = open.get_or_insert_with(|| JsonBuffer { line, indent, ..JsonBuffer::default() }).absorb(rest);
        if let Some(whole) = open.take_if(|document| document.depth == 0) {
            done(&whole);
        }
    }
    true
}

/// Distinguishes a document's own lines from lines of standard error that are mixed in with them.
fn can_continue_json(line: &[u8]) -> bool {
    let value = line.strip_suffix(b",").unwrap_or(line);
    matches!(line, [b'"' | b'{' | b'}' | b']' | b',', ..] | [b'['])
        || serde_json::from_slice::<serde::de::IgnoredAny>(value).is_ok()
}

#[derive(Default)]
struct JsonBuffer {
    bytes: Vec<u8>,
    line: usize,
    depth: usize,
    indent: usize,
    /// Whether the lines are unindented, in which case indentation says nothing about depth.
    is_flat: bool,
    in_string: bool,
    is_escaped: bool,
}

impl JsonBuffer {
    /// A `{` at this document's own indentation starts the next document.
    fn is_cut_off_by(&self, line: &[u8], indent: usize) -> bool {
        line.starts_with(b"{") && indent <= self.indent && !self.is_flat
    }

    /// Consumes the line up to the document's closing brace, and returns the rest.
    fn absorb<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let (mut in_string, mut escaped) = (self.in_string, self.is_escaped);
        let last = line.iter().position(|byte| {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = in_string,
                b'"' => in_string = !in_string,
                b'{' if !in_string => self.depth += 1,
                b'}' if !in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.depth == 0
        });
        (self.in_string, self.is_escaped) = (in_string, escaped);
        let (taken, rest) = last.and_then(|last| line.split_at_checked(last + 1)).unwrap_or((line, &[]));
        self.bytes.extend_from_slice(taken);
        rest
    }

    fn segment<'a>(&'a self, label: Option<&'a str>) -> Segment<'a> {
        Segment { label, line: self.line, content: SegmentContent::Json(&self.bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segments(stream: &[u8]) -> Vec<String> {
        let mut segments = Vec::new();
        let mut describe = |segment: Segment| {
            let (kind, bytes) = match segment.content {
                SegmentContent::Json(bytes) => ("json", bytes),
                SegmentContent::Other { text, .. } => ("other", text.trim_ascii()),
            };
            segments.push(format!("{} {kind} {}", segment.label.unwrap_or("-"), String::from_utf8_lossy(bytes)));
        };
        let mut splitter = Splitter::new(stream);
        while splitter.advance(&mut describe).unwrap() {}
        segments
    }

    #[test]
    fn keeps_interleaved_nodes_and_their_chatter_apart() {
        let stream = b"a: {\n 1: {\na:   \"x\": \"}\\\"\",\na: [warn] low\n 1: }\na:   \"y\": 2\r\na: }\n";
        assert_eq!(segments(stream), ["a other [warn] low", "1 json {}", r#"a json {"x": "}\"","y": 2}"#]);
    }

    #[test]
    fn a_cut_off_document_does_not_swallow_the_next() {
        let found = segments(b"{\n  \"a\": [\n{\"b\n{}{}\n{");
        assert_eq!(found, [r#"- json {"a": ["#, r#"- json {"b"#, "- json {}", "- json {}", "- json {"]);
    }

    #[test]
    fn reads_arrays_and_documents_without_indentation() {
        assert_eq!(segments(b"[\n  {},\n  {}\n]\n[{},{}]"), ["- json {}"; 4]);
        assert_eq!(segments(b"{\n\"a\": [\n{\n}\n]\n}"), [r#"- json {"a": [{}]}"#]);
    }

    #[test]
    fn a_long_line_reads_the_same_wherever_its_parts_end() {
        let documents = [r#"{"a": "} \" {"}"#, r#"{"b": [{}]}"#];
        for shift in 0..40 {
            let line = format!("n1: [{}{}]\r\n", " ".repeat(PART_BYTES - shift), documents.join(", "));
            assert_eq!(segments(line.as_bytes()), documents.map(|json| format!("n1 json {json}")));
        }
    }

    #[test]
    fn no_line_of_a_random_stream_is_lost() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let stream: Vec<u8> = (0..40).map(|_| *random.choice(b"{}[]\"\\:, \n\n1a#\xff").unwrap()).collect();
            let marks = |bytes: &[u8]| bytes.contains(&b'#');
            assert_eq!(segments(&stream).iter().any(|segment| marks(segment.as_bytes())), marks(&stream));
        }
    }
}
