//! Tells a broken package from a healthy one whose optional modules do not load.
//!
//! A file that does not load is a fault if any of these holds:
//! - the installation is damaged: a file is gone or cut short, or a required package is missing;
//! - the package's source is certain to import it;
//! - it was built for another release or CUDA of a framework;
//! - none of the package's files loads, or only a small part of its extension modules.
//!
//! Only the first holds for a package that has a fallback of its own.
//!
//! Files whose paths differ only in their numbers, such as one for each CUDA or FFmpeg, are alternatives.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::binary::Binary;
use super::distribution::Distribution;
use super::follower::Follower;
use super::framework::Imported;
use super::imports;
use super::installed::framework_of;
use super::model::Origin;
use crate::host::loader::LoadError;
use crate::stack::{Component, Version, libraries};

/// Below this size, a module's size says nothing about its importance.
const LARGE: u64 = 1 << 20;
/// How many source files are searched for the imports of a package that has a module that does not load.
const SOURCE_FILES: usize = 48;

/// A file, and why it does not load. The list is empty if it does.
pub struct Outcome<'a> {
    pub binary: &'a Binary,
    pub errors: Vec<LoadError>,
}

struct Triage<'a> {
    follower: &'a Follower<'a>,
    distribution: &'a Distribution,
    frameworks: &'a [Imported<'a>],
    outcomes: &'a [Outcome<'a>],
    imports: OnceCell<BTreeSet<String>>,
}

/// The files that do not load: those whose failure is a fault of the package, and the optional ones.
pub fn split<'a>(
    follower: &'a Follower<'a>,
    distribution: &'a Distribution,
    frameworks: &'a [Imported<'a>],
    outcomes: &'a [Outcome<'a>],
) -> (Vec<&'a Outcome<'a>>, Vec<&'a Outcome<'a>>) {
    let triage = Triage { follower, distribution, frameworks, outcomes, imports: OnceCell::new() };
    let failed = outcomes.iter().filter(|one| !one.errors.is_empty() && !triage.is_no_library(one)).collect_vec();
    if failed.is_empty() {
        return Default::default();
    }
    let (has_fallback, is_mostly_broken) =
        (triage.has_twin() || triage.guards_its_loading(), triage.is_mostly_broken());
    let none_loads = outcomes.iter().all(|one| !one.errors.is_empty());
    failed.into_iter().partition(|one| {
        let is_alone = triage.alternatives(one).count() == 1;
        let is_needed = || {
            (none_loads && !triage.is_for_one_release(one))
                || (is_alone && is_mostly_broken)
                || triage.is_for_another_framework(one, is_alone)
                || triage.is_imported(one)
        };
        triage.shows_damage(one) || (!has_fallback && is_needed())
    })
}

impl<'a> Triage<'a> {
    fn alternatives(&self, of: &'a Outcome) -> impl Iterator<Item = &'a Outcome<'a>> {
        self.outcomes.iter().filter(|other| other.binary.is_alternative_of(of.binary))
    }

    /// Whether a file was shipped as something else than a library for this machine, such as a linker script.
    fn is_no_library(&self, Outcome { binary, errors }: &Outcome) -> bool {
        let root = self.follower.root;
        let is_itself = |path| !binary.has_python_tag() && root.resolve(&binary.path).as_ref() == Some(path);
        let is_as_shipped = || root.metadata(&binary.path).is_some_and(|file| Some(file.len()) == binary.size);
        match errors.as_slice() {
            [LoadError::Foreign { path }] => is_itself(path),
            [LoadError::Damaged { path }] => {
                is_itself(path) && (is_as_shipped() || self.distribution.origin(root) == Origin::Conda)
            }
            _ => false,
        }
    }

    fn shows_damage(&self, Outcome { binary, errors }: &Outcome) -> bool {
        // Images are often made smaller by deleting the packages' tests.
        let is_test = binary.relative.split('/').any(|dir| dir == "tests" || dir == "test");
        let is_damage = |error: &LoadError| match error {
            LoadError::NotFound { name, .. } => self.follower.missing_requirement(self.distribution, name).is_some(),
            _ => matches!(error, LoadError::Damaged { .. } | LoadError::Gone { .. }),
        };
        !is_test && errors.iter().any(is_damage)
    }

