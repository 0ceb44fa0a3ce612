//! A depth-first search with one choice a level. After each choice the later levels' candidates are priced again,
//! and a branch is left as soon as its cheapest completion cannot beat the best stack so far.

use std::collections::BTreeSet;

use super::candidate::Candidate;
use super::constraint::{Constraint, cost_of};
use super::cost::{Cost, Penalty};
use super::solver::{Problem, Solution, apply};
use crate::stack::Stack;

/// A level's candidates, cheapest first, each with its cost given the choices so far.
type Domain<'p, 'a> = Vec<(Cost, &'p Candidate<'a>)>;

struct Search<'p, 'a> {
    problem: &'p Problem<'a>,
    bound: Cost,
    best: Option<Solution<'a>>,
    chosen: Solution<'a>,
}

pub fn cheapest_below<'a>(problem: &Problem<'a>, bound: Cost) -> Option<Solution<'a>> {
    let mut search = Search { problem, bound, best: None, chosen: Vec::new() };
    let spent = cost_of(problem.due(None, None), &problem.machines);
    let priced = |level: usize| {
        search.reprice(
            level,
            problem.levels[level].iter().map(|candidate| (candidate.cost, candidate)),
            &problem.machines,
        )
    };
    let domains: Vec<Domain> = (0..problem.levels.len()).map(priced).collect();
    search.descend(spent, &domains, &problem.machines);
    search.best
}

impl<'p, 'a> Search<'p, 'a> {
    fn descend(&mut self, spent: Cost, domains: &[Domain<'p, 'a>], stacks: &[Stack]) {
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
            apply(candidate, &mut stacks);
            if tried.insert(self.outlook(candidate, later, &stacks)) {
                self.chosen.push(**candidate);
                let levels = (self.chosen.len()..).zip(later);
                let repriced: Vec<Domain> =
                    levels.map(|(level, domain)| self.reprice(level, domain.iter().copied(), &stacks)).collect();
                self.descend(spent + *cost, &repriced, &stacks);
                self.chosen.pop();
            }
        }
    }

    /// All that the later levels can tell of a candidate. Of those with equal outlooks only the cheapest is worth
    /// trying, which keeps a conflict deep down from being met once for every release above it.
    fn outlook(&self, candidate: &Candidate, later: &[Domain], stacks: &[Stack]) -> Vec<usize> {
        let (problem, level, keys) = (self.problem, self.chosen.len(), candidate.keys());
        let mut outlook = Vec::new();
        for constraint in problem.pending_after(level).filter(|one| one.keys().any(|key| keys.contains(&key))) {
            let applies = constraint.may_apply(stacks);
            outlook.push(usize::from(applies));
            if applies {
                outlook.extend(constraint.standing(&keys, stacks));
            }
        }
        let mut others: Vec<&Candidate> = later.iter().flatten().map(|(_, other)| *other).collect();
        others.sort_by_key(|other| other.origin_id());
        others.dedup_by_key(|other| other.origin_id());
        for other in others {
            let unmet =
                keys.iter().filter(|key| stacks.iter().any(|stack| other.unmet(stack).any(|missed| missed == **key)));
            outlook.extend([unmet.count(), usize::from(other.lacks_in(candidate).is_some())]);
        }
        let asks_of_later = candidate.asks_of().any(|key| problem.level_of(key) > Some(level));
        outlook.push(if asks_of_later { candidate.origin_id() } else { 0 });
        outlook
    }

    /// Adds what the latest choice (at first, the machine) makes each candidate of `level` cost.
    fn reprice(
        &self,
        level: usize,
        domain: impl Iterator<Item = (Cost, &'p Candidate<'a>)>,
        stacks: &[Stack],
    ) -> Domain<'p, 'a> {
        let (problem, latest) = (self.problem, self.chosen.len().checked_sub(1));
        let due: Vec<Constraint> =
            problem.due(latest, Some(level)).iter().filter(|one| one.may_apply(stacks)).copied().collect();
        let mut stacks = stacks.to_vec();
        let price = |(cost, candidate): (Cost, &'p Candidate<'a>)| {
            apply(candidate, &mut stacks);
            let is_due = |at: Option<usize>| at == latest || (latest.is_none() && at == Some(level));
            let mut cost = cost + cost_of(&due, &stacks) + problem.unmet(candidate, &stacks, is_due);
            if let Some(choice) = self.chosen.last() {
                let lacking = [candidate.lacks_in(choice), choice.lacks_in(candidate)].iter().flatten().count();
                cost = cost
                    + Cost::of(Penalty::Violation, lacking)
                    + problem.unmet(choice, &stacks, |at| at == Some(level));
            }
            (cost, candidate)
        };
        let mut domain: Domain = domain.map(price).filter(|(cost, _)| *cost < self.bound).collect();
        domain.sort_by_key(|(cost, _)| *cost);
        domain
    }
}
