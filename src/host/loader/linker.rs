//! Reads each ELF file once, however many simulated processes load it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::fatbin::{self, CodeGroup};
use super::symbols::Symbols;
use super::{Dynamic, ElfError, LoadError, Loader};

/// What is known of one ELF file.
pub struct Module {
    pub dynamic: Dynamic,
    pub is_shared: bool,
    /// `None` if the device code's headers are damaged.
    pub device_code: Option<Vec<CodeGroup>>,
    pub(super) symbols: Symbols,
}

impl Module {
    /// Whether this library has what another copy of it lacked.
    pub fn would_cure(&self, error: &LoadError) -> bool {
        match error {
            LoadError::Version { version, .. } => self.symbols.has_version(version),
            LoadError::Symbols { example, .. } => self.symbols.defines_name(example),
            _ => self.is_shared,
        }
    }
}

type Slot = Arc<OnceLock<Result<Arc<Module>, ElfError>>>;

pub struct Linker<'a> {
    pub loader: &'a Loader,
    pub(super) reads_tables: bool,
    /// By device and inode, which is also how the loader tells that two paths are one file.
    modules: Mutex<FxHashMap<(u64, u64), Slot>>,
}

impl<'a> Linker<'a> {
    pub fn new(loader: &'a Loader) -> Self {
        Self { loader, reads_tables: true, modules: Mutex::default() }
    }

    /// A faster linker that only looks for libraries, and reads no symbols and no device code.
    pub(super) fn for_libraries(loader: &'a Loader) -> Self {
        Self { reads_tables: false, ..Self::new(loader) }
    }

    pub fn module(&self, path: &Path) -> Result<Arc<Module>, LoadError> {
        let read = || {
            let file = self.loader.root.metadata(path).ok_or(ElfError::Unreadable)?;
            let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
            let slot = Arc::clone(modules.entry((file.dev(), file.ino())).or_default());
            drop(modules);
            slot.get_or_init(|| self.read(path).map(Arc::new)).clone()
        };
        read().map_err(|error| self.load_error(path, error))
    }

    pub(super) fn load_error(&self, file: &Path, error: ElfError) -> LoadError {
        let path = self.loader.root.resolve(file).unwrap_or_else(|| file.to_owned());
        match error {
            ElfError::Damaged => LoadError::Damaged { path },
            ElfError::Foreign => LoadError::Foreign { path },
            ElfError::Unreadable => LoadError::Unreadable { path },
        }
    }

    fn read(&self, path: &Path) -> Result<Module, ElfError> {
        let elf = self.loader.open(path)?;
        let (mut symbols, mut device_code) = (Symbols::default(), Some(Vec::new()));
        if self.reads_tables {
            let [symbol_table, fatbin] = elf.sections([".dynsym", ".nv_fatbin"]);
            symbols = Symbols::read(&elf, symbol_table.map(|(_, length)| length)).ok_or(ElfError::Damaged)?;
            let name = elf.dynamic.soname.as_deref().or(path.file_name().and_then(|name| name.to_str()));
            // NVIDIA's libraries pack their code in ways of their own, so the matrix judges them instead.
            if let Some(section) = fatbin.filter(|_| !name.is_some_and(crate::stack::libraries::is_nvidias)) {
                device_code = fatbin::read(&elf, section);
            }
        }
        Ok(Module { is_shared: elf.is_shared, dynamic: elf.dynamic, device_code, symbols })
    }
}
