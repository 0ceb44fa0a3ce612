//! The flags that say how files are fetched and built.

use std::num::NonZeroUsize;

use crate::install::fetch::{FetchSettings, Mirror};
use crate::ops::FetchOptions;
use crate::report::progress::Bars;
use crate::stack::is_sha256;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Fetching")]
pub struct FetchArgs {
    /// Look for each file here first: a directory such as `gpuenv bundle` writes, or a server that has one
    #[arg(long, value_name = "URL|DIR")]
    mirror: Option<Mirror>,
    /// Use only the cache and the mirror
    #[arg(long)]
    offline: bool,
    /// The checksum of a file whose recipe has none, or has another
    #[arg(long, value_name = "FILE=HASH", value_parser = checksum)]
    sha256: Vec<(String, String)>,
    /// Take a file with no known checksum as it comes
    #[arg(long)]
    trust_unverified: bool,
    /// How many compilers may run at once, over all builds [default: the number of CPUs]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl FetchArgs {
    pub fn options(self) -> FetchOptions {
        let Self { mirror, offline, sha256, trust_unverified, jobs } = self;
        let checksums = sha256.into_iter().collect();
        let settings = FetchSettings { mirror, offline, checksums, trust_unverified, micromamba: None };
        FetchOptions { settings, jobs, progress: Box::new(Bars::default()) }
    }
}

/// Parses `FILE=HASH`. The file's name may be left out if only one file lacks a checksum.
fn checksum(text: &str) -> Result<(String, String), String> {
    let (file, hash) = text.rsplit_once('=').unwrap_or(("", text));
    let hash = hash.trim().to_ascii_lowercase();
    if !is_sha256(&hash) {
        return Err(
            "write it as FILE=HASH, where the hash is the 64 hexadecimal digits that sha256sum prints".to_owned()
        );
    }
    Ok((file.trim().rsplit('/').next().unwrap_or_default().to_owned(), hash))
}
