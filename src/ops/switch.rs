//! `gpuenv use`, `rollback` and `remove`: the commands that change which stack a name stands for.
//!
//! `use` and `rollback` check the new stack against this machine first. A failed check is not an error: it is returned
//! in a [`SwitchResult`] that says that nothing was switched.

use std::path::PathBuf;

use super::change::ChangeOptions;
use super::context::{Context, note};
use super::host::HostSource;
use super::project::{Project, choose_environment};
use crate::host::software::Install;
use crate::host::{Problem, Topic};
use crate::install::{self, InstalledPackages, Progress};
use crate::plan::Target;
use crate::stack::{Component, Error, ErrorCode, Finding, Requirement, Result};
use crate::store::{Contents, EnvName, Generation, Member, Package, Reuse, Store};
use crate::switch::{self, InstalledComponent, StackChecker, SwitchResult, SystemLink, Toolkit, ToolkitEnvironment};

/// What `use` is asked to switch to.
pub enum Selection {
    /// The name as the user typed it.
    Environment(String),
    Cuda(Requirement),
    Previous,
}

/// Points the store's `current` link to an environment, which is created first if a toolkit was selected.
pub fn use_for_user(
    context: &Context,
    selection: &Selection,
    options: ChangeOptions,
    progress: &dyn Progress,
) -> Result<SwitchResult> {
    let (store, matrix) = (context.store()?, context.matrix()?);
    let target = Target::of(&context.plain_facts(), &matrix);
    let checker = StackChecker { matrix: &matrix, target, force: options.force };
    let user = UserSwitch { context, store: &store, checker, dry_run: options.dry_run };
    let parse = |name: &str| name.parse().map_err(|cause: String| ErrorCode::Usage.error(cause));
    let (name, mut result) = match selection {
        Selection::Cuda(wanted) => user.to_toolkit(wanted, progress)?,
        Selection::Previous => user.to_environment(store.previous()?.ok_or_else(no_previous)?)?,
        Selection::Environment(name) => user.to_environment(parse(name)?)?,
    };
    if result.should_apply() {
        store.make_current(&name)?;
        let contents = store.existing(&name)?.contents;
        result.add_findings(switch::after_switch(&store.current_link(), &contents, &context.variables()));
    }
    Ok(result)
}

struct UserSwitch<'a> {
    context: &'a Context,
    store: &'a Store,
    checker: StackChecker<'a>,
    dry_run: bool,
}

impl UserSwitch<'_> {
    fn to_environment(&self, name: EnvName) -> Result<(EnvName, SwitchResult)> {
        let result = self.result(&name, self.checker.check_generation(&self.store.existing(&name)?)?)?;
        Ok((name, result))
    }

    /// Finds or creates an environment with this toolkit and the rest of the current environment, which is not changed.
    fn to_toolkit(&self, wanted: &Requirement, progress: &dyn Progress) -> Result<(EnvName, SwitchResult)> {
        let (store, checker) = (self.store, &self.checker);
        let packages = store.usable_packages()?;
        let toolkit = Toolkit::find(wanted, &packages, &checker.target.installs, &checker.target.unread_toolkits)?;
        let read = |name| if self.dry_run { store.existing(&name) } else { store.claimed(&name) };
        let mut base = store.current()?.map(read).transpose()?.unwrap_or_default();
        let name = match ToolkitEnvironment::find(store, toolkit, &base.contents)? {
            ToolkitEnvironment::Existing(name) => return self.to_environment(name),
            ToolkitEnvironment::New(name) => name,
        };
        tracing::debug!("no environment has that toolkit with the current components; the new one is {name}");
        base.contents.members.retain(|member| member.receipt.component != Component::CUDA);
        let stack: Vec<_> = base.contents.receipts().map(Into::into).chain([toolkit.installed()]).collect();
        let compiler = checker.other_compiler(&stack);
        let findings = [checker.check_files(&base)?, checker.check(&stack, compiler.as_ref())].concat();
        let mut result = self.result(&name, findings)?;
        result.changed = !result.is_refused();
        if result.should_apply() {
            let Contents { mut members, cuda_archs, .. } = base.contents;
            members.insert(0, Member::from(&self.package_of(toolkit, progress)?));
            store.stage(&name, Contents { members, compiler, cuda_archs, ..Contents::default() })?.commit()?;
        }
        Ok((name, result))
    }

    fn package_of(&self, toolkit: Toolkit, progress: &dyn Progress) -> Result<Package> {
        let packages = InstalledPackages::new(self.store, None, progress, false);
        match toolkit {
            Toolkit::Stored(package) => packages.find(&package.key(), &[], Reuse::Claim)?.ok_or_else(|| {
                let hint = format!("`gpuenv install --cuda {} --name NAME` installs it", package.receipt.version);
                ErrorCode::NoToolkit.error(format!("the store's {} cannot be used", package.receipt.title())).hint(hint)
            }),
            Toolkit::Host(copy) => install::adopt(&packages, self.context.recipes()?.existing(Component::CUDA)?, copy),
        }
    }

    fn result(&self, name: &EnvName, findings: Vec<Finding>) -> Result<SwitchResult> {
        let before = self.store.current()?.map(|name| name.to_string());
        Ok(SwitchResult::new("use", before, Some(name.to_string()), findings, self.dry_run))
    }
}