    /// Some projects install their builds for CUDA 12 and 13 side by side, and choose one.
    fn has_twin(&self) -> bool {
        let own = self.distribution;
        let is_twin = |other: &Distribution| other.name != own.name && other.cuda_family() == own.cuda_family();
        own.cuda_family().is_some() && self.follower.installed.all.iter().any(is_twin)
    }

    /// Whether the package requires no framework, and loads its extensions of one inside a `try`, as torchao does.
    fn guards_its_loading(&self) -> bool {
        let extension = self.outcomes.iter().find(|one| self.follower.extended_by(&one.binary.path).is_some());
        let dir = self.distribution.roots.last().zip(extension).map(|(dir, one)| dir.join(one.binary.top_level()));
        let source = dir.and_then(|dir| self.follower.root.text(dir.join("__init__.py"))).unwrap_or_default();
        let mut guarded = source.split("try:").skip(1).filter_map(|block| block.split("except").next());
        guarded.any(|body| body.contains("load_library(")) && self.required_framework().is_none()
    }

    fn required_framework(&self) -> Option<Component> {
        let required = self.distribution.dependencies(self.follower.root).iter();
        required.filter(|needed| needed.only_with.is_none()).find_map(|needed| framework_of(&needed.name))
    }

    fn is_imported(&self, Outcome { binary, .. }: &Outcome) -> bool {
        let imports =
            || self.imports.get_or_init(|| imports::certain(self.follower.root, self.distribution, SOURCE_FILES));
        binary.is_extension_module() && imports().contains(&binary.module())
    }

    fn is_mostly_broken(&self) -> bool {
        let modules = self.outcomes.iter().filter(|one| one.binary.is_extension_module());
        let (loading, failing): (Vec<_>, Vec<_>) = modules.partition(|one| one.errors.is_empty());
        let size = |modules: &[&Outcome]| modules.iter().filter_map(|one| one.binary.size).fold(0, u64::saturating_add);
        size(&failing) / 2 > size(&loading).max(LARGE) && !loading.iter().any(|one| self.is_imported(one))
    }

    /// Whether a file's name has a release of a framework, as in `libext_torch29.so`. A package with one such file for
    /// each release has a fallback for the other releases.
    fn is_for_one_release(&self, outcome: &Outcome) -> bool {
        let mut rests =
            Component::frameworks().flat_map(|(framework, _)| outcome.binary.name().split(framework.name()).skip(1));
        rests.any(|rest| rest.trim_start_matches(['-', '_']).starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Whether a file's errors show that it was built for another release or CUDA of an installed framework.
    fn is_for_another_framework(&self, outcome: &'a Outcome, is_alone: bool) -> bool {
        let extended = self.follower.extended_by(&outcome.binary.path);
        // A package with one file for each CUDA chooses among them by the framework that it requires.
        let Some(component) = extended.or_else(|| if is_alone { None } else { self.required_framework() }) else {
            return false;
        };
        let Some(framework) = self.frameworks.iter().find(|one| one.loadable.framework == Some(component)) else {
            return false;
        };
        let cuda = framework.loadable.cuda.as_ref().map(Version::major);
        let is_mismatch = |error: &LoadError| match error {
            LoadError::NotFound { name, .. }
                if component.definition().python.iter().any(|one| one.has_library(name)) =>
            {
                is_alone
            }
            LoadError::NotFound { name, .. } => {
                libraries::cuda_of(name).zip(cuda).is_some_and(|(own, cuda)| own != cuda)
            }
            LoadError::Symbols { .. } | LoadError::Version { .. } => extended.is_some(),
            _ => false,
        };
        // An optional module may also need a library that nobody has installed.
        let is_optional = |error: &LoadError| {
            error.missing_name().is_some_and(|name| !is_mismatch(error) && !libraries::is_nvidias(name))
        };
        !self.is_for_one_release(outcome)
            && self.alternatives(outcome).all(|one| !one.errors.is_empty())
            && outcome.errors.iter().any(is_mismatch)
            && !outcome.errors.iter().any(is_optional)
    }
}
