//! Everything that exercises RDMA ports: the `rdma` and `gpudirect` probes, the port table, and the perftest runner.

pub mod bench;
mod diagnosis;
pub mod map;
mod probe;
mod serve;

pub(super) use probe::run;
pub(super) use serve::serve;