/// Points `/usr/local/cuda` to another toolkit, on this machine or in an image.
pub fn use_for_system(
    context: &Context,
    selection: &Selection,
    host: &HostSource,
    options: ChangeOptions,
) -> Result<SwitchResult> {
    let (matrix, facts) = (context.matrix()?, host.plain_facts(context)?);
    let link = SystemLink::new(host.root())?;
    let checker = StackChecker { matrix: &matrix, target: Target::of(&facts, &matrix), force: options.force };
    let Target { installs, unread_toolkits, .. } = &checker.target;
    let toolkits: Vec<Install> = installs.iter().filter(|install| !install.shared).cloned().collect();
    let toolkit = match selection {
        Selection::Cuda(wanted) => Toolkit::find(wanted, &[], &toolkits, unread_toolkits)?,
        Selection::Previous => {
            let previous = link.previous().ok_or_else(no_previous)?;
            let found = toolkits.iter().find(|toolkit| link.resolved(&toolkit.prefix) == previous);
            let unread = unread_toolkits.first().map(|problem| problem.error("the previous toolkit was not found"));
            Toolkit::Host(found.ok_or_else(|| unread.unwrap_or_else(no_previous))?)
        }
        Selection::Environment(_) => {
            let message = "--system switches a CUDA toolkit, not an environment";
            return Err(ErrorCode::Usage.error(message).hint("give --cuda X.Y, or - to go back"));
        }
    };

    let others =
        facts.software.installs.iter().filter(|install| install.active && install.component != Component::CUDA);
    let stack: Vec<InstalledComponent> = others.map(Into::into).chain([toolkit.installed()]).collect();
    let mut findings = checker.check(&stack, None);
    let is_relevant = |problem: &&Problem| {
        unread_toolkits.contains(problem) || problem.hides_any(&[Topic::Bus, Topic::Driver, Topic::Libraries])
    };
    findings.extend(facts.problems.iter().filter(is_relevant).map(Problem::finding));

    let (prefix, shown) = (link.resolved(toolkit.prefix()), |path: PathBuf| path.display().to_string());
    let (before, after) = (link.target().map(shown), Some(shown(prefix.clone())));
    let mut result = SwitchResult::new("use", before, after, findings, options.dry_run);
    if result.changed {
        result.commands = link.commands(&prefix);
    }
    if result.changed && result.should_apply() {
        link.check_access()?;
        // Only a change to an image goes ahead without a question, and `--root /` is not an image.
        if host.root().is_none_or(|root| root.canonicalize().is_ok_and(|root| root.parent().is_none())) {
            options.confirm(&format!("Point /usr/local/cuda to {} for every user?", prefix.display()))?;
        }
        link.switch(&prefix)?;
    }
    if result.should_apply() && host.is_live() {
        result.add_findings(switch::after_system_switch(&context.variables()));
    }
    Ok(result)
}

fn no_previous() -> Error {
    let message = "there is no previous choice to go back to";
    ErrorCode::NoPrevious.error(message).hint("`gpuenv list` shows what there is to use")
}

/// Returns an environment to its previous generation.
pub fn rollback(context: &Context, name: Option<&EnvName>, options: ChangeOptions) -> Result<SwitchResult> {
    let (store, project, dry_run) = (context.store()?, Project::find(name)?, options.dry_run);
    let name = choose_environment(project.as_ref(), name, &store)?;
    let latest = store.existing(&name)?;
    let earlier = store.earlier_generation(&latest, !dry_run)?.ok_or_else(|| {
        let message = format!("the environment {name} has no earlier state");
        ErrorCode::NoPrevious.error(message).hint("run `gpuenv install` with the versions that you want")
    })?;
    let matrix = context.matrix()?;
    let target = Target::of(&context.plain_facts(), &matrix);
    let findings = StackChecker { matrix: &matrix, target, force: options.force }.check_generation(&earlier)?;
    let versions = |generation: &Generation| Some(switch::describe_versions(&generation.contents.versions()));
    let mut result = SwitchResult::new("rollback", versions(&latest), versions(&earlier), findings, dry_run);
    // A rollback is a change even if both generations have the same versions.
    result.changed = !result.is_refused();
    if result.should_apply() {
        store.point(&name, &earlier)?;
        result.add_findings(context.open_shell_findings(&store, &name)?);
        if let Some(Err(mismatch)) = project.map(|project| project.require_match(&name, &earlier.contents, context)) {
            note(&format!("warning: {mismatch}\nRevert that file too, or give `run` and `env` --ignore-manifest."));
        }
    }
    Ok(result)
}

/// Removes an environment's name. Its files stay until `gc`.
pub fn remove(context: &Context, name: &EnvName, dry_run: bool) -> Result<SwitchResult> {
    let store = context.store()?;
    // A damaged environment can be removed too, so `existing` is called only for its error about an unknown name.
    if !store.has(name)? {
        store.existing(name)?;
    }
    if store.is_pinned(name)? {
        let effect = "they stop working once `gc` has removed its files";
        note(&format!("warning: dotenv files were written for {name}; {effect}"));
    }
    if !dry_run {
        store.remove(name)?;
    }
    Ok(SwitchResult::new("remove", Some(name.to_string()), None, Vec::new(), dry_run))
}
