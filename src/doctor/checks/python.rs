//! Judges the CUDA runtime and the NCCL that wheels and conda packages bring, as a second stack beside the host's.

use std::path::Path;

use crate::doctor::context::CheckContext;
use crate::doctor::fitting_build;
use crate::doctor::libraries::{loads, series};
use crate::doctor::loadable::Judged;
use crate::matrix::Violation;
use crate::stack::{Component, Finding, FindingId, GpuKind, Key, Stack, Status, Version};

const ARCH: FindingId = FindingId::CudaArch;
/// Besides `cuda.arch`, only these rules concern running a program. Nothing is compiled with a wheel's runtime.
const RUNNING: [FindingId; 4] =
    [FindingId::CudaDriverTooOld, FindingId::NcclCuda, FindingId::NcclKnownBad, FindingId::NcclArch];

struct PythonRuntime<'a> {
    /// The packages that would have to be replaced to get another runtime.
    users: String,
    version: &'a Version,
    place: &'a Path,
}

impl<'a> PythonRuntime<'a> {
    fn of(cx: &CheckContext<'a>) -> Option<Self> {
        let python = &cx.software.python;
        let users = |package: &str| format!("the packages that require {package}");
        if let Some(wheel) = &python.runtime {
            return Some(Self { users: users(&wheel.name), version: &wheel.version, place: &wheel.record });
        }
        if let Some(own) = cx.software.in_conda(Component::CUDA) {
            return Some(Self { users: users("the CUDA runtime"), version: &own.version, place: &own.prefix });
        }
        let torch = python.torch.as_ref()?;
        Some(Self { users: "PyTorch".to_owned(), version: torch.cuda.as_ref()?, place: &torch.wheel.record })
    }
}

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    broken_rules(cx).into_iter().chain(jit_link(cx)).collect()
}

/// The version of the NCCL that Python's packages load, the CUDA that it was built for, and a line of evidence.
fn nccl_of(cx: &CheckContext) -> Option<(Option<Version>, Option<Version>, String)> {
    let python = &cx.software.python;
    if let Some(library) = python.torch.as_ref().and_then(|torch| torch.nccl.as_ref()) {
        return Some((library.version.clone(), library.built_for.clone(), loads(library)));
    }
    let own = cx.software.in_conda(Component::NCCL).filter(|_| python.nccl_wheel_library.is_none())?;
    let seen = format!("{} has NCCL {}", own.prefix.display(), own.version);
    Some((Some(own.version.clone()), own.built_for.clone(), seen))
}

fn broken_rules(cx: &CheckContext) -> Vec<Finding> {
    let (runtime, nccl) = (PythonRuntime::of(cx), nccl_of(cx));
    if runtime.is_none() && nccl.is_none() {
        return Vec::new();
    }
    let (version, built_for, nccl_evidence) = nccl.unwrap_or_default();
    let mut stack = cx.stack.clone();
    stack.set(Key::CUDA, runtime.as_ref().map(|runtime| series(runtime.version)));
    stack.set(Key::NCCL, version);
    stack.set(Key::BuiltFor(Component::NCCL), built_for);
    let (of_wheels, of_host) = (about_running(cx, &stack), about_running(cx, &cx.stack));
    let cuda = cx.software.active(Component::CUDA).filter(|_| cx.software.cuda.nvcc.is_none());
    let is_only_cuda = cuda.is_some_and(|cuda| cx.software.python.rank_of(&cuda.prefix).is_some());
    // If the host's own stack breaks a rule with the same id, that finding is enough.
    let is_new = |finding: &Finding| {
        (is_only_cuda && finding.id.area() == "cuda") || of_host.iter().all(|other| other.id != finding.id)
    };
    let attribute = |mut finding: Finding| {
        let fits = |gpu: &GpuKind| {
            let violations = cx.matrix.violations(&stack, std::slice::from_ref(gpu));
            violations.iter().all(|violation| violation.rule.finding != finding.id)
        };
        // If the build supports some of the GPUs, jobs can be kept to those, so this is only a warning.
        let serves_some = finding.id == ARCH && cx.gpus.iter().any(fits);
        finding.subject = "python".into();
        finding.summary = format!("In the Python environment: {}", finding.summary);
        // If two wheels own one file, the wheel for the wrong CUDA may be the one that wrote it.
        let cause = (finding.id == FindingId::NcclCuda).then_some(FindingId::NcclWheels);
        let finding = match runtime.as_ref().filter(|_| finding.id.area() == "cuda") {
            // The finding about a framework's own device code says the same, and more exactly.
            Some(runtime) if finding.id == ARCH => with_other_build(cx, runtime, finding).may_follow_from([ARCH]),
            Some(runtime) => with_other_build(cx, runtime, finding),
            None => finding.evidence(&nccl_evidence).may_follow_from(cause),
        };
        if serves_some { Finding { status: Status::Warn, ..finding } } else { finding }
    };
    of_wheels.into_iter().filter(is_new).map(attribute).collect()
}

