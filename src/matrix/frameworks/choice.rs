//! Turns a typed name into one build. A name that the matrix does not list gives a build of which only the label is known.

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;

use super::{Build, BuildName, Frameworks, Label};
use crate::stack::{Component, ErrorCode, Key, Requirement, Result, Version};

/// One build of one release.
#[derive(Clone)]
pub struct Choice<'a> {
    pub component: Component,
    pub version: Version,
    /// As pip shows it, such as `2.10.0+cu128`.
    pub name: String,
    pub(super) build: Cow<'a, Build>,
    pub(super) builds_extensions: bool,
}

impl Choice<'_> {
    pub fn cuda(&self) -> Option<&Version> {
        self.build.cuda()
    }

    pub(super) fn is_listed(&self) -> bool {
        matches!(self.build, Cow::Borrowed(_))
    }

    /// The releases of another component that go best with it.
    pub fn preferred(&self, component: Component) -> Option<Requirement> {
        let own_toolkit = self.cuda().filter(|_| component == Component::CUDA && self.builds_extensions);
        let pin = || self.build.pins.requirements(component.into()).next().cloned();
        own_toolkit.cloned().map(Requirement::series).or_else(pin)
    }
}

impl fmt::Display for Choice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.component.title(), self.name)
    }
}

impl Frameworks {
    /// Every listed build of every release.
    pub(super) fn choices(&self, component: Component) -> Vec<Choice<'_>> {
        let pairs = self.builds(component).iter().flat_map(|build| build.versions.iter().map(move |one| (one, build)));
        let choice = |(version, build): (&Version, _)| self.choice(component, version, "", Cow::Borrowed(build));
        pairs.map(choice).collect()
    }

    /// The builds that a name can mean on this CPU architecture, all of one release. There is at least one.
    pub(super) fn named(&self, name: &BuildName, arch: &str) -> Result<Vec<Choice<'_>>> {
        let is_exact = name.release.as_series().is_some_and(|series| series.fields().len() >= 3);
        let mut listed = self.choices(name.component);
        listed.retain(|choice| {
            let is_release = if is_exact {
                name.release.as_series() == Some(&choice.version)
            } else {
                name.release.matches_release(&choice.version)
            };
            let has_label = name.label.as_ref().is_none_or(|label| label.agrees_with(&choice.build.label));
            is_release && has_label && name.unreleased.is_empty()
        });
        let newest = listed.into_iter().max_set_by_key(|choice| choice.version.clone());
        match newest.iter().rfind(|choice| choice.build.default.iter().any(|one| one == arch)) {
            Some(default) => Ok(vec![default.clone()]),
            None if newest.is_empty() => Ok(vec![self.unlisted(name)?]),
            None => Ok(newest),
        }
    }

    fn unlisted(&self, name: &BuildName) -> Result<Choice<'_>> {
        let (component, releases) = (name.component, self.releases(name.component));
        let newest = || releases.iter().copied().rfind(|release| name.release.matches_release(release));
        let version = name.release.as_series().or_else(newest).ok_or_else(|| {
            let nearest = name.release.nearest_of(&releases);
            ErrorCode::UnknownVersion
                .error(format!("no known release of {} is {}", component.title(), name.release))
                .hint(format!("the nearest are {nearest}; `gpuenv matrix {component}` lists them all"))
        })?;
        let pinned = self.builds(component).iter().flat_map(|build| build.pins.keys()).filter_map(Key::component);
        let build = Build {
            versions: Vec::new(),
            label: name.label.clone().unwrap_or_default(),
            cuda: None,
            default: Vec::new(),
            targets: Default::default(),
            pins: Default::default(),
            need: Default::default(),
            unknown_pins: pinned.unique().collect(),
            cite: String::new(),
        };
        Ok(self.choice(component, version, &name.unreleased, Cow::Owned(build)))
    }

    fn choice<'a>(&self, component: Component, version: &Version, mark: &str, build: Cow<'a, Build>) -> Choice<'a> {
        let label = if build.label == Label::default() { String::new() } else { format!("+{}", build.label) };
        let builds_extensions = self.extension_builders.contains(&component);
        Choice {
            component,
            version: version.clone(),
            name: format!("{version}{mark}{label}"),
            build,
            builds_extensions,
        }
    }
}
