//! A request as a problem for the search: levels of candidates, and the constraints between them.

use std::collections::BTreeMap;

use super::Planner;
use super::candidate::Candidate;
use super::constraint::{Constraint, cost_of};
use super::cost::{Cost, Penalty};
use super::search::cheapest_below;
use crate::stack::{Component, GpuKind, Key, Result, Stack};

pub struct Problem<'a> {
    /// The machine, once for each kind of GPU.
    pub machines: Vec<Stack>,
    /// The candidates of each level: the compiler, then the components.
    pub levels: Vec<Vec<Candidate<'a>>>,
    /// The level that sets each key.
    level_of: BTreeMap<Key, usize>,
    /// Constraints by the last two levels that they name, which is when they can be judged.
    constraints: BTreeMap<(Option<usize>, Option<usize>), Vec<Constraint<'a>>>,
}

/// One candidate of each level.
pub type Solution<'a> = Vec<Candidate<'a>>;

impl<'a> Planner<'a> {
    pub(super) fn problem(&self) -> Result<Problem<'a>> {
        let mut recipes = self.request.recipes(self.recipes)?;
        let with_cuda = recipes.iter().any(|recipe| recipe.component == Component::CUDA);
        let mut levels: Vec<_> = Some(self.compilers()).into_iter().filter(|compilers| !compilers.is_empty()).collect();
        // Once the toolkit and what needs most are chosen, the rest hardly bear on each other, and the bound is tight.
        recipes.sort_by_key(|recipe| (recipe.component != Component::CUDA, std::cmp::Reverse(recipe.needs.len())));
        for recipe in recipes {
            levels.push(self.candidates(recipe, with_cuda)?);
        }
        let keys = |(level, candidates): (usize, &Vec<Candidate>)| {
            candidates.iter().take(1).flat_map(Candidate::keys).map(|key| (key, level)).collect::<Vec<_>>()
        };
        let level_of: BTreeMap<Key, usize> = levels.iter().enumerate().flat_map(keys).collect();
        let machines = GpuKind::each_in(&self.target.gpus, &self.target.machine);
        let mut constraints = BTreeMap::<_, Vec<_>>::new();
        for constraint in self.matrix.rules().iter().flat_map(Constraint::all_of).filter(|one| one.may_apply(&machines))
        {
            let named = || constraint.keys().filter_map(|key| level_of.get(&key).copied());
            let last = named().max();
            constraints.entry((named().filter(|level| Some(*level) != last).max(), last)).or_default().push(constraint);
        }
        Ok(Problem { machines, levels, level_of, constraints })
    }
}

impl<'a> Problem<'a> {
    /// The cheapest stack that breaks nothing.
    pub fn best_fit(&self) -> Option<Solution<'a>> {
        cheapest_below(self, Cost::of(Penalty::Violation, true))
    }

    /// The stack that breaks least, for saying what stands in the way.
    pub fn nearest_miss(&self) -> Solution<'a> {
        cheapest_below(self, Cost::INFINITE).unwrap_or_default()
    }

    /// The machines with a whole solution on them.
    pub fn stacks(&self, solution: &[Candidate]) -> Vec<Stack> {
        let mut stacks = self.machines.clone();
        solution.iter().for_each(|candidate| apply(candidate, &mut stacks));
        stacks
    }

    pub fn all_constraints(&self) -> impl Iterator<Item = &Constraint<'a>> {
        self.constraints.values().flatten()
    }

    pub fn broken_in(&self, solution: &[Candidate]) -> Vec<Constraint<'a>> {
        let stacks = self.stacks(solution);
        self.all_constraints().filter(|constraint| constraint.is_broken(&stacks)).copied().collect()
    }

    /// The cost of a whole solution, worked out directly.
    pub fn cost(&self, solution: &[Candidate]) -> Cost {
        let stacks = self.stacks(solution);
        let own = |candidate: &Candidate| {
            let lacking = solution.iter().filter(|other| candidate.lacks_in(other).is_some()).count();
            candidate.cost + Cost::of(Penalty::Violation, lacking) + self.unmet(candidate, &stacks, |_| true)
        };
        self.constraints.values().map(|constraints| cost_of(constraints, &stacks)).chain(solution.iter().map(own)).sum()
    }

    pub fn level_of(&self, key: Key) -> Option<usize> {
        self.level_of.get(&key).copied()
    }

    /// The constraints whose last two levels are these.
    pub fn due(&self, earlier: Option<usize>, last: Option<usize>) -> &[Constraint<'a>] {
        self.constraints.get(&(earlier, last)).map_or(&[], Vec::as_slice)
    }

    /// The constraints that name a level after this one.
    pub fn pending_after(&self, level: usize) -> impl Iterator<Item = &Constraint<'a>> {
        self.constraints
            .iter()
            .filter(move |((_, last), _)| *last > Some(level))
            .flat_map(|(_, constraints)| constraints)
    }

    /// One violation for each key that the candidate cannot be installed with, among those set at a `counted` level.
    pub fn unmet(&self, candidate: &Candidate, stacks: &[Stack], counted: impl Fn(Option<usize>) -> bool) -> Cost {
        let mut keys: Vec<Key> = stacks.iter().flat_map(|stack| candidate.unmet(stack)).collect();
        keys.sort();
        keys.dedup();
        Cost::of(Penalty::Violation, keys.iter().filter(|key| counted(self.level_of(**key))).count())
    }
}

pub fn apply(candidate: &Candidate, stacks: &mut [Stack]) {
    stacks.iter_mut().for_each(|stack| candidate.apply(stack));
}
