//! A model of glibc's ld.so. It predicts which file a library name resolves to, and by which rule, without loading
//! anything, so it also works on a copy of another host's files.

mod cache;
mod candidate;
mod check;
mod elf;
mod search;
mod system;
#[cfg(test)]
mod tests;

pub use candidate::{Candidate, Chain, LoadStatus, Object, SearchRule};
pub use check::LoadError;
pub use elf::{Dynamic, Elf, ElfError};
pub use search::Loader;
pub use system::System;
