//! Picks an offer for each part so that the matrix has least against the stack that will exist afterwards.

use std::collections::BTreeMap;

use super::offer::Offer;
use super::{SystemPlanner, Wishes};
use crate::matrix::{Rule, Strength};
use crate::recipe::system::Part;
use crate::stack::{Component, Finding, FindingId, Key, Requirement, Result, Stack, Status, Version};

#[derive(Clone, Debug)]
pub struct Chosen<'a> {
    pub offers: BTreeMap<Part, Offer<'a>>,
    /// The node as it will be.
    pub stack: Stack,
}

impl Chosen<'_> {
    pub fn changes(&self, is_meant: impl Fn(Part) -> bool) -> bool {
        self.offers.values().any(|offer| is_meant(offer.part) && offer.way.is_some())
    }

    pub fn changes_driver(&self) -> bool {
        self.changes(|part| part == Part::Driver)
    }

    /// A driver that predates the GPU is a caution where it is found, and leaves no GPU where it is installed.
    fn strength_of(&self, rule: &Rule) -> Strength {
        if rule.finding == FindingId::DriverGpu && self.changes_driver() { Strength::Required } else { rule.strength }
    }

    fn is_concerned(&self, rule: &Rule) -> bool {
        let is_chosen = |key: Key| {
            let part = match key {
                Key::Module => Some(Part::Driver),
                Key::BuiltFor(Component::NCCL) => Some(Part::Nccl),
                _ => key.name().parse().ok(),
            };
            part.is_some_and(|part| self.offers.contains_key(&part))
        };
        rule.keys().any(is_chosen)
    }
}

/// Broken required rules, then cautions.
type Troubles = (usize, usize);

impl<'a> SystemPlanner<'a> {
    /// The machine with the software that is active on it now.
    pub(super) fn base_stack(&self) -> Stack {
        let (mut stack, active) = (self.target.machine.clone(), self.facts.stack());
        for key in
            [Key::CUDA, Key::NCCL, Key::BuiltFor(Component::NCCL), Key::NVSHMEM, Key::BuiltFor(Component::NVSHMEM)]
        {
            stack.set(key, active.version(key).cloned());
        }
        stack.set(Key::DRIVER, self.current_driver().cloned());
        if let Some(compiler) = &self.target.default_compiler {
            compiler.describe(&mut stack);
        }
        if stack.get(Key::Arch).is_none() {
            stack.set_word(Key::Arch, std::env::consts::ARCH);
        }
        let class = self.target.gpus.iter().map(|gpu| gpu.class).max().flatten();
        stack.set_word(Key::GpuClass, class.map_or("", |class| class.into_str()));
        stack
    }

