//! Offers `install --system` for the findings that have a remedy.

use crate::host::Facts;
use crate::host::node::Platform;
use crate::stack::{Finding, Key, Status};

pub fn offer(findings: &mut [Finding], facts: &Facts) {
    let (os, machine) = (&facts.node.os, facts.machine());
    let has_recipes = machine.get(Key::Ubuntu).or(machine.get(Key::Debian)).is_some()
        || machine.version(Key::Rhel).is_some_and(|release| release.major() >= 8);
    if !has_recipes || os.container || os.platform != Platform::Linux {
        return;
    }
    for finding in findings.iter_mut().filter(|finding| finding.status >= Status::Warn) {
        finding.fix.extend(finding.remedy.iter().map(|remedy| format!("or let gpuenv do it: {}", remedy.command())));
    }
}
