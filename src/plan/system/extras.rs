//! Adds the parts that follow from the solver's picks or from `--with`: Fabric Manager, small modules and settings.

use std::collections::BTreeSet;

use super::planner::SystemPlanner;
use super::script::Operation;
use super::selection::{Selection, SystemCandidate};
use crate::matrix::{Strength, Violation};
use crate::recipe::system::SystemPart::{self, *};
use crate::stack::{ErrorCode, Finding, Key, Requirement, Result, Version};

impl<'a> SystemPlanner<'a> {
    pub(super) fn add_extras(&self, selection: &mut Selection<'a>) -> Result<()> {
        for part in [Nouveau].into_iter().chain(SystemPart::OPTIONAL) {
            if !self.request.wants(part).unwrap_or_else(|| self.is_implied(part, selection)) {
                continue;
            }
            if part.needs().contains(&Driver) && selection.stack.get(Key::DRIVER).is_none() {
                let message = format!("{part} needs the driver, and this node has none");
                return Err(ErrorCode::Usage.error(message).hint("add --install-driver"));
            }
            let mut pick = self.extra(part, selection)?;
            if !self.is_unfinished(part) && self.is_in_place(&pick, selection)? {
                pick.method = None;
            }
            tracing::debug!("added {pick}");
            selection.picks.insert(part, pick);
        }
        Ok(())
    }

    /// Whether the part is added although the request does not name it.
    fn is_implied(&self, part: SystemPart, selection: &Selection) -> bool {
        let has = |key: Key| selection.stack.get(key).is_some();
        let has_ofed = selection.has(Ofed) || selection.has(DocaOfed);
        match part {
            Nouveau => {
                let needs_own_step = selection.method(Driver).is_none_or(|method| method.without_nouveau);
                self.is_nouveau_loaded() && selection.has(Driver) && needs_own_step
            }
            FabricManager => selection.has(Driver) && self.wants_fabric_manager(),
            Peermem => {
                (has_ofed || selection.has(Driver)) && has(Key::DRIVER) && (has(Key::OFED) || has(Key::DOCA_OFED))
            }
            Memlock => has_ofed || selection.has(RdmaCore),
            _ => false,
        }
    }

    fn extra(&self, part: SystemPart, selection: &Selection<'a>) -> Result<SystemCandidate<'a>> {
        let wanted = self.request.requirement(part);
        let pick = match part {
            FabricManager => {
                let of_new_driver = selection.method(Driver).map(|method| method.repository);
                let method = self.fabric_manager_method(of_new_driver.unwrap_or_else(|| self.driver_repository()));
                let version = selection.stack.version(Key::DRIVER).cloned();
                method.map(|method| SystemCandidate::new(part, Some(method), version))
            }
            Gdrdrv => self.gdrdrv(&wanted, selection)?,
            _ => self.candidates(part, &wanted, selection).into_iter().next(),
        };
        pick.ok_or_else(|| self.no_recipe(part, &wanted, selection))
    }

    /// Whether the node already has everything that this candidate would install.
    fn is_in_place(&self, pick: &SystemCandidate, selection: &Selection) -> Result<bool> {
        let node = &self.facts.node;
        let script = self.script(pick, selection, &mut BTreeSet::new())?;
        let mut files = script.operations.iter().filter_map(Operation::file).filter(|file| file.is_own());
        let has_files =
            files.all(|file| node.setup.own_files.get(&file.path).is_some_and(|text| text == file.content.trim()));
        Ok(match pick.part {
            FabricManager => {
                let has_subnet_manager = !self.has_bridged_switches() || node.fabric.nvlsm;
                !selection.changes(Driver) && node.fabric.manager_version == pick.version && has_subnet_manager
            }
            Peermem => has_files && !selection.changes_ofed(),
            // If this kernel cannot build the module, the files are only the remains of an install under another kernel.
            Gdrdrv => {
                let can_be_there = node.has_module("gdrdrv") == Some(true)
                    || self.worst_violation(pick, selection) < Some(Strength::Required);
                has_files && !selection.changes(Driver) && can_be_there
            }
            _ => has_files,
        })
    }

    /// The release of GDRCopy's module that is installed, or else the newest of those that break the weakest rules.
    fn gdrdrv(&self, wanted: &Requirement, selection: &Selection) -> Result<Option<SystemCandidate<'a>>> {
        let candidates = self.candidates(Gdrdrv, wanted, selection);
        for pick in candidates.iter().filter(|_| !wanted.is_latest()) {
            if self.is_in_place(pick, selection)? {
                return Ok(Some(pick.clone()));
            }
        }
        Ok(candidates.into_iter().min_by_key(|pick| self.worst_violation(pick, selection)))
    }

    /// The findings about GDRCopy's module, if the plan builds it.
    pub(super) fn judge_gdrdrv(&self, selection: &Selection) -> Vec<Finding> {
        let Some(pick) = selection.method(Gdrdrv).and(selection.picks.get(&Gdrdrv)) else { return Vec::new() };
        let others = self.candidates(Gdrdrv, &Requirement::default(), selection);
        let best = others.iter().min_by_key(|other| self.worst_violation(other, selection));
        let better = best.filter(|best| self.worst_violation(best, selection) < self.worst_violation(pick, selection));
        let advice = better.and_then(|best| Some(format!("Use GDRCopy {0}: --gdrcopy {0}", best.version.as_ref()?)));
        let finding = |violation: &Violation| {
            let mut finding = violation.finding();
            finding.fix.splice(..0, advice.clone());
            finding.fix("Leave the module out: --without gdrdrv")
        };
        self.gdrdrv_violations(pick, selection).iter().map(finding).collect()
    }

    fn worst_violation(&self, pick: &SystemCandidate, selection: &Selection) -> Option<Strength> {
        self.gdrdrv_violations(pick, selection).iter().map(|violation| violation.rule.strength).max()
    }

    /// The rules that this release breaks. If the next boot starts a newer kernel, the module must build for that one.
    fn gdrdrv_violations(&self, pick: &SystemCandidate, selection: &Selection) -> Vec<Violation<'a>> {
        let mut stack = selection.stack.clone();
        stack.set(Key::Gdrdrv, pick.version.clone());
        if let Some(next) = self.facts.node.next_kernel() {
            stack.set(Key::Kernel, Version::leading(&next.release));
        }
        let mut violations = self.matrix.violations(&stack, &self.target.gpus);
        violations.retain(|violation| violation.rule.keys().any(|key| key == Key::Gdrdrv));
        violations
    }
}
