//! Lists the device code in the section `.nv_fatbin` from its headers, without reading the code.
//!
//! The section holds one container for each compiled CUDA source file. A container holds one entry for each target that
//! the file was compiled for. NVIDIA does not document the layout; the tests hold it against `cuobjdump`.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use object::{LittleEndian as LE, U16, U32, U64, pod};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Elf;
use crate::stack::{CodeTarget, Features, Version};

const MAGIC: u32 = 0xBA55_ED50;
const CONTAINER_HEADER: u64 = 16;
const ENTRY_HEADER: usize = 48;
const PTX: u16 = 1;
const MACHINE_CODE: u16 = 2;
const ARCHITECTURE_FLAG: u64 = 0x10_0000;
const FAMILY_FLAG: u64 = 0x20_0000;
/// The largest real libraries have about 20,000 entries.
const HEADER_LIMIT: usize = 1 << 18;

/// The CUDA source files of a binary that were compiled for the same targets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CodeGroup {
    pub targets: Vec<CodeTarget>,
    /// The version of the PTX ISA, if a target is PTX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx: Option<Version>,
    pub sources: u32,
}

/// `None` if the headers are damaged.
pub fn read(elf: &Elf, (start, length): (u64, u64)) -> Option<Vec<CodeGroup>> {
    let end = start.checked_add(length).filter(|end| *end <= elf.size)?;
    let mut budget = 0..HEADER_LIMIT;
    let mut header_at = |offset: u64, end: u64| {
        let mut header = [0; ENTRY_HEADER];
        let length = (end - offset).min(ENTRY_HEADER as u64) as usize;
        budget.next().and(elf.file.read_exact_at(&mut header[..length], offset).ok()).map(|()| Fields(header))
    };
    let (mut groups, mut at) = (BTreeMap::new(), start);
    while at < end {
        let container = header_at(at, end)?;
        // The linker may pad between containers.
        if container.long(0)? == 0 {
            at += 8;
            continue;
        }
        let header_size = Some(u64::from(container.short(6)?)).filter(|size| *size >= CONTAINER_HEADER);
        at += header_size.filter(|_| container.word(0) == Some(MAGIC))?;
        let container_end = at.checked_add(container.long(8)?).filter(|container_end| *container_end <= end)?;
        let (mut targets, mut ptx) = (Vec::new(), None);
        while at < container_end {
            let entry = header_at(at, container_end)?;
            let header_size = entry.word(4).filter(|size| *size as usize >= ENTRY_HEADER)?;
            at = (at + u64::from(header_size)).checked_add(entry.long(8)?).filter(|next| *next <= container_end)?;
            // Other kinds, such as the input of link-time optimisation, never run.
            let kind @ (PTX | MACHINE_CODE) = entry.short(0)? else { continue };
            let features = match entry.long(40)? {
                flags if flags & ARCHITECTURE_FLAG != 0 => Features::Architecture,
                flags if flags & FAMILY_FLAG != 0 => Features::Family,
                _ => Features::Baseline,
            };
            targets.push(CodeTarget { is_ptx: kind == PTX, sm: entry.word(28)?, features });
            ptx = ptx.max((kind == PTX).then_some([entry.short(26)?.into(), entry.short(24)?.into()]));
        }
        targets.sort();
        targets.dedup();
        *groups.entry((targets, ptx)).or_insert(0) += 1;
        at = at.next_multiple_of(8);
    }
    let groups = groups.into_iter().filter(|((targets, _), _)| !targets.is_empty());
    let group = |((targets, ptx), sources): ((_, Option<[u32; 2]>), _)| CodeGroup {
        targets,
        ptx: ptx.map(|fields| Version::from_fields(&fields)),
        sources,
    };
    Some(groups.map(group).collect())
}

/// A header's numbers, by their offsets.
struct Fields([u8; ENTRY_HEADER]);

impl Fields {
    fn get<T: pod::Pod>(&self, offset: usize) -> Option<T> {
        pod::from_bytes(self.0.get(offset..)?).ok().map(|(value, _)| *value)
    }

    fn short(&self, offset: usize) -> Option<u16> {
        Some(self.get::<U16<LE>>(offset)?.get(LE))
    }

    fn word(&self, offset: usize) -> Option<u32> {
        Some(self.get::<U32<LE>>(offset)?.get(LE))
    }

    fn long(&self, offset: usize) -> Option<u64> {
        Some(self.get::<U64<LE>>(offset)?.get(LE))
    }
}
