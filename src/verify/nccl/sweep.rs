//! The child's side of the `nccl` probe. It runs all-reduces of growing size, and times and checks each on every GPU.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::process::Output;
use crate::verify::child::{self, ProbeError, RankEnv, RankInfo, report_metric};
use crate::verify::ffi::cuda::Cuda;
use crate::verify::ffi::nccl::{Communicator, Member, Nccl, UniqueId};
use crate::verify::pattern::Pattern;

pub const BUS: &str = "bus_gb_s";
pub const ALGORITHM: &str = "algorithm_gb_s";
pub const LATENCY: &str = "latency_us";

const SMALLEST: usize = 8;
const LARGEST: usize = 128 << 20;
const REPEATS: usize = 10;
const SIZE: &str = "gpuenv-size ";

#[derive(Serialize, Deserialize)]
pub struct SweepRequest {
    pub(super) library: PathBuf,
    /// How many GPUs this process drives.
    pub(super) gpus: usize,
    pub(super) rank_env: RankEnv,
    /// A shared directory in which rank 0 leaves the communicator's id for the others.
    pub(super) rendezvous: Option<PathBuf>,
}

pub fn serve(request: SweepRequest) -> Result<(), ProbeError> {
    request.rank_env.report(|info| {
        child::step("loading NCCL");
        let nccl = Nccl::load(&request.library)?;
        let ranks = info.size * request.gpus;
        let members = members(info, request.gpus)?;
        child::step("connecting the ranks");
        let group = nccl.join(unique_id(nccl, info, request.rendezvous.as_deref())?, ranks, members)?;
        sweep(&group, ranks, info.rank == 0)?;
        child::step("ending NCCL");
        group.leave()?;
        Ok(nccl.version()?.to_string())
    })
}

fn members(info: RankInfo, gpus: usize) -> Result<Vec<Member>, ProbeError> {
    let devices = Cuda::load()?.devices()?;
    let own = devices.iter().cycle().skip(info.local).take(gpus).zip(info.rank * gpus..);
    let members: Vec<_> = own.map(|(device, rank)| Member::new(device.context()?, rank, LARGEST)).try_collect()?;
    if members.is_empty() { Err("there is no GPU".into()) } else { Ok(members) }
}

fn unique_id(nccl: Nccl, info: RankInfo, rendezvous: Option<&Path>) -> Result<UniqueId, ProbeError> {
    let Some(rendezvous) = rendezvous else { return Ok(nccl.unique_id()?) };
    let (draft, file) = (rendezvous.join("draft"), rendezvous.join("id"));
    if info.rank == 0 {
        let id = nccl.unique_id()?;
        fs_err::write(&draft, id.0).and_then(|()| fs_err::rename(&draft, &file))?;
        return Ok(id);
    }
    // NFS caches the absence of a file, but listing the directory refreshes that cache.
    while !fs_err::read_dir(rendezvous)?.flatten().any(|entry| entry.path() == file) {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(UniqueId(fs_err::read(file)?.as_slice().try_into()?))
}

/// A rank's input value. It is a small whole number, so the sum is exact in any order, and it is never zero, so a
/// missing rank changes the sum.
fn input_value(rank: usize, index: u32) -> f32 {
    ((index as usize * 7 + rank * 13) % 251 + 1) as f32
}

fn sweep(group: &Communicator, ranks: usize, reports: bool) -> Result<(), ProbeError> {
    let mut data = vec![0; LARGEST];
    for member in group.members() {
        Pattern::of(|index| input_value(member.rank, index).to_ne_bytes()).fill(&mut data);
        member.input.write(&data)?;
    }
    let sum = Pattern::of(|index| (0..ranks).map(|rank| input_value(rank, index)).sum::<f32>().to_ne_bytes());
    for bytes in std::iter::successors(Some(SMALLEST), |bytes| Some(bytes * 4)).take_while(|bytes| *bytes <= LARGEST) {
        child::step(&format!("summing {bytes} bytes"));
        group.members().iter().try_for_each(|member| member.output.clear(bytes))?;
        // The first all-reduce is not timed, because it also connects the GPUs and synchronises the ranks.
        group.all_reduce(bytes, 1)?;
        let start = Instant::now();
        group.all_reduce(bytes, REPEATS)?;
        let seconds = start.elapsed().as_secs_f64() / REPEATS as f64;
        for member in group.members() {
            member.output.read(&mut data[..bytes])?;
            sum.check(&data[..bytes]).map_err(|wrong| format!("wrong sum on rank {}: {wrong}", member.rank))?;
        }
        if reports {
            report(bytes, seconds, ranks);
        }
    }
    Ok(())
}

/// Algorithm and bus bandwidth, as nccl-tests defines them.
fn rates(bytes: f64, seconds: f64, ranks: usize) -> (f64, f64) {
    let algorithm = bytes / seconds / 1e9;
    (algorithm, algorithm * 2.0 * (ranks as f64 - 1.0) / ranks as f64)
}

fn report(bytes: usize, seconds: f64, ranks: usize) {
    child::say(SIZE, &format!("{bytes} {seconds}"));
    let (algorithm, bus) = rates(bytes as f64, seconds, ranks);
    if bytes == LARGEST {
        report_metric(ALGORITHM, algorithm);
    }
    match bytes {
        SMALLEST if ranks > 1 => report_metric(LATENCY, seconds * 1e6),
        LARGEST if ranks > 1 => report_metric(BUS, bus),
        _ => {}
    }
}

/// Runs in the parent, and parses the child's output into one row for each message size.
pub(super) fn sizes_in(output: &Output, ranks: usize) -> Value {
    let row = |line: &str| {
        let (bytes, seconds) = line.split_once(' ')?;
        let (bytes, seconds): (u32, f64) = (bytes.parse().ok()?, seconds.parse().ok()?);
        let (algorithm, bus) = rates(bytes.into(), seconds, ranks);
        Some(json!({ "bytes": bytes, "time_us": seconds * 1e6, ALGORITHM: algorithm, BUS: bus }))
    };
    child::marked(output, SIZE).filter_map(row).collect()
}
