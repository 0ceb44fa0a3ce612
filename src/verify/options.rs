//! What to verify, and how.

use std::time::Duration;

use crate::stack::{Component, Demand, Finding, Status, word_enum};

word_enum! {
    /// In the order in which they run.
    Probe, "probe" {
        Gpu = "gpu",
        Bandwidth = "bandwidth",
        Compile = "compile",
        Rdma = "rdma",
        Gpudirect = "gpudirect",
        Mpi = "mpi",
        Nccl = "nccl",
        Nvshmem = "nvshmem",
    }
}

impl Probe {
    pub fn id(self) -> String {
        format!("verify.{self}")
    }

    pub fn finding(self, status: Status, subject: impl Into<String>, summary: impl Into<String>) -> Finding {
        Finding::new(status, self.id(), subject, summary)
    }

    /// The probe that shows that what is demanded works.
    pub fn proving(demand: &Demand) -> Self {
        use Component::*;
        match demand {
            Demand::Gpus(_) | Demand::Version(Driver, _) => Self::Gpu,
            Demand::RdmaPorts(_) | Demand::Version(Ofed | DocaOfed | RdmaCore | Perftest, _) => Self::Rdma,
            Demand::Gpudirect | Demand::Version(Gdrcopy, _) => Self::Gpudirect,
            Demand::Mpi | Demand::Version(Openmpi | Mpich | Ucx, _) => Self::Mpi,
            Demand::Version(Cuda | Cmake, _) => Self::Compile,
            Demand::Version(Nccl | NcclTests, _) => Self::Nccl,
            Demand::Version(Nvshmem, _) => Self::Nvshmem,
        }
    }
}

word_enum! {
    Launcher, "launcher" {
        Mpirun = "mpirun",
        Srun = "srun",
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
        let nccl_tests = require.iter().any(|demand| matches!(demand, Demand::Version(Component::NcclTests, _)));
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
