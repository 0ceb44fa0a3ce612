//! Carries out a system plan on this machine, as root: runs each step's operations, undoes them if the step fails
//! before its commit, and inspects the node afterwards. Everything is written to the run's record.

mod failure;
mod record;
mod shell;
mod versions;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::fetch::Fetcher;
use super::{Progress, Task};
use crate::host::node::setup::{REBOOT_DUE, UNFINISHED};
use crate::host::{Facts, Variables};
use crate::plan::system::{CACHE, Operation, SystemDownload, SystemPlan, SystemPlanner, SystemStep};
use crate::process::show_all;
use crate::recipe::system::SystemPart;
use crate::stack::{Error, ErrorCode, Result, Version, lookup};
use record::{Journal, Replaced, remove, touch};
use shell::Shell;

pub use record::Record;

pub struct SystemInstaller<'a> {
    pub planner: SystemPlanner<'a>,
    pub fetcher: &'a Fetcher<'a>,
    pub progress: &'a dyn Progress,
    pub variables: &'a Variables,
    /// Reads the node again.
    pub inspect: &'a dyn Fn() -> Facts,
}

/// Reverts an operation that came before a `commit`.
enum Undo {
    Run(Vec<String>),
    Restore(Replaced),
}

#[derive(Default)]
struct UndoLog {
    /// For the operations since the last `commit`.
    open: Vec<Undo>,
    /// For the operations that the last `commit` closed.
    committed: Vec<Undo>,
}

