//! Judges the stack that was given to `gpuenv check`.

use itertools::Itertools;
use serde_json::json;

use super::adjustment::Adjustment;
use super::judge::Violation;
use super::{Matrix, Rule, Strength};
use crate::stack::{Finding, FindingId, GpuKind, Key, Report, Stack, Status};

impl Matrix {
    /// Like [`Matrix::judge`], but it suggests version changes, and leaves out rules about keys that were not given.
    pub fn check(&self, stack: &Stack, gpus: &[GpuKind]) -> Report {
        let with_adjustments = |violation: &Violation| self.with_adjustments(violation, stack, gpus);
        let mut findings: Vec<Finding> = self.violations(stack, gpus).iter().map(with_adjustments).collect();
        let not_known = Key::all().filter_map(|key| self.not_known(key, stack.version(key)?));
        let not_known = not_known.chain(self.gpus_not_known(gpus)).collect_vec();
        let all_known = not_known.is_empty();
        findings.extend(not_known);
        let is_about = |rule: &Rule, stack: &Stack| rule.compared().into_iter().any(|key| stack.get(key).is_some());
        findings.extend(self.unbroken(stack, gpus, is_about));
        if all_known && stack.iter().any(|(key, _)| key.component().is_some()) {
            findings.push(Finding::ok(FindingId::StackRelease, "", "every release is known to the matrix"));
        }
        let mut report = Report::new("check", findings);
        if !all_known && report.status == Status::Ok {
            // The matrix may lack rules for the unknown version, so passing the others proves nothing.
            report.status = Status::Skip;
        }
        report.stack = stack.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        report.stack.retain(|key, _| key != Key::Mpi.name() && key != Key::CudaHeader.name());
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
