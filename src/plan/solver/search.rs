//! The branch-and-bound search. It goes depth first and picks one candidate at each level. After each pick it reprices
//! the later levels' candidates, and it leaves a branch whose cheapest completion cannot beat the best stack so far.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::constraint::cost_of;
use super::cost::{Cost, Penalty};
use super::task::{Candidate, SolverTask, apply};
use crate::stack::Stack;

/// A level's candidates, cheapest first, each with its cost given the picks so far.
type Domain<'t, C> = Vec<(Cost, &'t C)>;

impl<C: Candidate> SolverTask<'_, C> {
    /// The cheapest solution that breaks no required rule.
    pub fn best_fit(&self) -> Option<Vec<C>> {
        self.cheapest_without(Penalty::Violation)
    }

    /// The solution that breaks the fewest required rules, for explaining a conflict.
    pub fn nearest_miss(&self) -> Option<Vec<C>> {
        self.cheapest_without(Penalty::Impossible)
    }

    fn cheapest_without(&self, penalty: Penalty) -> Option<Vec<C>> {
        let mut search = Search { task: self, bound: Cost::of(penalty, true), best: None, chosen: Vec::new() };
        let own_costs = |level: usize| self.levels[level].iter().map(|one| (one.cost(), one));
        let domains = (0..self.levels.len()).map(|at| search.reprice(at, own_costs(at), &self.machines)).collect_vec();
        search.descend(cost_of(self.due(None, None), &self.machines), &domains, &self.machines);
        search.best
    }
}

struct Search<'t, C> {
    task: &'t SolverTask<'t, C>,
    bound: Cost,
    best: Option<Vec<C>>,
    chosen: Vec<C>,
}

impl<'t, C: Candidate> Search<'t, C> {
    fn descend(&mut self, spent: Cost, domains: &[Domain<'t, C>], stacks: &[Stack]) {
        let Some((domain, later)) = domains.split_first() else {
            if spent < self.bound {
                (self.bound, self.best) = (spent, Some(self.chosen.clone()));
            }
            return;
        };
        let Some(least_later) = later.iter().map(|domain| Some(domain.first()?.0)).sum::<Option<Cost>>() else {
            return;
        };
        let (mut stacks, mut tried) = (stacks.to_vec(), BTreeSet::new());
        for (cost, candidate) in domain {
            if spent + *cost + least_later >= self.bound {
                break;
            }
            apply(*candidate, &mut stacks);
            if tried.insert(self.signature(candidate, later, &stacks)) {
                self.chosen.push(**candidate);
                let levels = (self.chosen.len()..).zip(later);
                let repriced =
                    levels.map(|(level, all)| self.reprice(level, all.iter().copied(), &stacks)).collect_vec();
                self.descend(spent + *cost, &repriced, &stacks);
                self.chosen.pop();
            }
        }
    }

    /// Encodes everything about a candidate that can affect the later levels. Only the cheapest candidate of each
    /// signature is tried, so that a conflict in a deep level is not found again for every release above it.
    fn signature(&self, candidate: &C, later: &[Domain<C>], stacks: &[Stack]) -> Vec<usize> {
        let (task, level, keys) = (self.task, self.chosen.len(), candidate.keys());
        let mut signature = Vec::new();
        for constraint in task.pending_after(level).filter(|one| one.keys().any(|key| keys.contains(&key))) {
            let applies = constraint.may_apply(stacks);
            signature.push(usize::from(applies));
            if applies {
                signature.extend(constraint.signature(&keys, stacks));
            }
        }
        let others = later.iter().flatten().map(|(_, other)| *other).sorted_by_key(|other| other.demands_id());
        for other in others.dedup_by(|one, other| one.demands_id() == other.demands_id()) {
            let unmet =
                keys.iter().filter(|key| stacks.iter().any(|stack| other.unmet(stack).any(|missed| missed == **key)));
            signature.extend([unmet.count(), usize::from(other.conflicts_with(candidate))]);
        }
        let constrains_later = candidate.demanded_keys().any(|key| task.level_of(key) > Some(level));
        signature.push(if constrains_later { candidate.demands_id() } else { 0 });
        signature
    }

    /// Adds to each candidate of `level` the cost that follows from the latest pick, or at the start from the machine.
    fn reprice(&self, level: usize, domain: impl Iterator<Item = (Cost, &'t C)>, stacks: &[Stack]) -> Domain<'t, C> {
        let (task, latest) = (self.task, self.chosen.len().checked_sub(1));
        let due = task.due(latest, Some(level)).iter().filter(|one| one.may_apply(stacks)).copied().collect_vec();
        let mut stacks = stacks.to_vec();
        let price = |(cost, candidate): (Cost, &'t C)| {
            apply(candidate, &mut stacks);
            let is_due = |at: Option<usize>| at == latest || (latest.is_none() && at == Some(level));
            let mut cost = cost + cost_of(&due, &stacks) + task.unmet(candidate, &stacks, is_due);
            if let Some(choice) = self.chosen.last() {
                let conflicts = u8::from(candidate.conflicts_with(choice)) + u8::from(choice.conflicts_with(candidate));
                cost = cost + Cost::of(C::CONFLICT, conflicts) + task.unmet(choice, &stacks, |at| at == Some(level));
            }
            (cost, candidate)
        };
        let mut domain: Domain<C> = domain.map(price).filter(|(cost, _)| *cost < self.bound).collect();
        domain.sort_by_key(|(cost, _)| *cost);
        domain
    }
}
