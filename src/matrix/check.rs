//! Judges the stack that was given to `gpuenv check`.

use serde_json::json;

use super::adjustment::Adjustment;
use super::judge::Violation;
use super::typed::RELEASE;
use super::{Matrix, Rule, Strength};
use crate::stack::{Finding, GpuKind, Key, Report, Stack, Status};

impl Matrix {
    /// Like [`Matrix::judge`], but it suggests version changes, and leaves out rules about keys that were not given.
    pub fn check(&self, stack: &Stack, gpus: &[GpuKind]) -> Report {
        let with_adjustments = |violation: &Violation| self.with_adjustments(violation, stack, gpus);
        let mut findings: Vec<Finding> = self.violations(stack, gpus).iter().map(with_adjustments).collect();
        let not_known = self.all_not_known(stack, gpus);
        let all_known = not_known.is_empty();
        findings.extend(not_known);
        findings.extend(self.unbroken(stack, gpus, is_about));
        if all_known && stack.iter().any(|(key, _)| key.component().is_some()) {
            findings.push(Finding::ok(RELEASE, "", "every release is known to the matrix"));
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
        let capabilities: Vec<&str> = gpus.iter().filter_map(|gpu| Some(gpu.capability.as_ref()?.as_str())).collect();
        if !capabilities.is_empty() {
            report.stack.insert(Key::Gpu.to_string(), capabilities.join(","));
        }
        report
    }

    /// The version changes that would satisfy the rule behind a finding of [`Matrix::judge`].
    pub fn advice_for(&self, finding: &Finding, stack: &Stack, gpus: &[GpuKind]) -> Vec<String> {
        self.rule_of(finding)
            .iter()
            .flat_map(|rule| self.adjustments(rule, stack, gpus))
            .map(|adjustment| advice(&adjustment))
            .collect()
    }

    fn all_not_known(&self, stack: &Stack, gpus: &[GpuKind]) -> Vec<Finding> {
        let versions = stack.iter().filter_map(|(key, _)| Some((key, stack.version(key)?)));
        versions.filter_map(|(key, version)| self.not_known(key, version)).chain(self.gpus_not_known(gpus)).collect()
    }

    pub(super) fn gpus_not_known(&self, gpus: &[GpuKind]) -> impl Iterator<Item = Finding> {
        gpus.iter().filter_map(|gpu| self.not_known(Key::Gpu, gpu.capability.as_ref()?))
    }

    fn with_adjustments(&self, violation: &Violation, stack: &Stack, gpus: &[GpuKind]) -> Finding {
        let mut finding = violation.finding();
        if violation.rule.strength > Strength::Suggested {
            let adjustments = self.adjustments(violation.rule, stack, gpus);
            let changes =
                adjustments.iter().map(|adjustment| json!({ "key": adjustment.key, "version": adjustment.version }));
            finding.details.insert("changes".to_owned(), changes.collect());
            finding.fix.splice(..0, adjustments.iter().map(advice));
        }
        finding
    }
}

fn is_about(rule: &Rule, stack: &Stack) -> bool {
    rule.compared().into_iter().any(|key| stack.get(key).is_some())
}

fn advice(adjustment: &Adjustment) -> String {
    let caution = adjustment.new_caution.map(|rule| format!(" (with a warning: {})", rule.summary)).unwrap_or_default();
    format!("Use {} {}{caution}", adjustment.key.title(), adjustment.version)
}
