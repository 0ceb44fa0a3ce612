//! Gives the system's candidates to the solver, and judges the stack that will exist once its picks are installed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use itertools::{Itertools, chain};

use super::planner::SystemPlanner;
use super::selection::{Selection, SystemCandidate};
use crate::matrix::{Rule, Strength, Verdict};
use crate::plan::solver::{Candidate, Cost, Penalty, SolverTask};
use crate::plan::{Request, Sources};
use crate::recipe::system::SystemPart::{self, *};
use crate::stack::{ErrorCode, Finding, FindingId, GpuKind, Key, Requirement, Result, Stack, Status};

/// A candidate as the solver sees it.
struct Entry<'a> {
    candidate: SystemCandidate<'a>,
    cost: Cost,
    id: usize,
    /// The entries of earlier levels with which this candidate is not available.
    excluded: Rc<BTreeSet<usize>>,
}

impl Candidate for &Entry<'_> {
    const CONFLICT: Penalty = Penalty::Impossible;

    fn cost(&self) -> Cost {
        self.cost
    }

    fn keys(&self) -> Vec<Key> {
        self.candidate.keys().collect()
    }

    fn apply(&self, stack: &mut Stack) {
        self.candidate.apply(stack);
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.excluded.contains(&other.id)
    }

    fn demands_id(&self) -> usize {
        Rc::as_ptr(&self.excluded).addr()
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.candidate.fmt(f)
    }
}

/// A solver's task with its solution.
type Solved<'e, 'a> = (SolverTask<'a, &'e Entry<'a>>, Vec<&'e Entry<'a>>);

/// Whether the rule names a part that is picked. Other rules are left to doctor.
fn is_about<'k>(rule: &Rule, picked: impl Iterator<Item = &'k SystemCandidate<'k>>) -> bool {
    picked.flat_map(SystemCandidate::keys).any(|key| rule.keys().any(|named| named == key))
}

impl<'a> SystemPlanner<'a> {
    /// The picks for OFED, the driver, CUDA and NCCL, and the matrix's findings about them.
    pub(super) fn select(&self) -> Result<(Selection<'a>, Vec<Finding>)> {
        let (selection, fits) = self.solve()?;
        let mut findings = self.matrix.judge(&selection.stack, &self.target.gpus);
        let is_relevant = |rule| is_about(rule, selection.picks.values());
        findings.retain(|finding| finding.status != Status::Ok && self.matrix.rule_of(finding).is_none_or(is_relevant));
        for finding in &mut findings {
            if finding.id == FindingId::DriverGpu && finding.status == Status::Warn && selection.changes(Driver) {
                finding.status = Status::Fail;
            } else if fits && finding.status == Status::Fail {
                // The findings are for the default compiler, and the solver has found a fit with another.
                finding.status = Status::Warn;
                finding.fix = vec!["Another installed compiler fits: give it to nvcc with -ccbin".to_owned()];
            }
        }
        if let Some(first) = findings.iter_mut().find(|finding| finding.status == Status::Fail) {
            first.fix.splice(0..0, self.fixes(&selection));
        }
        Ok((selection, findings))
    }

    /// The best selection, and whether it fits.
    fn solve(&self) -> Result<(Selection<'a>, bool)> {
        let base = Selection { picks: BTreeMap::new(), stack: self.base_stack() };
        let mut entries = Vec::new();
        for part in self.request.parts().filter(|part| part.component().is_some()) {
            entries.push(self.level(part, &entries, &base)?);
        }
        let mut levels: Vec<Vec<&Entry>> = entries.iter().map(Vec::from_iter).collect();
        let solve = |levels: &[_]| self.cheapest(&base.stack, levels, true);
        let mut best = solve(&levels);
        // Keep an installed copy even if a rule warns about it; only a failed rule justifies a reinstall.
        for level in 0..levels.len() {
            let Some((_, picks)) = &best else { break };
            let (earlier, later) = (picks[..level].iter().map(|pick| vec![*pick]), &levels[level + 1..]);
            let trial = |copy| chain!(earlier.clone(), [vec![copy]], later.iter().cloned()).collect_vec();
            let mut installed = levels[level].iter().copied().filter(|entry| entry.candidate.method.is_none());
            let fitting = installed.find(|copy| copy.id == picks[level].id || solve(&trial(*copy)).is_some());
            let Some(kept) = fitting else { continue };
            tracing::debug!("keeping {kept}, which breaks no required rule");
            levels[level] = vec![kept];
            if kept.id != picks[level].id {
                best = solve(&levels);
            }
        }
        let fits = best.is_some();
        let impossible = || ErrorCode::NoRecipe.error("the system recipes cannot install these parts together");
        let (task, picks) = best.or_else(|| self.cheapest(&base.stack, &levels, false)).ok_or_else(impossible)?;
        task.log(&picks);
        Ok((picks.iter().fold(base.clone(), |selection, pick| selection.with(&pick.candidate)), fits))
    }

