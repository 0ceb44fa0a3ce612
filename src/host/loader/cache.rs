//! Parses `/etc/ld.so.cache` in each of its formats: old, new, and old followed by new.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const OLD_HEADER: usize = 16;
const OLD_ENTRY: usize = 12;
const NEW_HEADER: usize = 48;
const NEW_ENTRY: usize = 24;
const EXTENSION_MAGIC: usize = 0xeaa4_2174;
const HWCAPS_SECTION: usize = 1;
/// If this bit is set in the upper half of an entry's hwcap field, the lower half indexes the `glibc-hwcaps` names.
const NAMED_HWCAPS: usize = 1 << 30;

#[derive(Default)]
pub struct Cache {
    bytes: Vec<u8>,
    table: Table,
}

/// The position and layout of the entries, as offsets into the file.
#[derive(Clone, Copy, Default)]
struct Table {
    first: usize,
    count: usize,
    stride: usize,
    strings: usize,
}

/// Which processors an entry is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hwcaps<'a> {
    Any,
    /// A subdirectory of `glibc-hwcaps`, such as `x86-64-v3`.
    Named(&'a str),
    /// A subdirectory such as `tls` or `haswell`.
    Legacy,
}

#[derive(Clone, Copy, Debug)]
pub struct CacheEntry<'a> {
    pub name: &'a str,
    pub path: &'a Path,
    /// Identifies the C library and the architecture that the entry is for.
    pub flags: usize,
    pub hwcaps: Hwcaps<'a>,
}

impl Cache {
    /// A file that cannot be parsed gives an empty cache, as it does for the loader.
    pub fn parse(bytes: Vec<u8>) -> Self {
        let whole = |table: &Table| table.first + table.count * table.stride <= bytes.len();
        Self { table: table(&bytes).filter(whole).unwrap_or_default(), bytes }
    }

    /// Whether the file has content that the loader cannot parse.
    pub fn is_damaged(&self) -> bool {
        !self.bytes.is_empty() && self.table.stride == 0
    }

    /// The loader does not find the `glibc-hwcaps` names in a file that starts with the old format.
    pub fn offers_hwcaps(&self) -> bool {
        self.table.strings == 0
    }

    /// The entries whose name starts with `prefix`, in the file's order.
    pub fn entries<'a>(&'a self, prefix: &str) -> impl Iterator<Item = CacheEntry<'a>> {
        let starts = (0..self.table.count).map(|index| self.table.first + index * self.table.stride);
        let matches = move |at: &usize| self.pointed_at(at + 4).is_some_and(|name| name.starts_with(prefix.as_bytes()));
        starts.filter(matches).filter_map(|at| self.entry(at))
    }

    fn entry(&self, at: usize) -> Option<CacheEntry<'_>> {
        let hwcaps = match self.table.stride {
            NEW_ENTRY => match (word(&self.bytes, at + 16)?, word(&self.bytes, at + 20)?) {
                (0, 0) => Hwcaps::Any,
                (index, upper) if upper & NAMED_HWCAPS != 0 => Hwcaps::Named(self.hwcaps_name(index)?),
                _ => Hwcaps::Legacy,
            },
            _ => Hwcaps::Any,
        };
        Some(CacheEntry {
            name: self.string(at + 4)?.to_str().ok()?,
            path: Path::new(OsStr::from_bytes(self.string(at + 8)?.to_bytes())),
            flags: word(&self.bytes, at)?,
            hwcaps,
        })
    }

    fn hwcaps_name(&self, index: usize) -> Option<&str> {
        let word = |at| word(&self.bytes, at);
        let extension = word(self.table.strings + 32).filter(|at| word(*at) == Some(EXTENSION_MAGIC))?;
        let sections = (0..word(extension + 4)?.min(16)).map(|section| extension + 8 + section * 16);
        let section = sections.into_iter().find(|at| word(*at) == Some(HWCAPS_SECTION))?;
        self.string(word(section + 8)? + index * 4)?.to_str().ok()
    }

    /// The rest of the file, from the string whose offset is stored at `at`.
    fn pointed_at(&self, at: usize) -> Option<&[u8]> {
        self.bytes.get(self.table.strings + word(&self.bytes, at)?..)
    }

    fn string(&self, at: usize) -> Option<&CStr> {
        CStr::from_bytes_until_nul(self.pointed_at(at)?).ok()
    }
}

fn table(bytes: &[u8]) -> Option<Table> {
    if !bytes.starts_with(OLD_MAGIC) {
        return new_table(bytes, 0);
    }
    let count = word(bytes, 12)?;
    let end = OLD_HEADER + count * OLD_ENTRY;
    let old = Table { first: OLD_HEADER, count, stride: OLD_ENTRY, strings: end };
    new_table(bytes, end.next_multiple_of(8)).or(Some(old))
}

fn new_table(bytes: &[u8], start: usize) -> Option<Table> {
    let header = bytes.get(start..).filter(|header| header.starts_with(NEW_MAGIC))?;
    Some(Table { first: start + NEW_HEADER, count: word(header, 20)?, stride: NEW_ENTRY, strings: start })
}

/// Reads a 32-bit number. Sums of a few such numbers cannot overflow on a 64-bit machine.
fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}
