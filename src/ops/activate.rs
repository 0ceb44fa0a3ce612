//! `gpuenv env` and `gpuenv run`: gives a shell or a program the variables of an environment.
//!
//! A shell either *follows* the store's `current` link, and so sees each `gpuenv use`, or is fixed to one generation.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::context::{Context, note};
use super::project::{Project, usable_environment};
use crate::host::Variables;
use crate::process::quote;
use crate::stack::Result;
use crate::stack::lookup::unless_absent;
use crate::store::{Contents, EnvName, SearchPaths, Store};
use crate::switch;

/// Which environment the user asked for.
#[derive(Clone, Copy)]
pub struct EnvSelector<'a> {
    pub name: Option<&'a EnvName>,
    pub ignore_manifest: bool,
}

impl EnvSelector<'_> {
    fn project(self) -> Result<Option<Project>> {
        if self.ignore_manifest { Ok(None) } else { Project::find(self.name) }
    }
}

/// What will read the variables. This decides how long the paths in them must stay valid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    Shell,
    Modulefile,
    Dotenv,
}

/// The changes to this process's variables that activate or deactivate an environment.
#[derive(Default)]
pub struct VariableChanges {
    /// The environment that is activated. `None` if the result follows `gpuenv use`, or deactivates.
    pub environment: Option<EnvName>,
    /// Each variable's new value, or `None` to unset it.
    pub variables: BTreeMap<String, Option<String>>,
    /// The package directories that the values point into, which `gc` may one day remove.
    pub required_dirs: Vec<PathBuf>,
}

impl VariableChanges {
    /// Includes the values that an active environment has set already, so that the result also serves another shell.
    fn between(before: &Variables, after: &Variables) -> Self {
        let plain = switch::deactivate(before);
        let differs = |name: &&String| after.get(*name) != before.get(*name) || after.get(*name) != plain.get(*name);
        let names = before.keys().chain(after.keys()).filter(differs);
        Self { variables: names.map(|name| (name.clone(), after.get(name).cloned())).collect(), ..Self::default() }
    }

    /// The variables that get a value, without the record that only deactivation needs.
    pub fn values(&self) -> Variables {
        let kept = self.variables.iter().filter(|(name, _)| *name != switch::SAVED);
        kept.filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect()
    }
}

pub fn deactivate(context: &Context) -> VariableChanges {
    VariableChanges::between(&context.variables(), &context.plain_variables())
}

pub fn activate(context: &Context, selector: EnvSelector, consumer: Consumer) -> Result<VariableChanges> {
    let (store, project) = (context.store()?, selector.project()?);
    if selector.name.is_none() && project.is_none() {
        return follow_current(context, &store, &current_contents(&store)?);
    }
    let (name, generation) = usable_environment(project.as_ref(), selector.name, context)?;
    if selector.name.is_none() && consumer == Consumer::Shell {
        if store.current()?.as_ref() == Some(&name) {
            return follow_current(context, &store, &generation.contents);
        }
        note(&format!("This is the project's environment, {name}; --ignore-manifest gives the current one."));
    }
    let mut dir = generation.dir.clone();
    // A dotenv file can't check that its paths still exist, so its generation is pinned against `gc`.
    if consumer == Consumer::Dotenv
        && let Err(error) = store.pin(&name, &generation)
    {
        note(&format!("warning: {error}\nThe generation was not pinned, so these paths follow later installs."));
        dir = store.link_of(&name);
    }
    let after = context.activated(name.as_str(), &SearchPaths::of(&dir, &generation.contents))?;
    Ok(VariableChanges {
        environment: Some(name),
        required_dirs: generation.contents.receipts().map(|receipt| generation.prefix_of(receipt)).collect(),
        ..VariableChanges::between(&context.variables(), &after)
    })
}

/// `env --rc`, which runs as each shell starts. It ignores projects, and works before anything is installed. Returns
/// `None` if a named environment is active, as in a job started by `gpuenv run`, which must keep that environment.
pub fn activate_at_startup(context: &Context) -> Result<Option<VariableChanges>> {
    if context.variables().get(switch::ACTIVE).is_some_and(|active| active != switch::FOLLOWING) {
        return Ok(None);
    }
    let store = context.store()?;
    let contents = current_contents(&store).unwrap_or_else(|error| {
        error.is_unreadable().then(|| note(&format!("gpuenv: warning: {error}")));
        Contents::default()
    });
    follow_current(context, &store, &contents).map(Some)
}

fn current_contents(store: &Store) -> Result<Contents> {
    let name = store.existing_current()?;
    let generation = store.existing(&name)?;
    // A stale environment is only a warning here: the shell follows the link, so the next install or switch fixes it.
    switch::require_fresh(&name, &generation).unwrap_or_else(|stale| note(&format!("warning: {stale}")));
    Ok(generation.contents)
}

fn follow_current(context: &Context, store: &Store, contents: &Contents) -> Result<VariableChanges> {
    tracing::debug!("the variables follow {}", store.current_link().display());
    let after = context.activated(switch::FOLLOWING, &SearchPaths::following(&store.current_link(), contents))?;
    Ok(VariableChanges::between(&context.variables(), &after))
}

/// Returns a command that runs `program` in the selected environment.
pub fn command_in_environment(context: &Context, selector: EnvSelector, program: &OsStr) -> Result<Command> {
    let (name, generation) = usable_environment(selector.project()?.as_ref(), selector.name, context)?;
    let (before, after) = (context.variables(), context.variables_in(&name, &generation)?);
    tracing::debug!("running {} in {}", program.display(), generation.dir.display());
    // `env_clear` would also drop the variables that are not UTF-8, which `Variables` can't hold.
    let mut command = Command::new(program);
    for removed in before.keys().filter(|name| !after.contains_key(*name)) {
        command.env_remove(removed);
    }
    command.envs(after);
    Ok(command)
}

/// Adds to an rc file the line that makes a shell follow `gpuenv use`. Returns the line, and whether the file lacked it.
pub fn add_to_rc_file(file: &Path, for_fish: bool, dry_run: bool) -> Result<(String, bool)> {
    let program = quote(&std::env::current_exe()?.display().to_string());
    let line = match for_fish {
        true => format!("{program} env --rc --shell fish | source"),
        false => format!("eval \"$({program} env --rc --shell bash)\""),
    };
    let text = String::from_utf8_lossy(&unless_absent(fs_err::read(file))?.unwrap_or_default()).into_owned();
    let is_new = text.lines().all(|existing| existing.trim() != line);
    if is_new && !dry_run {
        file.parent().map(fs_err::create_dir_all).transpose()?;
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        writeln!(fs_err::File::options().create(true).append(true).open(file)?, "{gap}{line}")?;
    }
    Ok((line, is_new))
}
