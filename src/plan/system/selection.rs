//! A candidate for one part of the system, and the selection of the candidates that a plan has picked.

use std::collections::BTreeMap;
use std::fmt;

use crate::host::node::Flavour;
use crate::recipe::system::Method;
use crate::recipe::system::SystemPart::{self, *};
use crate::stack::{Component, CudaHeader, Key, Stack, Version};

#[derive(Clone, Debug)]
pub struct SystemCandidate<'a> {
    pub part: SystemPart,
    /// `None` for a copy that the node already has.
    pub method: Option<&'a Method>,
    /// `None` if the part has no releases, or the distribution decides the release.
    pub version: Option<Version>,
    pub flavour: Option<Flavour>,
    pub built_for: Option<Version>,
}

impl<'a> SystemCandidate<'a> {
    pub fn new(part: SystemPart, method: Option<&'a Method>, version: Option<Version>) -> Self {
        Self { part, method, version, flavour: None, built_for: None }
    }

    /// The keys that [`Self::apply`] sets.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let detail = match self.part {
            Driver => Some(Key::Module),
            Cuda => Some(Key::CudaHeader),
            Nccl => Some(Key::BuiltFor(Component::NCCL)),
            _ => None,
        };
        self.part.component().map(Key::from).into_iter().chain(detail)
    }

    pub fn apply(&self, stack: &mut Stack) {
        for key in self.keys() {
            match key {
                Key::Module => stack.set_word(key, self.flavour.map_or("", Into::into)),
                Key::CudaHeader => stack.set_cuda_header(Some(CudaHeader::Stock)),
                Key::BuiltFor(_) => stack.set(key, self.built_for.clone()),
                _ => stack.set(key, self.version.clone()),
            }
        }
    }

    pub fn applied(&self, stack: &Stack) -> Stack {
        let mut stack = stack.clone();
        self.apply(&mut stack);
        stack
    }
}

impl fmt::Display for SystemCandidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.part.title())?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        self.flavour.iter().try_for_each(|flavour| write!(f, " {flavour}"))?;
        write!(f, " ({})", self.method.map_or("installed", |method| &method.name))
    }
}

#[derive(Clone, Debug)]
pub struct Selection<'a> {
    pub picks: BTreeMap<SystemPart, SystemCandidate<'a>>,
    /// The node as it will be once the picks are installed.
    pub stack: Stack,
}

impl<'a> Selection<'a> {
    pub fn with(mut self, pick: &SystemCandidate<'a>) -> Self {
        pick.apply(&mut self.stack);
        self.picks.insert(pick.part, pick.clone());
        self
    }

    pub fn has(&self, part: SystemPart) -> bool {
        self.picks.contains_key(&part)
    }

    /// The method that installs the part, if the plan changes that part.
    pub fn method(&self, part: SystemPart) -> Option<&'a Method> {
        self.picks.get(&part)?.method
    }

    pub fn changes(&self, part: SystemPart) -> bool {
        self.method(part).is_some()
    }

    pub fn changes_ofed(&self) -> bool {
        self.changes(Ofed) || self.changes(DocaOfed)
    }
}
