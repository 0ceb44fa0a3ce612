//! The child's side of the `rdma` and `gpudirect` probes. It opens each port and moves data through a loopback.

use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::exchange::{BYTES, Buffer, exchange};
use crate::stack::{Finding, FindingId, Status};
use crate::verify::Probe;
use crate::verify::child::{self, ProbeError};
use crate::verify::ffi::cuda::{self, Cuda};
use crate::verify::ffi::memory::DeviceMemory;
use crate::verify::ffi::verbs::queue::Loopback;
use crate::verify::ffi::verbs::{self, Adapter, HostMemory, Region, Verbs, VerbsPort};

#[derive(Serialize, Deserialize)]
pub struct PortTarget {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    /// The PCI address of the nearest GPU.
    pub gpu: Option<String>,
}

pub fn serve(probe: Probe, targets: Vec<PortTarget>) -> Result<(), ProbeError> {
    for target in targets {
        let name = format!("{}:{}", target.device, target.port);
        child::step(&format!("moving data on {name}"));
        child::report(&test(probe, &target, &name).unwrap_or_else(|error| Finding {
            cause: error.downcast_ref().and_then(likely_cause),
            ..probe.finding(Status::Fail, &name, error.to_string())
        }));
    }
    Ok(())
}

/// The id of the doctor finding that usually explains this error.
fn likely_cause(error: &verbs::Error) -> Option<FindingId> {
    match error {
        verbs::Error::Load(_) => Some(FindingId::RdmaLibrary),
        verbs::Error::Unlisted => Some(FindingId::RdmaProvider),
        verbs::Error::Call { function: "ibv_open_device", .. } => Some(FindingId::RdmaDeviceNodes),
        verbs::Error::Call { cause, .. } if matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM)) => {
            Some(FindingId::RdmaMemlock)
        }
        _ => None,
    }
}

fn test(probe: Probe, target: &PortTarget, name: &str) -> Result<Finding, ProbeError> {
    let adapter = Verbs::load()?.open(&target.device)?;
    let port = adapter.port(target.port, target.gid_index)?;
    if !port.is_active() {
        return Err("libibverbs says that the port is not active".into());
    }
    let link_layer = if port.is_ethernet() { "Ethernet" } else { "InfiniBand" };
    let address = match port.is_ethernet() {
        true => format!("GID {} = {}", port.gid_index, port.gid.to_canonical()),
        false => format!("LID {}", port.lid()),
    };
    let place = match probe {
        Probe::Gpudirect => to_gpu(&adapter, &port, target.gpu.as_deref())?,
        _ => to_host(&adapter, &port).map(|()| format!("(active, {link_layer}, MTU {}, {address})", port.mtu()))?,
    };
    let summary = format!("{name} wrote and read {} MiB intact through itself {place}", BYTES >> 20);
    let details = [
        ("state", json!("ACTIVE")),
        ("link_layer", json!(link_layer)),
        ("mtu", json!(port.mtu())),
        ("lid", json!(port.lid())),
        ("gid_index", json!(port.gid_index)),
        ("gid", json!(port.gid)),
        ("bytes", json!(BYTES)),
    ];
    let details = details.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Ok(Finding { details, ..probe.finding(Status::Ok, name, summary) })
}

fn to_host(adapter: &Adapter, port: &VerbsPort) -> Result<(), ProbeError> {
    let memory = HostMemory::new(BYTES);
    exchange_with(adapter, port, &memory, &adapter.register(&memory)?)
}

fn exchange_with(adapter: &Adapter, port: &VerbsPort, remote: &dyn Buffer, region: &Region) -> Result<(), ProbeError> {
    let local = HostMemory::new(BYTES);
    let local_region = adapter.register(&local)?;
    let loopback = Loopback::connect(adapter, port)?;
    exchange(&local, remote, |direction, bytes| Ok(loopback.transfer(direction, &local_region, region, bytes)?))
}

/// Runs the exchange in GPU memory. The result says which GPU was used and how its memory was registered.
fn to_gpu(adapter: &Adapter, port: &VerbsPort, slot: Option<&str>) -> Result<String, ProbeError> {
    let gpus = Cuda::load()?.devices()?;
    let nearest = gpus.iter().find(|gpu| gpu.slot().is_ok_and(|own| Some(own.as_str()) == slot));
    let gpu = *nearest.or(gpus.first()).ok_or("CUDA shows no GPU")?;
    let memory = DeviceMemory::new(gpu.context()?, BYTES)?;
    memory.synchronize_copies()?;
    let by_dma_buf = || -> Result<Region, ProbeError> {
        if !gpu.attribute(cuda::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED).is_ok_and(|supported| supported != 0) {
            return Err("the GPU and its driver do not offer it".into());
        }
        Ok(adapter.register_gpu(&memory, Some(memory.dma_buf()?.as_fd()))?)
    };
    let (method, region) = match adapter.register_gpu(&memory, None) {
        Ok(region) => ("peer memory", region),
        Err(first) => {
            let neither = |second| format!("GPU memory can't be registered. Peer memory: {first}. DMA-BUF: {second}");
            ("DMA-BUF", by_dma_buf().map_err(neither)?)
        }
    };
    exchange_with(adapter, port, &memory, &region)?;
    Ok(format!("in the memory of GPU {}, by {method}", gpu.index))
}
