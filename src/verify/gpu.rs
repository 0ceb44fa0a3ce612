//! The `gpu` probe. It describes each GPU, runs a kernel and checks the result, and reports peer access. For a
//! multi-node job it also lists the GPUs of the other nodes.

use std::process::Command;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::child::{self, ProbeError, RankEnv};
use super::failure::ProbeResult;
use super::ffi::cuda::{self, CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY, Cuda, Device};
use super::ffi::memory::DeviceMemory;
use super::ffi::{self, kernel};
use super::ranks::Job;
use super::{Probe, Session, cache, spawn};
use crate::doctor;
use crate::host::Topic;
use crate::host::node::Access;
use crate::stack::{Component, Finding, FindingId, Status, Version, count};

/// Enough blocks for every multiprocessor of the largest GPUs to get some.
const WORDS: u32 = 1 << 16;
/// The subject of findings about the job's other nodes.
pub const NODES: &str = "nodes";

/// A GPU as CUDA reports it. Both fields are also in the details of its `gpu` finding.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CudaGpu {
    /// The compute capability as nvcc writes it.
    pub sm: u32,
    /// Whether it is one MIG instance of a physical GPU.
    pub mig: bool,
}

impl CudaGpu {
    /// CUDA names a MIG instance by its profile, as in `NVIDIA H100 MIG 1g.10gb`, and gives it the PCI address of the
    /// physical GPU.
    fn of(device: Device, devices: &[Device]) -> ffi::Result<Self> {
        let slot = device.slot().ok();
        let shares_slot = |other: &Device| other.index != device.index && slot.is_some() && other.slot().ok() == slot;
        Ok(Self { sm: device.sm()?, mig: device.name()?.contains(" MIG ") || devices.iter().any(shares_slot) })
    }
}

/// The GPUs of each node.
pub type Nodes = Vec<Vec<CudaGpu>>;

/// NCCL refuses to join MIG instances, and they cannot map each other's memory as NVSHMEM needs.
pub fn has_mig(nodes: &[Vec<CudaGpu>]) -> bool {
    nodes.iter().flatten().any(|gpu| gpu.mig)
}

/// How many GPUs a job can use on each node: as many as the smallest node has, or one under MIG.
pub fn usable_per_node(nodes: &[Vec<CudaGpu>]) -> usize {
    nodes.iter().map(Vec::len).chain(has_mig(nodes).then_some(1)).min().unwrap_or(0)
}

pub fn capabilities(nodes: &[Vec<CudaGpu>]) -> Vec<u32> {
    nodes.iter().flatten().map(|gpu| gpu.sm).collect()
}

#[derive(Serialize, Deserialize)]
pub enum GpuRequest {
    Check(HostInfo),
    /// Only list the node's GPUs. The child runs as a rank of a multi-node job.
    List(RankEnv),
}

/// Facts about the host that the parent has already collected and passes to the child.
#[derive(Serialize, Deserialize)]
pub struct HostInfo {
    /// If set, finding no GPU is expected for this reason, and the probe is skipped instead of failed.
    skip_reason: Option<String>,
    driver: Option<Version>,
    runtime: Option<Version>,
}

pub fn verify(session: &Session) -> Vec<Finding> {
    let runtime = session.install(Component::CUDA).map(|cuda| cuda.version.clone());
    let host = HostInfo { skip_reason: skip_reason(session), driver: session.facts.node.driver.clone(), runtime };
    let mut findings = spawn::run(session, Probe::Gpu, &GpuRequest::Check(host));
    findings.iter_mut().filter(|finding| finding.status == Status::Fail).for_each(|finding| diagnose(session, finding));
    findings
}

/// Adds doctor's diagnosis to a failure, because one CUDA error code can have many causes.
fn diagnose(session: &Session, finding: &mut Finding) {
    let diagnosis = doctor::diagnose(session.facts, session.matrix, &[]).findings;
    let concerns_gpus =
        |id: FindingId| matches!(id.area(), "gpu" | "driver" | "fabric") || id == FindingId::OsUnreadable;
    match diagnosis.into_iter().find(|cause| cause.status == Status::Fail && concerns_gpus(cause.id)) {
        Some(cause) => {
            finding.evidence.push(format!("doctor finds: {} ({})", cause.summary, cause.id));
            (finding.fix, finding.remedy) = (cause.fix, cause.remedy);
        }
        None if finding.fix.is_empty() => finding.fix.push("sudo dmesg | grep -i -e NVRM -e Xid".to_owned()),
        None => {}
    }
}

