//! Reads an ELF file's headers and dynamic section, and searches its other sections for text, without reading the whole
//! file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use rustix::fs::{Advice, fadvise};

use super::reader::Reader;
use crate::host::Root;

type Header = elf::FileHeader64<LE>;

/// Far more entries than any real dynamic section has.
const ENTRY_LIMIT: usize = 1 << 16;
/// How many bytes of a section are searched for text.
const SCAN_LIMIT: u64 = 32 << 20;
const CHUNK: usize = 64 << 10;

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
    pub(super) file: File,
    header: Header,
    segments: Vec<elf::ProgramHeader64<LE>>,
    entries: Vec<elf::Dyn64<LE>>,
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
        // Without this advice, the kernel reads up to megabytes ahead of each header.
        fadvise(&file, 0, None, Advice::Random).ok();
        let size = file.metadata().map_err(|_| ElfError::Unreadable)?.len();
        let mut reader = Reader::new(&file, size);
        match reader.many::<u8>(0, 6) {
            Some([0x7f, b'E', b'L', b'F', 2, 1]) => {}
            Some([0x7f, b'E', b'L', b'F', 1 | 2, 1 | 2]) => return Err(ElfError::Foreign),
            _ => return Err(ElfError::Damaged),
        }
        let (header, segments, entries) = read_headers(&mut reader, size).ok_or(ElfError::Damaged)?;
        let is_shared = header.e_type(LE) == elf::ET_DYN && !entries.is_empty();
        let machine = header.e_machine(LE).0;
        let elf = Self { file, header, segments, entries, size, machine, is_shared, dynamic: Dynamic::default() };
        let dynamic = if elf.entries.is_empty() { Some(Dynamic::default()) } else { elf.read_dynamic() };
        Ok(Self { dynamic: dynamic.ok_or(ElfError::Damaged)?, ..elf })
    }

    /// Whether the file is a program. Some libraries, such as libc, can be run too, but they have a soname.
    pub fn is_program(&self) -> bool {
        let is_position_independent = self.values(elf::DT_FLAGS_1).any(|flags| flags & elf::DF_1_PIE.0 != 0);
        let has_interpreter = self.segment(elf::PT_INTERP).is_some() && self.dynamic.soname.is_none();
        self.header.e_type(LE) == elf::ET_EXEC || is_position_independent || has_interpreter
    }

    /// The loader that the kernel starts for this program.
    pub fn interpreter(&self) -> Option<PathBuf> {
        self.reader().string(self.segment(elf::PT_INTERP)?.p_offset(LE)).map(PathBuf::from)
    }

    /// Calls `read` on the text after each occurrence of `marker` in a section, and returns its first result.
    pub fn find<T>(&self, section: &str, marker: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let [Some((start, length))] = self.sections([section]) else { return None };
        let end = start.checked_add(length.min(SCAN_LIMIT))?.min(self.size);
        let (finder, mut reader) = (memmem::Finder::new(marker), self.reader());
        // Chunks overlap by one byte less than the marker, so that each occurrence is in exactly one chunk.
        let mut buffer = vec![0; CHUNK + marker.len().saturating_sub(1)];
        for offset in (start..end).step_by(CHUNK) {
            let wanted = usize::try_from(end - offset).map_or(buffer.len(), |left| left.min(buffer.len()));
            let chunk = buffer.get_mut(..wanted)?;
            self.file.read_exact_at(chunk, offset).ok()?;
            let mut texts = finder.find_iter(chunk).map(|at| reader.string(offset + (at + marker.len()) as u64));
            if let Some(answer) = texts.find_map(|text| read(&text?)) {
                return Some(answer);
            }
        }
        None
    }

    pub fn contains(&self, section: &str, text: &str) -> bool {
        self.find(section, text, |_| Some(())).is_some()
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.file, self.size)
    }

    /// The offset and length of each of these sections. A file need not have a section table.
    pub(super) fn sections<const N: usize>(&self, wanted: [&str; N]) -> [Option<(u64, u64)>; N] {
        let mut reader = self.reader();
        let sections = reader.many::<elf::SectionHeader64<LE>>(self.header.e_shoff(LE), self.header.e_shnum(LE).into());
        let sections = sections.unwrap_or_default().to_vec();
        let names = sections.get(usize::from(self.header.e_shstrndx(LE).0)).and_then(|names| names.file_range(LE));
        let names = names.and_then(|(offset, length)| reader.many::<u8>(offset, length.try_into().ok()?));
        wanted.map(|name| {
            let is_named = |section: &&elf::SectionHeader64<LE>| {
                let rest = names.and_then(|names| names.get(section.sh_name(LE) as usize..));
                rest.and_then(|rest| rest.strip_prefix(name.as_bytes())).is_some_and(|rest| rest.first() == Some(&0))
            };
            sections.iter().find(is_named)?.file_range(LE)
        })
    }

    /// The values of the dynamic section's entries with this tag.
    pub(super) fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
    }

    /// The file offset of the table that this tag points to. It goes by the program headers, as the loader does.
    pub(super) fn table(&self, tag: elf::DynamicTag) -> Option<u64> {
        let address = self.values(tag).next()?;
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(LE)).filter(|within| *within < segment.p_filesz(LE))?;
            segment.p_offset(LE).checked_add(within)
        })
    }

    fn segment(&self, kind: elf::ProgramType) -> Option<&elf::ProgramHeader64<LE>> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind)
    }

    fn read_dynamic(&self) -> Option<Dynamic> {
        let (strings, mut reader) = (self.table(elf::DT_STRTAB)?, self.reader());
        let mut texts = |tag| -> Option<Vec<String>> {
            self.values(tag).take(1024).map(|value| reader.string(strings.checked_add(value)?)).collect()
        };
        Some(Dynamic {
            needed: texts(elf::DT_NEEDED)?,
            soname: texts(elf::DT_SONAME)?.pop(),
            rpath: texts(elf::DT_RPATH)?.pop(),
            runpath: texts(elf::DT_RUNPATH)?.pop(),
            no_default_dirs: self.values(elf::DT_FLAGS_1).any(|flags| flags & elf::DF_1_NODEFLIB.0 != 0),
        })
    }
}

type Headers = (Header, Vec<elf::ProgramHeader64<LE>>, Vec<elf::Dyn64<LE>>);

/// `None` if a segment reaches past the end of the file, as it does in a download that was cut short.
fn read_headers(reader: &mut Reader, size: u64) -> Option<Headers> {
    let header = reader.one::<Header>(0).filter(|header| header.is_supported())?;
    let segments = reader.many::<elf::ProgramHeader64<LE>>(header.e_phoff(LE), header.e_phnum(LE).into())?.to_vec();
    let fits = |(offset, length): (u64, u64)| offset.checked_add(length).is_some_and(|end| end <= size);
    if !segments.iter().all(|segment| segment.p_type(LE) != elf::PT_LOAD || fits(segment.file_range(LE))) {
        return None;
    }
    let dynamic = segments.iter().find(|segment| segment.p_type(LE) == elf::PT_DYNAMIC);
    let (offset, length) = dynamic.map(|segment| segment.file_range(LE)).unwrap_or_default();
    let count = usize::try_from(length).ok()? / size_of::<elf::Dyn64<LE>>();
    let entries = reader.many::<elf::Dyn64<LE>>(offset, Some(count).filter(|count| *count <= ENTRY_LIMIT)?)?;
    let entries = entries.iter().copied().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL).collect();
    Some((header, segments, entries))
}