    pub(super) fn choose(&self) -> Result<Chosen<'a>> {
        let start = Chosen { offers: BTreeMap::new(), stack: self.base_stack() };
        let asked = self.wishes.versions.iter().filter(|(part, _)| part.component().is_some());
        self.best(&asked.collect::<Vec<_>>(), start).map(|(_, chosen)| chosen)
    }

    fn best(&self, asked: &[(&Part, &Requirement)], before: Chosen<'a>) -> Result<(Troubles, Chosen<'a>)> {
        let Some(((part, wanted), rest)) = asked.split_first() else { return Ok((self.troubles(&before), before)) };
        let mut best = Err(None);
        let mut tried = Vec::new();
        for offer in self.offers(**part, wanted, &before) {
            let mut chosen = Chosen { stack: offer.applied(&before.stack), ..before.clone() };
            // Another way to the same stack can be no better.
            if tried.contains(&chosen.stack) {
                continue;
            }
            tried.push(chosen.stack.clone());
            chosen.offers.insert(**part, offer);
            best = match (best, self.best(rest, chosen)) {
                (_, Ok(found @ ((0, 0), _))) => return Ok(found),
                (Ok(earlier), Ok(found)) => Ok(std::cmp::min_by_key(earlier, found, |(troubles, _)| *troubles)),
                (Ok(found), Err(_)) | (Err(_), Ok(found)) => Ok(found),
                (Err(first), Err(error)) => Err(first.or(Some(error))),
            };
            // A caution is no reason to replace what the node has.
            if best.as_ref().is_ok_and(|((fails, _), chosen)| *fails == 0 && !chosen.changes(|one| one == **part)) {
                break;
            }
        }
        best.map_err(|error| error.unwrap_or_else(|| self.no_offer(**part, wanted, &before)))
    }

    fn troubles(&self, chosen: &Chosen) -> Troubles {
        let count = |stack: Stack| {
            let mut violations = self.matrix.violations(&stack, &self.target.gpus);
            violations.retain(|violation| chosen.is_concerned(violation.rule));
            let of =
                |strength| violations.iter().filter(|violation| chosen.strength_of(violation.rule) == strength).count();
            (of(Strength::Required), of(Strength::Caution))
        };
        self.with_each_compiler(&chosen.stack).map(count).min().unwrap_or_default()
    }

    /// With the default compiler first.
    fn with_each_compiler(&self, stack: &Stack) -> impl Iterator<Item = Stack> {
        let others = self.target.compilers.iter().filter(|one| Some(*one) != self.target.default_compiler.as_ref());
        let with = |compiler: &crate::store::HostCompiler| {
            let mut stack = stack.clone();
            compiler.describe(&mut stack);
            stack
        };
        std::iter::once(stack.clone()).chain(others.map(with).collect::<Vec<_>>())
    }

    /// What the matrix says of the chosen parts, with the ways out where it refuses them.
    pub(super) fn judge(&self, chosen: &Chosen) -> Vec<Finding> {
        let mut findings = self.matrix.judge(&chosen.stack, &self.target.gpus);
        findings.retain(|finding| {
            finding.status != Status::Ok && self.matrix.rule_of(finding).is_none_or(|rule| chosen.is_concerned(rule))
        });
        for finding in findings.iter_mut().filter(|finding| finding.status == Status::Warn) {
            finding.status =
                self.matrix.rule_of(finding).map_or(Status::Warn, |rule| chosen.strength_of(rule).status());
        }
        let mut fails = findings.iter_mut().filter(|finding| finding.status == Status::Fail);
        if self.troubles(chosen).0 == 0 {
            for finding in fails {
                finding.status = Status::Warn;
                finding.fix = vec!["Another installed compiler fits: give it to nvcc with -ccbin".to_owned()];
            }
        } else if let Some(first) = fails.next() {
            first.fix.splice(0..0, self.ways_out(chosen));
        }
        findings
    }

    /// Relaxes one wish at a time.
    fn ways_out(&self, chosen: &Chosen) -> Vec<String> {
        let fitting = |wishes: &Wishes| {
            let planner = SystemPlanner { wishes, ..*self };
            let found = planner.choose().ok().filter(|found| planner.troubles(found).0 == 0)?;
            Some(
                found
                    .offers
                    .values()
                    .filter_map(|offer| Some((offer.part, offer.version.clone()?)))
                    .collect::<BTreeMap<_, _>>(),
            )
        };
        let other_release = |(part, component): (Part, Component)| {
            chosen.stack.version(component)?;
            let mut wishes = self.wishes.clone();
            wishes.versions.insert(part, Requirement::default());
            let version: Version = fitting(&wishes)?.get(&part)?.truncated(if part == Part::Driver { 1 } else { 2 });
            let flag = if part == Part::Driver { "install-driver" } else { part.into_str() };
            Some(format!("Use {} {version}: --{flag} {version}", part.title()))
        };
        let plain = Wishes { flavour: None, from: Default::default(), patches: Vec::new(), ..self.wishes.clone() };
        let other_flavour =
            fitting(&plain).map(|_| "Let gpuenv pick the modules: leave out --modules, --patch and --from".to_owned());
        let parts = [(Part::Driver, Component::DRIVER), (Part::Cuda, Component::CUDA), (Part::Nccl, Component::NCCL)];
        other_flavour.into_iter().chain(parts.into_iter().filter_map(other_release)).collect()
    }
}
