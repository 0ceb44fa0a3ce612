//! Rewrites the JSON in a log as the plain lines that its strings contain. Ansible, Docker, journald and CloudWatch all
//! wrap logs this way.
//!
//! A JSON parser cannot be used, because the JSON may follow a prefix, be truncated, be spread over prefixed lines, or
//! be one line of gigabytes. Added lines end in a carriage return, so that the file's line numbers do not change.

use std::mem::take;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern::compile;
use super::prefix::{Prefix, launchers_length};

/// The most bytes of a string that are buffered before they are written out.
const HELD_BYTES: usize = 64 << 10;
const MAX_KEY_BYTES: usize = 64;
const MAX_PREFIX_BYTES: usize = 128;
const MAX_FIELD_BYTES: usize = 256;

/// Keys whose value is a line of the log, even if it is one word.
const MESSAGES: [&str; 7] = ["log", "message", "MESSAGE", "msg", "stdout", "stderr", ""];
/// Metadata keys of Docker, CloudWatch and journald. They are dropped, like Ansible's, because they would separate the
/// lines of a multi-line message.
const METADATA: [&str; 8] =
    ["stream", "time", "timestamp", "ingestionTime", "eventId", "logStreamName", "PRIORITY", "SYSLOG_RAW"];
const ANSIBLE_METADATA: [&str; 3] = ["changed", "cmd", "_raw_params"];
/// Ansible repeats each of these strings as a list of lines under the second key.
const REPEATED: [(&str, &str); 2] = [("stdout", "stdout_lines"), ("stderr", "stderr_lines")];

