//! `gpuenv verify`, with one module for each probe.

mod gpu;
mod mpi;
mod nccl;
mod nvshmem;
mod on_gpu;
mod python;
mod rig;
mod stack;
mod usage;
