//! `--output`, which replaces a file atomically so that no reader sees it half written.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::output::{print, print_raw};
use crate::stack::lookup::unless_absent;
use crate::stack::{ErrorCode, Result};
use crate::store::write_whole;

#[derive(clap::Args)]
pub struct Destination {
    /// Write the result to this file, replacing it in one step
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Destination {
    pub fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|file| *file != Path::new("-"))
    }

    pub fn send(&self, text: &str) -> Result<()> {
        let Some(file) = self.file() else { return print_raw(text) };
        replace(file, text).map_err(|cause| {
            ErrorCode::Io
                .error(format!("could not write {}: {}", file.display(), cause.message))
                .hint("--output needs a file in a directory that exists and that you may write to")
        })
    }

    /// Like [`Self::send`], for text with terminal styles. A file gets the text without them.
    pub fn send_styled(&self, text: &str) -> Result<()> {
        match self.file() {
            Some(_) => self.send(&anstream::adapter::strip_str(text).to_string()),
            None => print(text),
        }
    }
}

fn replace(file: &Path, text: &str) -> Result<()> {
    match unless_absent(fs_err::metadata(file))? {
        // A rename would put a plain file in the place of /dev/null or of a pipe.
        Some(old) if !old.is_file() => Ok(fs_err::write(file, text)?),
        Some(_) => write_whole(&fs_err::canonicalize(file)?, text.as_bytes()),
        None => {
            write_whole(file, text.as_bytes())?;
            // A monitoring system's collector runs as another user, and must be able to read the file.
            Ok(fs_err::set_permissions(file, Permissions::from_mode(0o644))?)
        }
    }
}
