//! Reads Open MPI's parameter files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::ConfLine;
use super::{Root, Variables};
use crate::stack::settings::MCA_PREFIX;

const SIZE_LIMIT: u64 = 1 << 20;
const BLANKS: [char; 2] = [' ', '\t'];

pub type Parameters = BTreeMap<String, ConfLine>;

/// Every parameter in the files, under the name of its variable. The user's file comes before the installation's, and
/// in one file the last line wins.
pub fn parameters(root: &Root, variables: &Variables, prefix: &Path) -> Parameters {
    let variable = |name: &str| variables.get(&format!("{MCA_PREFIX}{name}"));
    let own = variables.get("HOME").map(|home| Path::new(home).join(".openmpi/mca-params.conf"));
    let dir = if prefix == Path::new("/usr") { "/etc/openmpi".into() } else { prefix.join("etc") };
    let files = match variable("mca_base_param_files").or(variable("mca_param_files")) {
        Some(list) => list.split([',', ':']).map(PathBuf::from).collect_vec(),
        None => own.into_iter().chain([dir.join("openmpi-mca-params.conf")]).collect(),
    };
    let mut parameters = Parameters::new();
    for file in files.into_iter().rev() {
        let bytes = root.bytes(&file, SIZE_LIMIT).unwrap_or_default();
        for (name, value) in String::from_utf8_lossy(&bytes).split('\n').filter_map(assignment) {
            parameters.insert(format!("{MCA_PREFIX}{name}"), ConfLine { value: value.to_owned(), file: file.clone() });
        }
    }
    parameters
}

/// Reads `name = value` or `--mca name value`. Quotes, a comment and a carriage return all count as part of the value.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = Some(line.trim_start()).filter(|line| !line.starts_with('#'))?;
    let (name, value) = match line.strip_prefix("--mca").or(line.strip_prefix("-mca")) {
        Some(flag) => {
            flag.trim_start().split_once(BLANKS).map(|(name, value)| (name, value.trim().trim_matches('"')))?
        }
        None => line.split_once('=')?,
    };
    Some((name.trim(), value.trim_matches(BLANKS)))
}
