//! Writes each step's `why`: what the plan would lose by taking the suggested release, or the next newer one.

use super::planner::{Origin, StoreCandidate, StoreTask};
use super::solver::{Candidate, Constraint, Penalty, swapped};
use crate::matrix::Strength;
use crate::stack::{Key, Value, Version};

impl<'a> StoreTask<'a> {
    pub(super) fn reason(&self, solution: &[StoreCandidate<'a>], level: usize, was_kept: bool) -> String {
        let chosen = &solution[level];
        let grounds = match chosen.origin {
            _ if was_kept => return "kept from the lock or the last install; --upgrade chooses again".to_owned(),
            Origin::Host(_, install) => return format!("already installed in {}", install.prefix.display()),
            _ => self.suggestion_for(solution, chosen),
        };
        let others = || self.levels[level].iter().map(|other| other.version);
        let (key, broken) = (chosen.component().map(Key::from), self.broken_in(solution));
        let missed = broken.iter().find(|one| one.rule.strength == Strength::Suggested && one.key == key).zip(key);
        let is_suggested = |version: &&Version| {
            missed.is_some_and(|(one, key)| one.rule.need.allows(key, &Value::Version((*version).clone())))
        };
        let next = others().filter(|version| *version > chosen.version).min();
        let (rival, label) = match (others().filter(is_suggested).max(), next) {
            (Some(suggested), _) => (suggested, "the suggested "),
            (None, Some(next)) => (next, ""),
            (None, None) => return grounds.unwrap_or_else(|| "the newest that matches".to_owned()),
        };
        let limit = self.loss_by(solution, level, rival).map(|loss| format!("not {label}{rival}: {loss}"));
        let parts: Vec<String> = grounds.into_iter().chain(limit).collect();
        if parts.is_empty() { "the best that fits the rest".to_owned() } else { parts.join("; ") }
    }

    /// What the plan would lose with the best build of the `rival` version, if the other picks stayed.
    fn loss_by(&self, solution: &[StoreCandidate<'a>], level: usize, rival: &Version) -> Option<String> {
        let rivals = self.levels[level].iter().filter(|other| other.version == rival);
        let other = rivals.map(|other| swapped(solution, level, other)).min_by_key(|other| self.cost(other))?;
        let reason = match self.loss(solution, &other)? {
            (Penalty::Unsuggested, _) => "it is outside the suggested stack",
            (Penalty::FarFromSuggested, _) => "it is further from the suggested stack",
            (_, Some(rule)) => &rule.summary,
            (Penalty::Violation, None) => return self.unmet_needs(&other).into_iter().next(),
            (Penalty::NotInstalled, _) => "this one is in the store already",
            (Penalty::Compiled, _) => "it would have to be compiled",
            (Penalty::NoChecksum, _) => "no checksum is known for it",
            (Penalty::MissingTool, _) => "its build needs a program that this machine lacks",
            (Penalty::NotCudaAware, _) => "its binary is not CUDA-aware",
            _ => "it comes from a later source",
        };
        Some(reason.to_owned())
    }

    /// Names the suggested stack that this choice belongs to.
    fn suggestion_for(&self, solution: &[StoreCandidate<'a>], chosen: &StoreCandidate) -> Option<String> {
        let (key, stacks) = (chosen.component()?.into(), self.stacks(solution));
        let follows = |one: &&Constraint| {
            let applies =
                stacks.iter().all(|stack| one.rule.when.missing(stack).next().is_none()) && one.may_apply(&stacks);
            one.rule.strength == Strength::Suggested && one.key == Some(key) && applies && !one.is_broken(&stacks)
        };
        Some(format!("suggested for {}", self.all_constraints().find(follows)?.rule.when))
    }

    /// One sentence for each need of a build that the solution does not meet.
    pub(super) fn unmet_needs(&self, solution: &[StoreCandidate<'a>]) -> Vec<String> {
        let (stacks, mut sentences) = (self.stacks(solution), Vec::new());
        for candidate in solution {
            for (key, stack) in stacks.iter().flat_map(|stack| candidate.unmet(stack).map(move |key| (key, stack))) {
                let built_for = || candidate.built_for().map(|cuda| cuda.major().to_string()).unwrap_or_default();
                let needed = candidate.build().map_or_else(built_for, |build| build.need.describe(key));
                let found = stack.get(key).map(ToString::to_string).unwrap_or_default();
                sentences.push(format!("{candidate} needs {} {needed}, not {found}", key.title()));
            }
            for (other, file) in solution.iter().filter_map(|other| Some((other, candidate.lacks_in(other)?))) {
                let title = other.component().map_or("", |component| component.title());
                sentences.push(format!("{candidate} needs {file}, which {title} from {} lacks", other.source()));
            }
        }
        sentences.dedup();
        sentences
    }
}
