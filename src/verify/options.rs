//! The list of probes, and the options that say which of them to run and how.

use std::time::Duration;

use strum::{Display, IntoStaticStr, VariantArray};

use crate::stack::{Component, Demand, Finding, FindingId, Status, keyword_from_str};

/// The variants are in the order in which the probes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Probe {
    Gpu,
    Bandwidth,
    Compile,
    Rdma,
    Gpudirect,
    Mpi,
    Nccl,
    Nvshmem,
    Python,
}
keyword_from_str!(Probe, "probe");

impl Probe {
    pub fn id(self) -> FindingId {
        match self {
            Self::Gpu => FindingId::VerifyGpu,
            Self::Bandwidth => FindingId::VerifyBandwidth,
            Self::Compile => FindingId::VerifyCompile,
            Self::Rdma => FindingId::VerifyRdma,
            Self::Gpudirect => FindingId::VerifyGpudirect,
            Self::Mpi => FindingId::VerifyMpi,
            Self::Nccl => FindingId::VerifyNccl,
            Self::Nvshmem => FindingId::VerifyNvshmem,
            Self::Python => FindingId::VerifyPython,
        }
    }

    pub fn finding(self, status: Status, subject: impl Into<String>, summary: impl Into<String>) -> Finding {
        Finding::new(status, self.id(), subject, summary)
    }

    /// The probe that can prove a `--require` argument.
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
            Demand::Version(component, _) if component.definition().python.is_some() => Self::Python,
            // No probe uses the other components. They must have the right version and load, beside a working compiler.
            Demand::Version(_, _) => Self::Compile,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Launcher {
    Mpirun,
    Srun,
}
keyword_from_str!(Launcher, "launcher");

/// Where the ranks of `mpi`, `nccl` and `nvshmem` run.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub np: Option<usize>,
    pub hosts: Vec<String>,
    pub launcher: Option<Launcher>,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The probes that the user named. An empty list means all of them.
    pub probes: Vec<Probe>,
    pub require: Vec<Demand>,
    /// The deadline of each child process.
    pub timeout: Duration,
    pub launch: Launch,
    /// In gigabytes a second.
    pub min_bandwidth: Option<f64>,
    pub nccl_tests: bool,
    /// The GPU architectures that an install was planned for. It is set only when `install` runs the probes.
    pub target_archs: Vec<u32>,
}

impl Options {
    pub const TIMEOUT: Duration = Duration::from_secs(120);

    pub fn requiring(probes: Vec<Probe>, require: &[Demand]) -> Self {
        let nccl_tests = require.iter().any(|demand| matches!(demand, Demand::Version(Component::NCCL_TESTS, _)));
        let (require, timeout, launch) = (require.to_vec(), Self::TIMEOUT, Launch::default());
        Self { probes, require, timeout, launch, min_bandwidth: None, nccl_tests, target_archs: Vec::new() }
    }

    /// Whether the probe should run, because it is named or required or because no probe is named.
    pub fn asks(&self, probe: Probe) -> bool {
        self.probes.is_empty() || self.names(probe)
    }

    /// Whether the user named the probe, or required what it proves.
    pub fn names(&self, probe: Probe) -> bool {
        self.probes.contains(&probe) || self.require.iter().any(|demand| Probe::proving(demand) == probe)
    }

    pub fn requires(&self, component: Component) -> bool {
        self.require.iter().any(|demand| matches!(demand, Demand::Version(required, _) if *required == component))
    }

    /// The probes that `min_bandwidth` applies to: the named probes that measure a link, or `nccl` if none is named.
    pub fn held_to_bandwidth(&self) -> Vec<Probe> {
        let measuring = [Probe::Bandwidth, Probe::Mpi, Probe::Nccl, Probe::Nvshmem];
        let named = measuring.into_iter().filter(|probe| self.probes.contains(probe));
        if self.probes.is_empty() { vec![Probe::Nccl] } else { named.collect() }
    }
}
