//! Which release of GDRCopy's kernel module to build, and what the matrix has against it.

use super::SystemPlanner;
use super::choose::Chosen;
use super::offer::Offer;
use crate::matrix::{Strength, Violation};
use crate::recipe::system::Part;
use crate::stack::{Finding, Key, Requirement, Result, Version};

impl<'a> SystemPlanner<'a> {
    /// The release that is in place, or else the newest of those that the matrix has least against.
    pub(super) fn gdrdrv(&self, wanted: &Requirement, chosen: &Chosen) -> Result<Option<Offer<'a>>> {
        let offers = self.offers(Part::Gdrdrv, wanted, chosen);
        for offer in offers.iter().filter(|_| !wanted.is_latest()) {
            if self.is_in_place(offer, chosen)? {
                return Ok(Some(offer.clone()));
            }
        }
        Ok(offers.into_iter().min_by_key(|offer| self.worst_against(offer, chosen)))
    }

    pub(super) fn can_build_gdrdrv(&self, offer: &Offer, chosen: &Chosen) -> bool {
        self.worst_against(offer, chosen) < Some(Strength::Required)
    }

    /// Nothing is said of a module that the plan does not build.
    pub(super) fn judge_gdrdrv(&self, chosen: &Chosen) -> Vec<Finding> {
        let Some(offer) = chosen.offers.get(&Part::Gdrdrv).filter(|offer| offer.way.is_some()) else {
            return Vec::new();
        };
        let others = self.offers(Part::Gdrdrv, &Requirement::default(), chosen);
        let best = others.iter().min_by_key(|other| self.worst_against(other, chosen));
        let better = best.filter(|best| self.worst_against(best, chosen) < self.worst_against(offer, chosen));
        let advice =
            better.and_then(|best| best.version.as_ref()).map(|one| format!("Use GDRCopy {one}: --gdrcopy {one}"));
        let finding = |violation: &Violation| {
            let mut finding = violation.finding();
            finding.fix.splice(..0, advice.clone());
            finding.fix("Leave the module out: --without gdrdrv")
        };
        self.against(offer, chosen).iter().map(finding).collect()
    }

    fn worst_against(&self, offer: &Offer, chosen: &Chosen) -> Option<Strength> {
        self.against(offer, chosen).iter().map(|violation| violation.rule.strength).max()
    }

    /// The module is also built for a newer kernel that the reboot will start.
    fn against(&self, offer: &Offer, chosen: &Chosen) -> Vec<Violation<'a>> {
        let mut stack = chosen.stack.clone();
        stack.set(Key::Gdrdrv, offer.version.clone());
        if let Some(next) = self.facts.node.next_kernel() {
            stack.set(Key::Kernel, Version::leading(&next.release));
        }
        let mut violations = self.matrix.violations(&stack, &self.target.gpus);
        violations.retain(|violation| violation.rule.keys().any(|key| key == Key::Gdrdrv));
        violations
    }
}
