//! The `bandwidth` probe. It times and checks copies between the host and each GPU, within each GPU and to its peers,
//! and warns when the host link is far slower than its PCIe generation and width allow.

use std::time::{Duration, Instant};

use itertools::Itertools;
use nvml_wrapper::Nvml;

use super::child::{self, ProbeError};
use super::ffi::cuda::{CU_DEVICE_ATTRIBUTE_INTEGRATED, Context, Cuda, Device};
use super::ffi::memory::{DeviceMemory, Memory, PinnedMemory, copy};
use super::gpu::{peers_of, subject};
use super::pattern::Pattern;
use super::{Probe, Session, ffi, spawn};
use crate::stack::{Finding, Status};

pub const TO_DEVICE: &str = "host_to_device_gb_s";
pub const TO_HOST: &str = "device_to_host_gb_s";

/// Several times the largest L2 cache, so that a copy within a GPU measures its memory.
const BYTES: usize = 256 << 20;
/// Peer copies are smaller, because eight GPUs already make 56 pairs.
const PEER_BYTES: usize = 64 << 20;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(15);

pub fn verify(session: &Session) -> Vec<Finding> {
    spawn::run(session, Probe::Bandwidth, &session.limits.least_percent_of_link)
}

pub fn serve(least_percent_of_link: u32) -> Result<(), ProbeError> {
    let devices = Cuda::load()?.devices()?;
    let nvml = Nvml::init().ok();
    for device in &devices {
        let subject = subject(*device);
        let link = nvml.as_ref().and_then(|nvml| PcieLink::of(*device, nvml));
        child::report(&match measure(*device, &devices) {
            Ok(rates) => rates.judge(&subject, link, f64::from(least_percent_of_link) / 100.0),
            Err(error) => Probe::Bandwidth.finding(Status::Fail, &subject, format!("{subject}: {error}")),
        });
    }
    Ok(())
}

/// One GPU's copy rates, in gigabytes a second.
struct Rates {
    to_device: f64,
    to_host: f64,
    within: f64,
    to_peers: Vec<(usize, f64)>,
}

fn measure(device: Device, devices: &[Device]) -> Result<Rates, ProbeError> {
    use Memory::{Device as Gpu, Host};
    child::step(&format!("copying to and from {}", subject(device)));
    let context = device.context()?;
    let mut host = PinnedMemory::new(context, BYTES)?;
    let (first, second) = (DeviceMemory::new(context, BYTES)?, DeviceMemory::new(context, BYTES)?);
    let pattern = Pattern::seeded(device.index);
    [&first, &second].iter().try_for_each(|memory| memory.clear(BYTES))?;
    pattern.fill(host.data());
    let to_device = rate(context, Host(&host), Gpu(&first), BYTES)?;
    let within = rate(context, Gpu(&first), Gpu(&second), BYTES)?;
    host.data().fill(0);
    let to_host = rate(context, Gpu(&second), Host(&host), BYTES)?;
    pattern.check(host.data()).map_err(|wrong| format!("data came back changed from the GPU: {wrong}"))?;

    let mut to_peer = |peer: Device| -> Result<(usize, f64), ProbeError> {
        child::step(&format!("copying from {} to {}", subject(device), subject(peer)));
        let target = DeviceMemory::new(peer.context()?, PEER_BYTES)?;
        target.clear(PEER_BYTES)?;
        let rate = context.with_access_to(peer.context()?, || rate(context, Gpu(&first), Gpu(&target), PEER_BYTES))?;
        let arrived = &mut host.data()[..PEER_BYTES];
        arrived.fill(0);
        target.read(arrived)?;
        pattern.check(arrived).map_err(|wrong| format!("data arrived changed on {}: {wrong}", subject(peer)))?;
        Ok((peer.index, rate))
    };
    let to_peers = peers_of(device, devices)?.into_iter().map(&mut to_peer).collect::<Result<_, _>>()?;
    Ok(Rates { to_device, to_host, within, to_peers })
}

