//! Cuts a stream into JSON documents and other lines, keeping apart the nodes whose lines are interleaved.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use super::limits;

/// A longer line, such as an array of all reports, is taken in parts of this size.
const PART_BYTES: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Piece<'a> {
    /// The `gpu001` of `gpu001: {`.
    pub label: Option<&'a str>,
    /// The number of its first line.
    pub line: usize,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    /// From a `{` to its `}`, or to where it was cut off.
    Json(&'a [u8]),
    /// A line that is no JSON, without its label and with it.
    Other { text: &'a [u8], whole: &'a [u8] },
}

pub struct Splitter<R> {
    stream: R,
    part: Vec<u8>,
    bytes_read: usize,
    line: usize,
    position: Position,
    unlabelled: Option<Document>,
    labelled: HashMap<String, Option<Document>>,
}

/// Where in its line the next part starts.
enum Position {
    Start,
    /// In the JSON of this label.
    InJson(Option<String>),
    /// In other text, whose first part stands for all of it.
    InText,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(stream: R) -> Self {
        let (part, labelled) = (Vec::new(), HashMap::new());
        Self { stream, part, bytes_read: 0, line: 0, position: Position::Start, unlabelled: None, labelled }
    }

    pub fn bytes_read(&self) -> usize {
        self.bytes_read
    }

    pub fn labels(&self) -> usize {
        self.labelled.len()
    }

    /// What has come so far of a document without a label.
    pub fn open_document(&self) -> &[u8] {
        self.unlabelled.as_ref().map_or(&[], |document| &document.bytes)
    }

    /// Reads a line, or a part of a long one. False at the end of the stream.
    pub fn advance(&mut self, take: &mut impl FnMut(Piece)) -> io::Result<bool> {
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
        // A node whose only line is blank must still be heard of.
        let is_blank_start = text.is_empty() && label.is_some_and(|label| !self.labelled.contains_key(label));
        let open = match label {
            Some(label) => self.labelled.entry(label.to_owned()).or_default(),
            None => &mut self.unlabelled,
        };
        let done = &mut |document: &Document| take(document.piece(label));
        let is_json = match position {
            Position::Start => !is_blank_start && feed_line(open, text, self.line, done),
            _ => feed(open, text, self.line, 0, done),
        };
        if !is_json {
            take(Piece { label, line: self.line, content: Content::Other { text, whole } });
        } else if !ends_line {
            self.position = Position::InJson(label.map(str::to_owned));
        }
        Ok(true)
    }

    fn take_unfinished(&self, take: &mut impl FnMut(Piece)) {
        let labelled = self.labelled.iter().map(|(label, open)| (Some(label.as_str()), open));
        let all = labelled.chain([(None, &self.unlabelled)]);
        let mut unfinished: Vec<Piece> = all.filter_map(|(label, open)| Some(open.as_ref()?.piece(label))).collect();
        unfinished.sort_by_key(|piece| piece.line);
        unfinished.into_iter().for_each(take);
    }
}

/// pdsh and clush put the node's name before each line, and srun the task's number, padded with spaces.
fn cut_label(line: &[u8]) -> (Option<&str>, &[u8]) {
    let text = line.trim_ascii_start();
    let length = text
        .iter()
        .take(limits::NAME_BYTES)
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(byte))
        .count();
    match text.split_at_checked(length) {
        Some((label @ [_, ..], [b':', rest @ ..])) if matches!(rest.first(), None | Some(b' ' | b'\t' | b'{')) => {
            (str::from_utf8(label).ok(), rest)
        }
        _ => (None, line),
    }
}

