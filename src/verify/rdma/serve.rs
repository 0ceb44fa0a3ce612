//! The child's side of the `rdma` and `gpudirect` probes. It opens each port and moves data through a loopback.

use std::os::fd::AsFd;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::stack::{Finding, FindingId, Status};
use crate::verify::Probe;
use crate::verify::child::{self, ProbeError};
use crate::verify::ffi::cuda::{self, Cuda};
use crate::verify::ffi::memory::DeviceMemory;
use crate::verify::ffi::verbs::queue::{Direction, Loopback};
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
    let (link_layer, address) = match port.is_ethernet() {
        true => ("Ethernet", format!("GID {} = {}", port.gid_index, port.gid.to_canonical())),
        false => ("InfiniBand", format!("LID {}", port.lid())),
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
    exchange(&local, remote, &|direction, bytes| Ok(loopback.transfer(direction, &local_region, region, bytes)?))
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

/// This exceeds the default limit of 64 KiB of locked memory, and is a whole number of GPU pages.
const BYTES: usize = 2 << 20;

trait Buffer {
    fn store(&self, data: &[u8]) -> Result<(), ProbeError>;
    fn load(&self, data: &mut [u8]) -> Result<(), ProbeError>;
}

impl Buffer for HostMemory {
    fn store(&self, data: &[u8]) -> Result<(), ProbeError> {
        self.write(data);
        Ok(())
    }

    fn load(&self, data: &mut [u8]) -> Result<(), ProbeError> {
        self.read(data);
        Ok(())
    }
}

impl Buffer for DeviceMemory {
    fn store(&self, data: &[u8]) -> Result<(), ProbeError> {
        Ok(self.write(data)?)
    }

    fn load(&self, data: &mut [u8]) -> Result<(), ProbeError> {
        Ok(self.read(data)?)
    }
}

/// Moves the given number of bytes between the two buffers.
type Transfer<'a> = &'a dyn Fn(Direction, usize) -> Result<(), ProbeError>;

/// Makes one RDMA write and one RDMA read, and checks each byte for byte.
fn exchange(local: &dyn Buffer, remote: &dyn Buffer, transfer: Transfer) -> Result<(), ProbeError> {
    let steps = [(Direction::Write, "write", local, remote), (Direction::Read, "read", remote, local)];
    for (direction, name, from, to) in steps {
        let sent = pattern(direction, 0);
        // Every byte of the target starts out wrong, so none can pass without arriving.
        let mut arrived = pattern(direction, u64::MAX);
        from.store(&sent)?;
        to.store(&arrived)?;
        let failed = |cause| format!("the RDMA {name} failed: {cause}");
        transfer(direction, BYTES).map_err(failed)?;
        if direction == Direction::Write {
            // A read through the adapter waits for its earlier writes to land in GPU memory.
            transfer(Direction::Read, 1).map_err(failed)?;
        }
        to.load(&mut arrived)?;
        if sent != arrived {
            let wrong = || (0..BYTES).filter(|at| sent[*at] != arrived[*at]);
            let (count, first) = (wrong().count(), wrong().next().unwrap_or(0));
            let extent = format!("{count} of {BYTES} bytes, from offset {first}");
            return Err(format!("the RDMA {name} delivered wrong data: {extent}").into());
        }
    }
    Ok(())
}

/// No two words are equal, so a packet that lands in the wrong place is detected.
fn pattern(direction: Direction, flipped: u64) -> Vec<u8> {
    let word =
        |at: u64| ((at ^ (direction as u64 + 1) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ flipped).to_le_bytes();
    (0..BYTES as u64 / 8).map(word).collect::<Vec<_>>().into_flattened()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the exchange over a fake wire, which may alter the data.
    fn over(wire: impl Fn(Direction, &mut Vec<u8>)) -> Result<(), String> {
        let (local, remote) = (HostMemory::new(BYTES), HostMemory::new(BYTES));
        let transfer = |direction, bytes| {
            let (from, to) = if direction == Direction::Write { (&local, &remote) } else { (&remote, &local) };
            let mut data = vec![0; bytes];
            from.read(&mut data);
            if bytes == BYTES {
                wire(direction, &mut data);
            }
            to.store(&data)
        };
        exchange(&local, &remote, &transfer).map_err(|error| error.to_string())
    }

    #[test]
    fn passes_only_when_every_byte_arrives_in_its_place() {
        assert_eq!(over(|_, _| {}), Ok(()));
        let flipped = over(|direction, data| data[77] ^= u8::from(direction == Direction::Read));
        assert_eq!(flipped.unwrap_err(), "the RDMA read delivered wrong data: 1 of 2097152 bytes, from offset 77");
        assert!(over(|_, data| data.clear()).unwrap_err().contains("write delivered wrong data: 2097152 of"));
        assert!(over(|_, data| data.rotate_left(4096)).is_err());
    }
}
