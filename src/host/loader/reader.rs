//! Reads small pieces of a large file. A library may be a gigabyte long and lie on NFS, so it is never mapped or read
//! whole. Neighbouring pieces come from one read.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::pod::{self, Pod};

/// The least that one read fetches.
const WINDOW: usize = 4096;
/// Far larger than any real table, but small enough that a damaged header cannot exhaust memory.
const TABLE_LIMIT: usize = 32 << 20;
/// C++ templates make names of tens of kilobytes.
const TEXT_LIMIT: usize = 1 << 20;

/// Each method returns `None` if the file ends too early or cannot be read.
pub struct Reader<'a> {
    file: &'a File,
    size: u64,
    start: u64,
    window: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a File, size: u64) -> Self {
        Self { file, size, start: 0, window: Vec::new() }
    }

    pub fn one<T: Pod>(&mut self, offset: u64) -> Option<T> {
        self.many(offset, 1)?.first().copied()
    }

    pub fn many<T: Pod>(&mut self, offset: u64, count: usize) -> Option<&[T]> {
        let length = count.checked_mul(size_of::<T>()).filter(|length| *length <= TABLE_LIMIT)?;
        if self.held_from(offset).len() < length {
            offset.checked_add(length as u64).filter(|end| *end <= self.size)?;
            self.fetch(offset, length)?;
        }
        pod::slice_from_bytes(self.held_from(offset), count).ok().map(|(items, _)| items)
    }

    /// The bytes from `offset` to the next zero byte.
    pub fn text(&mut self, offset: u64) -> Option<&[u8]> {
        loop {
            let held = self.held_from(offset);
            if let Some(end) = memchr::memchr(0, held) {
                return self.held_from(offset).get(..end);
            }
            if held.len() >= TEXT_LIMIT || offset.checked_add(held.len() as u64)? >= self.size {
                return None;
            }
            self.fetch(offset, held.len() * 2)?;
        }
    }

    pub fn string(&mut self, offset: u64) -> Option<String> {
        Some(String::from_utf8_lossy(self.text(offset)?).into_owned())
    }

    fn held_from(&self, offset: u64) -> &[u8] {
        let skipped = offset.checked_sub(self.start).and_then(|skipped| usize::try_from(skipped).ok());
        skipped.and_then(|skipped| self.window.get(skipped..)).unwrap_or_default()
    }

    /// Reads `length` bytes, and on to the end of the last page, since the kernel fetches that anyway.
    fn fetch(&mut self, offset: u64, length: usize) -> Option<()> {
        let end = offset.checked_add(length.max(1) as u64)?.checked_next_multiple_of(WINDOW as u64)?.min(self.size);
        self.start = offset;
        self.window.resize(usize::try_from(end.checked_sub(offset)?).ok()?, 0);
        self.file.read_exact_at(&mut self.window, offset).inspect_err(|_| self.window.clear()).ok()
    }
}
