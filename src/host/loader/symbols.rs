//! The symbols and symbol versions that an ELF file needs and defines.
//!
//! Symbols are compared by the 32-bit hash of their names. A library's GNU hash table holds those hashes, so its names,
//! which fill tens of megabytes in PyTorch and TensorFlow, are never read. The price is that a missing symbol goes
//! unnoticed if another has its hash: among 100,000 symbols, that happens to one in 40,000.

use itertools::Itertools;
use object::read::elf::Sym;
use object::{LittleEndian as LE, U16, U32, elf};
use rustc_hash::FxHashSet;

use super::Elf;
use super::reader::Reader;

/// Far more versions than any real file has. The limit ends a damaged list that points back into itself.
const VERSION_LIMIT: usize = 4096;
/// The bit of a symbol's version which says that it is not the default, and is kept only for old programs.
const HIDDEN: u16 = 0x8000;
/// The index of a file's first named version. Lower indexes mean that a symbol has no version.
const FIRST_VERSION: u16 = 2;
/// The type of a copy relocation on each machine.
const COPY: [(elf::Machine, u32); 3] = [
    (elf::EM_X86_64, elf::R_X86_64_COPY.0),
    (elf::EM_AARCH64, elf::R_AARCH64_COPY.0),
    (elf::EM_PPC64, elf::R_PPC64_COPY.0),
];

#[derive(Default)]
pub struct Symbols {
    /// The symbols that another file must define. Weak ones are left out, since they may stay undefined.
    pub imports: Vec<Import>,
    pub needed_versions: Vec<NeededVersion>,
    /// The index and name of each version that the file defines.
    defined_versions: Vec<(u16, String)>,
    exports: Exports,
    /// The version of each symbol. It is empty if the file has no versions.
    versions: Vec<u16>,
}

#[derive(Clone, Copy)]
pub struct Import {
    hash: u32,
    version: u16,
    index: u32,
    /// The file offset of its name.
    pub name: u64,
}

/// A version, such as `GLIBCXX_3.4.30`, that a library must define.
pub struct NeededVersion {
    index: u16,
    pub library: String,
    pub name: String,
    pub is_weak: bool,
}

enum Exports {
    /// The file's own table. `chains` has the hash of each symbol from `first` on; its lowest bit ends a bucket.
    Table { first: u32, buckets: Vec<u32>, chains: Vec<u32> },
    /// The hash and index of each symbol, sorted.
    Sorted(Vec<(u32, u32)>),
}

impl Default for Exports {
    fn default() -> Self {
        Self::Sorted(Vec::new())
    }
}

impl Symbols {
    /// `listed` is the length of the section `.dynsym`, if there is one. `None` if a table is damaged.
    pub fn read(elf: &Elf, listed: Option<u64>) -> Option<Self> {
        let (Some(table), Some(strings)) = (elf.table(elf::DT_SYMTAB), elf.table(elf::DT_STRTAB)) else {
            return Some(Self::default());
        };
        let reader = &mut elf.reader();
        let hashed =
            elf.table(elf::DT_GNU_HASH).map_or(Some(None), |offset| read_hash_table(reader, offset).map(Some))?;
        let (count, unhashed) = match (&hashed, elf.table(elf::DT_HASH)) {
            (Some(Exports::Table { first, chains, .. }), _) if !chains.is_empty() => {
                (*first as usize + chains.len(), Some(*first as usize))
            }
            (_, Some(offset)) => (reader.one::<U32<LE>>(offset.checked_add(4)?)?.get(LE) as usize, None),
            // A file that exports nothing has no count in its hash table.
            _ => (usize::try_from(listed.unwrap_or_default()).ok()? / size_of::<elf::Sym64<LE>>(), None),
        };
        // Linkers put a library's undefined symbols before the hashed ones. A program may have some among them.
        let unhashed = unhashed.filter(|_| !elf.is_program());
        let versions = match elf.table(elf::DT_VERSYM) {
            Some(offset) => reader.many::<U16<LE>>(offset, count)?.iter().map(|version| version.get(LE)).collect(),
            None => Vec::new(),
        };
        let copied = if elf.is_program() { copied_symbols(elf)? } else { FxHashSet::default() };
        let entries = (0..).zip(reader.many::<elf::Sym64<LE>>(table, unhashed.unwrap_or(count))?);
        let entries = entries.filter(|(_, symbol)| !symbol.is_local() && symbol.st_name(LE) != 0);
        let (mut imports, mut exports, names) = (Vec::new(), Vec::new(), &mut elf.reader());
        for (index, symbol) in entries.sorted_by_key(|(_, symbol)| symbol.st_name(LE)) {
            let name = strings.checked_add(symbol.st_name(LE).into())?;
            let hash = elf::gnu_hash(names.text(name)?);
            if !symbol.is_undefined(LE) && !copied.contains(&index) {
                exports.push((hash, index));
            } else if !symbol.is_weak() {
                imports.push(Import {
                    hash,
                    name,
                    index,
                    version: versions.get(index as usize).map_or(0, |at| at & !HIDDEN),
                });
            }
        }
        exports.sort_unstable();
        Some(Self {
            imports,
            needed_versions: read_needed_versions(elf, strings)?,
            defined_versions: read_defined_versions(elf, strings)?,
            exports: hashed.filter(|_| unhashed.is_some()).unwrap_or(Exports::Sorted(exports)),
            versions,
        })
    }

