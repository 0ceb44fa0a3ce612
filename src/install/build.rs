//! Runs the commands of a recipe's build, and writes their output to a log in the store.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::build_progress::BuildProgress;
use super::checksum::Fetched;
use super::installer::{Installer, PackageMap, switched_compiler};
use super::progress::Task;
use crate::host::Variables;
use crate::plan::{Plan, Step};
use crate::process::{self, End, Running};
use crate::recipe::{Build, Placeholders};
use crate::stack::{ErrorCode, Result};
use crate::store::SearchPaths;

/// The inputs from which one package is being made.
pub(super) struct BuildContext<'a> {
    pub plan: &'a Plan,
    /// The packages that exist so far, among them the step's dependencies.
    pub ready: &'a PackageMap,
    pub step: &'a Step,
    pub build: &'a Build,
    pub files: &'a [Fetched],
    pub prefix: &'a Path,
    pub values: &'a Placeholders,
    pub task: &'a dyn Task,
}

impl Installer<'_> {
    pub(super) fn run_steps(&self, context: &BuildContext, tree: &Path, scratch: &Path) -> Result<()> {
        if context.build.steps.is_empty() {
            return Ok(());
        }
        let variables = self.build_variables(context, scratch)?;
        let (mut log, log_path) = self.store.log(&format!("{}-{}", context.step.component, context.step.version))?;
        for (number, words) in (1..).zip(&context.build.steps) {
            let words = context.values.fill_all(words);
            let Some((program, arguments)) = words.split_first() else { continue };
            context.task.stage(&format!("building, step {number} of {}: {program}", context.build.steps.len()));
            let mut command = Command::new(if program.starts_with("./") { tree.join(program) } else { program.into() });
            command.args(arguments).current_dir(tree).env_clear().envs(&variables);
            writeln!(log, "$ {}", process::show_all(&words))?;
            let step_start = log.metadata()?.len();
            let progress = BuildProgress::new(&log_path, step_start, context.build.progress_lines.as_ref())?;
            let end = Running::start_logged(&mut command, &log).map(|running| watch(running, progress, context.task));
            process::hide_secrets_in_log(&log_path, step_start)?;
            let failure = match end {
                Ok(end) if end.success() => continue,
                Ok(end) => format!("`{program}` {end}"),
                Err(cause) => cause.to_string(),
            };
            let message = format!(
                "building {} failed: {failure}{}\nIts log is {}",
                context.step.title(),
                process::failure_excerpt(&log_path, step_start)?,
                log_path.display()
            );
            let cite =
                context.build.cite.as_ref().map(|cite| format!("\nthe recipe follows {cite}")).unwrap_or_default();
            return Err(ErrorCode::BuildFailed
                .error(message)
                .hint(format!("no environment was changed; `gpuenv explain` with that log may name the cause{cite}")));
        }
        Ok(())
    }

    /// The user's variables with the build's dependencies active and its compiler first.
    fn build_variables(&self, context: &BuildContext, scratch: &Path) -> Result<Variables> {
        let mut paths = SearchPaths::default();
        if let Some(compiler) = switched_compiler(context.plan) {
            let dir = scratch.join("compiler");
            fs_err::create_dir(&dir)?;
            compiler.link_into(&dir)?;
            paths.add_dir("PATH", &dir, |_| true);
            paths.set_compiler(&compiler.cxx);
        }
        for package in
            self.dependencies_of(context.step, context.plan).iter().filter_map(|need| context.ready.get(need))
        {
            paths.add_package(&package.prefix, &package.receipt);
        }
        let mut variables = self.variables.clone();
        // If gpuenv runs under make, the build must not inherit that make's job server or staging directory.
        variables.retain(|name, _| !["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR"].contains(&name.as_str()));
        variables.extend(paths.over(self.variables));
        variables.extend(context.values.fill_values(&context.build.build_env));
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
