//! The inputs of a benchmark: what the user asked for, with perftest's program name and arguments for that test, and
//! what is known about this host.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};

use super::GpuChoice;
use crate::host::{Facts, Variables};
use crate::matrix::Matrix;
use crate::stack::{ErrorCode, Result, keyword_from_str};

const ATOMIC_BYTES: u64 = 8;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Operation {
    #[default]
    Write,
    Read,
    Send,
    Atomic,
}
keyword_from_str!(Operation, "operation");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    #[default]
    Bandwidth,
    Latency,
}

/// Both ends must run the same test.
#[derive(Clone, Debug, Default)]
pub struct Test {
    pub operation: Operation,
    pub measure: Measure,
    pub bytes: Option<u64>,
    pub all_sizes: bool,
    pub iterations: Option<u32>,
    pub seconds: Option<u32>,
    pub rdma_cm: bool,
    pub gpu: Option<GpuChoice>,
    /// Further arguments, passed on as they are.
    pub extra: Vec<String>,
}

impl Test {
    pub fn program(&self) -> String {
        format!("ib_{}_{}", self.operation, if self.measure == Measure::Latency { "lat" } else { "bw" })
    }

    /// Rejects the combinations that perftest would reject, before a remote server is started in vain.
    pub(super) fn check(&self) -> Result<()> {
        let refuse = |message: &str, hint: &str| Err(ErrorCode::Usage.error(message).hint(hint));
        let has_other_size = self.all_sizes || self.bytes.is_some_and(|bytes| bytes != ATOMIC_BYTES);
        if self.operation == Operation::Atomic && has_other_size {
            return refuse("an atomic operation always moves 8 bytes", "leave out --size and --all-sizes");
        }
        if self.gpu.is_some() && (self.operation, self.measure) == (Operation::Write, Measure::Latency) {
            return refuse("perftest can't time a write's latency in GPU memory", "use --op read or --op send");
        }
        Ok(())
    }

    /// `-F` lets perftest run when the CPU's frequency is not fixed, as on most servers.
    pub(super) fn arguments(&self) -> Vec<String> {
        let bytes = self.bytes.filter(|_| self.operation != Operation::Atomic);
        let numbers = [("-s", bytes), ("-n", self.iterations.map(u64::from)), ("-D", self.seconds.map(u64::from))];
        let numbers = numbers.into_iter().filter_map(|(flag, number)| Some([flag.to_owned(), number?.to_string()]));
        let switches = [("-F", true), ("-a", self.all_sizes), ("-R", self.rdma_cm)];
        let switches = switches.into_iter().filter(|(_, on)| *on).map(|(flag, _)| flag.to_owned());
        switches.chain(numbers.flatten()).chain(self.extra.iter().cloned()).collect()
    }
}
