//! What to verify, and how.

use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_with::DeserializeFromStr;

use crate::stack::{Component, Demand, Finding, FindingId, Status, parse_keyword};

/// In the order in which they run.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Probe {
    Gpu,
    Bandwidth,
    Compile,
    Rdma,
    Gpudirect,
    Mpi,
    Nccl,
    Nvshmem,
}

impl FromStr for Probe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("probe", text)
    }
}

impl Probe {
    pub fn id(self) -> FindingId {
        FindingId::from(format!("verify.{self}").as_str())
    }

    pub fn finding(self, status: Status, subject: impl Into<String>, summary: impl Into<String>) -> Finding {
        Finding::new(status, self.id(), subject, summary)
    }

    /// The probe that shows that what is demanded works.
    pub fn proving(demand: &Demand) -> Self {
        match demand {
            Demand::Gpus(_) | Demand::Version(Component::DRIVER, _) => Self::Gpu,
            Demand::RdmaPorts(_)
            | Demand::Version(Component::OFED | Component::DOCA_OFED | Component::RDMA_CORE | Component::PERFTEST, _) => {
                Self::Rdma
            }
            Demand::Gpudirect | Demand::Version(Component::GDRCOPY, _) => Self::Gpudirect,
            Demand::Mpi | Demand::Version(Component::OPENMPI | Component::MPICH | Component::UCX, _) => Self::Mpi,
            Demand::Version(Component::NCCL | Component::NCCL_TESTS, _) => Self::Nccl,
            Demand::Version(Component::NVSHMEM, _) => Self::Nvshmem,
            Demand::Version(_, _) => Self::Compile,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Launcher {
    Mpirun,
    Srun,
}

impl FromStr for Launcher {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("launcher", text)
    }
}

/// Where the ranks of `mpi`, `nccl` and `nvshmem` run.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub np: Option<usize>,
    pub hosts: Vec<String>,
    pub launcher: Option<Launcher>,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Empty for all of them.
    pub probes: Vec<Probe>,
    pub require: Vec<Demand>,
    /// The deadline of each child process.
    pub timeout: Duration,
    pub launch: Launch,
    /// In gigabytes a second.
    pub min_bandwidth: Option<f64>,
    pub nccl_tests: bool,
    /// At the end of an install, the architectures of the GPUs that it was planned for.
    pub target_archs: Vec<u32>,
}

impl Options {
    pub const TIMEOUT: Duration = Duration::from_secs(120);

    pub fn requiring(probes: Vec<Probe>, require: &[Demand]) -> Self {
        let nccl_tests = require.iter().any(|demand| matches!(demand, Demand::Version(Component::NCCL_TESTS, _)));
        Self { probes, require: require.to_vec(), nccl_tests, ..Self::default() }
    }

    /// Whether the probe is to run: it is named or required, or none is named.
    pub fn asks(&self, probe: Probe) -> bool {
        self.probes.is_empty()
            || self.probes.contains(&probe)
            || self.require.iter().any(|demand| Probe::proving(demand) == probe)
    }

    /// The probes that `min_bandwidth` applies to: those that are named and measure a link, or `nccl` with none named.
    pub fn held_to_bandwidth(&self) -> Vec<Probe> {
        let measuring = [Probe::Bandwidth, Probe::Mpi, Probe::Nccl, Probe::Nvshmem];
        if self.probes.is_empty() {
            vec![Probe::Nccl]
        } else {
            measuring.into_iter().filter(|probe| self.probes.contains(probe)).collect()
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            probes: Vec::new(),
            require: Vec::new(),
            timeout: Self::TIMEOUT,
            launch: Launch::default(),
            min_bandwidth: None,
            nccl_tests: false,
            target_archs: Vec::new(),
        }
    }
}
