//! `gpuenv generate`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;
use super::output::json;
use crate::report::generated;
use crate::stack::Result;

/// Write shell completions, man pages, JSON Schemas or the command reference into a directory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuenv generate completions ~/.local/share/bash-completion/completions")]
pub struct Args {
    #[arg(value_enum)]
    what: Generated,
    dir: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Generated {
    /// For bash, zsh and fish
    Completions,
    Man,
    Schemas,
    /// Every command's help, as Markdown
    Reference,
}

pub fn run(args: Args) -> Result<ExitCode> {
    fs_err::create_dir_all(&args.dir)?;
    match args.what {
        Generated::Completions => {
            for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
                clap_complete::generate_to(shell, &mut Command::command(), "gpuenv", &args.dir)?;
            }
        }
        Generated::Man => clap_mangen::generate_to(Command::command(), &args.dir)?,
        Generated::Reference => fs_err::write(args.dir.join("reference.md"), generated::reference(Command::command()))?,
        Generated::Schemas => {
            for (name, schema) in generated::schemas() {
                fs_err::write(args.dir.join(format!("{name}.json")), json(&schema)?)?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
