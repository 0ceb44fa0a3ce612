//! Detects damage: files of a package that are missing or have changed since it was installed.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io::Read;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;

use super::disk::{entries, file_name, link_target};
use super::file_list::{FILE_LIST, FileList, ctime, mtime};
use super::receipt::Stamp;
use super::search_paths::library_dir;
use super::{Receipt, read_record, unless_damaged};
use crate::stack::lookup::{exists, unless_absent};
use crate::stack::{RECEIPT, Result, count};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// The sizes of the programs and libraries, which is quick enough for every `run`.
    KeyFiles,
    AllFiles,
}

impl Receipt {
    /// What is wrong with the package at `prefix`, as a phrase to put after its name. A file that can't be read is an
    /// error, and not damage.
    pub fn damage(&self, prefix: &Path, depth: Depth) -> Result<Option<String>> {
        if !exists(prefix)? {
            return Ok(Some("is gone from the store".to_owned()));
        }
        // A package from gpuenv 0.1.0 has no recorded sizes, but a truncated library can still be recognised.
        let unrecorded = if self.has_file_list { BTreeMap::new() } else { self.find_key_files(prefix)? };
        for (file, stamp) in self.checked_files().chain(unrecorded.keys().map(|file| (file, None))) {
            let path = prefix.join(file);
            let Some(found) = unless_absent(fs_err::metadata(&path))? else {
                return Ok(Some(format!("has lost {}", shown(path)?.display())));
            };
            // Programs and shared libraries are never empty, unlike a header or the `__init__.py` in a wheel's `bin/`.
            let is_binary =
                || file_name(file).contains(".so") || (file.starts_with("bin") && self.provides.contains(file));
            let is_damaged = match stamp {
                Some(stamp) if stamp.size == found.len() => false,
                Some(_) => self.origin.is_none() || is_truncated(&path)?,
                None => found.is_file() && is_binary() && is_truncated(&path)?,
            };
            if is_damaged {
                return Ok(Some(format!("has a damaged file, {}", shown(path)?.display())));
            }
        }
        match depth {
            Depth::KeyFiles => Ok(None),
            Depth::AllFiles => self.damage_to_other_files(prefix),
        }
    }

    /// A linked file on the host that was truncated after the package was made. No install can repair that.
    pub fn cut_short_on_host(&self, prefix: &Path) -> Result<Option<PathBuf>> {
        for (file, stamp) in &self.key_files {
            let path = prefix.join(file);
            let has_shrunk = unless_absent(fs_err::metadata(&path))?.is_some_and(|found| found.len() < stamp.size);
            if has_shrunk && is_truncated(&path)? {
                return Ok(Some(shown(path)?));
            }
        }
        Ok(None)
    }

    fn damage_to_other_files(&self, prefix: &Path) -> Result<Option<String>> {
        let lost = |file: &str| format!("has lost {}", prefix.join(file).display());
        if unless_damaged(read_record::<Self>(&prefix.join(RECEIPT)))?.is_none() {
            return Ok(Some(lost(RECEIPT)));
        }
        if let Some(gone) = self.lost_on_host(prefix)? {
            return Ok(Some(format!("has lost {}", gone.display())));
        }
        if !self.has_file_list {
            return Ok(None);
        }
        let Some(list) = FileList::read(prefix)? else { return Ok(Some(lost(FILE_LIST))) };
        let damaged = list.damaged(prefix)?;
        Ok(damaged.split_first().map(|(first, others)| {
            let what = match first.is_gone {
                true => lost(first.file),
                false => format!("has a damaged file, {}", prefix.join(first.file).display()),
            };
            if others.is_empty() { what } else { format!("{what}, and {} besides", count(others.len(), "file")) }
        }))
    }

    /// A linked file on the host that is gone.
    fn lost_on_host(&self, prefix: &Path) -> Result<Option<PathBuf>> {
        for dir in ["bin", "include", "lib"].iter().filter(|_| self.origin.is_some()) {
            for link in entries(&prefix.join(dir))? {
                let Some(target) = link_target(&link)?.filter(|target| target.is_absolute()) else { continue };
                if unless_absent(fs_err::symlink_metadata(&target))?.is_none() {
                    return Ok(Some(target));
                }
            }
        }
        Ok(None)
    }

    /// Whether the host's files that it links to were written or removed since it was made. Their version may be
    /// the same.
    pub fn host_files_changed(&self, prefix: &Path) -> Result<bool> {
        for (file, stamp) in self.checked_files().filter(|_| self.origin.is_some()) {
            let Some(found) = unless_absent(fs_err::metadata(prefix.join(file)))? else { return Ok(true) };
            let has_changed = match stamp {
                Some(stamp) => *stamp != self.stamp(&found),
                None => ctime(&found) > mtime(&fs_err::metadata(prefix)?),
            };
            if has_changed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The key files and the files in the recipe's `provides`. Only key files have a stamp.
    pub(super) fn checked_files(&self) -> impl Iterator<Item = (&PathBuf, Option<&Stamp>)> {
        let unstamped = self.provides.iter().filter(|file| !self.key_files.contains_key(*file));
        unstamped.map(|file| (file, None)).chain(self.key_files.iter().map(|(file, stamp)| (file, Some(stamp))))
    }

    /// The key files are the programs, the libraries and the files in `provides`. If one were lost, the shell or the loader
    /// would silently use another copy.
    pub(super) fn find_key_files(&self, prefix: &Path) -> Result<BTreeMap<PathBuf, Stamp>> {
        let mut files = self.provides.clone();
        for dir in ["bin", library_dir(self.component)] {
            for path in entries(&prefix.join(dir))? {
                // A `libx.so` link is used only by the linker, so it is not a key file.
                let is_opened = match file_name(&path).split_once(".so") {
                    Some((_, version)) => !version.is_empty() || link_target(&path)?.is_none(),
                    None => dir == "bin",
                };
                files.extend(is_opened.then(|| Path::new(dir).join(file_name(&path))));
            }
        }
        let mut stamps = BTreeMap::new();
        for file in files {
            let found = unless_absent(fs_err::metadata(prefix.join(&file)))?.filter(Metadata::is_file);
            stamps.extend(found.map(|found| (file, self.stamp(&found))));
        }
        Ok(stamps)
    }

    fn stamp(&self, file: &Metadata) -> Stamp {
        Stamp { size: file.len(), modified: self.origin.is_some().then(|| mtime(file)) }
    }
}

/// Whether a file is empty, or is an ELF file that ends before its section table does.
fn is_truncated(path: &Path) -> Result<bool> {
    let (file, mut start) = (fs_err::File::open(path)?, Vec::new());
    let size = file.metadata()?.len();
    file.take(size_of::<FileHeader64<LE>>() as u64).read_to_end(&mut start)?;
    let end = |header: &FileHeader64<LE>| {
        header.e_shoff(LE).saturating_add(u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE)))
    };
    Ok(size == 0 || FileHeader64::<LE>::parse(&*start).is_ok_and(|header| end(header) > size))
}

/// The host's own name for a file that a package links to.
fn shown(path: PathBuf) -> Result<PathBuf> {
    Ok(link_target(&path)?.filter(|target| target.is_absolute()).unwrap_or(path))
}
