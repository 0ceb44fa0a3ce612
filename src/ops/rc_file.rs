//! `gpuenv env --add-to`: adds to a shell's rc file the line that makes the shell follow `gpuenv use`.

use std::io::Write;
use std::path::Path;

use crate::process::quote;
use crate::stack::Result;
use crate::stack::lookup::unless_absent;

/// Returns the line, and whether the file lacked it.
pub fn add_to_rc_file(file: &Path, for_fish: bool, dry_run: bool) -> Result<(String, bool)> {
    let program = quote(&std::env::current_exe()?.display().to_string());
    let line = match for_fish {
        true => format!("{program} env --rc --shell fish | source"),
        false => format!("eval \"$({program} env --rc --shell bash)\""),
    };
    let text = String::from_utf8_lossy(&unless_absent(fs_err::read(file))?.unwrap_or_default()).into_owned();
    let is_new = text.lines().all(|existing| existing.trim() != line);
    if is_new && !dry_run {
        file.parent().map(fs_err::create_dir_all).transpose()?;
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        writeln!(fs_err::File::options().create(true).append(true).open(file)?, "{gap}{line}")?;
    }
    Ok((line, is_new))
}
