//! `gpuenv rdma bench`: runs perftest as one command. It picks the ports, starts the client and server, and turns their
//! output into results or a diagnosis.

mod endpoint;
mod error;
mod failure;
mod gpu;
mod host;
mod options;
mod plan;
mod retry;
mod run;
mod table;

pub use endpoint::Endpoint;
pub use gpu::GpuChoice;
pub use options::{BenchOptions, BenchRole, LocalHost, Measure, Operation, Test};
pub use run::{Bench, run};
pub use table::{BANDWIDTH, LATENCY, ResultRow, parse};
