//! Checks a topology or graph file as NCCL's own parser reads it (`src/graph/xml.cc`). That parser refuses much that is
//! valid XML, such as a declaration or a tab, so a general parser would pass files that stop NCCL.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FileState;

/// The version of both formats.
const VERSION: &[u8] = b"1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum XmlFault {
    #[error("text stands outside a tag")]
    Text,
    #[error("a tab stands between tags, where only spaces may")]
    Tab,
    #[error("NCCL does not accept an <?xml ...?> declaration")]
    Declaration,
    #[error("a tag is malformed")]
    Tag,
    #[error("a closing tag does not match the open one")]
    Mismatch,
    #[error("the file ends inside an element")]
    Truncated,
    #[error("the outermost element lacks version=\"1\"")]
    Version,
}

/// `root` is the outermost element that NCCL looks for. It passes over any other.
pub fn check(bytes: &[u8], root: &str) -> FileState {
    let mut parser = Parser { rest: bytes };
    match parser.document(root.as_bytes()) {
        Ok(true) => FileState::Valid,
        Ok(false) => FileState::Irrelevant,
        Err(fault) => {
            let read = &bytes[..bytes.len() - parser.rest.len()];
            FileState::Malformed { line: read.iter().filter(|byte| **byte == b'\n').count() + 1, fault }
        }
    }
}

struct Parser<'a> {
    rest: &'a [u8],
}

struct Tag<'a> {
    name: &'a [u8],
    version: Option<&'a [u8]>,
    /// It closes itself.
    is_empty: bool,
}

/// A name, its value if it has one, and the character after them.
type Token<'a> = (&'a [u8], Option<&'a [u8]>, u8);

impl<'a> Parser<'a> {
    /// Returns whether the document has the element `root`.
    fn document(&mut self, root: &[u8]) -> Result<bool, XmlFault> {
        let (mut open, mut has_root) = (Vec::new(), false);
        while let Some(start) = self.rest.iter().position(|byte| !b" \n\r".contains(byte)) {
            self.rest = &self.rest[start..];
            match self.rest {
                [b'<', b'!', b'-', b'-', comment @ ..] => {
                    let end = memchr::memmem::find(comment, b"-->").ok_or(XmlFault::Truncated)?;
                    self.rest = &comment[end + "-->".len()..];
                }
                [b'<', b'?', ..] => return Err(XmlFault::Declaration),
                [b'<', b'/', tag @ ..] => {
                    self.rest = tag;
                    let (name, None, b'>') = self.token()? else { return Err(XmlFault::Tag) };
                    if open.pop() != Some(name) {
                        return Err(XmlFault::Mismatch);
                    }
                }
                [b'<', tag @ ..] => {
                    self.rest = tag;
                    let Tag { name, version, is_empty } = self.opening_tag()?;
                    if open.is_empty() && name == root {
                        has_root = version.is_some_and(|version| version.trim_ascii() == VERSION);
                        if !has_root {
                            return Err(XmlFault::Version);
                        }
                    }
                    open.extend((!is_empty).then_some(name));
                }
                [b'\t', ..] => return Err(XmlFault::Tab),
                _ => return Err(XmlFault::Text),
            }
        }
        if open.is_empty() { Ok(has_root) } else { Err(XmlFault::Truncated) }
    }

    fn opening_tag(&mut self) -> Result<Tag<'a>, XmlFault> {
        let (name, None, mut last) = self.token()? else { return Err(XmlFault::Tag) };
        let mut version = None;
        while last == b' ' {
            let (key, value, after) = self.token()?;
            version = version.or(value.filter(|_| key == b"version"));
            last = after;
        }
        let is_empty = last == b'/';
        if is_empty {
            last = self.token()?.2;
        }
        if last == b'>' { Ok(Tag { name, version, is_empty }) } else { Err(XmlFault::Tag) }
    }

    fn token(&mut self) -> Result<Token<'a>, XmlFault> {
        let (name, last) = self.until(b"= >/\n\r")?;
        if last != b'=' {
            return Ok((name, None, last));
        }
        let quote @ (b'"' | b'\'') = self.byte()? else { return Err(XmlFault::Tag) };
        let (value, _) = self.until(&[quote])?;
        Ok((name, Some(value), self.byte()?))
    }

    /// The text before the first of these characters, and that character.
    fn until(&mut self, ends: &[u8]) -> Result<(&'a [u8], u8), XmlFault> {
        let length = self.rest.iter().position(|byte| ends.contains(byte)).ok_or(XmlFault::Truncated)?;
        let text;
        (text, self.rest) = self.rest.split_at(length);
        Ok((text, self.byte()?))
    }

    fn byte(&mut self) -> Result<u8, XmlFault> {
        self.rest.split_off_first().copied().ok_or(XmlFault::Truncated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPOLOGY: &str = "<!-- a > b -->\r\n<system version='1'>\n  <cpu numaid=\"0\" >\n    <pci busid=\"0000:10:1c.0\" \
                            link_speed=\"8 GT/s\"/>\n  </cpu>\n</system>\n";

    #[test]
    fn a_file_is_judged_as_nccl_judges_it() {
        assert_eq!(check(TOPOLOGY.as_bytes(), "system"), FileState::Valid);
        for text in ["", "<html><body></body></html>", "<graphs version=\"1\"/>"] {
            assert_eq!(check(text.as_bytes(), "system"), FileState::Irrelevant, "{text}");
        }
        for (text, line, fault) in [
            ("hello\n", 1, XmlFault::Text),
            ("\u{feff}<system version=\"1\"/>", 1, XmlFault::Text),
            ("<?xml version=\"1.0\"?>\n<system version=\"1\"/>", 1, XmlFault::Declaration),
            ("<system version=\"1\">\n\t<cpu/>\n</system>", 2, XmlFault::Tab),
            ("<system version=1/>", 1, XmlFault::Tag),
            ("<system version=\"2\"/>", 1, XmlFault::Version),
            ("<system>\n</system>", 1, XmlFault::Version),
            ("<system version=\"1\">\n<cpu>\n</system>", 3, XmlFault::Mismatch),
            ("<system version=\"1\">\n<cpu numaid=\"0\"", 2, XmlFault::Truncated),
        ] {
            assert_eq!(check(text.as_bytes(), "system"), FileState::Malformed { line, fault }, "{text}");
        }
    }

    #[test]
    fn a_file_that_is_cut_short_is_never_valid_and_no_damage_panics() {
        let (whole, mut random) = (TOPOLOGY.trim_end().as_bytes(), fastrand::Rng::with_seed(1));
        assert!((0..whole.len()).all(|length| check(&whole[..length], "system") != FileState::Valid));
        for _ in 0..5000 {
            let mut damaged = whole.to_vec();
            damaged[random.usize(..whole.len())] = random.choice(*b"<>/=\"'!- \n\0\xff").unwrap();
            if let FileState::Malformed { line, .. } = check(&damaged, "system") {
                assert!(line <= 7);
            }
        }
    }
}
