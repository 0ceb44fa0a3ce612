//! The solver's input: levels of candidates, and the constraints between the levels.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;

use super::constraint::{Constraint, cost_of};
use super::cost::{Cost, Penalty};
use crate::matrix::Rule;
use crate::stack::{Key, Stack};

/// One alternative of a level, such as a release of NCCL from pip.
pub trait Candidate: Copy + Display {
    /// The penalty for each conflict with another candidate.
    const CONFLICT: Penalty;

    /// The candidate's own cost, whatever else is chosen.
    fn cost(&self) -> Cost;

    /// The keys that [`Self::apply`] sets. They are the same for all candidates of a level.
    fn keys(&self) -> Vec<Key>;

    fn apply(&self, stack: &mut Stack);

    fn conflicts_with(&self, other: &Self) -> bool;

    /// Candidates with equal ids place the same demands on the other levels, as the releases of one build do.
    fn demands_id(&self) -> usize;

    /// The keys of `stack` whose values the candidate cannot be installed with.
    fn unmet<'s>(&'s self, _stack: &'s Stack) -> impl Iterator<Item = Key> + 's {
        std::iter::empty()
    }

    /// The keys that [`Self::unmet`] and [`Self::conflicts_with`] depend on. Keys of earlier levels may be left out.
    fn demanded_keys(&self) -> impl Iterator<Item = Key> {
        std::iter::empty()
    }
}

/// A solution has one candidate of each level.
pub struct SolverTask<'a, C> {
    /// The machine, once for each kind of GPU, without the keys that the levels set.
    pub machines: Vec<Stack>,
    pub levels: Vec<Vec<C>>,
    /// The level that sets each key.
    level_of: BTreeMap<Key, usize>,
    /// The constraints, by the last two levels that they name. They are judged when the earlier of those is chosen.
    constraints: BTreeMap<(Option<usize>, Option<usize>), Vec<Constraint<'a>>>,
}

impl<'a, C: Candidate> SolverTask<'a, C> {
    pub fn new(rules: impl IntoIterator<Item = &'a Rule>, mut machines: Vec<Stack>, levels: Vec<Vec<C>>) -> Self {
        let mut level_of = BTreeMap::new();
        for (level, all) in levels.iter().enumerate() {
            level_of.extend(all.first().into_iter().flat_map(C::keys).map(|key| (key, level)));
        }
        machines.iter_mut().for_each(|machine| level_of.keys().for_each(|key| machine.set(*key, None)));
        let mut constraints = BTreeMap::<_, Vec<_>>::new();
        for constraint in rules.into_iter().flat_map(Constraint::all_of).filter(|one| one.may_apply(&machines)) {
            let named = || constraint.keys().filter_map(|key| level_of.get(&key).copied());
            let last = named().max();
            constraints.entry((named().filter(|level| Some(*level) != last).max(), last)).or_default().push(constraint);
        }
        Self { machines, levels, level_of, constraints }
    }

    /// The machines with a whole solution installed.
    pub fn stacks(&self, solution: &[C]) -> Vec<Stack> {
        let mut stacks = self.machines.clone();
        solution.iter().for_each(|candidate| apply(candidate, &mut stacks));
        stacks
    }

    pub fn all_constraints(&self) -> impl Iterator<Item = &Constraint<'a>> {
        self.constraints.values().flatten()
    }

    pub fn broken_in(&self, solution: &[C]) -> Vec<Constraint<'a>> {
        let stacks = self.stacks(solution);
        self.all_constraints().filter(|constraint| constraint.is_broken(&stacks)).copied().collect()
    }

    /// The cost of a whole solution, computed directly and not incrementally as in the search.
    pub fn cost(&self, solution: &[C]) -> Cost {
        let stacks = self.stacks(solution);
        let own = |candidate: &C| {
            let conflicts = solution.iter().filter(|other| candidate.conflicts_with(other)).count();
            candidate.cost() + Cost::of(C::CONFLICT, conflicts) + self.unmet(candidate, &stacks, |_| true)
        };
        self.constraints.values().map(|constraints| cost_of(constraints, &stacks)).chain(solution.iter().map(own)).sum()
    }

    /// The penalty that makes `other` worse than `solution`, with the newly broken rule if a rule is the cause.
    pub fn loss(&self, solution: &[C], other: &[C]) -> Option<(Penalty, Option<&'a Rule>)> {
        let (penalty, already) = (self.cost(other).first_loss_to(&self.cost(solution))?, self.broken_in(solution));
        let is_new =
            |one: &Constraint| already.iter().all(|old| (&old.rule.name, old.key) != (&one.rule.name, one.key));
        let cause = self.broken_in(other).into_iter().find(|one| one.penalty() == penalty && is_new(one));
        Some((penalty, cause.map(|constraint| constraint.rule)))
    }

    /// Logs each level's pick, and why each other candidate would be worse in its place.
    pub fn log(&self, solution: &[C]) {
        for (level, pick) in solution.iter().enumerate().filter(|_| tracing::enabled!(tracing::Level::DEBUG)) {
            tracing::debug!("picked {pick} from {} candidates", self.levels[level].len());
            let mut rejected = BTreeMap::<String, Vec<&C>>::new();
            for other in &self.levels[level] {
                let reason = match self.loss(solution, &swapped(solution, level, other)) {
                    Some((Penalty::Impossible, _)) => continue,
                    Some((penalty, Some(rule))) => format!("{penalty:?} of rule {}", rule.name),
                    Some((penalty, None)) => format!("{penalty:?}"),
                    None => "ranked lower".to_owned(),
                };
                if other.to_string() != pick.to_string() {
                    rejected.entry(reason).or_default().push(other);
                }
            }
            for (reason, names) in rejected {
                tracing::debug!("rejected ({reason}): {}", names.iter().join(", "));
            }
        }
    }

    pub(super) fn level_of(&self, key: Key) -> Option<usize> {
        self.level_of.get(&key).copied()
    }

    /// The constraints whose last two levels are `earlier` and `last`.
    pub(super) fn due(&self, earlier: Option<usize>, last: Option<usize>) -> &[Constraint<'a>] {
        self.constraints.get(&(earlier, last)).map_or(&[], Vec::as_slice)
    }

    /// The constraints that name a level after `level`.
    pub(super) fn pending_after(&self, level: usize) -> impl Iterator<Item = &Constraint<'a>> {
        self.constraints.iter().filter(move |((_, last), _)| *last > Some(level)).flat_map(|(_, pending)| pending)
    }

    /// One violation for each of the candidate's unmet keys that is set at a `counted` level.
    pub(super) fn unmet(&self, candidate: &C, stacks: &[Stack], counted: impl Fn(Option<usize>) -> bool) -> Cost {
        let keys = stacks.iter().flat_map(|stack| candidate.unmet(stack)).sorted().dedup();
        Cost::of(Penalty::Violation, keys.filter(|key| counted(self.level_of(*key))).count())
    }
}

pub fn swapped<C: Copy>(solution: &[C], level: usize, other: &C) -> Vec<C> {
    [&solution[..level], &[*other], &solution[level + 1..]].concat()
}

pub fn apply(candidate: &impl Candidate, stacks: &mut [Stack]) {
    stacks.iter_mut().for_each(|stack| candidate.apply(stack));
}
