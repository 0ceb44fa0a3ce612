//! What the checks of binaries share: how a framework, package or program is named, and how much its faults weigh.

use std::ops::Deref;
use std::path::Path;

use super::context::CheckContext;
use super::installer::Commands;
use super::libraries::series;
use crate::host::binaries::{Binaries, Kind, Loadable, LoadedCopy, Pin};
use crate::host::loader::SearchRule;
use crate::host::software::Library;
use crate::stack::libraries::KnownLibrary;
use crate::stack::{Finding, FindingId, Framework, Status, Version};

/// The detail that holds the path of the file or package. It also marks a finding as one about binaries.
pub const PATH: &str = "binary";

/// A [`Loadable`] that is being judged.
#[derive(Clone, Copy)]
pub struct Judged<'a> {
    pub cx: &'a CheckContext<'a>,
    pub binaries: &'a Binaries,
    loadable: &'a Loadable,
}

impl Deref for Judged<'_> {
    type Target = Loadable;

    fn deref(&self) -> &Loadable {
        self.loadable
    }
}

impl<'a> Judged<'a> {
    pub fn all(cx: &'a CheckContext<'a>) -> impl Iterator<Item = Self> {
        let of = move |binaries: &'a Binaries| {
            binaries.loadables.iter().map(move |loadable| Self { cx, binaries, loadable })
        };
        cx.facts.binaries.iter().flat_map(of)
    }

    pub fn frameworks(cx: &'a CheckContext<'a>) -> impl Iterator<Item = Self> {
        Self::all(cx).filter(|one| one.kind == Kind::Framework)
    }

    pub fn is_target(self) -> bool {
        self.binaries.is_target(self.loadable)
    }

    /// A framework or the target that can't start fails the node. Any other package only warns, as no job may use it.
    pub fn weight(self) -> Status {
        if self.kind == Kind::Framework || self.is_target() || self.is_needed { Status::Fail } else { Status::Warn }
    }

    /// The installed framework that this is an extension of.
    pub fn extended(self) -> Option<Self> {
        let framework = self.binaries.framework(self.framework.filter(|_| self.kind != Kind::Framework)?)?;
        Some(Self { loadable: framework, ..self })
    }

    /// The definition of the framework that it is or extends.
    pub fn definition(self) -> Option<&'static Framework> {
        self.framework?.definition().python.as_ref()
    }

    pub fn commands(self) -> Commands<'a> {
        Commands::of(self.cx)
    }

    /// `PyTorch 2.11.0`, `torchvision 0.26.0` or a file's name.
    pub fn title(self) -> String {
        match (self.kind, &self.package, self.framework) {
            (Kind::Framework, Some(package), Some(framework)) => {
                format!("{} {}", framework.title(), package.version).trim_end().to_owned()
            }
            (Kind::Package, Some(package), _) => format!("{} {}", package.name, package.version).trim_end().to_owned(),
            _ => name_of(&self.path),
        }
    }

    pub fn finding(self, status: Status, id: FindingId, summary: String) -> Finding {
        let package = self.package.as_ref().filter(|_| matches!(self.kind, Kind::Framework | Kind::Package));
        let path = self.path.display().to_string();
        let subject = package.map_or(path.clone(), |package| package.name.clone());
        Finding { details: [(PATH.to_owned(), path.into())].into(), ..Finding::new(status, id, subject, summary) }
    }

    /// The pin by which a framework refuses a library's copy as too old, and the oldest series that it accepts.
    pub fn refusal(self, copy: &LoadedCopy) -> Option<(&'a Pin, Version)> {
        let library = KnownLibrary::of(&copy.soname).filter(|library| library.version_is_checked)?;
        let pin = self.loadable.pin(&library.wheel(self.cuda.as_ref()?.major()))?;
        let least = series(pin.least.as_ref()?);
        (series(copy.version.as_ref()?) < least).then_some((pin, least))
    }

    /// The change that stops the loader from choosing a file, if the user's settings made it choose that file.
    pub fn removal(self, path: &Path, rule: SearchRule) -> Option<String> {
        let library = Library { path: path.to_owned(), rule: Some(rule), ..Library::default() };
        (rule == SearchRule::LibraryPath || rule.is_preload()).then(|| self.cx.removal(&library))
    }
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// A line of evidence that says which file loads, and how it is found.
pub fn loads(copy: &LoadedCopy) -> String {
    let (path, version, rule) = (copy.path.clone(), copy.version.clone(), Some(copy.rule));
    super::libraries::loads(&Library { path, version, rule, ..Library::default() })
}
