//! Applies a recipe's edits. They are literal replacements and not diffs, so that one edit fits many releases.

use std::collections::BTreeSet;
use std::path::Path;

use super::layout::matches;
use crate::recipe::{Edit, Placeholders};
use crate::stack::lookup::is_file;
use crate::stack::{ErrorCode, Result, Version};
use crate::store::write_whole;

pub fn apply(tree: &Path, edits: &[Edit], version: &Version, values: &Placeholders) -> Result<()> {
    for edit in edits.iter().filter(|edit| edit.versions.matches(version)) {
        let filled = [&edit.file, &edit.replace, &edit.with].map(|text| values.fill(text));
        let [Some(files), Some(old), Some(new)] = filled else { continue };
        // Several matches may be links to one file, which must be edited only once.
        let mut paths = BTreeSet::new();
        for path in matches(tree, &files)? {
            paths.extend(is_file(&path)?.then(|| fs_err::canonicalize(&path)).transpose()?);
        }
        let mut applied = false;
        for path in paths {
            let text = fs_err::read_to_string(&path)?;
            if text.contains(&old) {
                applied = true;
                // Write a new file, because conda's files are hard links into its cache.
                write_whole(&path, if old.is_empty() { text + &new } else { text.replace(&old, &new) }.as_bytes())?;
            }
        }
        if !applied && !edit.optional {
            return Err(ErrorCode::BuildFailed.error(format!("the recipe's edit does not apply: no file {files} holds `{old}`"))
                .hint("this release's files differ from those that the recipe was written for; a site's recipe can replace the build"));
        }
    }
    Ok(())
}
