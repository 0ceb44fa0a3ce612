//! Finds the smallest change of one version that fixes a broken rule.

use itertools::Itertools;

use super::judge::Violation;
use super::{Matrix, Rule, Strength};
use crate::stack::{GpuKind, Key, Stack, Version};

pub struct Adjustment<'a> {
    pub key: Key,
    pub version: Version,
    /// The caution that this change would break, if every possible version breaks one.
    pub new_caution: Option<&'a Rule>,
}

impl Matrix {
    /// One change for each version that the rule compares, where one fixes it and breaks no required rule.
    /// Changes that break no caution come first, and among them the changes that leave the driver and OFED alone.
    pub(super) fn adjustments(&self, rule: &Rule, stack: &Stack, gpus: &[GpuKind]) -> Vec<Adjustment<'_>> {
        let before = self.violations(stack, gpus);
        let attempt = |key, version: Version| {
            let mut changed = stack.clone();
            changed.set(key, version.clone());
            let after = self.violations(&changed, gpus);
            let worst = after.iter().map(|violation| violation.rule).find(|other| is_new(other, rule, &before));
            let is_fixed = after.iter().all(|violation| violation.rule.name != rule.name);
            let is_better = worst.is_none_or(|other| other.strength < rule.strength);
            (is_fixed && is_better).then_some(Adjustment { key, version, new_caution: worst })
        };
        let best = |key| {
            let mut found =
                self.by_distance(rule, key, stack.version(key)?).filter_map(|version| attempt(key, version));
            let nearest = found.next()?;
            if nearest.new_caution.is_none() {
                return Some(nearest);
            }
            Some(found.find(|adjustment| adjustment.new_caution.is_none()).unwrap_or(nearest))
        };
        let can_be_chosen = |key: &Key| key.component().is_some() || matches!(key, Key::Gcc | Key::Clang | Key::Gdrdrv);
        let is_of_system = |key| matches!(key, Key::DRIVER | Key::OFED | Key::DOCA_OFED);
        let is_needed = |key| rule.need.keys().any(|needed| needed == key);
        let rank = |one: &Adjustment| (one.new_caution.is_some(), is_of_system(one.key), !is_needed(one.key));
        rule.compared().into_iter().filter(can_be_chosen).filter_map(best).sorted_by_key(rank).collect()
    }

    /// The other values of `key`, nearest first. Of two at the same distance, the newer comes first.
    fn by_distance(&self, rule: &Rule, key: Key, now: &Version) -> impl Iterator<Item = Version> {
        let mut values = self.known(key);
        if key == Key::DRIVER {
            // Drivers are listed by branch, and a floor can lie within one.
            values.retain(|branch| !rule.bounds(key).any(|floor| floor.starts_with(branch)));
            values.extend(rule.bounds(key).cloned());
        }
        if matches!(key, Key::Gcc | Key::Clang) {
            // Distributions package compilers by major release.
            values.iter_mut().for_each(|value| *value = value.truncated(1));
        }
        values.retain(|value| !now.starts_with(value));
        values.sort();
        values.dedup();
        let newer = values.partition_point(|value| value < now);
        let distance = |at: usize| if at >= newer { (at - newer, false) } else { (newer - 1 - at, true) };
        values.into_iter().enumerate().sorted_by_key(|(at, _)| distance(*at)).map(|(_, value)| value)
    }
}

/// Whether the change caused this violation. It did not if the same finding was raised before, even by another rule.
fn is_new(rule: &Rule, being_fixed: &Rule, before: &[Violation]) -> bool {
    let is_same = |earlier: &Rule| {
        let same_finding = earlier.finding == rule.finding && earlier.strength >= rule.strength;
        earlier.name == rule.name || (same_finding && rule.finding != being_fixed.finding)
    };
    rule.strength > Strength::Suggested && !before.iter().any(|violation| is_same(violation.rule))
}
