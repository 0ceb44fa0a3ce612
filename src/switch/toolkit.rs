//! `use --cuda`: finds the toolkit, and names the environment that holds it.

use itertools::Itertools;

use super::check::InstalledComponent;
use crate::host::Problem;
use crate::host::software::Install;
use crate::process::quote;
use crate::stack::{Component, ErrorCode, Requirement, Result};
use crate::store::{Contents, EnvName, Member, Package, Store};

/// Joins an environment's name and the toolkit that replaces its own: `dev+cuda-12.2`.
const SEPARATOR: &str = "+cuda-";

#[derive(Clone, Copy)]
pub enum Toolkit<'a> {
    Stored(&'a Package),
    Host(&'a Install),
}

impl<'a> Toolkit<'a> {
    /// Picks the newest toolkit that matches, and prefers the store's copy of a version to the host's. `unread` are
    /// the paths that could not be read, and so may hold further toolkits.
    pub fn find(
        wanted: &Requirement,
        packages: &'a [Package],
        installs: &'a [Install],
        unread: &[Problem],
    ) -> Result<Self> {
        // Skip packages that link to the host. The host's copy may have changed or gone, so `installs` decides.
        let stored = packages.iter().filter(|package| package.receipt.origin.is_none()).map(Self::Stored);
        let copies = installs.iter().rev().map(Self::Host).chain(stored);
        let all: Vec<Self> = copies.filter(|toolkit| toolkit.installed().component == Component::CUDA).collect();
        let matching = all.iter().filter(|toolkit| wanted.matches(&toolkit.installed().version));
        if let Some(found) = matching.max_by_key(|toolkit| toolkit.installed().version) {
            tracing::debug!("CUDA {wanted} is the toolkit in {}", found.prefix().display());
            return Ok(*found);
        }
        if let Some(problem) = unread.first() {
            return Err(problem.error(&format!("whether a CUDA {wanted} toolkit is installed is not known")));
        }
        let versions = all.iter().map(|toolkit| toolkit.installed().version).sorted().dedup().join(", ");
        let found = if all.is_empty() { "none was found".to_owned() } else { format!("those found are {versions}") };
        let hint = format!("`gpuenv install --cuda {} --name NAME` installs it", quote(&wanted.to_string()));
        Err(ErrorCode::NoToolkit.error(format!("no CUDA {wanted} toolkit is installed; {found}")).hint(hint))
    }

    pub fn installed(&self) -> InstalledComponent {
        match self {
            Self::Stored(package) => InstalledComponent::from(&package.receipt),
            Self::Host(install) => InstalledComponent::from(*install),
        }
    }

    pub fn prefix(&self) -> &'a std::path::Path {
        match self {
            Self::Stored(package) => &package.prefix,
            Self::Host(install) => &install.prefix,
        }
    }

    fn is_in(&self, contents: &Contents) -> bool {
        contents.member(Component::CUDA).is_some_and(|member| match self {
            Self::Stored(package) => member.package == package.id(),
            Self::Host(install) => {
                member.receipt.origin.as_ref() == Some(&install.prefix) && member.receipt.version == install.version
            }
        })
    }
}

/// The environment that has the requested toolkit and the rest of the current environment.
pub enum ToolkitEnvironment {
    Existing(EnvName),
    /// There is no such environment yet. This is the name to create it under.
    New(EnvName),
}

impl ToolkitEnvironment {
    /// `base` is what the current environment holds.
    pub fn find(store: &Store, toolkit: Toolkit, base: &Contents) -> Result<Self> {
        let without_cuda = |contents: &Contents| -> Vec<Member> {
            contents.members.iter().filter(|member| member.receipt.component != Component::CUDA).cloned().collect()
        };
        let (current, rest) = (store.current()?, without_cuda(base));
        for name in current.iter().chain(&store.names()?) {
            match store.intact(name) {
                Ok(Some(found)) if toolkit.is_in(&found.contents) && without_cuda(&found.contents) == rest => {
                    return Ok(Self::Existing(name.clone()));
                }
                Err(error) if !error.is_unreadable() => return Err(error),
                // Skip an unreadable environment, such as another user's private one. It could not be used anyway.
                _ => {}
            }
        }
        let version = toolkit.installed().version.truncated(2);
        let parsed = |name: String| name.parse::<EnvName>().map_err(|cause| ErrorCode::Usage.error(cause));
        let alone = parsed(format!("cuda-{version}"))?;
        if rest.is_empty() && !store.has(&alone)? {
            return Ok(Self::New(alone));
        }
        let stem = current.as_ref().filter(|_| !rest.is_empty()).and_then(|name| name.as_str().split(SEPARATOR).next());
        parsed(format!("{}{SEPARATOR}{version}", stem.unwrap_or("toolkit"))).map(Self::New)
    }
}
