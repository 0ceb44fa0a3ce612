//! Runs a recipe's steps, with their output in a log.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::Job;
use super::meter::Meter;
use crate::host::Variables;
use crate::install::{Installer, Made, Task};
use crate::plan::Plan;
use crate::process::{self, End, Running};
use crate::stack::{Error, ErrorCode, Result};
use crate::store::SearchPaths;

impl Installer<'_> {
    pub(super) fn run_steps(&self, job: &Job, plan: &Plan, made: &Made, tree: &Path, scratch: &Path) -> Result<()> {
        if job.build.steps.is_empty() {
            return Ok(());
        }
        let variables = self.build_variables(job, plan, made, scratch)?;
        let (mut log, log_path) = self.store.log(&format!("{}-{}", job.step.component, job.step.version))?;
        for (number, words) in (1..).zip(&job.build.steps) {
            let words = job.values.fill_all(words);
            let Some((program, arguments)) = words.split_first() else { continue };
            job.task.stage(&format!("building, step {number} of {}: {program}", job.build.steps.len()));
            let mut command = Command::new(if program.starts_with("./") { tree.join(program) } else { program.into() });
            command.args(arguments).current_dir(tree).env_clear().envs(&variables);
            writeln!(log, "$ {}", process::show_all(&words))?;
            let step_start = log.metadata()?.len();
            let meter = Meter::new(&log_path, step_start, job.build.progress_lines.as_ref())?;
            let end = Running::start_logged(&mut command, &log).map(|running| watch(running, meter, job.task));
            process::hide_secrets_in_log(&log_path, step_start)?;
            let failure = match end {
                Ok(end) if end.success() => continue,
                Ok(end) => format!("`{program}` {end}"),
                Err(cause) => cause.to_string(),
            };
            let message = format!(
                "building {} failed: {failure}{}\nIts log is {}",
                job.step.title(),
                process::telling_lines(&log_path, step_start)?,
                log_path.display()
            );
            let cite = job.build.cite.as_ref().map(|cite| format!("\nthe recipe follows {cite}")).unwrap_or_default();
            return Err(Error::new(ErrorCode::BuildFailed, message)
                .hint(format!("no environment was changed; `gpuenv explain` with that log may name the cause{cite}")));
        }
        Ok(())
    }

    /// The user's variables with the build's dependencies active and its compiler first.
    fn build_variables(&self, job: &Job, plan: &Plan, made: &Made, scratch: &Path) -> Result<Variables> {
        let mut paths = SearchPaths::default();
        if let Some(compiler) =
            plan.compiler.as_ref().filter(|compiler| plan.switches_compiler && compiler.cxx.is_absolute())
        {
            let dir = scratch.join("compiler");
            fs_err::create_dir(&dir)?;
            compiler.link_into(&dir)?;
            paths.add_dir("PATH", &dir, |_| true);
            paths.set_compiler(&compiler.cxx);
        }
        for package in self.bound_to(job.step, plan).iter().filter_map(|need| made.get(need)) {
            paths.add_package(&package.prefix, &package.receipt);
        }
        let mut variables = self.variables.clone();
        // An outer make's job server and staging directory are not this build's.
        variables.retain(|name, _| !["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR"].contains(&name.as_str()));
        variables.extend(paths.over(self.variables));
        variables.extend(job.values.fill_values(&job.build.build_env));
        Ok(variables)
    }
}

/// Waits for a step to end, and tells the task how far it has got meanwhile.
fn watch(mut running: Running, mut meter: Meter, task: &dyn Task) -> End {
    loop {
        let waited = running.wait(Duration::from_millis(200));
        meter.read().into_iter().for_each(|percent| task.reach(percent));
        match waited {
            Ok(output) => return output.end,
            Err(unfinished) => running = *unfinished,
        }
    }
}
