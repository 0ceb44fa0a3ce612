//! `use --cuda`: finds the toolkit, and names the environment that holds it.

use crate::host::Problem;
use crate::host::software::Install;
use crate::stack::{Component, Error, ErrorCode, Requirement, Result, Version};
use crate::store::{Contents, EnvName, Package, Store};

use super::Part;

/// Joins an environment's name and the toolkit that replaces its own: `dev+cuda-12.2`.
const JOINT: &str = "+cuda-";

#[derive(Clone, Copy)]
pub enum Toolkit<'a> {
    Stored(&'a Package),
    Host(&'a Install),
}

impl<'a> Toolkit<'a> {
    /// The newest that matches, and of equals the store's. `unread` are the paths that may hide others.
    pub fn find(
        wanted: &Requirement,
        packages: &'a [Package],
        installs: &'a [Install],
        unread: &[Problem],
    ) -> Result<Self> {
        // A package that links to the host is found through the host's copy, which may have changed or gone.
        let stored = packages.iter().filter(|package| package.receipt.origin.is_none()).map(Self::Stored);
        let all: Vec<Self> = installs
            .iter()
            .rev()
            .map(Self::Host)
            .chain(stored)
            .filter(|one| one.part().component == Component::CUDA)
            .collect();
        if let Some(found) =
            all.iter().filter(|one| wanted.matches(&one.part().version)).max_by_key(|one| one.part().version)
        {
            return Ok(*found);
        }
        if let Some(problem) = unread.first() {
            return Err(problem.error(&format!("whether a CUDA {wanted} toolkit is installed is not known")));
        }
        let versions: std::collections::BTreeSet<Version> = all.iter().map(|one| one.part().version).collect();
        let versions: Vec<&str> = versions.iter().map(Version::as_str).collect();
        let found = if versions.is_empty() {
            "none was found".to_owned()
        } else {
            format!("those found are {}", versions.join(", "))
        };
        Err(Error::new(ErrorCode::NoToolkit, format!("no CUDA {wanted} toolkit is installed; {found}")).hint(format!(
            "`gpuenv install --cuda {} --name NAME` installs it",
            crate::process::quote(&wanted.to_string())
        )))
    }

    pub fn part(&self) -> Part {
        match self {
            Self::Stored(package) => Part::from(&package.receipt),
            Self::Host(install) => Part::from(*install),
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

/// An environment that has this toolkit with the rest of `base` (true), or else a name for making one (false).
pub fn name_for(store: &Store, toolkit: Toolkit, base: &Contents) -> Result<(EnvName, bool)> {
    let rest = |contents: &Contents| {
        contents.members.iter().filter(|one| one.receipt.component != Component::CUDA).cloned().collect::<Vec<_>>()
    };
    let current = store.current()?;
    for name in current.iter().chain(&store.names()?) {
        match store.intact(name) {
            Ok(Some(found)) if toolkit.is_in(&found.contents) && rest(&found.contents) == rest(base) => {
                return Ok((name.clone(), true));
            }
            Err(error) if !error.is_unreadable() => return Err(error),
            // Another user's private environment could not be used either.
            _ => {}
        }
    }
    let version = toolkit.part().version.truncated(2);
    let parsed = |name: String| name.parse::<EnvName>().map_err(|cause| Error::new(ErrorCode::Usage, cause));
    let alone = parsed(format!("cuda-{version}"))?;
    if rest(base).is_empty() && !store.has(&alone)? {
        return Ok((alone, false));
    }
    let stem = current.as_ref().filter(|_| !rest(base).is_empty()).and_then(|name| name.as_str().split(JOINT).next());
    Ok((parsed(format!("{}{JOINT}{version}", stem.unwrap_or("toolkit")))?, false))
}
