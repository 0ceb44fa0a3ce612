use std::process::ExitCode;

use super::Context;
use super::change::ChangeArgs;
use super::output::{Output, exit_code, note};
use crate::ops::{Project, choose_environment};
use crate::plan::Target;
use crate::report;
use crate::stack::{Error, ErrorCode, Result};
use crate::store::{EnvName, Generation};
use crate::switch::{Switchboard, Switched};

/// Return an environment to its state before the last install
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv rollback dev")]
pub struct Args {
    /// [default: the nearest gpuenv.toml's, else the current one]
    #[arg(value_name = "ENV")]
    name: Option<EnvName>,
    /// Go back even where that breaks a required rule
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let store = context.store()?;
    let project = Project::find(args.name.as_ref())?;
    let name = choose_environment(project.as_ref(), args.name.as_ref(), &store)?;
    let now = store.existing(&name)?;
    let earlier = store.earlier_generation(&now, !args.change.dry_run)?.ok_or_else(|| {
        Error::new(ErrorCode::NoPrevious, format!("the environment {name} has no earlier state"))
            .hint("`gpuenv install` with the versions that you want makes it anew")
    })?;
    let matrix = context.matrix()?;
    let board =
        Switchboard { matrix: &matrix, target: &Target::of(&context.plain_facts(), &matrix), force: args.force };
    let findings = board.check_generation(&earlier)?;
    let versions = |generation: &Generation| Some(report::store::versions(&generation.contents.versions()));
    let mut switched = Switched::new("rollback", versions(&now), versions(&earlier), findings, args.change.dry_run);
    // Two generations may differ in no version.
    switched.changed = !switched.is_refused();
    if switched.goes_ahead() {
        store.point(&name, &earlier)?;
        switched.add(context.open_shell_findings(&store, &name)?);
        if let Some(Err(mismatch)) = project.map(|project| project.require_match(&name, &earlier.contents, context)) {
            note(&format!("warning: {mismatch}\nPut that file back too, or give `run` and `env` --ignore-manifest."));
        }
    }
    args.output.show(&switched, report::store::switched)?;
    Ok(exit_code(switched.status, false))
}
