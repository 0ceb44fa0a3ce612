//! Splits the matrix's rules into constraints, each of which can be judged as soon as the keys that it names are set.

use super::cost::{Cost, Penalty};
use crate::matrix::{Rule, Strength, Verdict};
use crate::stack::{Key, Requirement, Stack, Version};

/// A rule limited to one key of its `need`, or the whole rule if it has no `need`.
#[derive(Clone, Copy)]
pub struct Constraint<'a> {
    pub rule: &'a Rule,
    pub key: Option<Key>,
}

impl<'a> Constraint<'a> {
    pub fn all_of(rule: &'a Rule) -> Vec<Self> {
        if rule.need.is_empty() {
            return vec![Self { rule, key: None }];
        }
        rule.need.keys().map(|key| Self { rule, key: Some(key) }).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.rule.when.keys().chain(self.rule.unless.keys()).chain(self.key)
    }

    /// Whether the rule applies, or further choices can still make it apply.
    pub fn may_apply(&self, stacks: &[Stack]) -> bool {
        stacks.iter().any(|stack| self.rule.when.missed(stack).next().is_none())
    }

    pub fn is_broken(&self, stacks: &[Stack]) -> bool {
        let misses = |stack: &Stack| {
            self.key.is_none_or(|key| stack.get(key).is_some_and(|value| !self.rule.need.allows(key, value)))
        };
        stacks.iter().any(|stack| misses(stack) && self.rule.verdict(stack) == Verdict::Broken)
    }

    /// Encodes how the values of `keys` fare under each of the rule's conditions.
    pub fn signature(&self, keys: &[Key], stacks: &[Stack]) -> Vec<usize> {
        let of = |key: &Key| {
            let value = stacks.first().and_then(|stack| stack.get(*key));
            let allowed = [&self.rule.unless, &self.rule.need]
                .map(|condition| value.is_some_and(|value| condition.allows(*key, value)));
            let distance = self.distance(stacks).filter(|_| self.key == Some(*key) && !allowed[1]);
            [usize::from(value.is_some()), usize::from(allowed[0]), usize::from(allowed[1]), distance.unwrap_or(0)]
        };
        keys.iter().flat_map(of).collect()
    }

    fn distance(&self, stacks: &[Stack]) -> Option<usize> {
        let key = self.key.filter(|_| self.rule.strength == Strength::Suggested)?;
        let place = |version: &Version| version.major() as usize * 100 + version.minor() as usize;
        let chosen = place(stacks.first()?.version(key)?);
        self.rule.need.requirements(key).flat_map(Requirement::bounds).map(|bound| place(bound).abs_diff(chosen)).min()
    }

    pub fn penalty(&self) -> Penalty {
        match self.rule.strength {
            Strength::Required => Penalty::Violation,
            Strength::Caution => Penalty::Caution,
            Strength::Suggested => Penalty::Unsuggested,
        }
    }
}

pub fn cost_of(constraints: &[Constraint], stacks: &[Stack]) -> Cost {
    let cost = |one: &Constraint| {
        Cost::of(one.penalty(), true) + Cost::of(Penalty::FarFromSuggested, one.distance(stacks).unwrap_or(0))
    };
    constraints.iter().filter(|one| one.is_broken(stacks)).map(cost).sum()
}
