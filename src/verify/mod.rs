//! `gpuenv verify`: probes that move real data and check what arrived.
//!
//! [`run`] is the parent's side. It starts each probe in a child process under a deadline, and the child calls
//! [`serve`]. The `compile`, `mpi`, `nvshmem` and `python` probes run the programs in `programs/` instead.

mod bandwidth;
mod cache;
mod child;
mod compile;
mod failure;
mod ffi;
mod gpu;
mod limits;
mod mpi;
mod nccl;
mod nvshmem;
mod options;
mod pattern;
mod python;
mod ranks;
pub mod rdma;
mod requirements;
mod sequence;
mod session;
mod spawn;

use crate::stack::Finding;

pub use compile::nvshmem_command;
pub use limits::{Limits, LimitsFile};
pub use options::{Launch, Launcher, Options, Probe};
pub use session::Session;

/// Runs the probes that the session's options ask for.
pub fn run(session: &Session) -> Vec<Finding> {
    let mut findings = sequence::run(session);
    requirements::enforce(session, &mut findings);
    findings
}

/// Runs the child's side of a probe. `request` is the JSON that the parent passed.
pub fn serve(probe: Probe, request: &str) -> Result<(), child::ProbeError> {
    match probe {
        Probe::Gpu => gpu::serve(serde_json::from_str(request)?),
        Probe::Bandwidth => bandwidth::serve(serde_json::from_str(request)?),
        Probe::Nccl => nccl::serve(serde_json::from_str(request)?),
        Probe::Rdma | Probe::Gpudirect => rdma::serve(probe, serde_json::from_str(request)?),
        Probe::Compile | Probe::Mpi | Probe::Nvshmem | Probe::Python => {
            Err(format!("{probe} is a program of its own").into())
        }
    }
}