    /// Solves with each of the host's compilers, since the user can give any of them to nvcc.
    fn cheapest<'e>(&self, machine: &Stack, levels: &[Vec<&'e Entry<'a>>], must_fit: bool) -> Option<Solved<'e, 'a>> {
        let picked = || levels.iter().filter_map(|level| Some(&level.first()?.candidate));
        let is_relevant = |rule: &&Rule| rule.strength != Strength::Suggested && is_about(rule, picked());
        let others = self.target.compilers.iter().filter(|one| Some(*one) != self.target.default_compiler.as_ref());
        let solutions = std::iter::once(None).chain(others.map(Some)).filter_map(|compiler| {
            let mut machine = machine.clone();
            compiler.into_iter().for_each(|compiler| compiler.describe(&mut machine));
            let machines = GpuKind::each_in(&self.target.gpus, &machine);
            let task = SolverTask::new(self.matrix.rules().iter().filter(is_relevant), machines, levels.to_vec());
            let picks = if must_fit { task.best_fit() } else { task.nearest_miss() };
            Some((task, picks?))
        });
        solutions.min_by_key(|(task, picks)| task.cost(picks))
    }

    /// A part's candidates can depend on earlier picks, as NCCL's packages do on the toolkit. So the earlier entries are
    /// grouped by what this part reads of them, and the candidates are listed once for each combination of groups.
    fn level(&self, part: SystemPart, earlier: &[Vec<Entry<'a>>], base: &Selection<'a>) -> Result<Vec<Entry<'a>>> {
        let conditions = self.recipes.methods(part).flat_map(|method| method.when.keys());
        let read: BTreeSet<Key> = conditions.chain((part == Nccl).then_some(Key::CUDA)).collect();
        let mut contexts = vec![(base.clone(), BTreeSet::new())];
        for level in earlier {
            let view = |Entry { candidate, .. }: &Entry| {
                let stack = candidate.applied(&Stack::default());
                let values = Vec::from_iter(read.iter().map(|key| stack.get(*key).cloned()));
                (values, part == Driver && candidate.part.is_ofed() && candidate.method.is_some())
            };
            let views: Vec<_> = level.iter().map(view).collect();
            let groups = (0..level.len()).filter(|index| !views[..*index].contains(&views[*index])).map(|first| {
                let outside = level.iter().zip(&views).filter(|(_, view)| **view != views[first]);
                (&level[first].candidate, BTreeSet::from_iter(outside.map(|(entry, _)| entry.id)))
            });
            let narrow = |(before, excluded): (Selection<'a>, BTreeSet<usize>)| {
                groups.clone().map(move |(pick, outside)| (before.clone().with(pick), &excluded | &outside))
            };
            contexts = contexts.into_iter().flat_map(narrow).collect();
        }
        let (wanted, first_id) = (self.request.requirement(part), earlier.iter().flatten().count());
        let mut entries = Vec::new();
        for (before, excluded) in &contexts {
            let excluded = Rc::new(excluded.clone());
            for (rank, candidate) in self.candidates(part, &wanted, before).into_iter().enumerate() {
                let cost = Cost::of(Penalty::Violation, self.strands_gpu(&candidate, &before.stack))
                    + Cost::of_rank(earlier.len(), true, rank);
                entries.push(Entry { candidate, cost, id: first_id + entries.len(), excluded: excluded.clone() });
            }
        }
        if entries.is_empty() { Err(self.no_recipe(part, &wanted, &contexts[0].0)) } else { Ok(entries) }
    }

    /// The matrix only warns about an installed driver that predates the GPU, but installing one would lose the GPU.
    fn strands_gpu(&self, candidate: &SystemCandidate, stack: &Stack) -> bool {
        let mut rules = self.matrix.rules().iter().filter(|rule| rule.finding == FindingId::DriverGpu);
        let is_broken = |rule: &Rule| {
            let stacks = GpuKind::each_in(&self.target.gpus, &candidate.applied(stack));
            rule.strength == Strength::Caution && stacks.iter().any(|stack| rule.verdict(stack) == Verdict::Broken)
        };
        candidate.part == Driver && candidate.method.is_some() && rules.any(is_broken)
    }

    /// The changes to the request with which a stack would fit, found by relaxing one input at a time.
    fn fixes(&self, selection: &Selection) -> Vec<String> {
        let fitting = |request: &Request| {
            tracing::debug!("trying a relaxed request");
            SystemPlanner { request, ..*self }.solve().ok().and_then(|(found, fits)| fits.then_some(found.stack))
        };
        let other_release = |part: SystemPart| {
            let component = part.component().filter(|component| selection.stack.version(*component).is_some())?;
            let mut request = self.request.clone();
            request.versions.insert(component, Requirement::default());
            let version = fitting(&request)?.version(component)?.truncated(if part == Driver { 1 } else { 2 });
            Some(format!("Use {} {version}: {} {version}", part.title(), part.flag()))
        };
        let mut plain = self.request.clone();
        (plain.from, plain.system.flavour, plain.system.patches) = (Sources::default(), None, Vec::new());
        let other_flavour =
            fitting(&plain).map(|_| "Let gpuenv pick the modules: leave out --modules, --patch and --from".to_owned());
        other_flavour.into_iter().chain([Driver, Cuda, Nccl].into_iter().filter_map(other_release)).collect()
    }
}
