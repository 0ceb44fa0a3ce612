//! Turns the JSON in a log into the lines that its strings hold, as Ansible, Docker, journald and CloudWatch wrap them.
//!
//! A parser would not do: the JSON may follow a prefix, be cut off, be spread over prefixed lines, or be one line of
//! gigabytes. New lines end in a carriage return, so that the file's lines keep their numbers.

mod escape;

use std::mem::take;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::prefix::{Prefix, launchers_length};
use super::suspect::compile;
use escape::unescape;

/// How much of a string is held back before it is passed on.
const HELD_BYTES: usize = 64 << 10;
const LONGEST_KEY: usize = 64;
const LONGEST_PREFIX: usize = 128;
const MOST_FIELD_BYTES: usize = 256;

/// Keys whose value is a line of the log, even if it is one word.
const MESSAGES: [&str; 7] = ["log", "message", "MESSAGE", "msg", "stdout", "stderr", ""];
/// What Docker, CloudWatch, Ansible and journald record beside a message. It would part the lines of one message.
const BOOKKEEPING: [&str; 11] = [
    "stream",
    "time",
    "timestamp",
    "ingestionTime",
    "eventId",
    "logStreamName",
    "changed",
    "cmd",
    "_raw_params",
    "PRIORITY",
    "SYSLOG_RAW",
];
/// Ansible gives each of these a second time, as a list.
const REPEATED: [(&str, &str); 2] = [("stdout", "stdout_lines"), ("stderr", "stderr_lines")];

static OBJECT: LazyLock<Regex> = LazyLock::new(|| compile(r#"(?:\[\s*)?\{\s*"[^"\\]*"\s*:"#));
/// A line of indented JSON, or a list of strings, from its first quote on.
static MEMBER: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"^"(?:[^"\\]|\\.)*(?:"\s*(?::\s*["\[{\dtfn-]|[,\]]?\s*$|,\s*")|\\n)"#));
static ANSIBLE_RESULT: LazyLock<Regex> =
    LazyLock::new(|| compile(r"\b(?:fatal|failed|changed|ok): \[([\w.-]+)[^\]]*\].* => $|([\w.-]+) \| [A-Z]+!? => $"));

#[derive(Default)]
pub struct Unwrapper {
    /// The line so far ends in JSON.
    in_line: bool,
    /// The last line was a part of an indented document.
    in_document: bool,
    /// How many braces are open on this line. `None` on a line that starts inside a document.
    depth: Option<usize>,
    in_string: bool,
    /// The last string. What follows it tells whether it is a key.
    string: Option<Vec<u8>>,
    key: Vec<u8>,
    in_list: bool,
    /// Which of `REPEATED` this object has given.
    has_given: [bool; REPEATED.len()],
    /// The launchers' prefix, which each new line gets too.
    prefix: Vec<u8>,
    /// The numbers and single words of the object. They go after its message, as in `(level: error)`.
    fields: Vec<u8>,
    /// Ansible's `fatal: [gpu1]: FAILED!`, which goes after the output that led to it.
    verdict: Vec<u8>,
    /// Something has been written since the last line break.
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

    /// Gives the place where JSON starts, and deals with the text before it.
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
            self.verdict = lead.to_vec();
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
        if (1..=LONGEST_PREFIX).contains(&prefix.len()) {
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
                        // The marks of a list of objects are no text.
                        let next = rest.iter().position(|byte| !b"], ".contains(byte)).unwrap_or(rest.len());
                        return if matches!(rest.get(next), None | Some(b'{')) { &rest[next..] } else { rest };
                    }
                }
                _ => {
                    let length = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
                    let (word, rest) = text.split_at(length.count());
                    if !self.take_word(word, out) {
                        // Another writer has cut in, or it never was JSON.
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

    /// Takes what there is of the open string, and returns the rest.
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
        // A table of counts has its messages as keys.
        if key.iter().any(u8::is_ascii_whitespace) || key.len() > LONGEST_KEY {
            self.write_lines(&key, out);
            self.key.clear();
        } else {
            self.key = key;
        }
    }

    /// False if it is no number or constant.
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

    /// journald gives a message with control characters, such as colour codes, as a list of bytes.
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
            if !self.is_bookkeeping() {
                self.write_lines(&value, out);
            }
        } else {
            self.add_field(&value, out);
        }
    }

    fn is_bookkeeping(&self) -> bool {
        let is_journalds = self.key.starts_with(b"_") && !self.key.iter().any(u8::is_ascii_lowercase);
        is_journalds || BOOKKEEPING.iter().any(|key| self.key == key.as_bytes())
    }

    fn add_field(&mut self, value: &[u8], out: &mut Vec<u8>) {
        if self.is_bookkeeping() {
            return;
        }
        let opening: &[u8] = if self.fields.is_empty() { b"(" } else { b", " };
        let colon: &[u8] = if self.key.is_empty() { b"" } else { b": " };
        [opening, &self.key, colon, value].iter().for_each(|part| self.fields.extend_from_slice(part));
        if self.fields.len() > MOST_FIELD_BYTES {
            self.write_fields(out);
        }
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        if self.in_string || !self.is_in_bytes() || !self.in_document {
            self.take_value(out);
        }
        self.write_fields(out);
        if !self.verdict.is_empty() {
            out.push(b'\r');
            out.append(&mut self.verdict);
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
        // Where Ansible ran a launcher, the lines come from other hosts than Ansible's.
        let names_speaker = |line| {
            let prefix = Prefix::of(&String::from_utf8_lossy(line));
            prefix.host.is_some() || prefix.rank.is_some()
        };
        if !self.verdict.is_empty() && !self.prefix.is_empty() && lines.clone().any(names_speaker) {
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

#[cfg(test)]
mod tests;
