//! Reads rows from an SQLite file, following <https://www.sqlite.org/fileformat2.html>.
//!
//! The SQLite library is not used, because it opens a file by its resolved path, which under `--pid` lies outside the
//! job's root. Its alternative, a copy in memory, would mean reading the whole database.

use std::cell::Cell;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;

const INTERIOR: u8 = 0x05;
const LEAF: u8 = 0x0d;
/// A longer row is truncated to about this size.
const ROW_LIMIT: usize = 32 << 10;
/// The most pages that are read, so that a damaged file whose pages form a cycle cannot hang the reader.
const PAGE_BUDGET: u32 = 10_000;

pub const SCHEMA_TABLE: u32 = 1;
pub const ALL_ROWS: RangeInclusive<u64> = 0..=u64::MAX;

pub struct Database {
    file: File,
    page_size: usize,
    usable: usize,
    budget: Cell<u32>,
}

impl Database {
    pub fn new(file: File) -> Option<Self> {
        let mut header = [0; 21];
        file.read_exact_at(&mut header, 0).ok().filter(|()| header.starts_with(b"SQLite format 3\0"))?;
        let page_size = Some(number(&header, 16, 2)?).map(|size| if size == 1 { 1 << 16 } else { size })?;
        let usable = page_size.checked_sub(number(&header, 20, 1)?).filter(|usable| *usable >= 480)?;
        Some(Self { file, page_size, usable, budget: Cell::new(PAGE_BUDGET) })
    }

    /// The rows with these ids in the table that starts at `root_page`. Each row is a list of its columns' bytes.
    pub fn rows(&self, root_page: u32, ids: RangeInclusive<u64>) -> Option<Vec<Vec<Vec<u8>>>> {
        let (mut rows, mut pending) = (Vec::new(), vec![root_page as usize]);
        while let Some(page_number) = pending.pop() {
            let page = self.page(page_number)?;
            let header = if page_number == 1 { 100 } else { 0 };
            let kind = *page.get(header)?;
            let pointers = header + if kind == LEAF { 8 } else { 12 };
            let cell = |index: usize| page.get(number(&page, pointers + 2 * index, 2)?..);
            let mut highest = 0;
            for index in 0..number(&page, header + 3, 2)? {
                let cell = cell(index)?;
                if kind == LEAF {
                    let (length, rest) = varint(cell)?;
                    let (id, rest) = varint(rest)?;
                    if ids.contains(&id) {
                        rows.push(columns(&self.payload(rest, usize::try_from(length).ok()?)?)?);
                    }
                } else if highest <= *ids.end() {
                    highest = varint(cell.get(4..)?)?.0;
                    pending.extend(number(cell, 0, 4).filter(|_| highest >= *ids.start()));
                }
            }
            match kind {
                INTERIOR => pending.extend(number(&page, header + 8, 4).filter(|_| highest < *ids.end())),
                LEAF => {}
                _ => return None,
            }
        }
        Some(rows)
    }

    fn page(&self, number: usize) -> Option<Vec<u8>> {
        self.budget.set(self.budget.get().checked_sub(1)?);
        let mut page = vec![0; self.page_size];
        self.file.read_exact_at(&mut page, number.checked_sub(1)? as u64 * self.page_size as u64).ok()?;
        Some(page)
    }

    /// A row's bytes: those in its cell, then those on its overflow pages.
    fn payload(&self, cell: &[u8], length: usize) -> Option<Vec<u8>> {
        let (most, least) = (self.usable - 35, (self.usable - 12) * 32 / 255 - 23);
        if length <= most {
            return Some(cell.get(..length)?.to_vec());
        }
        let local = Some(least + (length - least) % (self.usable - 4)).filter(|local| *local <= most).unwrap_or(least);
        let (mut bytes, mut next) = (cell.get(..local)?.to_vec(), number(cell, local, 4)?);
        while next != 0 && bytes.len() < ROW_LIMIT {
            let page = self.page(next)?;
            bytes.extend(page.get(4..self.usable)?);
            next = number(&page, 0, 4)?;
        }
        bytes.truncate(length);
        Some(bytes)
    }
}

/// A big-endian number of `width` bytes.
pub fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at.checked_add(width)?)?.iter().fold(0, |number, byte| (number << 8) | usize::from(*byte)))
}

fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (own, rest) = bytes.split_at(bytes.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1);
    Some((own.iter().fold(0, |number, byte| (number << 7) | u64::from(byte & 0x7f)), rest))
}

fn columns(row: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (header, mut body) = row.split_at_checked(usize::try_from(varint(row)?.0).ok()?)?;
    let (mut kinds, mut columns) = (varint(header)?.1, Vec::new());
    while let Some((kind, rest)) = varint(kinds) {
        let length = match kind {
            1..=4 => kind,
            5 => 6,
            6 | 7 => 8,
            _ => kind.saturating_sub(12) / 2,
        };
        let (value, after) = body.split_at(usize::try_from(length).ok()?.min(body.len()));
        // Serial type 9 is the number 1, which takes no bytes.
        columns.push(if kind == 9 { vec![1] } else { value.to_vec() });
        (kinds, body) = (rest, after);
    }
    Some(columns)
}
