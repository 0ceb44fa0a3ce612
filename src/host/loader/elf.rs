//! Reads an ELF file's dynamic section and searches its other sections for text, without reading the whole file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::host::Root;

type Header = elf::FileHeader64<LE>;

/// Far larger than any real dynamic section, but small enough that a damaged header cannot exhaust memory.
const TABLE_LIMIT: u64 = 1 << 20;
/// How many bytes of a section are searched for text.
const SCAN_LIMIT: u64 = 32 << 20;
const CHUNK: usize = 64 << 10;
const TEXT_LIMIT: usize = 8 << 10;

/// Why a file cannot be read as a 64-bit, little-endian ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElfError {
    /// The file is missing, or this user may not read it.
    Unreadable,
    /// The file is for a 32-bit or big-endian machine.
    Foreign,
    /// The file is truncated, or is not an ELF file.
    Damaged,
}

/// The entries of the dynamic section that affect the library search.
#[derive(Clone, Debug, Default)]
pub struct Dynamic {
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// Linked with `-z nodefaultlib`.
    pub no_default_dirs: bool,
}

pub struct Elf {
    file: File,
    pub size: u64,
    /// `e_machine`.
    pub machine: u16,
    /// Whether the file is a shared object with a dynamic section. The loader accepts nothing else as a library.
    pub is_shared: bool,
    pub dynamic: Dynamic,
}

impl Elf {
    pub fn open(root: &Root, path: impl AsRef<Path>) -> Result<Self, ElfError> {
        let Some(file) = root.open(&path) else {
            let is_special = root.metadata(path).is_some_and(|metadata| !metadata.is_file());
            return Err(if is_special { ElfError::Damaged } else { ElfError::Unreadable });
        };
        let mut ident = [0; 6];
        file.read_exact_at(&mut ident, 0).map_err(|_| ElfError::Damaged)?;
        match ident {
            [0x7f, b'E', b'L', b'F', 2, 1] => Self::parse(file).ok_or(ElfError::Damaged),
            [0x7f, b'E', b'L', b'F', 1 | 2, 1 | 2] => Err(ElfError::Foreign),
            _ => Err(ElfError::Damaged),
        }
    }

    fn parse(file: File) -> Option<Self> {
        let size = file.metadata().ok()?.len();
        let data = ReadCache::new(&file);
        let header = Header::parse(&data).ok().filter(|header| header.e_phnum(LE) != elf::PN_XNUM)?;
        let segments = header.program_headers(LE, &data).ok()?;
        let fits = |(offset, length): (u64, u64)| offset.checked_add(length).is_some_and(|end| end <= size);
        if !segments.iter().all(|segment| segment.p_type(LE) != elf::PT_LOAD || fits(segment.file_range(LE))) {
            return None;
        }
        let dynamic_segment = segments.iter().find(|segment| segment.p_type(LE) == elf::PT_DYNAMIC);
        let dynamic = match dynamic_segment {
            Some(segment) if segment.p_filesz(LE) > TABLE_LIMIT => return None,
            Some(segment) => read_dynamic(&file, segments, segment.dynamic(LE, &data).ok()??)?,
            None => Dynamic::default(),
        };
        let is_shared = header.e_type(LE) == elf::ET_DYN && dynamic_segment.is_some();
        let machine = header.e_machine(LE).0;
        Some(Self { file, size, machine, is_shared, dynamic })
    }

    /// Calls `read` on the text after each occurrence of `marker` in a section, and returns its first result.
    pub fn find<T>(&self, section: &str, marker: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (start, length) = self.section(section)?;
        let end = start.checked_add(length.min(SCAN_LIMIT))?.min(self.size);
        let finder = memmem::Finder::new(marker);
        // Chunks overlap by one byte less than the marker, so that each occurrence is in exactly one chunk.
        let mut buffer = vec![0; CHUNK + marker.len().saturating_sub(1)];
        for offset in (start..end).step_by(CHUNK) {
            let wanted = usize::try_from(end - offset).map_or(buffer.len(), |left| left.min(buffer.len()));
            let chunk = buffer.get_mut(..wanted)?;
            self.file.read_exact_at(chunk, offset).ok()?;
            let mut texts = finder.find_iter(chunk).map(|at| text_at(&self.file, offset + (at + marker.len()) as u64));
            if let Some(answer) = texts.find_map(|text| read(&text?)) {
                return Some(answer);
            }
        }
        None
    }

    pub fn contains(&self, section: &str, text: &str) -> bool {
        self.find(section, text, |_| Some(())).is_some()
    }

    /// A section's offset and length in the file.
    fn section(&self, name: &str) -> Option<(u64, u64)> {
        let data = ReadCache::new(&self.file);
        let header = Header::parse(&data).ok().filter(|header| header.e_shnum(LE) != 0)?;
        let sections = header.section_headers(LE, &data).ok()?;
        let names = sections.get(header.section_strings_index(LE, &data).ok()?.0)?;
        let names = Some(names).filter(|names| names.sh_size(LE) <= TABLE_LIMIT)?.data(LE, &data).ok()?;
        let is_named = |section: &&elf::SectionHeader64<LE>| {
            let rest = names.get(section.sh_name(LE) as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        sections.iter().find(is_named)?.file_range(LE)
    }
}

/// Uses the program headers, as the loader does, because a file need not have a section table.
fn read_dynamic(file: &File, segments: &[elf::ProgramHeader64<LE>], entries: &[elf::Dyn64<LE>]) -> Option<Dynamic> {
    let entries = || entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
    let values = |tag| entries().filter(move |entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE));
    let address = values(elf::DT_STRTAB).next()?;
    let strings = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr(LE)).filter(|within| *within < segment.p_filesz(LE))?;
        segment.p_offset(LE).checked_add(within)
    })?;
    let texts = |tag| values(tag).filter_map(|value| text_at(file, strings.checked_add(value)?));
    Some(Dynamic {
        soname: texts(elf::DT_SONAME).next(),
        needed: texts(elf::DT_NEEDED).take(1024).collect(),
        rpath: texts(elf::DT_RPATH).next(),
        runpath: texts(elf::DT_RUNPATH).next(),
        no_default_dirs: values(elf::DT_FLAGS_1).any(|flags| flags & elf::DF_1_NODEFLIB.0 != 0),
    })
}

/// The text from `offset` to the next zero byte.
fn text_at(file: &File, offset: u64) -> Option<String> {
    let mut buffer = [0; TEXT_LIMIT];
    let length = file.read_at(&mut buffer, offset).ok()?;
    let end = memchr::memchr(0, &buffer).unwrap_or(length);
    Some(String::from_utf8_lossy(buffer.get(..end)?).into_owned())
}
