//! Detects a file's format from its first bytes, because file names are unreliable and a pipe has none.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::stack::is_compressed;

/// The number of bytes that are examined.
pub const HEAD_BYTES: u64 = 4 << 10;

const GIVE_THE_LOG: &str = "give the job's output as text";
const UNPACK: &str = "unpack it, and name the logs in it";
const CONVERT: &str = "convert it with `iconv -f UTF-32 -t UTF-8`";

/// The magic bytes, description and advice for each format that is refused. Programs and core files contain every
/// message that their libraries can print, so searching them would report causes that never occurred.
const NOT_READ: [(&[u8], &str, &str); 9] = [
    (b"\x7fELF", "a program, library or core file", "give the job's output; a core file is for a debugger such as gdb"),
    (b"LPKSHHRH", "a journal file of systemd", "pipe it in with `journalctl --file FILE`"),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK),
    (b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (b"\x04\x22\x4d\x18", "compressed with LZ4", "pipe it in with `lz4 -dc FILE`"),
    (b"%PDF-", "a PDF file", GIVE_THE_LOG),
    (b"SQLite format 3\0", "an SQLite database", GIVE_THE_LOG),
    (b"\xff\xfe\0\0", "UTF-32 text", CONVERT),
    (b"\0\0\xfe\xff", "UTF-32 text", CONVERT),
];

pub enum FileFormat {
    Text,
    Utf16(&'static Encoding),
    Compressed,
    Tar,
    Zip,
    NotRead {
        what: &'static str,
        next_step: &'static str,
    },
    /// Binary data of no known format. It may still be a log whose start is damaged.
    Binary,
}

impl FileFormat {
    pub fn of(head: &[u8]) -> Self {
        if let Some((_, what, next_step)) = NOT_READ.iter().find(|(magic, ..)| head.starts_with(magic)) {
            return Self::NotRead { what, next_step };
        }
        match head {
            _ if is_compressed(head) => Self::Compressed,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) => Self::Tar,
            _ => utf16(head).map(Self::Utf16).unwrap_or(if is_binary(head) { Self::Binary } else { Self::Text }),
        }
    }
}

/// A log is mostly ASCII, so in UTF-16 every other byte is zero. With a byte order mark, fewer zeros are enough.
fn utf16(head: &[u8]) -> Option<&'static Encoding> {
    let (pairs, marked) = (head.as_chunks::<2>().0, Encoding::for_bom(head).map(|(encoding, _)| encoding));
    let fits = |(encoding, high): &(&'static Encoding, usize)| {
        let ascii = pairs.iter().filter(|pair| pair[*high] == 0 && pair[1 - high] != 0).count();
        ascii * if marked == Some(encoding) { 16 } else { 2 } > pairs.len()
    };
    [(UTF_16LE, 1), (UTF_16BE, 0)].into_iter().find(fits).map(|(encoding, _)| encoding)
}

/// About one in eleven random bytes is a control character that no terminal uses. A run of zeros counts at most once,
/// because a log that was truncated while it was being written starts with such a run.
fn is_binary(head: &[u8]) -> bool {
    let start = head.iter().position(|byte| *byte != 0).unwrap_or(head.len());
    let end = head.iter().rposition(|byte| *byte != 0).map_or(start, |last| last + 1);
    let body = &head[start..end];
    let controls = body.iter().filter(|byte| matches!(byte, 1..=6 | 0x0e..=0x1a | 0x1c..=0x1f | 0x7f)).count();
    let pieces = body.split(|byte| *byte == 0).filter(|piece| !piece.is_empty());
    let (length, number) = pieces.fold((0, 0), |(length, number), piece| (length + piece.len(), number + 1));
    let odd = controls + number;
    odd > 3 && odd * 20 > length
}
