//! Finds a plan whose files can all be fetched. The planner uses no network, so this module asks each source about the
//! planner's picks, and plans again without the picks that are unavailable.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::fetch::Unavailable;
use super::installer::{Installer, all_steps};
use crate::plan::{History, Lock, Pinning, Plan, Planner, Step};
use crate::process::in_parallel;
use crate::recipe::Source;
use crate::stack::{Component, Error, ErrorCode, Result};
use crate::store::{Receipt, Reuse};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResolveMode {
    /// Plan once, without asking any source.
    Preview,
    Install,
    /// Keep every build tool in the plan, because the lock may be used on a host that lacks the tool.
    Lock,
}

impl Installer<'_> {
    /// Returns a plan whose files are all available, or a plan that says that no versions fit.
    ///
    /// The lock and the receipts may already name a step's exact files. The first matching receipt is used.
    pub fn resolve(
        &self,
        planner: &Planner,
        lock: Option<&Lock>,
        receipts: &[Receipt],
        mode: ResolveMode,
    ) -> Result<Plan> {
        let (closed, missing_tools) = (self.fetcher.closed_sources(), self.missing_tools());
        tracing::debug!("sources with no client: {closed:?}; missing build tools: {missing_tools:?}");
        let mut history = History { closed, missing_tools, ..planner.history.clone() };
        // The error names the first failure of each component, since that was the best pick.
        let (mut first_failures, mut last_failed) = (BTreeMap::new(), Vec::new());
        loop {
            let planner = Planner { history: &history, ..*planner };
            let mut plan = match planner.plan() {
                Ok(plan) if plan.fits() || !planner.fits_with_all_sources() => plan,
                Err(error) if error.code != ErrorCode::Unavailable => return Err(error),
                // The request conflicts whatever is available, so report the conflict and not the missing files.
                Err(_) if !planner.fits_with_all_sources() => {
                    return Planner { history: &History { closed: Vec::new(), ..history.clone() }, ..planner }.plan();
                }
                _ => {
                    let failures = last_failed.iter().filter_map(|component| first_failures.remove(component));
                    return Err(self.unavailable_error(&planner, &failures.collect_vec()));
                }
            };
            let pinning = match mode {
                _ if history.frozen => Pinning::Exact,
                ResolveMode::Lock => Pinning::Renewing,
                _ => Pinning::Preferred,
            };
            self.pin(&mut plan, receipts);
            lock.map(|lock| lock.pin(&mut plan, self.recipes, pinning)).transpose()?;
            if mode == ResolveMode::Install {
                self.drop_needless_tools(&mut plan)?;
            }
            let failures = if mode == ResolveMode::Preview { Vec::new() } else { self.find_unavailable(&plan, mode)? };
            if failures.is_empty() {
                return Ok(plan);
            }
            let is_stuck = history.frozen || failures.iter().any(|failure| history.unavailable.contains(&failure.pick));
            if is_stuck {
                return Err(self.unavailable_error(&planner, &failures));
            }
            last_failed = failures.iter().map(|failure| failure.pick.component).collect();
            for failure in failures {
                tracing::debug!("{}", failure.summary());
                history.unavailable.push(failure.pick.clone());
                history.closed.extend(failure.dead_source);
                first_failures.entry(failure.pick.component).or_insert_with(|| {
                    self.progress.note(&format!("{}; planning again without it", failure.summary()));
                    failure
                });
            }
        }
    }

    /// Fills in each step's files and hashes from the recipe or from an earlier receipt.
    fn pin(&self, plan: &mut Plan, receipts: &[Receipt]) {
        for step in plan.steps.iter_mut().chain(&mut plan.tools).filter(|step| step.source != Source::Host) {
            let is_same = |receipt: &&Receipt| {
                let asked = (receipt.component, &receipt.version, &receipt.build, &receipt.options, &receipt.packages);
                let has_downloads =
                    step.downloads.iter().all(|fetch| receipt.artifacts.iter().any(|one| one.file == fetch.file));
                asked == (step.component, &step.version, &step.build, &step.options, &step.packages)
                    && receipt.arch == plan.target.arch
                    && has_downloads
            };
            let earlier = receipts.iter().find(is_same).map(|receipt| receipt.artifacts.clone());
            step.artifacts = self.fetcher.declared(step).or(earlier).unwrap_or_default();
        }
    }

    /// Checks direct downloads before pip and conda, because they are the quickest to check and the likeliest to fail.
    fn find_unavailable(&self, plan: &Plan, mode: ResolveMode) -> Result<Vec<Unavailable>> {
        let ready = self.find_existing(plan, Reuse::Claim)?;
        let is_needed = |step: &&Step| match mode {
            ResolveMode::Lock => step.artifacts.is_empty(),
            _ => !ready.contains_key(&step.component),
        };
        let needed = all_steps(plan).filter(|step| step.source != Source::Host).filter(is_needed);
        let (by_client, direct): (Vec<&Step>, Vec<&Step>) = needed.partition(|step| step.downloads.is_empty());
        for steps in [direct, by_client] {
            let checks = in_parallel(&steps, steps.len(), |step| self.fetcher.check_availability(step));
            let found: Vec<Unavailable> = checks.into_iter().flatten_ok().try_collect()?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// Names each file that can't be fetched, where to put it by hand, and which version is available instead.
    fn unavailable_error(&self, planner: &Planner, failures: &[Unavailable]) -> Error {
        let clients = self.fetcher.missing_clients(|source| planner.request.may_use(source));
        if failures.is_empty() {
            let (names, advice): (Vec<&str>, Vec<&str>) = clients.into_iter().unzip();
            let message = format!("this stack needs {}, which cannot be found", names.join(" or "));
            return ErrorCode::MissingClient.error(message).hint(advice.join("\n"));
        }
        let lines = failures.iter().flat_map(|failure| &failure.reasons).join("\n  ");
        let dir = self.fetcher.drop_dir().display().to_string();
        let mut hints =
            vec![format!("fetch them on another machine, drop them into {dir}, and run the same command again")];
        if !planner.history.frozen && failures.iter().any(|failure| failure.dead_source == Some(Source::Conda)) {
            hints.push("conda packages are taken from there only with --locked; `gpuenv bundle` gathers them".into());
        }
        hints.extend(failures.iter().filter_map(|failure| suggest_available(planner, failure.pick.component)));
        for (name, how) in clients {
            hints.push(format!("{name} was not found, and might be able to fetch it: {how}"));
        }
        ErrorCode::Unreachable.error(format!("these cannot be fetched:\n  {lines}")).hint(hints.join("\n"))
    }
}

fn suggest_available(planner: &Planner, component: Component) -> Option<String> {
    let mut history = planner.history.clone();
    history.closed.extend([Source::Vendor, Source::Tarball]);
    let version = Planner { history: &history, ..*planner }.nearest_fit(component)?;
    Some(format!("the nearest {} that needs no such download is {version}: --{component} {version}", component.title()))
}
