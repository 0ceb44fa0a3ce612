use std::path::Path;
use std::process::ExitCode;

use super::Context;
use super::host::HostArgs;
use super::output::Output;
use crate::plan::Target;
use crate::report;
use crate::stack::Result;
use crate::stack::document::Format;
use crate::switch::{Listing, Switchboard};

/// Show the environments and every CUDA toolkit on the host, and whether the driver can run each
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv list")]
pub struct Args {
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (matrix, facts) = (context.matrix()?, args.host.facts(context)?);
    let board = Switchboard { matrix: &matrix, target: &Target::of(&facts, &matrix), force: false };
    let path = std::env::var("PATH").unwrap_or_default();
    let environments = if context.has_store() { board.environments(&context.store()?, &path)? } else { Vec::new() };
    let image = args.host.root.as_deref().or(args.host.is_live().then_some(Path::new("/")));
    let listing = Listing {
        format: Format,
        kind: "list",
        environments,
        toolkits: board.toolkits(&facts.software.installs, image),
        unreadable: board.target.unread_toolkits.clone(),
    };
    args.output.show(&listing, report::store::listing)?;
    Ok(ExitCode::SUCCESS)
}
