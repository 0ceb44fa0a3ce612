//! Sends each step to the code for its source (pip, conda or a direct download), to fetch its files or to check that
//! they are available.

use super::fetcher::{Fetcher, MissingFiles};
use super::{conda, pip_client};
use crate::install::checksum::Fetched;
use crate::install::progress::Task;
use crate::plan::{Pick, Step};
use crate::recipe::Source;
use crate::stack::{Result, lookup};

/// A pick of the planner whose files can't be fetched.
#[derive(Clone, Debug)]
pub struct Unavailable {
    pub pick: Pick,
    /// Set if the whole source is unreachable, and not only this release.
    pub dead_source: Option<Source>,
    /// One entry for each file, with the cause.
    pub reasons: Vec<String>,
}

impl Unavailable {
    pub fn summary(&self) -> String {
        let first = self.reasons.first().and_then(|reason| reason.lines().next()).unwrap_or_default();
        format!("{} {} cannot be fetched ({first})", self.pick.component.title(), self.pick.version)
    }
}

impl Fetcher<'_> {
    pub fn files(&self, step: &Step, task: &dyn Task) -> Result<Vec<Fetched>> {
        match step.source {
            Source::Pip => self.wheels(step, task),
            Source::Conda => self.conda_packages(&step.packages, &step.artifacts, task),
            _ => self.downloads(step, task),
        }
    }

    /// Checks, without fetching anything large, whether [`Self::files`] would find everything.
    pub fn check_availability(&self, step: &Step) -> Result<Option<Unavailable>> {
        let MissingFiles { reasons, is_source_down } = match step.source {
            Source::Pip => self.unavailable_wheels(step)?,
            Source::Conda => self.unavailable_conda_packages(step)?,
            _ => MissingFiles::new(self.unavailable_downloads(step)?, false),
        };
        let dead_source = is_source_down.then_some(step.source);
        Ok((!reasons.is_empty()).then(|| Unavailable { pick: step.pick(), dead_source, reasons }))
    }

    /// The sources that the planner should skip, because there is neither a client nor a mirror for them.
    pub fn closed_sources(&self) -> Vec<Source> {
        // An unreadable drop directory counts as a mirror, so that looking in it later reports the real error.
        let has_mirror = self.settings.mirror.is_some() || lookup::is_dir(&self.store.drop_dir()).unwrap_or(true);
        let no_pip = !has_mirror && !self.may_have_pip();
        let no_conda = self.conda_on_path().is_none() && self.settings.micromamba.is_none();
        no_pip.then_some(Source::Pip).into_iter().chain(no_conda.then_some(Source::Conda)).collect()
    }

    /// The name of each client that a `wanted` source needs and that is missing, with advice on how to get it.
    pub fn missing_clients(&self, wanted: impl Fn(Source) -> bool) -> Vec<(&'static str, &'static str)> {
        let pip = (wanted(Source::Pip) && self.pip().is_none()).then_some(("pip", pip_client::HOW_TO_GET));
        let conda =
            (wanted(Source::Conda) && self.conda_on_path().is_none()).then_some(("micromamba", conda::HOW_TO_GET));
        pip.into_iter().chain(conda).collect()
    }
}
