//! Starts programs as the ranks of a job and judges their results, for the `mpi`, `nccl` and `nvshmem` probes.
//!
//! Each rank prints one line, `gpuenv-rank RANK SIZE HOST ok|fail|skip TEXT`, and any rank may print
//! `gpuenv-figure NAME VALUE`. `programs/rank.h` prints the same lines for the compiled probes.

mod launch;
mod results;
pub mod transport;

pub use launch::{Job, LauncherKind, is_multi_node};
pub use results::JobResult;
