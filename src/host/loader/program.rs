//! A program and the libraries that it brings in, each with the search paths that it hands down.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Candidate, Dynamic, Elf, Fit, Loader, Refusal};

/// Ends the walk through a tree of files that was made to have no end.
pub(super) const OBJECT_LIMIT: usize = 2048;

/// A loaded file.
#[derive(Clone, Debug)]
pub struct Object {
    pub path: PathBuf,
    pub dynamic: Dynamic,
}

impl Object {
    /// What `$ORIGIN` stands for.
    pub(super) fn origin(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// The file that asks for a library, then the file that brought that one in, and so on up to the program.
pub type Chain = Vec<Object>;

impl Loader {
    /// A program as the kernel starts it: its `$ORIGIN` is where its links lead.
    pub fn program(&self, path: &Path) -> Result<Object, Refusal> {
        self.object(&self.root.resolve(path).ok_or(Refusal::Unreadable)?)
    }

    /// A library as it is opened by its path: its `$ORIGIN` is the directory that was named.
    pub fn object(&self, path: &Path) -> Result<Object, Refusal> {
        Ok(Object { path: path.to_owned(), dynamic: self.open(path)?.dynamic })
    }

    pub(super) fn open(&self, path: &Path) -> Result<Elf, Refusal> {
        let elf = Elf::open(&self.root, path)?;
        if elf.machine == self.system.machine.elf { Ok(elf) } else { Err(Refusal::Foreign) }
    }

    /// The first file to ask for a name that `is_wanted` while `start` loads, and that name.
    /// The loader works breadth first, and looks for each name only once.
    pub fn first_to_need(&self, start: Chain, is_wanted: impl Fn(&str) -> bool) -> Option<(Chain, String)> {
        let with = |found: &Candidate, parents: &Chain| {
            let object = self.object(&found.path).ok().filter(|_| found.fit == Fit::Loads)?;
            Some([vec![object], parents.clone()].concat())
        };
        let mut chains = vec![start.clone()];
        chains.extend(self.preloaded(&start).iter().filter_map(|(found, _)| with(found, &start)));
        let mut seen = BTreeSet::new();
        for next in 0..OBJECT_LIMIT {
            let chain = chains.get(next)?.clone();
            for name in &chain.first()?.dynamic.needed {
                if is_wanted(name) {
                    return Some((chain.clone(), name.clone()));
                }
                if seen.insert(name.clone()) {
                    chains.extend(self.find_for(name, &chain).and_then(|found| with(&found, &chain)));
                }
            }
        }
        None
    }
}