/// Adds a line to the open document or opens one. False if the line is no JSON.
fn feed_line(open: &mut Option<Document>, line: &[u8], number: usize, done: &mut impl FnMut(&Document)) -> bool {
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

/// Does that for any part of a line.
fn feed(
    open: &mut Option<Document>,
    mut rest: &[u8],
    line: usize,
    indent: usize,
    done: &mut impl FnMut(&Document),
) -> bool {
    while !rest.is_empty() {
        if open.is_none() {
            // Reports may also come as the items of an array.
            let start = rest.iter().position(|byte| !b"[], \t\r".contains(byte)).unwrap_or(rest.len());
            rest = rest.get(start..).unwrap_or_default();
            if !rest.starts_with(b"{") {
                return rest.is_empty();
            }
        }
        rest = open.get_or_insert_with(|| Document { line, indent, ..Document::default() }).absorb(rest);
        if let Some(whole) = open.take_if(|document| document.depth == 0) {
            done(&whole);
        }
    }
    true
}

/// Tells a document's own lines from those of standard error that fall between them.
fn can_continue_json(line: &[u8]) -> bool {
    let value = line.strip_suffix(b",").unwrap_or(line);
    matches!(line, [b'"' | b'{' | b'}' | b']' | b',', ..] | [b'['])
        || serde_json::from_slice::<serde::de::IgnoredAny>(value).is_ok()
}

#[derive(Default)]
struct Document {
    bytes: Vec<u8>,
    line: usize,
    depth: usize,
    indent: usize,
    /// Its lines are not indented, so the margin says nothing about depth.
    is_flat: bool,
    in_string: bool,
    is_escaped: bool,
}

impl Document {
    /// A `{` at this document's own margin starts the next one.
    fn is_cut_off_by(&self, line: &[u8], indent: usize) -> bool {
        line.starts_with(b"{") && indent <= self.indent && !self.is_flat
    }

    /// Takes the line up to the closing brace, and returns what is left of it.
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

    fn piece<'a>(&'a self, label: Option<&'a str>) -> Piece<'a> {
        Piece { label, line: self.line, content: Content::Json(&self.bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(stream: &[u8]) -> Vec<String> {
        let mut pieces = Vec::new();
        let mut describe = |piece: Piece| {
            let (kind, bytes) = match piece.content {
                Content::Json(bytes) => ("json", bytes),
                Content::Other { text, .. } => ("other", text.trim_ascii()),
            };
            pieces.push(format!("{} {kind} {}", piece.label.unwrap_or("-"), String::from_utf8_lossy(bytes)));
        };
        let mut splitter = Splitter::new(stream);
        while splitter.advance(&mut describe).unwrap() {}
        pieces
    }

    #[test]
    fn keeps_interleaved_nodes_and_their_chatter_apart() {
        let stream = b"a: {\n 1: {\na:   \"x\": \"}\\\"\",\na: [warn] low\n 1: }\na:   \"y\": 2\r\na: }\n";
        assert_eq!(pieces(stream), ["a other [warn] low", "1 json {}", r#"a json {"x": "}\"","y": 2}"#]);
    }

    #[test]
    fn a_cut_off_document_does_not_swallow_the_next() {
        assert_eq!(
            pieces(b"{\n  \"a\": [\n{\"b\n{}{}\n{"),
            [r#"- json {"a": ["#, r#"- json {"b"#, "- json {}", "- json {}", "- json {"]
        );
    }

    #[test]
    fn reads_arrays_and_documents_without_indentation() {
        assert_eq!(pieces(b"[\n  {},\n  {}\n]\n[{},{}]"), ["- json {}"; 4]);
        assert_eq!(pieces(b"{\n\"a\": [\n{\n}\n]\n}"), [r#"- json {"a": [{}]}"#]);
    }

    #[test]
    fn a_long_line_reads_the_same_wherever_its_parts_end() {
        let documents = [r#"{"a": "} \" {"}"#, r#"{"b": [{}]}"#];
        for shift in 0..40 {
            let line = format!("n1: [{}{}]\r\n", " ".repeat(PART_BYTES - shift), documents.join(", "));
            assert_eq!(pieces(line.as_bytes()), documents.map(|json| format!("n1 json {json}")));
        }
    }

    #[test]
    fn no_line_of_a_random_stream_is_lost() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let stream: Vec<u8> = (0..40).map(|_| *random.choice(b"{}[]\"\\:, \n\n1a#\xff").unwrap()).collect();
            let marks = |bytes: &[u8]| bytes.contains(&b'#');
            assert_eq!(pieces(&stream).iter().any(|piece| marks(piece.as_bytes())), marks(&stream));
        }
    }
}
