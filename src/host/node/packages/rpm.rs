//! Reads rpm's SQLite database, which RHEL has used since release 9. The older Berkeley DB format is not read.

use itertools::Itertools;

use super::sqlite::{ALL_ROWS, Database, SCHEMA_TABLE, number};
use crate::host::Root;

const FILES: [&str; 2] = ["/var/lib/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/rpmdb.sqlite"];
const TAG_VERSION: usize = 1001;
const TAG_RELEASE: usize = 1002;

/// Returns the name and version of each wanted package, sorted by name.
pub fn read(root: &Root, wanted: fn(&str) -> bool) -> Option<Vec<(String, String)>> {
    let database = Database::new(FILES.iter().find_map(|file| root.open(file))?)?;
    let schema = database.rows(SCHEMA_TABLE, ALL_ROWS)?;
    let table = |name: &str| {
        let row = schema.iter().find(|row| row.get(1).is_some_and(|column| column == name.as_bytes()))?;
        u32::try_from(integer(row.get(3)?)?).ok()
    };
    let headers = table("Packages")?;
    let package = |row: &Vec<Vec<u8>>| {
        let name = std::str::from_utf8(row.first()?).ok().filter(|name| wanted(name))?;
        let id = integer(row.get(1)?)?;
        let header = database.rows(headers, id..=id)?.pop()?.pop()?;
        let version = format!("{}-{}", text(&header, TAG_VERSION)?, text(&header, TAG_RELEASE)?);
        Some((name.to_owned(), version))
    };
    let names = database.rows(table("Name")?, ALL_ROWS)?;
    Some(names.iter().filter_map(package).sorted_by(|a, b| a.0.cmp(&b.0)).collect())
}

fn integer(column: &[u8]) -> Option<u64> {
    Some(number(column, 0, column.len())? as u64)
}

/// Reads a string tag. A header is a count, a length, that many entries of (tag, type, offset, count), and their data.
fn text(header: &[u8], tag: usize) -> Option<&str> {
    let (entries, data) = header.get(8..)?.split_at_checked(number(header, 0, 4)?.checked_mul(16)?)?;
    let entry = entries.chunks_exact(16).find(|entry| number(entry, 0, 4) == Some(tag))?;
    std::ffi::CStr::from_bytes_until_nul(data.get(number(entry, 8, 4)?..)?).ok()?.to_str().ok()
}
