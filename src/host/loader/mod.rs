//! A model of glibc's ld.so. It predicts which file a library name resolves to, and by which rule, without loading
//! anything, so it also works on a copy of another host's files.
//!
//! `Loader` searches for one name. `Process` follows a whole program or `dlopen`, down to its symbols.

mod cache;
mod candidate;
mod check;
mod elf;
mod error;
mod fatbin;
mod linker;
mod process;
mod reader;
#[cfg(test)]
mod real_tests;
mod search;
mod symbols;
mod system;
#[cfg(test)]
mod tests;

pub use candidate::{Candidate, Chain, LoadStatus, Object, SearchRule};
pub use elf::{Dynamic, Elf, ElfError};
pub use error::{LoadError, Provider, number_in_version};
pub use fatbin::CodeGroup;
pub use linker::Linker;
pub use process::{Loaded, Process, Visibility};
pub use search::Loader;
pub use system::System;
