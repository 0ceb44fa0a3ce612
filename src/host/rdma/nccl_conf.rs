//! Reads NCCL's settings from `~/.nccl.conf` and `/etc/nccl.conf`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::host::recorded::{CHECKED, LEFT_OUT};
use crate::host::{ConfLine, Root, Variables};

const SIZE_LIMIT: u64 = 1 << 20;

/// A variable with its value and its source.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub name: &'a str,
    pub value: &'a str,
    /// `None` for the environment.
    pub file: Option<&'a Path>,
}

/// The first line that sets a name wins, and the user's file comes before the site's.
pub(super) fn read(root: &Root, variables: &Variables) -> BTreeMap<String, ConfLine> {
    let named = variables.get("NCCL_CONF_FILE").filter(|file| !file.is_empty()).map(PathBuf::from);
    let user = named.or_else(|| Some(PathBuf::from(variables.get("HOME")?).join(".nccl.conf")));
    let mut settings = BTreeMap::new();
    for file in user.into_iter().chain([PathBuf::from("/etc/nccl.conf")]) {
        let bytes = root.bytes(&file, SIZE_LIMIT).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.split('\n').filter(|line| !line.trim_start_matches(['\u{feff}', ' ', '\t']).starts_with('#'));
        for (name, value) in lines.filter_map(|line| line.split_once('=')).filter(|(name, _)| name.contains("NCCL_")) {
            let Some((name, value)) = checked_part(name, value) else { continue };
            settings.entry(name).or_insert(ConfLine { value, file: file.clone() });
        }
    }
    settings
}

/// Keeps a setting that gpuenv checks. For a line that NCCL ignores, it keeps just enough of the name to show why.
fn checked_part(name: &str, value: &str) -> Option<(String, String)> {
    let is_of_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
    if name.chars().all(is_of_name) {
        return Some((name.to_owned(), CHECKED.part_of(name, value)?));
    }
    let shown = |piece: &str| {
        let (word, mark) = piece.split_at(piece.trim_end_matches(|character| !is_of_name(character)).len());
        let is_shown = word.is_empty() || word == "export" || word.starts_with("NCCL_");
        format!("{}{mark}", if is_shown { word } else { LEFT_OUT })
    };
    Some((name.split_inclusive(|character| !is_of_name(character)).map(shown).collect(), String::new()))
}
