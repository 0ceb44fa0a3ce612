//! The flags of every command that changes something.

use std::io::IsTerminal;

use super::output::note;
use crate::stack::{Error, ErrorCode, Result};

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
    /// Only changes to the system are asked about: those to the store can be taken back.
    pub fn confirm(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(Error::new(ErrorCode::NeedsYes, "this changes the system, and there is no terminal to ask on")
                .hint("review it with --dry-run, then add --yes"));
        }
        note(&format!("{question} [y/N]"));
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new(ErrorCode::Declined, "nothing was changed")),
        }
    }
}
