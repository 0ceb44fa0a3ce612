//! The `--ignore-manifest` flag of `run` and `env`.

use crate::ops::EnvSelector;
use crate::store::EnvName;

#[derive(Clone, Copy, clap::Args)]
pub struct ProjectArgs {
    /// Act as if there were no gpuenv.toml or gpuenv.lock, which the environment must otherwise match
    #[arg(long)]
    ignore_manifest: bool,
}

impl ProjectArgs {
    pub fn selector(self, name: Option<&EnvName>) -> EnvSelector<'_> {
        EnvSelector { name, ignore_manifest: self.ignore_manifest }
    }
}
