//! Runs the commands of a recipe's build, and writes their output to a log in the store.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::checksum::Fetched;
use super::installer::{Installer, switched_compiler};
use super::progress::{BuildProgress, Task};
use crate::host::Variables;
use crate::plan::{Plan, Step};
use crate::process::{self, End, Running};
use crate::recipe::{Build, Placeholders, Recipe};
use crate::stack::{ErrorCode, Result};
use crate::store::{Package, SearchPaths};

/// The inputs from which one package is being made.
pub(super) struct BuildContext<'a> {
    pub plan: &'a Plan,
    pub step: &'a Step,
    pub recipe: &'a Recipe,
    pub build: &'a Build,
    /// The packages of [`Installer::dependencies_of`].
    pub dependencies: Vec<&'a Package>,
    pub files: &'a [Fetched],
    pub prefix: &'a Path,
    pub task: &'a dyn Task,
}

impl Installer<'_> {
    pub(super) fn run_steps(
        &self,
        context: &BuildContext,
        values: &Placeholders,
        tree: &Path,
        scratch: &Path,
    ) -> Result<()> {
        let BuildContext { step, build, task, .. } = *context;
        if build.steps.is_empty() {
            return Ok(());
        }
        let variables = self.build_variables(context, values, scratch)?;
        let (mut log, log_path) = self.store.log(&format!("{}-{}", step.component, step.version))?;
        for (number, words) in (1..).zip(&build.steps) {
            let words = values.fill_all(words);
            let Some((program, arguments)) = words.split_first() else { continue };
            task.stage(&format!("building, step {number} of {}: {program}", build.steps.len()));
            let mut command = Command::new(if program.starts_with("./") { tree.join(program) } else { program.into() });
            command.args(arguments).current_dir(tree).env_clear().envs(&variables);
            writeln!(log, "$ {}", process::show_all(&words))?;
            let step_start = log.metadata()?.len();
            let progress = BuildProgress::new(&log_path, step_start, build.progress_lines.as_ref())?;
            let end = Running::start_logged(&mut command, &log).map(|running| watch(running, progress, task));
            process::hide_secrets_in_log(&log_path, step_start)?;
            let failure = match end {
                Ok(end) if end.success() => continue,
                Ok(end) => format!("`{program}` {end}"),
                Err(cause) => cause.to_string(),
            };
            let (title, excerpt) = (step.title(), process::failure_excerpt(&log_path, step_start)?);
            let message = format!("building {title} failed: {failure}{excerpt}\nIts log is {}", log_path.display());
            let cite = build.cite.as_ref().map(|cite| format!("\nthe recipe follows {cite}")).unwrap_or_default();
            let hint = format!("no environment was changed; `gpuenv explain` with that log may name the cause{cite}");
            return Err(ErrorCode::BuildFailed.error(message).hint(hint));
        }
        Ok(())
    }

    /// The user's variables with the build's dependencies active and its compiler first.
    fn build_variables(&self, context: &BuildContext, values: &Placeholders, scratch: &Path) -> Result<Variables> {
        let mut paths = SearchPaths::default();
        if let Some(compiler) = switched_compiler(context.plan) {
            let dir = scratch.join("compiler");
            fs_err::create_dir(&dir)?;
            compiler.link_into(&dir)?;
            paths.add_dir("PATH", &dir, |_| true);
            paths.set_compiler(&compiler.cxx);
        }
        for package in &context.dependencies {
            paths.add_package(&package.prefix, &package.receipt);
        }
        let mut variables = self.variables.clone();
        // If gpuenv runs under make, the build must not inherit that make's job server or staging directory.
        variables.retain(|name, _| !["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR"].contains(&name.as_str()));
        variables.extend(paths.over(self.variables));
        variables.extend(values.fill_values(&context.build.build_env));
        Ok(variables)
    }
}

/// Waits for a command to end, and meanwhile passes the progress in its log to the task.
fn watch(mut running: Running, mut progress: BuildProgress, task: &dyn Task) -> End {
    loop {
        let waited = running.wait(Duration::from_millis(200));
        progress.read().into_iter().for_each(|percent| task.reach(percent));
        match waited {
            Ok(output) => return output.end,
            Err(unfinished) => running = *unfinished,
        }
    }
}
