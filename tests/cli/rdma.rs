//! RDMA in doctor, the map, the probes and `rdma bench`.

mod bench;
mod gids;
mod map;
pub mod node;
mod ports;
mod settings;
mod soft_roce;
mod stack;