    /// The version that one of this file's imports asks for.
    pub fn version_of(&self, import: Import) -> Option<&NeededVersion> {
        self.needed_versions.iter().find(|version| version.index == import.version)
    }

    /// Whether the loader accepts this file for a needed version. It only warns if the file has no versions at all.
    pub fn has_version(&self, name: &str) -> bool {
        self.defined_versions.is_empty() || self.defined_versions.iter().any(|(_, defined)| defined == name)
    }

    pub fn defines_name(&self, name: &str) -> bool {
        self.defines(Import { hash: elf::gnu_hash(name.as_bytes()), version: 0, index: 0, name: 0 }, None)
    }

    /// Whether the loader would bind another file's import to a symbol of this file.
    pub fn defines(&self, Import { hash, .. }: Import, wanted: Option<&NeededVersion>) -> bool {
        let fits = |index: usize| {
            let Some(version) = self.versions.get(index) else { return true };
            let (own, is_default) = (version & !HIDDEN, version & HIDDEN == 0);
            match wanted {
                Some(_) if own < FIRST_VERSION => is_default,
                Some(wanted) => self.defined_versions.iter().any(|(index, name)| *index == own && *name == wanted.name),
                None => is_default || own <= FIRST_VERSION,
            }
        };
        match &self.exports {
            Exports::Table { first, buckets, chains } => {
                let start = (hash as usize).checked_rem(buckets.len()).and_then(|bucket| buckets.get(bucket));
                let Some(start) = start.filter(|start| **start != 0 && *start >= first) else { return false };
                let chain = (*start as usize..).zip(chains.get((start - first) as usize..).unwrap_or_default());
                let mut chain = chain.take_while_inclusive(|(_, entry)| *entry & 1 == 0);
                chain.any(|(index, entry)| entry | 1 == hash | 1 && fits(index))
            }
            Exports::Sorted(sorted) => {
                let rest = sorted.iter().skip(sorted.partition_point(|(other, _)| *other < hash));
                rest.take_while(|(other, _)| *other == hash).any(|(_, index)| fits(*index as usize))
            }
        }
    }
}

/// Reads a GNU hash table, without its Bloom filter.
fn read_hash_table(reader: &mut Reader, offset: u64) -> Option<Exports> {
    let header = reader.one::<elf::GnuHashHeader<LE>>(offset)?;
    let mut words = |offset: u64, count: u32| -> Option<Vec<u32>> {
        Some(reader.many::<U32<LE>>(offset, count as usize)?.iter().map(|word| word.get(LE)).collect())
    };
    let (first, bucket_count) = (header.symbol_base.get(LE), header.bucket_count.get(LE));
    let offset = offset.checked_add(size_of_val(&header) as u64 + 8 * u64::from(header.bloom_count.get(LE)))?;
    let buckets = words(offset, bucket_count)?;
    let offset = offset.checked_add(4 * u64::from(bucket_count))?;
    let mut chains = Vec::new();
    if let Some(last) = buckets.iter().max().filter(|last| **last != 0) {
        chains = words(offset, last.checked_sub(first)?.checked_add(1)?)?;
        let limit = chains.len() + VERSION_LIMIT;
        while chains.last()? & 1 == 0 {
            let next = Some(chains.len()).filter(|next| *next < limit)?;
            chains.extend(words(offset + 4 * next as u64, 1)?);
        }
    }
    Some(Exports::Table { first, buckets, chains })
}

