//! `gpuenv env --add-to`: the one line that makes a shell follow `gpuenv use`.

use std::io::Write;
use std::path::Path;

use crate::process::quote;
use crate::stack::Result;
use crate::stack::lookup::unless_absent;

pub fn line(for_fish: bool) -> Result<String> {
    let program = quote(&std::env::current_exe()?.display().to_string());
    Ok(match for_fish {
        true => format!("{program} env --rc --shell fish | source"),
        false => format!("eval \"$({program} env --rc --shell bash)\""),
    })
}

/// False where the file has the line already.
pub fn add(line: &str, file: &Path, dry_run: bool) -> Result<bool> {
    let text = String::from_utf8_lossy(&unless_absent(fs_err::read(file))?.unwrap_or_default()).into_owned();
    let is_new = text.lines().all(|there| there.trim() != line);
    if is_new && !dry_run {
        file.parent().map(fs_err::create_dir_all).transpose()?;
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        writeln!(fs_err::File::options().create(true).append(true).open(file)?, "{gap}{line}")?;
    }
    Ok(is_new)
}
