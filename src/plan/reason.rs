//! Why each version was chosen: what would be lost by taking the suggested one, or the next newer.

use super::candidate::{Candidate, Origin};
use super::constraint::Constraint;
use super::cost::Penalty;
use super::solver::Problem;
use crate::matrix::Strength;
use crate::stack::{Key, Value, Version};

impl<'a> Problem<'a> {
    pub(super) fn reason(&self, solution: &[Candidate], level: usize, was_kept: bool) -> String {
        let chosen = &solution[level];
        let grounds = match chosen.origin {
            _ if was_kept => return "kept from the lock or the last install; --upgrade picks anew".to_owned(),
            Origin::Host(_, install) => return format!("already installed in {}", install.prefix.display()),
            _ => self.suggestion_for(solution, chosen),
        };
        let others = || self.levels[level].iter().map(|other| other.version);
        let missed = self
            .broken_in(solution)
            .into_iter()
            .find(|one| one.rule.strength == Strength::Suggested && one.key == chosen.component().map(Key::from));
        let is_suggested = |version: &&Version| {
            missed.is_some_and(|one| {
                one.key.is_some_and(|key| one.rule.need.allows(key, &Value::Version((*version).clone())))
            })
        };
        let (rival, label) =
            match (others().filter(is_suggested).max(), others().filter(|version| *version > chosen.version).min()) {
                (Some(suggested), _) => (suggested, "the suggested "),
                (None, Some(next)) => (next, ""),
                (None, None) => return grounds.unwrap_or_else(|| "the newest that matches".to_owned()),
            };
        let limit = self.loss_by(solution, level, rival).map(|loss| format!("not {label}{rival}: {loss}"));
        let parts: Vec<String> = grounds.into_iter().chain(limit).collect();
        if parts.is_empty() { "the best that fits the rest".to_owned() } else { parts.join("; ") }
    }

    /// What the best build of the `rival` version would lose, with the other choices as they are.
    fn loss_by(&self, solution: &[Candidate], level: usize, rival: &Version) -> Option<String> {
        let swap = |other: &Candidate<'a>| {
            let mut swapped = solution.to_vec();
            swapped[level] = *other;
            (self.cost(&swapped), swapped)
        };
        let (cost, swapped) =
            self.levels[level].iter().filter(|other| other.version == rival).map(swap).min_by_key(|(cost, _)| *cost)?;
        Some(self.loss(cost.first_loss_to(&self.cost(solution))?, solution, &swapped))
    }

    /// Names the suggested stack that this choice belongs to.
    fn suggestion_for(&self, solution: &[Candidate], chosen: &Candidate) -> Option<String> {
        let (key, stacks) = (chosen.component()?.into(), self.stacks(solution));
        let follows = |one: &&Constraint| {
            let applies =
                stacks.iter().all(|stack| one.rule.when.missing(stack).next().is_none()) && one.may_apply(&stacks);
            one.rule.strength == Strength::Suggested && one.key == Some(key) && applies && !one.is_broken(&stacks)
        };
        Some(format!("suggested for {}", self.all_constraints().find(follows)?.rule.when))
    }

    fn loss(&self, penalty: Penalty, solution: &[Candidate], swapped: &[Candidate]) -> String {
        let already = self.broken_in(solution);
        let is_new =
            |one: &Constraint| already.iter().all(|old| (&old.rule.name, old.key) != (&one.rule.name, one.key));
        let rule = self.broken_in(swapped).into_iter().find(|one| one.penalty() == penalty && is_new(one));
        match (penalty, rule) {
            (Penalty::Unsuggested, _) => "it is outside the suggested stack".to_owned(),
            (Penalty::FarFromSuggested, _) => "it is further from the suggested stack".to_owned(),
            (_, Some(constraint)) => constraint.rule.summary.clone(),
            (Penalty::Violation, None) => self.unmet_needs(swapped).into_iter().next().unwrap_or_default(),
            (Penalty::NotInstalled, _) => "this one is in the store already".to_owned(),
            (Penalty::Compiled, _) => "it would have to be compiled".to_owned(),
            (Penalty::NoChecksum, _) => "no checksum is known for it".to_owned(),
            (Penalty::MissingTool, _) => "its build needs a program that this machine lacks".to_owned(),
            (Penalty::NotCudaAware, _) => "its binary is not CUDA-aware".to_owned(),
            _ => "it comes from a later source".to_owned(),
        }
    }

    /// One sentence for each need of a build that the solution does not meet.
    pub(super) fn unmet_needs(&self, solution: &[Candidate]) -> Vec<String> {
        let (stacks, mut sentences) = (self.stacks(solution), Vec::new());
        for candidate in solution {
            let Some(component) = candidate.component() else { continue };
            let name = format!("{} {} from {}", component.title(), candidate.version, candidate.source());
            for (key, stack) in stacks.iter().flat_map(|stack| candidate.unmet(stack).map(move |key| (key, stack))) {
                let built_for = || candidate.built_for().map(|cuda| cuda.major().to_string()).unwrap_or_default();
                let needed = candidate.build().map_or_else(built_for, |build| build.need.describe(key));
                let found = stack.get(key).map(ToString::to_string).unwrap_or_default();
                sentences.push(format!("{name} needs {} {needed}, not {found}", key.title()));
            }
            for (other, file) in solution.iter().filter_map(|other| Some((other, candidate.lacks_in(other)?))) {
                let title = other.component().map_or("", |component| component.title());
                sentences.push(format!("{name} needs {file}, which {title} from {} lacks", other.source()));
            }
        }
        sentences.dedup();
        sentences
    }
}
