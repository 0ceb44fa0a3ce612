//! The flags that say how files are fetched and built, and the installer that they set up.

use std::num::NonZeroUsize;

use super::Context;
use super::setting::Setting;
use crate::install::fetch::{Fetcher, Mirror, Settings, with_encoded_credentials};
use crate::install::{Installer, Stock};
use crate::report::progress::Bars;
use crate::stack::{Result, is_sha256};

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
    pub fn with_installer<T>(
        &self,
        setting: &Setting,
        context: &Context,
        work: impl FnOnce(&Installer) -> Result<T>,
    ) -> Result<T> {
        let (store, variables) = (context.store()?, with_encoded_credentials(context.plain_variables()));
        let settings = Settings {
            mirror: self.mirror.clone(),
            offline: self.offline,
            checksums: self.sha256.iter().cloned().collect(),
            trust_unverified: self.trust_unverified,
            micromamba: setting.lock.as_ref().and_then(|lock| lock.micromamba.clone()),
        };
        let fetcher = Fetcher::new(&store, settings, &variables, setting.target.spec())?;
        let jobs = self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let progress = Bars::default();
        work(&Installer {
            store: &store,
            stock: Stock::new(&store, setting.name.as_ref(), &progress).fresh(setting.fresh),
            recipes: &setting.recipes,
            fetcher: &fetcher,
            progress: &progress,
            variables: &variables,
            jobs,
        })
    }
}

/// A hash alone serves where just one file lacks a checksum.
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
