//! Decodes JSON escapes one at a time, because a string may be truncated or larger than memory.

/// Appends what the escape after a backslash stands for, and returns the text that follows it.
pub fn unescape<'a>(text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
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
