//! Formats the results of operations as text, HTML, shell code, and the formats of Nagios and Prometheus. These
//! functions return strings, which `cli` prints. Only `progress` writes to the terminal itself.

pub mod activation;
pub mod check;
pub mod explain;
pub mod failure;
pub mod findings;
pub mod fleet;
pub mod generated;
pub mod matrix;
pub mod monitoring;
pub mod plan;
pub mod progress;
pub mod rdma;
pub mod store;
pub mod system;
pub mod text;
pub mod why;
