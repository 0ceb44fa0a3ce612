//! The parts that follow from the others or from `--with`: Fabric Manager, small modules and settings.

use super::SystemPlanner;
use super::choose::Chosen;
use super::offer::Offer;
use super::script::Scribe;
use crate::host::node::Gpu;
use crate::recipe::system::{Part, Repository, Way};
use crate::stack::{Error, ErrorCode, Key, Requirement, Result};

impl<'a> SystemPlanner<'a> {
    pub(super) fn add_extras(&self, chosen: &mut Chosen<'a>) -> Result<()> {
        for part in [Part::Nouveau].into_iter().chain(Part::OPTIONAL) {
            if !self.wishes.with.get(&part).copied().unwrap_or_else(|| self.follows(part, chosen)) {
                continue;
            }
            if part.needs().contains(&Part::Driver) && chosen.stack.get(Key::DRIVER).is_none() {
                return Err(Error::new(ErrorCode::Usage, format!("{part} needs the driver, and this node has none"))
                    .hint("add --install-driver"));
            }
            let mut offer = self.extra(part, chosen)?;
            if !self.is_unfinished(part) && self.is_in_place(&offer, chosen)? {
                offer.way = None;
            }
            chosen.offers.insert(part, offer);
        }
        Ok(())
    }

    /// Whether the part comes without being asked for.
    fn follows(&self, part: Part, chosen: &Chosen) -> bool {
        let asked = |part: Part| chosen.offers.contains_key(&part);
        let has = |key: Key| chosen.stack.get(key).is_some();
        let asked_ofed = asked(Part::Ofed) || asked(Part::DocaOfed);
        match part {
            Part::Nouveau => {
                let is_alone = |driver: &Offer| driver.way.is_none_or(|way| way.without_nouveau);
                self.is_nouveau_loaded() && chosen.offers.get(&Part::Driver).is_some_and(is_alone)
            }
            Part::FabricManager => asked(Part::Driver) && self.wants_fabric_manager(),
            Part::Peermem => {
                (asked_ofed || asked(Part::Driver)) && has(Key::DRIVER) && (has(Key::OFED) || has(Key::DOCA_OFED))
            }
            Part::Memlock => asked_ofed || asked(Part::RdmaCore),
            Part::Gdrdrv => self.wishes.versions.contains_key(&Part::Gdrdrv),
            _ => false,
        }
    }

    fn extra(&self, part: Part, chosen: &Chosen<'a>) -> Result<Offer<'a>> {
        let wanted = self.wishes.versions.get(&part).cloned().unwrap_or_else(Requirement::default);
        let offer = match part {
            Part::FabricManager => {
                let of_new_driver =
                    chosen.offers.get(&Part::Driver).and_then(|driver| driver.way).map(|way| way.repository);
                let way = self.fabric_manager_way(of_new_driver.unwrap_or_else(|| self.driver_repository()));
                way.map(|way| Offer::new(part, Some(way), chosen.stack.version(Key::DRIVER).cloned()))
            }
            Part::Gdrdrv => self.gdrdrv(&wanted, chosen)?,
            _ => self.offers(part, &wanted, chosen).into_iter().next(),
        };
        offer.ok_or_else(|| self.no_offer(part, &wanted, chosen))
    }

    pub(super) fn is_in_place(&self, offer: &Offer, chosen: &Chosen) -> Result<bool> {
        let node = &self.facts.node;
        let deeds = Scribe::new(*self, chosen).write(offer)?.deeds;
        let files = deeds.iter().filter_map(|deed| deed.file()).filter(|file| file.is_own());
        let has_files = files
            .into_iter()
            .all(|file| node.setup.own_files.get(&file.path).is_some_and(|text| text == file.content.trim()));
        Ok(match offer.part {
            Part::FabricManager => {
                let has_subnet_manager = !self.has_bridged_switches() || node.fabric.nvlsm;
                !chosen.changes_driver() && node.fabric.manager_version == offer.version && has_subnet_manager
            }
            Part::Peermem => has_files && !chosen.changes(Part::is_ofed),
            // A module that can't be built for this kernel has left its files and nothing else.
            Part::Gdrdrv => {
                let can_be_there = node.has_module("gdrdrv") == Some(true) || self.can_build_gdrdrv(offer, chosen);
                has_files && !chosen.changes_driver() && can_be_there
            }
            _ => has_files,
        })
    }

    pub(super) fn wants_fabric_manager(&self) -> bool {
        self.wishes.with.get(&Part::FabricManager).copied().unwrap_or_else(|| self.has_switches())
    }

    pub(super) fn has_switches(&self) -> bool {
        self.facts.node.fabric.switches > 0 || self.has_bridged_switches()
    }

    /// A guest that is given such GPUs without the managing adapter leaves the switches to its host.
    pub(super) fn has_bridged_switches(&self) -> bool {
        let node = &self.facts.node;
        let is_board = self.matrix.are_bridged(node.gpus.iter().map(Gpu::id));
        !node.fabric.management_slots.is_empty() || (is_board && !node.os.virtual_machine)
    }

    /// A distribution's driver takes its own Fabric Manager; any other takes NVIDIA's.
    pub(super) fn fabric_manager_way(&self, of_driver: Option<Repository>) -> Option<&'a Way> {
        let repository = Some(of_driver.unwrap_or(Repository::Nvidia));
        self.recipes
            .ways(Part::FabricManager)
            .find(|way| way.repository == repository && way.when.holds(&self.target.machine))
    }
}