/// Leaves out the imports that no relocation names. The loader never looks them up, and GCC's `<iostream>` adds one.
pub fn retain_used(elf: &Elf, imports: &mut Vec<(String, Import)>) {
    if let Some(relocations) = (!imports.is_empty()).then(|| relocations(elf)).flatten() {
        let used: FxHashSet<u32> = relocations.iter().map(|entry| entry.r_sym(LE, false)).collect();
        imports.retain(|(_, import)| used.contains(&import.index));
    }
}

/// The variables that a program keeps its own copy of. They look defined, but a library must still provide them.
fn copied_symbols(elf: &Elf) -> Option<FxHashSet<u32>> {
    let is_copy = |entry: &&elf::Rela64<LE>| COPY.contains(&(elf::Machine(elf.machine), entry.r_type(LE, false).0));
    Some(relocations(elf)?.iter().filter(is_copy).map(|entry| entry.r_sym(LE, false)).collect())
}

/// The relocations that may name a symbol. The relative ones, which come first and are nearly all, are not read.
fn relocations(elf: &Elf) -> Option<Vec<elf::Rela64<LE>>> {
    const SIZE: u64 = size_of::<elf::Rela64<LE>>() as u64;
    let relative = elf.values(elf::DT_RELACOUNT).next().unwrap_or_default();
    let (mut reader, mut all) = (elf.reader(), Vec::new());
    for (table, length, skipped) in [(elf::DT_RELA, elf::DT_RELASZ, relative), (elf::DT_JMPREL, elf::DT_PLTRELSZ, 0)] {
        let Some(offset) = elf.table(table) else { continue };
        let count = (elf.values(length).next()? / SIZE).checked_sub(skipped)?;
        all.extend(reader.many::<elf::Rela64<LE>>(offset.checked_add(skipped * SIZE)?, count.try_into().ok()?)?);
    }
    Some(all)
}

fn read_needed_versions(elf: &Elf, strings: u64) -> Option<Vec<NeededVersion>> {
    let (reader, names, mut versions) = (&mut elf.reader(), &mut elf.reader(), Vec::new());
    let next = |entry: &elf::Verneed<LE>| entry.vn_next.get(LE);
    for (offset, entry) in linked_list(reader, elf.table(elf::DT_VERNEED), next)? {
        let library = names.string(strings.checked_add(entry.vn_file.get(LE).into())?)?;
        let first = offset.checked_add(entry.vn_aux.get(LE).into());
        for (_, version) in linked_list(reader, first, |version: &elf::Vernaux<LE>| version.vna_next.get(LE))? {
            versions.push(NeededVersion {
                index: version.vna_other.get(LE).0 & !HIDDEN,
                library: library.clone(),
                name: names.string(strings.checked_add(version.vna_name.get(LE).into())?)?,
                is_weak: version.vna_flags.get(LE).contains(elf::VER_FLG_WEAK),
            });
        }
        if versions.len() > VERSION_LIMIT {
            return None;
        }
    }
    Some(versions)
}

fn read_defined_versions(elf: &Elf, strings: u64) -> Option<Vec<(u16, String)>> {
    let (reader, names) = (&mut elf.reader(), &mut elf.reader());
    let entries = linked_list(reader, elf.table(elf::DT_VERDEF), |entry: &elf::Verdef<LE>| entry.vd_next.get(LE))?;
    let named = |(offset, entry): (u64, elf::Verdef<LE>)| {
        let name = reader.one::<elf::Verdaux<LE>>(offset.checked_add(entry.vd_aux.get(LE).into())?)?.vda_name.get(LE);
        Some((entry.vd_ndx.get(LE).0, names.string(strings.checked_add(name.into())?)?))
    };
    entries.into_iter().map(named).collect()
}

/// The offset and content of each entry of a list in which `next` gives the distance to the following entry.
fn linked_list<T: object::Pod>(reader: &mut Reader, first: Option<u64>, next: fn(&T) -> u32) -> Option<Vec<(u64, T)>> {
    let (mut entries, mut at) = (Vec::new(), first);
    while let Some(offset) = at {
        let entry = reader.one::<T>(offset).filter(|_| entries.len() < VERSION_LIMIT)?;
        at = Some(next(&entry)).filter(|step| *step != 0).map(|step| offset + u64::from(step));
        entries.push((offset, entry));
    }
    Some(entries)
}
