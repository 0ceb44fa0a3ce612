//! One cause gives one `fail`, across subjects and matrix rules.

use crate::host::Facts;
use crate::matrix::NEEDS;
use crate::stack::{Component, Finding, FindingId, Key, Status};

/// Each of these leaves the node without a working driver.
const NO_DRIVER: [FindingId; 7] = [
    FindingId::DriverGpu,
    FindingId::DriverFlavour,
    FindingId::DriverNouveau,
    FindingId::DriverMissing,
    FindingId::DriverNoModule,
    FindingId::DriverSecureBoot,
    FindingId::DriverNotLoaded,
];

const NEED_A_DRIVER: [FindingId; 7] = [
    FindingId::DriverNotLoaded,
    FindingId::DriverUvm,
    FindingId::FabricMissing,
    FindingId::GdrcopyDevice,
    FindingId::GpuHidden,
    FindingId::NvshmemIbgda,
    FindingId::RdmaGpudirect,
];

/// The libraries are of another release than the loaded module.
const UNEQUAL: [FindingId; 2] = [FindingId::DriverRebootNeeded, FindingId::DriverLibraryMismatch];

/// What else goes wrong when one of the first fails. A cause comes before its consequences' own rows.
const CONSEQUENCES: [(&[FindingId], &[FindingId]); 12] = [
    (
        &[FindingId::OsHang],
        &[FindingId::DriverMissing, FindingId::DriverNvml, FindingId::RdmaLibrary, FindingId::RdmaGpudirect],
    ),
    (&[FindingId::DriverGpu], &[FindingId::DriverFlavour]),
    (
        &[FindingId::DriverGpu, FindingId::DriverFlavour],
        &[FindingId::GpuLost, FindingId::DriverRebootNeeded, FindingId::DriverNextBoot],
    ),
    (&NO_DRIVER, &NEED_A_DRIVER),
    (&[FindingId::DriverMissing], &[FindingId::DriverStub, FindingId::DriverCompat]),
    (
        &[FindingId::DriverDeviceNodes],
        &[FindingId::DriverMissing, FindingId::DriverNvml, FindingId::DriverUvm, FindingId::GpuHidden],
    ),
    (&UNEQUAL, &[FindingId::DriverCompat]),
    (
        &[FindingId::DriverCompat],
        &[FindingId::CudaDriverTooOld, FindingId::CudaPtx, FindingId::NcclCuda, FindingId::NvshmemCuda],
    ),
    (
        &[FindingId::CudaDriverTooOld, FindingId::NcclCuda],
        &[FindingId::NcclCuda, FindingId::NvshmemCuda, FindingId::CudaPtx],
    ),
    (&[FindingId::CudaBrokenLink], &[FindingId::CudaMixed]),
    (&[FindingId::CudaArch], &[FindingId::NcclArch]),
    (&[FindingId::NcclWheels], &[FindingId::NcclShadowed]),
];

/// These say only that the GPUs can't be used, which any fault of theirs explains better.
const SYMPTOMS: [FindingId; 2] = [FindingId::GpuCount, FindingId::GpuNvml];

/// Adds the rules' findings, but not those that a subject has raised with better evidence.
pub fn merge(findings: &mut Vec<Finding>, mut by_rules: Vec<Finding>) {
    let outweighs = |one: &Finding, other: &Finding| one.id == other.id && one.status >= other.status;
    by_rules.retain(|rule| rule.status == Status::Info || !findings.iter().any(|own| outweighs(own, rule)));
    findings.retain(|own| own.status != Status::Ok || !by_rules.iter().any(|rule| outweighs(rule, own)));
    findings.extend(by_rules);
}

