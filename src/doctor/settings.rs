//! Describes the settings of NCCL, NVSHMEM and UCX in findings, and says how to change them.

use std::fmt::Display;

use itertools::Itertools;

use crate::host::rdma::Setting;
use crate::stack::{Finding, FindingId, Status};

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
    format!("{}={value}{place}", setting.name)
}

/// Says how to give a setting another value, or to remove it, in the file or the environment that sets it.
pub fn change(setting: Setting, value: Option<&str>) -> String {
    let name = setting.name;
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
