//! Adds several lines, or an optional line, to a finding's evidence or fixes.

use crate::stack::Finding;

impl Finding {
    pub fn evidence_lines(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    pub fn fixes(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.fix.extend(lines.into_iter().map(Into::into));
        self
    }
}
