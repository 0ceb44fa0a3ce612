//! Gets the text out of a log file, through compression, archives and UTF-16, and records what it cannot read.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use encoding_rs_io::DecodeReaderBytesBuilder;
use zip::ZipArchive;
use zip::result::ZipResult;

use super::content::{FileFormat, HEAD_BYTES};
use super::scan::{Scan, Unread};
use crate::stack::decompressed;

/// A compressed log in a compressed tar file has three layers.
const MAX_LAYERS: usize = 6;
const MAX_FILES: usize = 100_000;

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
            self.skip_rest(name, &cause);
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

    fn skip_rest(&mut self, name: &str, cause: &dyn Display) {
        let next_step = "copy the file again, once the job has finished writing it";
        self.skip(name, &format!("was not read to its end: {cause}"), next_step);
    }

    fn skip(&mut self, name: &str, reason: &str, next_step: &'static str) {
        // Record the error once, although it passes through every layer on its way out.
        if self.unread.last().is_none_or(|last| last.name != name) {
            self.unread.push(Unread { name: name.to_owned(), reason: format!("{name} {reason}"), next_step });
        }
    }
}
