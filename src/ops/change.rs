//! `--dry-run`, `--yes` and `--force`, which the operations that change something obey.

use std::io::IsTerminal;

use super::context::note;
use crate::stack::{ErrorCode, Result};

#[derive(Clone, Copy)]
pub struct ChangeOptions {
    pub dry_run: bool,
    pub yes: bool,
    /// Go ahead even if the new stack fails a check.
    pub force: bool,
}

impl ChangeOptions {
    /// Asks the user before a change to the system. Changes to the store need no confirmation, since they can be undone.
    pub fn confirm(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            let message = "this changes the system, and there is no terminal to ask on";
            return Err(ErrorCode::NeedsYes.error(message).hint("review it with --dry-run, then add --yes"));
        }
        note(&format!("{question} [y/N]"));
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(ErrorCode::Declined.error("nothing was changed")),
        }
    }
}
