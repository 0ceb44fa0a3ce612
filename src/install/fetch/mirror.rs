//! Parses the value of `--mirror`.

use std::path::PathBuf;
use std::str::FromStr;

use crate::stack::{SafeUrl, lookup};

/// A directory or a web server that has files by name, with no subdirectories, as `gpuenv bundle` writes them.
#[derive(Clone, Debug)]
pub enum Mirror {
    Dir(PathBuf),
    /// Its path ends in a slash.
    Url(SafeUrl),
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dir = match SafeUrl::new(text.trim()).expose() {
            Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                return Ok(Self::Url(url.into()));
            }
            Ok(url) if url.scheme() == "file" => url.to_file_path().unwrap_or_default(),
            _ => PathBuf::from(text),
        };
        match std::path::absolute(dir) {
            Ok(dir) if lookup::is_dir(&dir).map_err(|cause| cause.to_string())? => Ok(Self::Dir(dir)),
            _ => Err("it is neither a directory nor an http(s) address".to_owned()),
        }
    }
}
