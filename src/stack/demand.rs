//! One value of `--require`: something that the node must have.

use std::fmt;
use std::str::FromStr;

use super::{Component, Key, Requirement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Demand {
    /// At least this many working GPUs: `gpu`, `gpus=8`.
    Gpus(usize),
    /// At least this many active RDMA ports: `rdma`, `rdma-ports=8`.
    RdmaPorts(usize),
    Gpudirect,
    /// Either MPI.
    Mpi,
    /// `nccl` or `nccl>=2.19`.
    Version(Component, Requirement),
}

impl FromStr for Demand {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (name, rest) = text.split_at(text.find(['=', '<', '>', '!']).unwrap_or(text.len()));
        let count = || match rest.trim_start_matches(">=").trim_start_matches('=').trim() {
            "" if rest.is_empty() => Ok(1),
            number => number.parse().map_err(|_| format!("`{text}` needs a count, as in {}=8", name.trim())),
        };
        match name.trim() {
            "gpu" | "gpus" => count().map(Self::Gpus),
            "rdma" | "rdma-ports" => count().map(Self::RdmaPorts),
            "gpudirect" if rest.is_empty() => Ok(Self::Gpudirect),
            "mpi" if rest.is_empty() => Ok(Self::Mpi),
            name => {
                let component = name.parse().map_err(|_| {
                    format!("`{text}` is none of gpu, gpus=N, rdma, rdma-ports=N, gpudirect, mpi, or a version such as nccl>=2.19")
                })?;
                let versions =
                    if rest.is_empty() { Requirement::default() } else { Requirement::typed(component, rest)? };
                Ok(Self::Version(component, versions))
            }
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpus(count) => write!(f, "gpus={count}"),
            Self::RdmaPorts(count) => write!(f, "rdma-ports={count}"),
            Self::Gpudirect => write!(f, "{}", Key::Gpudirect),
            Self::Mpi => write!(f, "{}", Key::Mpi),
            Self::Version(component, versions) if versions.bounds().next().is_none() => write!(f, "{component}"),
            Self::Version(component, versions) if versions.as_series().is_some() => write!(f, "{component}={versions}"),
            Self::Version(component, versions) => write!(f, "{component}{versions}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_demand() {
        let read = |text: &str| text.parse::<Demand>().map(|demand| demand.to_string());
        assert_eq!(read("GPU").unwrap(), "gpus=1");
        assert_eq!(read("rdma-ports = 8").unwrap(), "rdma-ports=8");
        assert_eq!(read("nccl >= 2.19").unwrap(), "nccl>=2.19");
        assert_eq!(read("cuda=12.4").unwrap(), "cuda=12.4");
        assert!(read("gpus=many").is_err());
        assert!(read("gpus=").is_err());
        assert!(read("speed").is_err());
    }
}
