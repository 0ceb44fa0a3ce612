//! Describes settings in findings, and says how to change them. `values`, `needs` and `components` judge a setting by
//! its definition in `matrix/settings/`.

mod components;
pub mod needs;
pub mod values;

use std::fmt::Display;

use itertools::Itertools;

use super::context::CheckContext;
use crate::host::rdma::Setting;
use crate::stack::settings::{Effect, LibrarySettings, MCA_PREFIX, SettingDefinition};
use crate::stack::{Component, Finding, FindingId, Requirement, Status, Version};

/// The faults that leave a node without a working RDMA port.
const RDMA_FAULTS: [FindingId; 5] = [
    FindingId::RdmaModules,
    FindingId::RdmaPortDown,
    FindingId::RdmaSubnetManager,
    FindingId::RdmaDeviceNodes,
    FindingId::RdmaNone,
];

/// A setting, with its definition and the releases of the library that would read it.
pub struct Judged<'a> {
    pub setting: Setting<'a>,
    pub library: &'static LibrarySettings,
    pub definition: &'static SettingDefinition,
    releases: Vec<Version>,
}

impl<'a> Judged<'a> {
    pub fn new(
        cx: &CheckContext,
        setting: Setting<'a>,
        library: &'static LibrarySettings,
        definition: &'static SettingDefinition,
    ) -> Self {
        Self { setting, library, definition, releases: releases_in_use(cx, library.component) }
    }

    /// Whether a copy in use is of these releases. A library that was not found may be linked into the program or come
    /// with a container, so it counts as the newest known release.
    pub fn is_in(&self, releases: &Requirement) -> bool {
        let assumed = self.library.known_up_to.iter().filter(|_| self.releases.is_empty());
        *releases == Requirement::default() || self.releases.iter().chain(assumed).any(|one| releases.matches(one))
    }

    fn title(&self) -> &str {
        self.library.component.title()
    }

    /// What an invalid value does to the releases in use.
    fn effect(&self) -> Effect {
        if self.is_in(&self.definition.stops_in) { self.definition.invalid } else { Effect::Ignored }
    }

    fn about(&self, status: Status, id: FindingId, what: &str) -> Finding {
        about_setting(status, id, self.setting, what)
    }

    fn finding(&self, id: FindingId, effect: Effect, fault: &str) -> Finding {
        match effect {
            Effect::Stops => self.about(Status::Fail, id, &format!("{fault}, so {} cannot start", self.title())),
            Effect::Ignored => {
                self.about(Status::Warn, id, &format!("{fault}, so {} does not do as it asks", self.title()))
            }
        }
    }

    fn unchecked(&self, id: FindingId, reason: &str) -> Finding {
        self.about(Status::Skip, id, &format!("was not checked: {reason}"))
    }

    /// A release that is newer than the definition may know a word that the definition lacks.
    fn unchecked_in_newer_release(&self, word: &str) -> Option<Finding> {
        let known = self.library.known_up_to.as_ref()?;
        let newer = self.releases.iter().find(|release| release.truncated(2) > *known)?;
        let reason = format!("{word:?} is unknown up to {} {known}, and this is {newer}", self.title());
        Some(self.unchecked(FindingId::SettingValue, &reason))
    }

    fn change(&self, value: Option<&str>) -> String {
        change(self.setting, value)
    }
}

/// The releases of a library that a job may load: the active one, and the one that PyTorch brings.
pub fn releases_in_use(cx: &CheckContext, component: Component) -> Vec<Version> {
    let of_torch = cx.software.python.torch.as_ref().and_then(|torch| match component {
        Component::TORCH => Some(&torch.wheel.version),
        Component::NCCL => torch.nccl.as_ref()?.version.as_ref(),
        Component::NVSHMEM => torch.nvshmem.as_ref()?.version.as_ref(),
        _ => None,
    });
    cx.software.active(component).map(|install| &install.version).into_iter().chain(of_torch).cloned().collect()
}

/// The name as it is written where it is set.
pub fn name_in_place(setting: Setting<'_>) -> &str {
    setting.name.strip_prefix(MCA_PREFIX).filter(|_| setting.file.is_some()).unwrap_or(setting.name)
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().join(", ")
}

/// A finding whose subject is a setting, and whose summary says `what` the setting does.
pub fn about_setting(status: Status, id: FindingId, setting: Setting, what: &str) -> Finding {
    Finding::new(status, id, setting.name, format!("{} {what}", assignment(setting)))
}

/// `NAME=value`, followed by the file that sets it. The value is quoted if it holds characters that are easy to miss.
pub fn assignment(setting: Setting) -> String {
    let value = stray_characters(setting).map_or(setting.value.into(), |_| format!("{:?}", setting.value));
    let place = setting.file.map(|file| format!(" (in {})", file.display())).unwrap_or_default();
    format!("{}={value}{place}", name_in_place(setting))
}

/// Says how to give a setting another value, or to remove it, in the file or the environment that sets it.
pub fn change(setting: Setting, value: Option<&str>) -> String {
    let name = name_in_place(setting);
    match (setting.file, value) {
        (Some(file), Some(value)) => format!("write {name}={value} in {}", file.display()),
        (Some(file), None) => format!("remove {name} from {}", file.display()),
        (None, Some(value)) => format!("export {name}={}", shlex::try_quote(value).unwrap_or_default()),
        (None, None) => format!("unset {name}"),
    }
}

/// A line of evidence for a list of names that holds characters that are easy to miss.
pub fn stray_characters(setting: Setting) -> Option<&'static str> {
    let is_stray = |c: char| c.is_whitespace() || c.is_control() || "\"'".contains(c);
    setting.value.contains(is_stray).then_some("quotes, spaces and a carriage return count as part of a name")
}