static OBJECT: LazyLock<Regex> = LazyLock::new(|| compile(r#"(?:\[\s*)?\{\s*"[^"\\]*"\s*:"#));
/// Matches a line of indented JSON, or of a list of strings, from its first quote.
static MEMBER: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"^"(?:[^"\\]|\\.)*(?:"\s*(?::\s*["\[{\dtfn-]|[,\]]?\s*$|,\s*")|\\n)"#));
static ANSIBLE_RESULT: LazyLock<Regex> =
    LazyLock::new(|| compile(r"\b(?:fatal|failed|changed|ok): \[([\w.-]+)[^\]]*\].* => $|([\w.-]+) \| [A-Z]+!? => $"));

#[derive(Default)]
pub struct Unwrapper {
    /// Whether the current position in the line is inside JSON.
    in_line: bool,
    /// Whether the previous line was part of an indented document.
    in_document: bool,
    /// How many braces are open on this line. `None` on a line that starts inside a document.
    depth: Option<usize>,
    in_string: bool,
    /// The most recent string. The next character shows whether it is a key or a value.
    string: Option<Vec<u8>>,
    key: Vec<u8>,
    in_list: bool,
    /// Which entries of `REPEATED` the current object has already supplied.
    has_given: [bool; REPEATED.len()],
    /// The launcher's prefix, which is repeated on each added line.
    prefix: Vec<u8>,
    /// The object's numbers and single words. They are written after its message, as in `(level: error)`.
    fields: Vec<u8>,
    /// Ansible's `fatal: [gpu1]: FAILED!`, which is written after the output that led to it.
    ansible_status: Vec<u8>,
    /// Whether anything has been written since the last line break.
    is_line_open: bool,
}

impl Unwrapper {
    pub fn is_in_json(&self) -> bool {
        self.in_line || self.in_document
    }

    pub fn rewrite(&mut self, block: &[u8], is_last: bool, out: &mut Vec<u8>) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', block) {
            self.take_text(&block[start..end], out);
            self.end_line(out);
            out.push(block[end]);
            start = end + 1;
        }
        self.take_text(&block[start..], out);
        if is_last {
            self.end_line(out);
        }
    }

    fn take_text(&mut self, mut text: &[u8], out: &mut Vec<u8>) {
        while !text.is_empty() {
            if !self.in_line {
                let Some(start) = self.find_json(text, out) else {
                    self.in_document = false;
                    return self.write(text, out);
                };
                (self.in_line, text) = (true, &text[start..]);
            }
            text = self.take_json(text, out);
        }
    }

    /// Returns the offset at which JSON starts, after handling the text before it.
    fn find_json(&mut self, text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let quote = memchr::memchr(b'"', text);
        let is_member = quote.map_or(self.in_document, |quote| {
            text[..quote].trim_ascii_end().last() != Some(&b'{') && MEMBER.is_match(&text[quote..])
        });
        if is_member && !self.is_line_open {
            let start = launchers_length(&text[..quote.unwrap_or(text.len())]);
            let lead = text[start..quote.unwrap_or(text.len())].trim_ascii();
            let is_number = |byte: &u8| byte.is_ascii_digit() && self.is_in_bytes();
            if lead.iter().all(|byte| b"[]{}, ".contains(byte) || is_number(byte)) {
                self.set_prefix(&text[..start]);
                (self.depth, self.in_document) = (None, true);
                return Some(start);
            }
        }
        let start = quote.and_then(|_| OBJECT.find(text))?.start();
        let lead = &text[..start];
        if let Some(result) = ANSIBLE_RESULT.captures(lead) {
            let host = [result.get(1).or(result.get(2))?.as_bytes(), b": "].concat();
            self.set_prefix(&host[..launchers_length(&host)]);
            self.ansible_status = lead.to_vec();
        } else if !self.is_line_open {
            let length = launchers_length(lead);
            self.set_prefix(&lead[..length]);
            if !lead[length..].trim_ascii().is_empty() {
                self.write(lead, out);
            }
        } else {
            self.write(lead, out);
        }
        self.depth = Some(0);
        Some(start)
    }

    fn set_prefix(&mut self, prefix: &[u8]) {
        self.prefix.clear();
        if (1..=MAX_PREFIX_BYTES).contains(&prefix.len()) {
            self.prefix.extend_from_slice(prefix.trim_ascii_end());
            self.prefix.push(b' ');
        }
    }

    /// Returns the text that follows the JSON.
    fn take_json<'a>(&mut self, mut text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        while let Some((&byte, rest)) = text.split_first() {
            if self.in_string {
                text = self.take_string(text, out);
                continue;
            }
            match byte {
                b' ' | b'\t' => {}
                b':' => self.take_key(out),
                b',' if self.is_in_bytes() => {}
                b'"' | b',' | b'[' | b']' | b'{' | b'}' => {
                    self.take_value(out);
                    self.take_mark(byte, out);
                    if byte == b'}' && self.depth == Some(0) {
                        self.in_line = false;
                        // Skip the brackets and commas between the objects of a list.
                        let next = rest.iter().position(|byte| !b"], ".contains(byte)).unwrap_or(rest.len());
                        return if matches!(rest.get(next), None | Some(b'{')) { &rest[next..] } else { rest };
                    }
                }
                _ => {
                    let length = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
                    let (word, rest) = text.split_at(length.count());
                    if !self.take_word(word, out) {
                        // Another process's output has interrupted the JSON, or this was never JSON.
                        self.take_value(out);
                        self.in_line = false;
                        self.write(b" ", out);
                        return text;
                    }
                    text = rest;
                    continue;
                }
            }
            text = rest;
        }
        text
    }

    fn take_mark(&mut self, mark: u8, out: &mut Vec<u8>) {
        match mark {
            b'"' => (self.in_string, self.string) = (true, Some(Vec::new())),
            b'[' => self.in_list = true,
            b'{' => self.depth = self.depth.map(|depth| depth + 1),
            b'}' => {
                self.depth = self.depth.map(|depth| depth.saturating_sub(1));
                self.has_given = Default::default();
                self.write_fields(out);
            }
            _ => {}
        }
        if b"]{}".contains(&mark) {
            self.key.clear();
            self.in_list = false;
        }
    }

    /// Consumes the open string up to the next escape or its end, and returns the remaining text.
    fn take_string<'a>(&mut self, text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        let string = self.string.get_or_insert_default();
        let (plain, rest) = text.split_at(memchr::memchr2(b'"', b'\\', text).unwrap_or(text.len()));
        string.extend_from_slice(plain);
        let rest = match rest {
            [b'\\', rest @ ..] => unescape(rest, string),
            [_, rest @ ..] => {
                self.in_string = false;
                rest
            }
            [] => rest,
        };
        self.pass_on_long_string(out);
        rest
    }

    fn pass_on_long_string(&mut self, out: &mut Vec<u8>) {
        if let Some(string) = self.string.as_mut().filter(|string| string.len() > HELD_BYTES) {
            let unfinished = string.split_off(memchr::memrchr(b'\n', string).map_or(string.len(), |last| last + 1));
            self.take_value(out);
            self.string = Some(unfinished);
        }
    }

    fn take_key(&mut self, out: &mut Vec<u8>) {
        let key = self.string.take().unwrap_or_default();
        self.in_list = false;
        // A table of message counts has the messages as its keys.
        if key.iter().any(u8::is_ascii_whitespace) || key.len() > MAX_KEY_BYTES {
            self.write_lines(&key, out);
            self.key.clear();
        } else {
            self.key = key;
        }
    }

    /// Returns false if the word is not a JSON number or constant.
    fn take_word(&mut self, word: &[u8], out: &mut Vec<u8>) -> bool {
        let Ok(word) = str::from_utf8(word) else { return false };
        match word {
            "false" | "null" => {}
            _ if self.is_in_bytes() && word.parse::<u8>().is_ok() => {
                self.string.get_or_insert_default().extend(word.parse::<u8>());
                self.pass_on_long_string(out);
            }
            _ if word == "true" || word.parse::<f64>().is_ok() => self.add_field(word.as_bytes(), out),
            _ => return false,
        }
        true
    }

    /// Whether this is a list of bytes, which is how journald writes a message with colour codes or other controls.
    fn is_in_bytes(&self) -> bool {
        self.in_list && self.key == b"MESSAGE"
    }

    fn take_value(&mut self, out: &mut Vec<u8>) {
        let Some(value) = self.string.take().filter(|value| !value.is_empty()) else { return };
        let is_key = |key: &str| self.key == key.as_bytes();
        for ((whole, list), has_given) in REPEATED.iter().zip(&mut self.has_given) {
            *has_given |= is_key(whole);
            if *has_given && is_key(list) {
                return;
            }
        }
        if MESSAGES.into_iter().any(is_key) || self.in_list || value.iter().any(u8::is_ascii_whitespace) {
            if !self.is_metadata() {
                self.write_lines(&value, out);
            }
        } else {
            self.add_field(&value, out);
        }
    }

    fn is_metadata(&self) -> bool {
        let is_journalds = self.key.starts_with(b"_") && !self.key.iter().any(u8::is_ascii_lowercase);
        is_journalds || METADATA.iter().chain(&ANSIBLE_METADATA).any(|key| self.key == key.as_bytes())
    }

    fn add_field(&mut self, value: &[u8], out: &mut Vec<u8>) {
        if self.is_metadata() {
            return;
        }
        let opening: &[u8] = if self.fields.is_empty() { b"(" } else { b", " };
        let colon: &[u8] = if self.key.is_empty() { b"" } else { b": " };
        [opening, &self.key, colon, value].iter().for_each(|part| self.fields.extend_from_slice(part));
        if self.fields.len() > MAX_FIELD_BYTES {
            self.write_fields(out);
        }
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        if self.in_string || !self.is_in_bytes() || !self.in_document {
            self.take_value(out);
        }
        self.write_fields(out);
        if !self.ansible_status.is_empty() {
            out.push(b'\r');
            out.append(&mut self.ansible_status);
        }
        if !self.in_document {
            self.take_mark(b']', out);
        }
        (self.in_line, self.in_string, self.is_line_open) = (false, false, false);
    }

    fn write_fields(&mut self, out: &mut Vec<u8>) {
        if !self.fields.is_empty() {
            out.extend_from_slice(if self.is_line_open { b" " } else { &self.prefix });
            out.append(&mut self.fields);
            self.write(b")", out);
        }
    }

    fn write_lines(&mut self, text: &[u8], out: &mut Vec<u8>) {
        let lines = text.split(|byte| b"\n\r".contains(byte)).filter(|line| !line.is_empty());
        // If Ansible ran a launcher, the lines name their own hosts, and Ansible's host must not be added.
        let names_origin = |line| {
            let prefix = Prefix::of(&String::from_utf8_lossy(line));
            prefix.host.is_some() || prefix.rank.is_some()
        };
        if !self.ansible_status.is_empty() && !self.prefix.is_empty() && lines.clone().any(names_origin) {
            self.prefix.clear();
        }
        for line in lines {
            out.extend(take(&mut self.is_line_open).then_some(b'\r'));
            out.extend_from_slice(&self.prefix);
            self.write(line, out);
        }
    }

    fn write(&mut self, text: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(text);
        self.is_line_open = true;
    }
}

/// Appends what the escape after a backslash stands for, and returns the text that follows it. Escapes are decoded one
/// at a time, because a string may be truncated or larger than memory.
fn unescape<'a>(text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    let unit = |text: &[u8]| u16::from_str_radix(str::from_utf8(text.strip_prefix(b"u")?.get(..4)?).ok()?, 16).ok();
    let (character, length) = match text.first() {
        Some(b'n') => ('\n', 1),
        Some(b'r') => ('\r', 1),
        Some(b't') => ('\t', 1),
        Some(b'b' | b'f') => (' ', 1),
        Some(&byte @ (b'"' | b'\\' | b'/')) => (char::from(byte), 1),
        _ => {
            let second = text.get(5..).and_then(|rest| unit(rest.strip_prefix(b"\\")?));
            match unit(text).and_then(|first| char::decode_utf16([first].into_iter().chain(second)).next()) {
                Some(Ok(character)) => (character, 6 * character.len_utf16() - 1),
                Some(Err(_)) => (char::REPLACEMENT_CHARACTER, 5),
                None => ('\\', 0),
            }
        }
    };
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    &text[length..]
}

#[cfg(test)]
mod tests;
