//! The inputs of a benchmark: what the user asked for, and what is known about this host.

use std::time::Duration;

use super::test::Test;
use crate::host::{Facts, Variables};
use crate::matrix::Matrix;

#[derive(Clone, Debug)]
pub enum BenchRole {
    Server,
    /// The client of a server on `host`. With `ssh`, gpuenv starts that server; otherwise the user does.
    Client {
        host: String,
        ssh: bool,
    },
    Loopback,
}

#[derive(Clone, Debug)]
pub struct BenchOptions {
    pub role: BenchRole,
    pub test: Test,
    /// A device, `device:port`, network interface or address.
    pub device: Option<String>,
    /// The server's device, if gpuenv starts the server too.
    pub peer_device: Option<String>,
    pub gid_index: Option<u32>,
    /// The TCP port of the control connection.
    pub port: Option<u16>,
    pub timeout: Duration,
}

pub struct LocalHost<'a> {
    pub facts: &'a Facts,
    pub matrix: &'a Matrix,
    pub variables: &'a Variables,
    /// Called with each command before it runs.
    pub announce: &'a dyn Fn(&str),
}