impl SystemInstaller<'_> {
    /// Refuses a plan whose files have no checksum, before anyone is asked to agree to it.
    pub fn check(&self, plan: &SystemPlan) -> Result<()> {
        self.fetcher.require_checksums(downloads(plan).filter(|one| !one.is_key).map(|one| (&one.fetch, &[][..])))
    }

    /// Runs the steps that are due, and returns the directory of the record. `plan` gets the installed releases.
    pub fn install(&self, plan: &mut SystemPlan) -> Result<PathBuf> {
        // The files must be readable by every user, whatever root's own mask is.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let _lock = record::lock()?;
        downloads(plan).try_for_each(|download| self.fetch(download))?;
        let mut journal = Journal::begin()?;
        let due: Vec<SystemPart> = plan.due().filter_map(|step| step.part).collect();
        let mut latest = self.planner.facts.clone();
        let outcome = due.into_iter().try_for_each(|part| {
            let outcome = self.step(part, plan, &mut journal);
            let before = std::mem::replace(&mut latest, (self.inspect)());
            outcome.map_err(|error| failure::describe(error, part, &self.on(&before), &self.on(&latest)))
        });
        let dir = journal.end(&self.planner.facts.node.packages, &latest.node.packages, outcome.as_ref().err());
        outcome.and(dir)
    }

    fn on<'a>(&'a self, facts: &'a Facts) -> SystemPlanner<'a> {
        SystemPlanner { facts, ..self.planner }
    }

    fn fetch(&self, download: &SystemDownload) -> Result<()> {
        let Some(path) = &download.path else { return Ok(()) };
        let task = self.progress.task(&download.fetch.file);
        task.stage("downloading");
        let fetched = self.fetcher.file(&download.fetch, &[], &*task)?;
        fs_err::create_dir_all(CACHE)?;
        remove(path)?;
        // Copy the file, because another user may be able to change the one in the store.
        fs_err::copy(&fetched.path, path)?;
        Ok(fs_err::set_permissions(path, Permissions::from_mode(0o644))?)
    }

    fn step(&self, part: SystemPart, plan: &mut SystemPlan, journal: &mut Journal) -> Result<()> {
        // Mark the dependent steps too, so that the next run repeats them if this one is interrupted.
        let dependents = plan.due().filter_map(|step| step.part).filter(|other| other.needs().contains(&part));
        let mut new_marks = Vec::new();
        for mark in dependents.chain([part]).map(|part| Path::new(UNFINISHED).join(part.into_str())) {
            if !lookup::exists(&mark)? {
                touch(&mark)?;
                new_marks.push(mark);
            }
        }
        let task = self.progress.task(&step_of(plan, part)?.title());
        let (mut undoes, mut done) = (UndoLog::default(), 0);
        while let Some(operation) = step_of(plan, part)?.operations.get(done).cloned() {
            match self.operation(&operation, &*task, journal, &mut undoes) {
                Ok(Some(release)) if part == SystemPart::Driver => *plan = self.settled_on(release)?,
                Ok(_) => {}
                Err(error) => {
                    let mut remaining = step_of(plan, part)?.operations.iter().skip(done);
                    if remaining.any(|operation| matches!(operation, Operation::Commit)) {
                        self.undo(undoes.open, journal)?;
                        new_marks.iter().try_for_each(|mark| remove(mark))?;
                    } else if part == SystemPart::Driver && self.has_earlier_driver() {
                        self.undo(undoes.committed, journal)?;
                    }
                    return Err(error);
                }
            }
            done += 1;
        }
        self.finish(part, plan, journal)
    }

    /// Whether a failed installer has left the earlier driver on the disk, so that it can be loaded again.
    fn has_earlier_driver(&self) -> bool {
        let earlier = self.planner.driver_on_disk();
        earlier.is_some() && earlier == self.on(&(self.inspect)()).driver_on_disk()
    }

    /// Runs one operation. A `settle` returns the release that it found.
    fn operation(
        &self,
        operation: &Operation,
        task: &dyn Task,
        journal: &mut Journal,
        undoes: &mut UndoLog,
    ) -> Result<Option<Version>> {
        operation.command().into_iter().for_each(|command| task.stage(&show_all(command)));
        let shell = Shell(self.variables);
        match operation {
            Operation::Run { command, may_be_absent: true, .. } if !shell.has(command) => {
                task.stage("passed over: it is not installed")
            }
            Operation::Run { command, may_fail: true, .. } => {
                if shell.run(command, journal).is_err() {
                    task.stage("that failed, which does no harm");
                }
            }
            Operation::Run { command, undo, .. } => {
                shell.run(command, journal)?;
                undoes.open.extend((!undo.is_empty()).then(|| Undo::Run(undo.clone())));
            }
            Operation::Write(file) => {
                task.stage(&format!("writing {}", file.path.display()));
                undoes.open.extend(journal.write(file)?.map(Undo::Restore));
            }
            Operation::Keep { path, copy } => {
                if let Some(kept) = journal.place_for(path)? {
                    let program = if *copy { ["cp", "-a"] } else { ["mv", "-T"] };
                    let paths = [path, &kept].map(|path| path.display().to_string());
                    shell.run(&[program.map(str::to_owned), paths].concat(), journal)?;
                    if *copy && fs_err::symlink_metadata(&kept)?.is_file() {
                        undoes.open.push(Undo::Restore(Replaced::new(path, Some(kept))));
                    }
                }
            }
            Operation::Settle(query) => {
                return versions::newest_shared(query, &shell.ask(&query.command, journal)?).map(Some);
            }
            Operation::Commit => undoes.committed = std::mem::take(&mut undoes.open),
        }
        Ok(None)
    }

    /// Plans again, with the driver's branch narrowed to one release. The steps and their operations stay in place.
    fn settled_on(&self, release: Version) -> Result<SystemPlan> {
        self.progress.note(&format!("driver {release} is the newest release that all of its packages have"));
        let mut request = self.planner.request.clone();
        request.system.driver_release = Some(release);
        SystemPlanner { request: &request, ..self.planner }.plan()
    }

    fn undo(&self, undoes: Vec<Undo>, journal: &mut Journal) -> Result<()> {
        for undo in undoes.into_iter().rev() {
            match undo {
                Undo::Restore(replaced) => journal.restore(&replaced)?,
                Undo::Run(command) => {
                    if let Err(error) = Shell(self.variables).run(&command, journal) {
                        self.progress.note(&format!("could not undo: {}", error.message));
                    }
                }
            }
        }
        Ok(())
    }

    /// Checks that the part is completely installed, since an installer's exit code does not prove that.
    fn finish(&self, part: SystemPart, plan: &mut SystemPlan, journal: &mut Journal) -> Result<()> {
        let facts = (self.inspect)();
        let now = self.on(&facts);
        plan.add_findings(now.unserved_kernel().filter(|_| part == SystemPart::Driver));
        let step = plan.steps.iter_mut().find(|step| step.part == Some(part)).ok_or_else(lost_step)?;
        if part.component().is_some() || part == SystemPart::FabricManager {
            let is_planned = |found: &Version| step.version.as_ref().is_none_or(|planned| planned.agrees_with(found));
            let Some(found) = now.installed(part).into_iter().find(is_planned) else {
                let (title, log) = (step.title(), journal.log_path().display().to_string());
                let message = format!("the commands for {title} ended well, but it is not whole on the disk");
                let hint = format!("do not reboot yet; `gpuenv doctor` says what is missing, and the log is {log}");
                return Err(ErrorCode::NotInstalled.error(message).hint(hint));
            };
            plan.stack.insert(step.component.clone(), step.version.get_or_insert(found).clone());
        }
        if step.reboot {
            touch(Path::new(REBOOT_DUE))?;
        }
        journal.step_done(step)?;
        remove(&Path::new(UNFINISHED).join(part.into_str()))
    }
}

fn downloads(plan: &SystemPlan) -> impl Iterator<Item = &SystemDownload> {
    plan.due().flat_map(|step| &step.downloads)
}

fn step_of(plan: &SystemPlan, part: SystemPart) -> Result<&SystemStep> {
    plan.part(part).ok_or_else(lost_step)
}

fn lost_step() -> Error {
    ErrorCode::Plan.error("the plan changed while it was carried out").hint("run the command again")
}
