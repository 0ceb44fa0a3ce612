//! Plans, finds out whether the plan's files can be had, and plans again without those that can't.

use std::collections::BTreeMap;

use super::fetch::Obstacle;
use super::{Installer, in_parallel};
use crate::plan::{History, Lock, Pinning, Plan, Planner, Step};
use crate::recipe::Source;
use crate::stack::{Component, Error, ErrorCode, Result};
use crate::store::Receipt;

/// Where the exact files of a step may be known from.
#[derive(Clone, Copy, Default)]
pub struct Pins<'a> {
    pub lock: Option<&'a Lock>,
    /// The environment's packages first, then the rest of the store's.
    pub receipts: &'a [Receipt],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// No network is used.
    Preview,
    Install,
    /// Every tool is kept, since the lock may serve a host that lacks it.
    Lock,
}

impl Installer<'_> {
    /// A plan whose every file is known to be within reach, or one that says that nothing fits.
    pub fn settle(&self, planner: &Planner, pins: Pins, purpose: Purpose) -> Result<Plan> {
        let mut history = History {
            closed: self.fetcher.closed_sources(),
            missing_tools: self.missing_tools(),
            ..planner.history.clone()
        };
        let (mut first_met, mut last_met) = (BTreeMap::new(), Vec::new());
        loop {
            let planner = Planner { history: &history, ..*planner };
            let mut plan = match planner.plan() {
                Ok(plan) if plan.fits() || !planner.fits_with_all_sources() => plan,
                Err(error) if error.code != ErrorCode::Unavailable => return Err(error),
                Err(_) if !planner.fits_with_all_sources() => {
                    return Planner { history: &History { closed: Vec::new(), ..history.clone() }, ..planner }.plan();
                }
                _ => {
                    return Err(self.lacking(
                        &planner,
                        &last_met.iter().filter_map(|component| first_met.remove(component)).collect::<Vec<_>>(),
                    ));
                }
            };
            let pinning = match purpose {
                _ if history.frozen => Pinning::Exact,
                Purpose::Lock => Pinning::Renewing,
                _ => Pinning::Preferred,
            };
            self.pin(&mut plan, pins, pinning)?;
            if purpose == Purpose::Install {
                self.drop_needless_tools(&mut plan)?;
            }
            let obstacles = if purpose == Purpose::Preview { Vec::new() } else { self.obstacles(&plan, purpose)? };
            if obstacles.is_empty() {
                return Ok(plan);
            }
            let is_stuck =
                history.frozen || obstacles.iter().any(|obstacle| history.unavailable.contains(&obstacle.pick));
            if is_stuck {
                return Err(self.lacking(&planner, &obstacles));
            }
            last_met = obstacles.iter().map(|obstacle| obstacle.pick.component).collect();
            for obstacle in obstacles {
                history.unavailable.push(obstacle.pick.clone());
                history.closed.extend(obstacle.closes);
                first_met.entry(obstacle.pick.component).or_insert_with(|| {
                    self.progress.note(&format!("{}; planning again without it", obstacle.summary()));
                    obstacle
                });
            }
        }
    }

    fn pin(&self, plan: &mut Plan, pins: Pins, pinning: Pinning) -> Result<()> {
        for step in plan.steps.iter_mut().chain(&mut plan.tools).filter(|step| step.source != Source::Host) {
            let is_same = |receipt: &&Receipt| {
                let asked = (receipt.component, &receipt.version, &receipt.build, &receipt.options, &receipt.packages);
                let has_downloads =
                    step.downloads.iter().all(|fetch| receipt.artifacts.iter().any(|one| one.file == fetch.file));
                asked == (step.component, &step.version, &step.build, &step.options, &step.packages)
                    && receipt.arch == plan.target.arch
                    && has_downloads
            };
            let earlier = pins.receipts.iter().find(is_same).map(|receipt| receipt.artifacts.clone());
            step.artifacts = self.fetcher.declared(step).or(earlier).unwrap_or_default();
        }
        pins.lock.map_or(Ok(()), |lock| lock.pin(plan, self.recipes, pinning))
    }

    /// Direct downloads are tried first: they are the quickest to ask, and the likeliest to be out of reach.
    fn obstacles(&self, plan: &Plan, purpose: Purpose) -> Result<Vec<Obstacle>> {
        let made = self.in_store(plan)?;
        let is_needed = |step: &&Step| match purpose {
            Purpose::Lock => step.artifacts.is_empty(),
            _ => !made.contains_key(&step.component),
        };
        let needed = plan.tools.iter().chain(&plan.steps).filter(|step| step.source != Source::Host).filter(is_needed);
        let (by_client, direct): (Vec<&Step>, Vec<&Step>) = needed.partition(|step| step.downloads.is_empty());
        for steps in [direct, by_client] {
            let found =
                in_parallel(&steps, |step| self.fetcher.obstacle(step)).into_iter().filter_map(Result::transpose);
            let found = found.collect::<Result<Vec<_>>>()?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// Names each file that can't be had, where to put it, and what could be had instead.
    fn lacking(&self, planner: &Planner, obstacles: &[Obstacle]) -> Error {
        let clients = self.fetcher.missing_clients(|source| planner.request.may_use(source));
        if obstacles.is_empty() {
            let names: Vec<&str> = clients.iter().map(|(name, _)| *name).collect();
            let ways: Vec<&str> = clients.iter().map(|(_, way)| *way).collect();
            return Error::new(
                ErrorCode::MissingClient,
                format!("this stack needs {}, which cannot be found", names.join(" or ")),
            )
            .hint(ways.join("\n"));
        }
        let lines: String =
            obstacles.iter().flat_map(|obstacle| &obstacle.lacks).map(|lack| format!("\n  {lack}")).collect();
        let mut hints = vec![format!(
            "fetch them on another machine, drop them into {}, and run the same command again",
            self.fetcher.drop_dir().display()
        )];
        if !planner.history.frozen && obstacles.iter().any(|obstacle| obstacle.closes == Some(Source::Conda)) {
            hints.push("conda packages are taken from there only with --locked; `gpuenv bundle` gathers them".into());
        }
        hints.extend(obstacles.iter().filter_map(|obstacle| nearest_within_reach(planner, obstacle.pick.component)));
        hints.extend(clients.iter().map(|(name, way)| format!("{name} was not found, and may have it: {way}")));
        Error::new(ErrorCode::Unreachable, format!("these cannot be fetched:{lines}")).hint(hints.join("\n"))
    }
}

fn nearest_within_reach(planner: &Planner, component: Component) -> Option<String> {
    let mut history = planner.history.clone();
    history.closed.extend([Source::Vendor, Source::Tarball]);
    let version = Planner { history: &history, ..*planner }.nearest_fit(component)?;
    Some(format!("the nearest {} that needs no such download is {version}: --{component} {version}", component.title()))
}