fn skip_reason(session: &Session) -> Option<String> {
    let node = &session.facts.node;
    let variable = |name: &str| session.variables.get(name);
    let given_gpus = ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"].into_iter().find_map(variable);
    match variable("CUDA_VISIBLE_DEVICES") {
        _ if node.gpus.is_empty() && node.inspected => Some(match session.facts.unread(&[Topic::Bus, Topic::Driver]) {
            Some(problem) => format!("CUDA finds no GPU, and whether this node has one is not known: {problem}"),
            None => "there is no NVIDIA GPU".to_owned(),
        }),
        _ if node.os.container && node.nvidia.control == Access::Missing => {
            Some("this container was given no GPU".to_owned())
        }
        Some(list) if !list.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == 'G' || c == 'M') => {
            Some(format!("CUDA_VISIBLE_DEVICES={list} hides every GPU"))
        }
        None if variable("SLURM_JOB_ID").is_some() && given_gpus.is_none() => {
            Some("this Slurm job has no GPU".to_owned())
        }
        _ => None,
    }
}

/// The GPUs that passed.
pub fn passed(findings: &[Finding]) -> Vec<CudaGpu> {
    let gpu = |finding: &Finding| CudaGpu::deserialize(json!(finding.details)).ok();
    findings.iter().filter(|finding| finding.status == Status::Ok).filter_map(gpu).collect()
}

/// Lists the GPUs of each node of the job, with a warning if some nodes have fewer than others.
pub fn list_by_node(job: &Job) -> ProbeResult<(Nodes, Option<Finding>)> {
    let program = cache::self_copy(job.session, Probe::Gpu)?;
    let arguments = spawn::arguments(Probe::Gpu, &GpuRequest::List(job.rank_env()))?;
    let ranks = job.run(Probe::Gpu, job.nodes(), Command::new(&program.path).args(arguments))?;
    ranks.check("listing the nodes' GPUs")?;
    let nodes: Nodes = ranks.results.iter().map(|rank| serde_json::from_str(&rank.text).unwrap_or_default()).collect();
    let most = nodes.iter().map(Vec::len).max().unwrap_or(0);
    let short = ranks.results.iter().zip(&nodes).filter(|(_, gpus)| gpus.len() < most);
    let short = short.map(|(rank, gpus)| format!("{} has {}", rank.host, gpus.len())).join(", ");
    let summary = format!("other nodes have {}, but {short}", count(most, "GPU"));
    let uneven = Probe::Gpu.finding(Status::Warn, "", summary).fix("run gpuenv doctor on that node");
    if most > 0 && nodes.iter().any(Vec::is_empty) {
        return Err(Finding { status: Status::Fail, ..uneven }.into());
    }
    Ok((nodes, (!short.is_empty()).then_some(uneven)))
}

pub fn serve(request: GpuRequest) -> Result<(), ProbeError> {
    match request {
        GpuRequest::Check(host) => check_all(&host),
        GpuRequest::List(rank_env) => rank_env.report(|_| {
            let devices = match Cuda::load() {
                Err(error) if finds_no_gpu(&error) => Vec::new(),
                loaded => loaded?.devices()?,
            };
            let gpus = devices.iter().map(|device| CudaGpu::of(*device, &devices));
            Ok(json!(gpus.collect::<ffi::Result<Vec<_>>>()?).to_string())
        }),
    }
}

fn finds_no_gpu(error: &ffi::Error) -> bool {
    matches!(error, ffi::Error::Load(_) | ffi::Error::Call { code: CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY, .. })
}

fn check_all(host: &HostInfo) -> Result<(), ProbeError> {
    child::step("starting the CUDA driver");
    let cuda = match Cuda::load() {
        Ok(cuda) => cuda,
        Err(error) => {
            child::report(&match host.skip_reason.as_ref().filter(|_| finds_no_gpu(&error)) {
                Some(skip_reason) => Probe::Gpu.finding(Status::Skip, "", skip_reason).evidence(error.to_string()),
                None => Probe::Gpu.finding(Status::Fail, "", format!("the CUDA driver does not start: {error}")),
            });
            return Ok(());
        }
    };
    let devices = cuda.devices()?;
    for device in &devices {
        let subject = subject(*device);
        child::step(&format!("running a kernel on {subject}"));
        let failed = |error| Probe::Gpu.finding(Status::Fail, &subject, format!("{subject}: {error}"));
        let described = run_kernel(*device).and_then(|()| describe(cuda, *device, &devices, host));
        child::report(&described.unwrap_or_else(failed));
    }
    if devices.len() > 1 {
        child::report(&peer_table(&devices)?);
    }
    Ok(())
}

