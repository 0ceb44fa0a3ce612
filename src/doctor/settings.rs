//! Describes the settings of NCCL, NVSHMEM and UCX in findings, and says how to change them.

use crate::host::rdma::Setting;
use crate::stack::Finding;

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `NAME=value`, followed by the file that sets it. The value is quoted if it holds characters that are easy to miss.
pub fn assignment(setting: Setting) -> String {
    let value = if has_stray_characters(setting.value) { format!("{:?}", setting.value) } else { setting.value.into() };
    let place = setting.file.map(|file| format!(" (in {})", file.display())).unwrap_or_default();
    format!("{}={value}{place}", setting.name)
}

fn has_stray_characters(value: &str) -> bool {
    value.contains(|c: char| c.is_whitespace() || c.is_control() || "\"'".contains(c))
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

pub fn note_stray_characters(finding: Finding, setting: Setting) -> Finding {
    match has_stray_characters(setting.value) {
        true => finding.evidence("quotes, spaces and a carriage return count as part of a name"),
        false => finding,
    }
}
