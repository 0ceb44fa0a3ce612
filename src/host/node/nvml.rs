//! Queries NVML in a child process, because NVML can hang where no signal reaches it, and its stub prints a banner.

#![allow(unsafe_code)]

use std::process::Command;
use std::time::Duration;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, FabricState, Gpu};
use crate::process::{End, Running};
use crate::stack::Version;

/// The arguments with which gpuenv prints the result of [`serve`].
const CHILD: [&str; 2] = ["snapshot", "--ask-nvml"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Answered,
    /// The library could not be loaded.
    Absent,
    /// The library's version differs from that of the loaded module.
    Mismatch,
    Failed(String),
    Hung,
}

#[derive(Serialize, Deserialize)]
pub struct NvmlInfo {
    pub(super) driver: Option<Version>,
    pub(super) gpus: Vec<Gpu>,
}

pub type Answer = Result<NvmlInfo, Outcome>;

/// A query that is running in the child process.
pub struct Query(std::io::Result<Running>);

impl Query {
    pub fn start() -> Self {
        Self(std::env::current_exe().and_then(|gpuenv| Running::start(Command::new(gpuenv).args(CHILD))))
    }

    pub fn finish(self, deadline: Duration) -> Answer {
        let output = self.0.map_err(|_| Outcome::Absent)?.finish(deadline);
        let answer = output.stdout.lines().rev().find_map(|line| serde_json::from_str(line).ok());
        answer.unwrap_or_else(|| match output.end {
            End::TimedOut(_) => Err(Outcome::Hung),
            end => Err(Outcome::Failed(format!("the process that loaded it {end}"))),
        })
    }
}

/// Adds what NVML reported about a GPU to what the files showed.
pub(super) fn merge(gpu: &mut Gpu, reported: Gpu) {
    gpu.name = reported.name.or(gpu.name.take());
    gpu.uuid = reported.uuid.or(gpu.uuid.take());
    gpu.vbios = reported.vbios.or(gpu.vbios.take());
    gpu.lost |= reported.lost;
    gpu.capability = reported.capability;
    gpu.memory_mib = reported.memory_mib;
    gpu.mig_instances = reported.mig_instances;
    gpu.fabric = reported.fabric;
    // NVML creates the device node if it was missing.
    gpu.access = gpu.access.map(|access| if access == Access::Missing { Access::Open } else { access });
}

/// Runs in the child process, and queries NVML.
pub fn serve() -> Answer {
    let nvml = Nvml::init().map_err(outcome)?;
    let gpus = (0..nvml.device_count().map_err(outcome)?).filter_map(|index| match nvml.device_by_index(index) {
        Ok(device) => Some(Ok(describe(&nvml, &device))),
        Err(NvmlError::NoPermission) => None,
        Err(error) => Some(Err(Outcome::Failed(format!("GPU {index}: {error}")))),
    });
    let gpus = gpus.collect::<Result<_, _>>()?;
    let driver = nvml.sys_driver_version().ok().and_then(|version| version.parse().ok());
    // The process is about to exit, which is quicker than NVML's own shutdown.
    std::mem::forget(nvml);
    Ok(NvmlInfo { driver, gpus })
}

fn outcome(error: NvmlError) -> Outcome {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => Outcome::Absent,
        NvmlError::LibRmVersionMismatch => Outcome::Mismatch,
        other => Outcome::Failed(other.to_string()),
    }
}

fn describe(nvml: &Nvml, device: &Device) -> Gpu {
    let pci = device.pci_info().ok();
    let memory = device.memory_info();
    let capability = device.cuda_compute_capability().ok();
    let instances = || (0..device.mig_device_count().unwrap_or(0)).filter(|at| device.mig_device_by_index(*at).is_ok());
    Gpu {
        slot: pci.as_ref().map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
        pci_id: pci.map(|pci| format!("{:04x}", pci.pci_device_id >> 16)),
        name: device.name().ok(),
        capability: capability.and_then(|known| format!("{}.{}", known.major, known.minor).parse().ok()),
        uuid: device.uuid().ok(),
        vbios: device.vbios_version().ok(),
        in_driver: true,
        lost: matches!(memory, Err(NvmlError::GpuLost)),
        memory_mib: memory.ok().map(|memory| memory.total >> 20),
        mig_instances: device.mig_mode().is_ok_and(|mode| mode.current == 1).then(|| instances().count()),
        fabric: fabric_state(nvml, device),
        ..Gpu::default()
    }
}

/// nvml-wrapper has no safe wrapper for this call. The numbers are the `NVML_GPU_FABRIC_STATE_*` values of `nvml.h`.
fn fabric_state(nvml: &Nvml, device: &Device) -> Option<FabricState> {
    let call = nvml.lib().nvmlDeviceGetGpuFabricInfo.as_ref().ok()?;
    // SAFETY: the structure holds only integers, so all zeros is a value of it.
    let mut info = unsafe { std::mem::zeroed() };
    // SAFETY: the handle is of this live NVML, and `info` has the type that the function fills.
    let code = unsafe { call(device.handle(), &raw mut info) };
    match (code, info.state, info.status) {
        (0, 1 | 2, _) => Some(FabricState::Waiting),
        (0, 3, 0) => Some(FabricState::Joined),
        (0, 3, _) => Some(FabricState::Failed),
        _ => None,
    }
}