pub fn subject(device: Device) -> String {
    format!("GPU {}", device.index)
}

fn run_kernel(device: Device) -> Result<(), ProbeError> {
    let input = |index: u32| index.wrapping_mul(0x9e37_79b1);
    let mut words: Vec<[u8; 4]> = (0..WORDS).map(|index| input(index).to_ne_bytes()).collect();
    let memory = DeviceMemory::new(device.context()?, words.as_flattened().len())?;
    memory.write(words.as_flattened())?;
    kernel::scale(&memory)?;
    memory.read(words.as_flattened_mut())?;
    for (index, word) in (0..).zip(words) {
        let (got, right) = (u32::from_ne_bytes(word), kernel::scaled(input(index), index));
        if got != right {
            return Err(format!("a kernel gave a wrong result: word {index} is {got}, not {right}").into());
        }
    }
    Ok(())
}

fn describe(cuda: Cuda, device: Device, devices: &[Device], host: &HostInfo) -> Result<Finding, ProbeError> {
    let CudaGpu { sm, mig } = CudaGpu::of(device, devices)?;
    let (name, memory_mib) = (device.name()?, device.memory_bytes()? >> 20);
    let multiprocessors = device.attribute(cuda::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    let (capability, driver_cuda) = (format!("{}.{}", sm / 10, sm % 10), cuda.version()?);
    let driver = host.driver.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let runtime = host.runtime.as_ref().map(|version| format!(", runtime {version}")).unwrap_or_default();
    let summary = format!(
        "{} ran a kernel: {name}, {memory_mib} MiB, compute capability {capability}, {multiprocessors} multiprocessors, \
         driver{driver} for CUDA {driver_cuda}{runtime}",
        subject(device)
    );
    let details = [
        ("name", json!(name)),
        ("slot", json!(device.slot().ok())),
        ("memory_mib", json!(memory_mib)),
        ("capability", json!(capability)),
        ("sm", json!(sm)),
        ("mig", json!(mig)),
        ("multiprocessors", json!(multiprocessors)),
        ("driver_cuda", json!(driver_cuda)),
        ("runtime_cuda", json!(host.runtime)),
    ];
    let details = details.map(|(name, value)| (name.to_owned(), value)).into();
    Ok(Finding { details, ..Probe::Gpu.finding(Status::Ok, subject(device), summary) })
}

/// The other GPUs whose memory `device` can reach.
pub fn peers_of(device: Device, devices: &[Device]) -> ffi::Result<Vec<Device>> {
    let others = devices.iter().filter(|peer| peer.index != device.index);
    others.filter_map(|peer| device.can_access(*peer).map(|can| can.then_some(*peer)).transpose()).collect()
}

fn peer_table(devices: &[Device]) -> Result<Finding, ProbeError> {
    let indices = |device: &Device| Ok(peers_of(*device, devices)?.iter().map(|peer| peer.index).collect());
    let table: Vec<Vec<usize>> = devices.iter().map(indices).collect::<ffi::Result<_>>()?;
    let row = |(index, peers): (usize, &Vec<usize>)| match peers[..] {
        [] => format!("GPU {index} reaches none"),
        _ => format!("GPU {index} reaches {}", peers.iter().join(", ")),
    };
    let rows: Vec<String> = table.iter().enumerate().map(row).collect();
    let gpus = count(devices.len(), "GPU");
    let summary = match table.concat().len() {
        0 => format!("peer access: none of the {gpus} reaches another"),
        pairs if pairs == devices.len() * (devices.len() - 1) => format!("peer access: all {gpus} reach each other"),
        _ => format!("peer access: {}", rows.join("; ")),
    };
    let mut finding = Finding { evidence: rows, ..Probe::Gpu.finding(Status::Info, "peer access", summary) };
    finding.details.insert("peers".to_owned(), json!(table));
    Ok(finding)
}