/// The broken rules that stop a program from running. A release's libraries hold no code for a GPU that the release has
/// dropped, nor for a GPU generation that came out after it.
fn about_running(cx: &CheckContext, stack: &Stack) -> Vec<Finding> {
    let counts = |one: &Finding| match one.id {
        ARCH => one.status == Status::Fail || predates_a_generation(cx, stack),
        id => RUNNING.contains(&id),
    };
    cx.matrix.violations(stack, &cx.gpus).iter().map(Violation::finding).filter(counts).collect()
}

/// Code for the first GPU of a generation also runs on its later GPUs, so only the generation's first is judged.
fn predates_a_generation(cx: &CheckContext, stack: &Stack) -> bool {
    let first_of_generation = |gpu: &GpuKind| GpuKind {
        capability: gpu.capability.as_ref().map(|capability| Version::from_fields(&[capability.major(), 0])),
        ..gpu.clone()
    };
    let generations: Vec<GpuKind> = cx.gpus.iter().map(first_of_generation).collect();
    cx.matrix.violations(stack, &generations).iter().any(|violation| predates(&violation.finding()))
}

fn predates(finding: &Finding) -> bool {
    finding.id == ARCH && finding.status == Status::Warn
}

fn with_other_build(cx: &CheckContext, runtime: &PythonRuntime, mut finding: Finding) -> Finding {
    let users = &runtime.users;
    if predates(&finding) {
        finding.fix = vec![format!("Install builds of {users} for that CUDA or a later one")];
    } else {
        let is_of_driver = finding.id == FindingId::CudaDriverTooOld;
        let ceiling = cx.stack.version(Key::DRIVER).and_then(|driver| cx.matrix.cuda_ceiling(driver));
        let ceiling = ceiling.filter(|_| is_of_driver);
        let major = ceiling.map_or(runtime.version.major().saturating_sub(1), |ceiling| ceiling.major());
        let start = if is_of_driver { "Upgrade the driver, or install" } else { "Install" };
        finding.fix.insert(0, format!("{start} the CUDA {major} builds of {users}"));
    }
    let frameworks =
        Judged::all(cx).filter(|one| one.cuda.as_ref().is_some_and(|own| own.major() == runtime.version.major()));
    let commands: Vec<String> = frameworks.filter_map(fitting_build::command).collect();
    finding.fix.splice(1..1, commands);
    finding.evidence(runtime.place.display().to_string())
}

/// Where PyTorch's import was followed, its symbols have shown whether the nvJitLink that loads is new enough.
fn jit_link(cx: &CheckContext) -> Option<Finding> {
    let (wheel, library) = cx.software.python.jit_link.as_ref().filter(|_| cx.followed(Component::TORCH).is_none())?;
    let version = library.version.as_ref().filter(|version| series(version) < series(&wheel.version))?;
    let summary =
        format!("The CUDA wheels need nvJitLink {}, and would load {version} of another toolkit", wheel.version);
    let finding = Finding::warn(FindingId::CudaMixed, "libnvJitLink", summary).evidence(loads(library));
    Some(finding.evidence(wheel.record.display().to_string()).fix(cx.removal(library)))
}
