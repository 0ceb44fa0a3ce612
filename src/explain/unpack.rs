//! Gets the text out of a log file, through compression, archives and UTF-16, and records what it cannot read.
//! A file's format is detected from its first bytes, because file names are unreliable and a pipe has none.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use zip::ZipArchive;
use zip::result::ZipResult;

use super::scan::{Scan, Unread};
use crate::stack::{decompressed, is_compressed};

/// A compressed log in a compressed tar file has three layers.
const MAX_LAYERS: usize = 6;
const MAX_FILES: usize = 100_000;
/// The number of bytes from which the format is detected.
const HEAD_BYTES: u64 = 4 << 10;

impl Scan<'_> {
    /// Each file in an archive is treated as a separate log, named `ARCHIVE/PATH`.
    pub fn read_file(&mut self, name: &str, file: &File) {
        self.unpack(name, &mut &*file, Some(file), MAX_LAYERS);
    }

    /// `file` is given if `stream` is that whole file. A zip archive needs it, because it is read from the end.
    fn unpack(&mut self, name: &str, stream: &mut dyn Read, file: Option<&File>, layers: usize) {
        let Some(layers) = layers.checked_sub(1) else {
            return self.skip(name, &format!("is packed more than {MAX_LAYERS} times"), "unpack it first");
        };
        let mut head = Vec::new();
        let read_error = stream.take(HEAD_BYTES).read_to_end(&mut head).err();
        let content = FileFormat::of(&head);
        let mut whole = Cursor::new(head).chain(stream.take(if read_error.is_some() { 0 } else { u64::MAX }));
        let outcome = match content {
            FileFormat::Text => self.read(name, whole),
            FileFormat::Utf16(encoding) => {
                let mut text = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(whole);
                return self.unpack(name, &mut text, None, layers);
            }
            FileFormat::Compressed => decompressed(whole).map(|mut inner| self.unpack(name, &mut inner, None, layers)),
            FileFormat::Tar => self.read_tar(name, &mut whole, layers),
            FileFormat::Zip => match file.filter(|file| { *file }.rewind().is_ok()) {
                Some(file) => self.read_zip(name, file, layers).map_err(io::Error::other),
                None => {
                    let what = "is a zip file, which cannot be read from a pipe or from inside another file";
                    return self.skip(name, what, "save it as a file of its own, and name that");
                }
            },
            FileFormat::NotRead { what, next_step } => return self.skip(name, &format!("is {what}"), next_step),
            FileFormat::Binary => {
                let next_step = "give the job's output as text, or pipe it in with `strings FILE`";
                self.skip(name, "holds binary data", next_step);
                self.read_for_causes(name, whole)
            }
        };
        if let Some(cause) = read_error.or(outcome.err()) {
            let next_step = "copy the file again, once the job has finished writing it";
            self.skip(name, &format!("was not read to its end: {cause}"), next_step);
        }
    }

    fn read_tar(&mut self, name: &str, stream: &mut dyn Read, layers: usize) -> io::Result<()> {
        let mut archive = tar::Archive::new(stream);
        for entry in archive.entries()? {
            let mut entry = entry?;
            // Links and directories have no content.
            if entry.size() > 0 && !entry.header().entry_type().is_pax_global_extensions() {
                let member =
                    format!("{name}/{}", String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./"));
                self.read_member(&member, &mut entry, layers)?;
            }
        }
        // Read to the end, because the compression's checksum comes after the tar data.
        io::copy(archive.into_inner(), &mut io::sink()).map(drop)
    }

    fn read_zip(&mut self, name: &str, file: &File, layers: usize) -> ZipResult<()> {
        let mut archive = ZipArchive::new(BufReader::new(file))?;
        for index in 0..archive.len() {
            let member = format!("{name}/{}", archive.name_for_index(index).transpose()?.unwrap_or_default());
            match archive.by_index(index) {
                Ok(mut entry) if entry.is_file() => self.read_member(&member, &mut entry, layers)?,
                Ok(_) => {}
                Err(cause) => self.skip(&member, &format!("cannot be unpacked: {cause}"), "unpack it with unzip first"),
            }
        }
        Ok(())
    }

    fn read_member(&mut self, name: &str, stream: &mut dyn Read, layers: usize) -> io::Result<()> {
        if self.files.len().max(self.unread.len()) >= MAX_FILES {
            return Err(io::Error::other(format!("it holds more than the limit of {MAX_FILES} files")));
        }
        self.unpack(name, stream, None, layers);
        Ok(())
    }

    fn skip(&mut self, name: &str, reason: &str, next_step: &'static str) {
        // Record the error once, although it passes through every layer on its way out.
        if self.unread.last().is_none_or(|last| last.name != name) {
            self.unread.push(Unread { name: name.to_owned(), reason: format!("{name} {reason}"), next_step });
        }
    }
}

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

enum FileFormat {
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
    fn of(head: &[u8]) -> Self {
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
