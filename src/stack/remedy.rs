//! The typed part of a fix: a change to the system that `gpuenv install --system` can make.
//!
//! A check only says which change would help. `ops::remedy` plans that change with the system recipes, and offers the
//! command if the plan fits the node.

use super::{Component, Requirement, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Install a release of the driver, an OFED or rdma-core.
    Install(Component, Requirement),
    /// Install and start the Fabric Manager for this release of the driver.
    FabricManager(Version),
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
}