pub fn keep_first_causes(findings: &mut Vec<Finding>, facts: &Facts) {
    for (causes, consequences) in CONSEQUENCES {
        if let Some(cause) = first_failed(findings, |id| causes.contains(&id)) {
            follow(findings, cause, consequences);
        }
    }
    // A container that is given its GPUs is given the driver's libraries with them.
    if let Some(cause) = first_failed(findings, |id| id == FindingId::DriverDeviceNodes && facts.node.os.container) {
        follow(findings, cause, &[FindingId::DriverStub, FindingId::DriverCompat]);
    }
    let is_of_gpus = |id: FindingId| matches!(id.area(), "driver" | "gpu" | "fabric") || id == FindingId::OsHang;
    if let Some(cause) = first_failed(findings, |id| is_of_gpus(id) && !SYMPTOMS.contains(&id)) {
        follow(findings, cause, &[FindingId::GpuNvml]);
        // Neither a library nor the fabric takes a GPU away.
        if cause.area() == "gpu" || cause == FindingId::DriverDeviceNodes || NO_DRIVER.contains(&cause) {
            follow(findings, cause, &[FindingId::GpuCount]);
        }
    }
    // A kernel with no module at all needs mending of its own before any reboot.
    let has_module = facts.node.boot_kernel().is_none_or(|kernel| kernel.nvidia.is_some());
    if let Some(cause) = first_failed(findings, |id| has_module && UNEQUAL.contains(&id)) {
        follow(findings, cause, &[FindingId::DriverNextBoot]);
    }
    // The same key signs, or fails to sign, OFED's modules.
    if let Some(cause) = first_failed(findings, |id| id == FindingId::DriverSecureBoot && facts.rdma.ofed.is_some()) {
        follow(findings, cause, &[FindingId::RdmaModules]);
    }
    fold_into_wheels(findings, facts);
    fold_unreadable(findings, facts);
    let no_gpu = facts.node.gpus.is_empty().then_some(FindingId::GpuNone);
    if let Some(cause) = no_gpu.or_else(|| first_failed(findings, |id| NO_DRIVER.contains(&id))) {
        gather_skips(findings, cause);
    }
}

/// Too few GPUs fail `--require` in their own right once their cause is ignored.
pub fn uphold_gpu_count(findings: &mut [Finding], is_ignored: impl Fn(FindingId) -> bool) {
    for count in findings.iter_mut().filter(|finding| finding.id == FindingId::GpuCount) {
        if count.cause.take_if(|cause| is_ignored(*cause)).is_some() {
            count.status = Status::Fail;
        }
    }
}

/// Of two wheels over one file, the one for the wrong CUDA may be the one that wrote it.
fn fold_into_wheels(findings: &mut [Finding], facts: &Facts) {
    let Some(cause) = first_failed(findings, |id| id == FindingId::NcclWheels) else { return };
    let file = facts.software.python.nccl_wheel_library.as_ref();
    let in_use = facts.software.active(Component::NCCL);
    let is_in_use = file.zip(in_use).is_some_and(|(file, in_use)| file.real.starts_with(&in_use.prefix));
    for finding in findings.iter_mut().filter(|finding| is_in_use || finding.subject == "python") {
        follow(std::slice::from_mut(finding), cause, &[FindingId::NcclCuda]);
    }
}

/// A file that could not be read costs one finding: the failure that it causes, where there is one.
fn fold_unreadable(findings: &mut [Finding], facts: &Facts) {
    for problem in &facts.problems {
        let path = problem.path.display().to_string();
        let names_it = |finding: &&Finding| finding.evidence.iter().any(|line| line.contains(&path));
        let cause = findings.iter().filter(|finding| finding.status == Status::Fail).find(names_it);
        let Some(cause) = cause.map(|finding| finding.id) else { continue };
        for own in
            findings.iter_mut().filter(|finding| finding.id == FindingId::OsUnreadable && finding.subject == path)
        {
            *own = own.clone().follows_from(cause);
        }
    }
}

fn first_failed(findings: &[Finding], is_cause: impl Fn(FindingId) -> bool) -> Option<FindingId> {
    let failed = findings.iter().filter(|finding| finding.status == Status::Fail && is_cause(finding.id));
    failed.min_by_key(|finding| rank(finding.id)).map(|finding| finding.id)
}

/// Of two causes, the one that the table names first.
fn rank(id: FindingId) -> usize {
    CONSEQUENCES.iter().flat_map(|(causes, _)| *causes).position(|cause| *cause == id).unwrap_or(usize::MAX)
}

fn follow(findings: &mut [Finding], cause: FindingId, consequences: &[FindingId]) {
    for finding in findings {
        if finding.status >= Status::Warn && finding.id != cause && consequences.contains(&finding.id) {
            *finding = finding.clone().follows_from(cause);
        }
    }
}

/// The rules that lack a GPU or a driver to judge become one `skip`.
fn gather_skips(findings: &mut Vec<Finding>, cause: FindingId) {
    let keys = [Key::DRIVER, Key::Gpu, Key::GpuClass, Key::Module];
    let lacks_one = |finding: &mut Finding| {
        finding.details.get(NEEDS).is_some_and(|needs| keys.iter().any(|key| needs == key.name()))
    };
    let ids: Vec<_> = findings.extract_if(.., lacks_one).map(|finding| finding.id.as_str()).collect();
    if !ids.is_empty() {
        let skip =
            Finding::new(Status::Skip, FindingId::GpuRules, "", "not checked: the rules about the GPU and its driver");
        findings.push(skip.evidence(ids.join(", ")).follows_from(cause));
    }
}
