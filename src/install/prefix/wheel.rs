//! Unpacks the wanted directories of Python wheels. Files are extracted in parallel, largest first.

use std::collections::{BTreeMap, btree_map};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use fs_err::os::unix::fs::OpenOptionsExt;
use glob::Pattern;
use itertools::Itertools;
use rayon::prelude::*;
use zip::{CompressionMethod, ZipArchive};

use super::archive::{SIZE_LIMIT, damaged};
use crate::install::checksum::Fetched;
use crate::install::progress::{ProgressReader, Task};
use crate::stack::Result;

const BLOCK: usize = 256 << 10;

type WheelArchive = ZipArchive<BufReader<fs_err::File>>;

struct WheelEntry {
    wheel: usize,
    index: usize,
    size: u64,
    executable: bool,
}

/// Only plain files are written, so nothing can be written through a link.
pub fn unpack(wheels: &[Fetched], take: &[String], prefix: &Path, task: &dyn Task) -> Result<()> {
    let mut entries = BTreeMap::new();
    for (wheel, file) in wheels.iter().enumerate() {
        entries.extend(list(wheel, file, take).map_err(|cause| damaged(&file.artifact.file, cause))?);
    }
    let size = entries.values().fold(0_u64, |sum, entry: &WheelEntry| sum.saturating_add(entry.size));
    if size > SIZE_LIMIT {
        let cause = format!("they unpack to more than the limit of {} GiB", SIZE_LIMIT >> 30);
        return Err(damaged("the wheels", io::Error::other(cause)));
    }
    task.expect(size);
    let mut dirs = entries.keys().filter_map(|path: &PathBuf| path.parent()).dedup();
    dirs.try_for_each(|dir| fs_err::create_dir_all(prefix.join(dir)))?;
    let entries = entries.into_iter().sorted_by_key(|(_, entry)| std::cmp::Reverse(entry.size));
    entries.par_bridge().try_for_each_init(BTreeMap::<usize, WheelArchive>::new, |opened, (path, entry)| {
        let file = &wheels[entry.wheel];
        let mut write = || {
            let wheel = match opened.entry(entry.wheel) {
                btree_map::Entry::Occupied(wheel) => wheel.into_mut(),
                btree_map::Entry::Vacant(slot) => slot.insert(open(file)?),
            };
            extract(wheel, &entry, &prefix.join(&path), task)
        };
        write().map_err(|cause| damaged(&file.artifact.file, cause))
    })
}

fn open(file: &Fetched) -> io::Result<WheelArchive> {
    Ok(ZipArchive::new(BufReader::new(fs_err::File::open(&file.path)?))?)
}

/// Lists the wanted files of a wheel, each with its path in the prefix.
fn list(wheel: usize, file: &Fetched, take: &[String]) -> io::Result<Vec<(PathBuf, WheelEntry)>> {
    let dirs =
        take.iter().map(|dir| Ok((Pattern::new(dir).map_err(io::Error::other)?, Path::new(dir).components().count())));
    let dirs: Vec<(Pattern, usize)> = dirs.collect::<io::Result<_>>()?;
    let (mut archive, mut wanted) = (open(file)?, Vec::new());
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index)?;
        let is_plain = |path: &PathBuf| path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        let path = member.enclosed_name().filter(is_plain);
        let path = path.ok_or_else(|| io::Error::other("one of its entries leads out of the directory"))?;
        let is_taken =
            |(dir, depth): &&(Pattern, usize)| dir.matches_path(&path.components().take(*depth).collect::<PathBuf>());
        let depth = if dirs.is_empty() { Some(0) } else { dirs.iter().find(is_taken).map(|(_, depth)| *depth) };
        if let Some(depth) = depth.filter(|depth| !member.is_dir() && path.components().count() > *depth) {
            let executable = member.unix_mode().is_some_and(|mode| mode & 0o111 != 0);
            let entry = WheelEntry { wheel, index, size: member.size(), executable };
            wanted.push((path.components().skip(depth).collect(), entry));
        }
    }
    Ok(wanted)
}

fn extract(wheel: &mut WheelArchive, entry: &WheelEntry, path: &Path, task: &dyn Task) -> io::Result<()> {
    let mode = if entry.executable { 0o777 } else { 0o666 };
    let file = fs_err::File::options().write(true).create_new(true).mode(mode).open(path)?;
    let mut output = BufWriter::with_capacity(BLOCK.min(entry.size as usize + 1), file);
    let member = wheel.by_index_raw(entry.index)?;
    let (crc, method) = (member.crc32(), member.compression());
    // zip's own reader inflates 8 KiB at a time, which is slower.
    let packed = BufReader::with_capacity(BLOCK.min(member.compressed_size() as usize).max(1), member);
    let content: Box<dyn Read> = match method {
        CompressionMethod::Stored => Box::new(packed),
        CompressionMethod::Deflated => Box::new(DeflateDecoder::new(packed)),
        other => return Err(io::Error::other(format!("it is compressed with {other}"))),
    };
    let mut content = CrcReader::new(content);
    let written = io::copy(&mut ProgressReader(&mut content, task).take(entry.size.saturating_add(1)), &mut output)?;
    if (written, content.crc().sum()) != (entry.size, crc) {
        return Err(io::Error::other(format!("{} does not match its recorded size and CRC", path.display())));
    }
    output.flush()
}
