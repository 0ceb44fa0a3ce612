//! The typed part of a fix: a change to the system that `gpuenv install --system` can make.
//!
//! A check only says which change would help. `ops::remedy` plans that change with the system recipes, and offers the
//! command if the plan fits the node.

use super::{Component, Requirement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Install a release of the driver, an OFED or rdma-core.
    Install(Component, Requirement),
    /// Install the Fabric Manager of the driver's release, and start it.
    FabricManager,
    /// Lift the limit on locked memory.
    Memlock,
    /// Load the nvidia-peermem module at every boot.
    Peermem,
    /// Set the driver's parameters for IBGDA.
    Ibgda,
    /// Build and load GDRCopy's kernel module.
    Gdrdrv,
}

impl Remedy {
    /// Install whichever driver suits the node.
    pub fn driver() -> Self {
        Self::Install(Component::DRIVER, Requirement::default())
    }

    pub fn command(&self) -> String {
        let flags = match self {
            Self::Install(component, wanted) => {
                let prefix = if Component::installable().any(|one| one == *component) { "" } else { "install-" };
                let latest = if wanted.is_latest() { " latest" } else { "" };
                format!("--{prefix}{component}{latest}")
            }
            Self::FabricManager => "--with fabric-manager".to_owned(),
            Self::Memlock => "--with memlock".to_owned(),
            Self::Peermem => "--with peermem".to_owned(),
            Self::Ibgda => "--with ibgda".to_owned(),
            Self::Gdrdrv => "--with gdrdrv".to_owned(),
        };
        format!("sudo gpuenv install --system {flags}")
    }
}
