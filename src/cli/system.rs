//! The flags of `plan --system` and `install --system`.

use std::path::PathBuf;

use super::versions::parser;
use crate::host::node::Flavour;
use crate::ops::SystemFlags;
use crate::plan::SystemOptions;
use crate::recipe::system::Repository;
use crate::stack::{Component, Requirement};

#[derive(clap::Args)]
#[command(next_help_heading = "The system (needs root)")]
pub struct SystemArgs {
    /// Install CUDA, NCCL and rdma-core into the system instead of the store, and allow the flags below. --with and
    /// --without then also take fabric-manager, peermem, gdrdrv, ibgda and memlock
    #[arg(long)]
    system: bool,
    /// Install the GPU driver: a branch such as 535, a release such as 535.261.03, or nothing for one that fits.
    /// --from driver=vendor takes the runfile, and driver=source builds the open modules
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "*", value_parser = parser(Component::DRIVER), requires = "system")]
    install_driver: Option<Requirement>,
    /// Install MLNX_OFED (24.10) or DOCA-OFED (3.2.1), before the driver; with nothing, the newest DOCA-OFED
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "*", requires = "system")]
    install_ofed: Option<String>,
    /// The flavour of the driver's kernel modules: open or proprietary [default: one that the GPUs can use]
    #[arg(long, value_name = "FLAVOUR", requires = "install_driver")]
    modules: Option<Flavour>,
    /// Take the modules that the distribution builds and signs for Secure Boot, instead of DKMS's (Ubuntu)
    #[arg(long, requires = "install_driver")]
    signed: bool,
    /// Build the open modules from source with this patch; repeat it for more
    #[arg(long, value_name = "FILE", requires = "install_driver")]
    patch: Vec<PathBuf>,
    /// Whose packages to take where there is a choice: distribution, nvidia, or local (NVIDIA's one-file repository)
    #[arg(long, value_name = "WHOSE", requires = "system")]
    repository: Option<Repository>,
}

impl SystemArgs {
    /// `None` without `--system`.
    pub fn flags(self) -> Option<SystemFlags> {
        let Self { system, install_driver: driver, install_ofed: ofed, modules, signed, patch, repository } = self;
        let options = SystemOptions { repository, flavour: modules, signed, ..SystemOptions::default() };
        system.then_some(SystemFlags { driver, ofed, patches: patch, options })
    }
}
