//! The flags of every command that changes something.

use crate::ops::ChangeOptions;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct ChangeArgs {
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl ChangeArgs {
    pub fn options(self) -> ChangeOptions {
        ChangeOptions { dry_run: self.dry_run, yes: self.yes }
    }
}
