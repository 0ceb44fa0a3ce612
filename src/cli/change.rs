//! The flags of every command that changes something.

use crate::ops::ChangeOptions;
use crate::stack::Result;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct ChangeArgs {
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

impl ChangeArgs {
    pub fn options(self) -> ChangeOptions {
        ChangeOptions { dry_run: self.dry_run, yes: self.yes }
    }

    pub fn confirm(self, question: &str) -> Result<()> {
        self.options().confirm(question)
    }
}