/// Returns the best rate of a few rounds. Each round queues enough copies to hide the cost of starting and waiting.
fn rate(context: Context, from: Memory, to: Memory, bytes: usize) -> ffi::Result<f64> {
    let seconds_each = |times: usize| {
        let start = Instant::now();
        copy(context, from, to, bytes, times).map(|()| start.elapsed().as_secs_f64() / times as f64)
    };
    // The first copy also wakes an idle link.
    let once = seconds_each(1)?.min(seconds_each(1)?);
    let times = ((ROUND.as_secs_f64() / once) as usize).clamp(1, 200);
    let best = (0..ROUNDS).try_fold(once, |best, _| Ok(seconds_each(times)?.min(best)))?;
    Ok(bytes as f64 / best / 1e9)
}

impl Rates {
    fn judge(&self, subject: &str, link: Option<PcieLink>, least_share: f64) -> Finding {
        let Self { to_device, to_host, within, .. } = *self;
        let allowed = link.map_or("the link's rate is not known".to_owned(), |link| {
            format!("PCIe {}.0 x{} allows {:.1}", link.generation, link.lanes, link.rate())
        });
        let peers = self.to_peers.iter().map(|(_, rate)| rate).minmax().into_option();
        let peers = peers.map(|(least, most)| format!(", {least:.1} to {most:.1} to its peers")).unwrap_or_default();
        let figures = format!(
            "{to_device:.1} GB/s from the host, {to_host:.1} to the host ({allowed}), {within:.0} within it{peers}"
        );
        let mut finding = if link.is_some_and(|link| to_device.min(to_host) < link.rate() * least_share) {
            Probe::Bandwidth
                .finding(Status::Warn, subject, format!("{subject} is far slower than its link: {figures}"))
                .fix("run it again on an idle node, on the GPU's own NUMA node (numactl --cpunodebind)")
                .fix("gpuenv doctor, for a link that is narrower than it can be")
        } else {
            Probe::Bandwidth.finding(Status::Ok, subject, format!("{subject} copies {figures}"))
        };
        let own = [(TO_DEVICE, to_device), (TO_HOST, to_host), ("device_to_device_gb_s", within)];
        finding.measured.extend(own.map(|(name, rate)| (name.to_owned(), rate)));
        finding.measured.extend(self.to_peers.iter().map(|(peer, rate)| (format!("to_gpu_{peer}_gb_s"), *rate)));
        finding.details.extend(link.map(|link| ("link_gb_s".to_owned(), link.rate().into())));
        finding
    }
}

/// The fastest PCIe link that the GPU and its slot both support. The current speed is not used: it drops when idle.
#[derive(Clone, Copy)]
struct PcieLink {
    generation: u32,
    lanes: u32,
}

impl PcieLink {
    fn of(device: Device, nvml: &Nvml) -> Option<Self> {
        let gpu = nvml.device_by_pci_bus_id(device.slot().ok()?).ok()?;
        let link = Self { generation: gpu.max_pcie_link_gen().ok()?, lanes: gpu.max_pcie_link_width().ok()? };
        (device.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED).ok()? == 0 && link.rate() > 0.0).then_some(link)
    }

    /// Gigabytes a second in each direction, after the overhead of line encoding.
    fn rate(self) -> f64 {
        let gigabits_a_lane = match self.generation {
            1 | 2 => 2.0 * f64::from(self.generation),
            3..=9 => f64::from(1 << self.generation) * 128.0 / 130.0,
            _ => 0.0,
        };
        gigabits_a_lane * f64::from(self.lanes) / 8.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_what_each_generation_allows() {
        let rates = [1, 2, 3, 4, 5].map(|generation| format!("{:.1}", PcieLink { generation, lanes: 16 }.rate()));
        assert_eq!(rates, ["4.0", "8.0", "15.8", "31.5", "63.0"]);
    }

    #[test]
    fn warns_where_either_direction_is_far_below_the_link() {
        let status = |to_host, link| {
            Rates { to_device: 25.0, to_host, within: 900.0, to_peers: Vec::new() }.judge("GPU 0", link, 0.5).status
        };
        let link = Some(PcieLink { generation: 4, lanes: 16 });
        let statuses = [status(26.0, link), status(13.0, link), status(13.0, None)];
        assert_eq!(statuses, [Status::Ok, Status::Warn, Status::Ok]);
    }
}
