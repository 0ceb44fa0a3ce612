//! Applies the rules to a stack, and turns the results into findings.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Matrix, Rule, Strength, Verdict};
use crate::stack::{Finding, GpuKind, Key, Stack, Status};

/// In the `details` of a skipped rule, this field names the key that was not known.
pub const NEEDS: &str = "needs";

/// A broken rule, and the stack (with one kind of GPU) that breaks it.
pub struct Violation<'a> {
    pub rule: &'a Rule,
    pub stack: Stack,
}

impl Matrix {
    /// The broken rules that are worth showing, strongest first.
    pub fn violations(&self, stack: &Stack, gpus: &[GpuKind]) -> Vec<Violation<'_>> {
        let stacks = GpuKind::each_in(gpus, stack);
        let violation = |rule| {
            let stack = stacks.iter().find(|stack| Rule::verdict(rule, stack) == Verdict::Broken)?;
            Some(Violation { rule, stack: stack.clone() })
        };
        let mut violations: Vec<Violation> = self.rules.iter().filter_map(violation).collect();
        let broken: Vec<&Rule> = violations.iter().map(|violation| violation.rule).collect();
        violations.retain(|violation| !broken.iter().any(|other| hides(other, violation.rule)));
        violations.sort_by_key(|violation| std::cmp::Reverse(violation.rule.strength));
        violations
    }

    /// Broken rules, then a `skip` for each version that is newer than the matrix, then one `skip` for each finding
    /// id that could not be checked and one `ok` for each that holds.
    pub fn judge(&self, stack: &Stack, gpus: &[GpuKind]) -> Vec<Finding> {
        let mut findings: Vec<Finding> = self.violations(stack, gpus).iter().map(Violation::finding).collect();
        for rule in findings.iter().flat_map(|finding| &finding.rule) {
            tracing::debug!("the rule {rule} is broken");
        }
        findings.extend(self.beyond(stack));
        findings.extend(self.gpus_not_known(gpus));
        findings.extend(self.unbroken(stack, gpus, |_, _| true));
        findings
    }

    /// The `skip` and `ok` findings of the rules that are `wanted`.
    pub(super) fn unbroken(&self, stack: &Stack, gpus: &[GpuKind], wanted: fn(&Rule, &Stack) -> bool) -> Vec<Finding> {
        let (mut unknown, mut kept, mut broken) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for stack in GpuKind::each_in(gpus, stack) {
            for rule in self.rules.iter().filter(|rule| rule.strength != Strength::Suggested && wanted(rule, &stack)) {
                let holds = || about(rule, Status::Ok, format!("fits: {}", values(rule, &stack)));
                match rule.verdict(&stack) {
                    Verdict::Unknown(key) => _ = unknown.entry(&rule.finding).or_insert_with(|| not_checked(rule, key)),
                    Verdict::Kept => _ = kept.entry(&rule.finding).or_insert_with(holds),
                    Verdict::Broken => _ = broken.insert(&rule.finding),
                    Verdict::Silent => {}
                }
            }
        }
        kept.retain(|id, _| !unknown.contains_key(id));
        unknown.into_iter().chain(kept).filter(|(id, _)| !broken.contains(id)).map(|(_, finding)| finding).collect()
    }
}

fn hides(stronger: &Rule, weaker: &Rule) -> bool {
    let same_keys = stronger.strength == Strength::Required && stronger.compared() == weaker.compared();
    stronger.strength > weaker.strength && (stronger.finding == weaker.finding || same_keys)
}

impl Violation<'_> {
    pub fn finding(&self) -> Finding {
        let rule = self.rule;
        let mut finding = about(rule, rule.strength.status(), rule.summary.clone()).evidence(values(rule, &self.stack));
        finding.fix.extend(rule.fix.clone());
        finding
    }
}

fn not_checked(rule: &Rule, unknown: Key) -> Finding {
    needs(about(rule, Status::Skip, String::new()), unknown)
}

/// Makes a `skip` say that it needs the value of this key.
pub(super) fn needs(skip: Finding, unknown: Key) -> Finding {
    let mut finding = Finding { summary: format!("not checked: the {} is not known", unknown.title()), ..skip };
    finding.details.insert(NEEDS.to_owned(), unknown.name().into());
    finding
}

fn about(rule: &Rule, status: Status, summary: String) -> Finding {
    let subject = rule.when.keys().next().map_or("", Key::name);
    let (name, cite) = (Some(rule.name.clone()), Some(rule.cite.clone()));
    Finding { rule: name, cite, ..Finding::new(status, rule.finding, subject, summary) }
}

/// The values that the rule compared, such as `CUDA 13.0, driver 535.54.03`.
fn values(rule: &Rule, stack: &Stack) -> String {
    let keys = rule.when.keys().chain(rule.need.keys()).unique();
    keys.filter_map(|key| Some(format!("{} {}", key.title(), stack.get(key)?))).join(", ")
}
