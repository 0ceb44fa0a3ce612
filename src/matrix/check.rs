//! Judges the stack that was given to `gpuenv check`.

use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::json;

use super::adjustment::Adjustment;
use super::judge::Violation;
use super::release::ADD_TO_MATRIX;
use super::{Matrix, NEEDS, Rule, Strength};
use crate::stack::{Finding, FindingId, GpuKind, Key, Report, Stack, Status, Value};

impl Matrix {
    /// Like [`Matrix::judge`], but it suggests version changes, and leaves out rules about keys that were not given.
    /// `others` are the findings about what rules can't express, such as a framework's build.
    pub fn check(&self, stack: &Stack, gpus: &[GpuKind], others: Vec<Finding>) -> Report {
        let with_adjustments = |violation: &Violation| self.with_adjustments(violation, stack, gpus);
        let mut findings: Vec<Finding> = self.violations(stack, gpus).iter().map(with_adjustments).collect();
        let not_known = Key::all().filter_map(|key| self.not_known(key, stack.version(key)?));
        let not_known = not_known.chain(self.gpus_not_known(gpus)).chain(self.kernel_not_known(stack));
        findings.extend(not_known.chain(others));
        // A skip that only lacks a flag does not count: the user chose what to ask about.
        let all_known = findings.iter().all(|one| one.status != Status::Skip || one.details.contains_key(NEEDS));
        let is_about = |rule: &Rule, stack: &Stack| rule.compared().into_iter().any(|key| stack.get(key).is_some());
        findings.extend(self.unbroken(stack, gpus, is_about));
        if all_known && stack.iter().any(|(key, _)| key.component().is_some()) {
            findings.push(Finding::ok(FindingId::StackRelease, "", "every release is known to the matrix"));
        }
        findings.sort_by_key(|finding| Reverse(finding.status.max(Status::Ok)));
        let mut report = Report::new("check", findings);
        if !all_known && report.status == Status::Ok {
            // The matrix may lack rules for the unknown version, so passing the others proves nothing.
            report.status = Status::Skip;
        }
        report.stack = stack.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let implied = [Key::Mpi, Key::CudaHeader, Key::DriverSource].map(Key::name);
        report.stack.retain(|key, _| !implied.contains(&key.as_str()));
        if stack.version(Key::Gdrdrv) == stack.version(Key::GDRCOPY).map(|release| release.padded(3)).as_ref() {
            report.stack.remove(Key::Gdrdrv.name());
        }
        let capabilities = gpus.iter().filter_map(|gpu| gpu.capability.as_ref()).join(",");
        if !capabilities.is_empty() {
            report.stack.insert(Key::Gpu.to_string(), capabilities);
        }
        report
    }

    /// The version changes that would satisfy the rule behind a finding of [`Matrix::judge`].
    pub fn advice_for(&self, finding: &Finding, stack: &Stack, gpus: &[GpuKind]) -> Vec<String> {
        let Some(rule) = self.rule_of(finding) else { return Vec::new() };
        self.adjustments(rule, stack, gpus).iter().map(advice).collect()
    }

    /// The `skip` for a kernel that is newer than every rule about building the driver on it.
    fn kernel_not_known(&self, stack: &Stack) -> Option<Finding> {
        let rules = self.rules.iter().filter(|rule| rule.finding == FindingId::DriverKernel);
        let newest = rules.flat_map(|rule| rule.bounds(Key::Kernel)).max()?;
        let is_stock = stack.get(Key::DriverSource) == Some(&Value::Word("stock"));
        let kernel = stack.version(Key::Kernel).filter(|kernel| is_stock && kernel.truncated(2) > *newest)?;
        let summary = format!("Linux {kernel} is not known to the matrix, so the driver may not build on it");
        let skip = Finding::skip(FindingId::StackRelease, Key::Kernel.name(), summary);
        Some(skip.fix(ADD_TO_MATRIX))
    }

    fn with_adjustments(&self, violation: &Violation, stack: &Stack, gpus: &[GpuKind]) -> Finding {
        let mut finding = violation.finding();
        if violation.rule.strength > Strength::Suggested {
            let adjustments = self.adjustments(violation.rule, stack, gpus);
            let changes = adjustments.iter().map(|one| json!({ "key": one.key, "version": one.version }));
            finding.details.insert("changes".to_owned(), changes.collect());
            finding.fix.splice(..0, adjustments.iter().map(advice));
        }
        finding
    }
}

fn advice(adjustment: &Adjustment) -> String {
    let caution = adjustment.new_caution.map(|rule| format!(" (with a warning: {})", rule.summary)).unwrap_or_default();
    format!("Use {} {}{caution}", adjustment.key.title(), adjustment.version)
}
