//! The `--ignore-manifest` flag of `run` and `env`.

pub use crate::ops::{Project, nearest_file};
use crate::stack::Result;
use crate::store::EnvName;

#[derive(Clone, Copy, clap::Args)]
pub struct ProjectArgs {
    /// Act as if there were no gpuenv.toml or gpuenv.lock, which the environment must otherwise match
    #[arg(long)]
    pub ignore_manifest: bool,
}

impl ProjectArgs {
    pub fn project(self, name: Option<&EnvName>) -> Result<Option<Project>> {
        if self.ignore_manifest { Ok(None) } else { Project::find(name) }
    }
}
