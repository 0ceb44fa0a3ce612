//! Whether the GPUs can run the device code of each framework, package and named program, and the driver its CUDA.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::fitting_build;
use crate::doctor::libraries::series;
use crate::doctor::loadable::{Judged, name_of};
use crate::host::binaries::{DeviceCode, Kind, Origin};
use crate::stack::{CodeTarget, Finding, FindingId, GpuKind, Key, Status, Version, cuda_of_ptx};

const FORCE_PTX: &str = "CUDA_FORCE_PTX_JIT";
const DISABLE_PTX: &str = "CUDA_DISABLE_PTX_JIT";

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let of = |judged: Judged| [damaged(judged), driver_too_old(judged), device_code(judged)];
    Judged::all(cx).flat_map(of).flatten().collect()
}

/// Why a GPU can't run some device code.
enum Obstacle {
    NoCode,
    /// Only PTX fits, and the driver would have to support this CUDA to compile it.
    NewerPtx(Version),
    /// This variable rules out the code that fits.
    Setting(&'static str),
}

fn obstacle(cx: &CheckContext, code: &DeviceCode, sm: u32) -> Option<Obstacle> {
    let fits = |is_ptx| code.targets.iter().any(|target| target.is_ptx == is_ptx && target.runs_on(sm));
    let is_on = |name| cx.variable(name).is_some_and(|value| value.trim() == "1");
    let needed = code
        .ptx
        .as_ref()
        .map(cuda_of_ptx)
        .filter(|needed| driver_cuda(cx).is_some_and(|offered| series(offered) < *needed));
    match (fits(false), fits(true)) {
        (true, has_ptx) if is_on(FORCE_PTX) && (!has_ptx || needed.is_some()) => Some(Obstacle::Setting(FORCE_PTX)),
        (true, _) => None,
        (false, true) if is_on(DISABLE_PTX) => Some(Obstacle::Setting(DISABLE_PTX)),
        (false, true) => needed.map(Obstacle::NewerPtx),
        (false, false) => Some(Obstacle::NoCode),
    }
}

/// The newest CUDA that the driver, or a cuda-compat over it, supports.
fn driver_cuda<'a>(cx: &'a CheckContext) -> Option<&'a Version> {
    cx.stack.version(Key::CudaCompat).or_else(|| cx.matrix.cuda_ceiling(cx.stack.version(Key::DRIVER)?))
}

fn device_code(judged: Judged) -> Option<Finding> {
    let (cx, title) = (judged.cx, judged.title());
    judged.device_code.first()?;
    let sms = cx.gpus.iter().filter_map(GpuKind::sm).unique().collect_vec();
    let failures = sms
        .iter()
        .filter_map(|sm| judged.device_code.iter().find_map(|code| Some((*sm, code, obstacle(cx, code, *sm)?))));
    let failures = failures.collect_vec();
    let Some((sm, code, obstacle)) = failures.first() else { return pass(judged, &sms) };
    // If it runs on some of the GPUs, jobs can be kept to those.
    let status = if failures.len() < sms.len() { Status::Warn } else { judged.weight() };
    let gpu = cx.gpus.iter().find(|gpu| gpu.sm() == Some(*sm)).map_or("the GPU", |gpu| &gpu.name);
    let finding = match obstacle {
        Obstacle::NoCode => {
            let summary =
                format!("{title} has no code for {gpu} (sm_{sm}): it is built for {}", code.targets.iter().join(", "));
            judged.finding(status, FindingId::CudaArch, summary).fix(other_build(judged, code, *sm))
        }
        Obstacle::NewerPtx(needed) => {
            let offered = driver_cuda(cx).map(Version::to_string).unwrap_or_default();
            let summary = format!(
                "{title} has only PTX for {gpu} (sm_{sm}), from CUDA {needed}, and the driver compiles up to {offered}"
            );
            let finding = judged.finding(status, FindingId::CudaPtx, summary).fix(other_build(judged, code, *sm));
            finding.fix(format!("or upgrade the driver to one that supports CUDA {needed}"))
        }
        Obstacle::Setting(name) => {
            let summary = format!("{name}=1 leaves {title} no code that {gpu} (sm_{sm}) can run");
            judged.finding(status, FindingId::CudaArch, summary).fix(format!("unset {name}"))
        }
    };
    Some(finding.evidence(format!("{} has {}", code.path.display(), code.targets.iter().join(" "))))
}

/// Only a framework and the target get a line of their own.
fn pass(judged: Judged, sms: &[u32]) -> Option<Finding> {
    let (title, id) = (judged.title(), FindingId::CudaArch);
    let has_machine_code =
        |code: &DeviceCode, sm: u32| code.targets.iter().any(|one: &CodeTarget| !one.is_ptx && one.runs_on(sm));
    let by_ptx = sms
        .iter()
        .copied()
        .filter(|sm| !judged.device_code.iter().all(|code| has_machine_code(code, *sm)))
        .collect_vec();
    let finding = match (sms, by_ptx.as_slice()) {
        ([], _) => {
            let skip =
                judged.finding(Status::Skip, id, format!("not checked: whether the GPU can run the code of {title}"));
            skip.may_follow_from([FindingId::GpuNone])
        }
        (_, []) => {
            judged.finding(Status::Ok, id, format!("{title} has machine code for {}", GpuKind::spell_all(sms.to_vec())))
        }
        _ if driver_cuda(judged.cx).is_none() => judged.finding(
            Status::Skip,
            FindingId::CudaPtx,
            format!("not checked: whether the driver can compile the PTX of {title}"),
        ),
        _ => {
            let summary = format!(
                "{title} has only PTX for {}, which the driver compiles at the first start",
                GpuKind::spell_all(by_ptx)
            );
            judged.finding(Status::Info, id, summary)
        }
    };
    (judged.weight() == Status::Fail).then_some(finding)
}

fn other_build(judged: Judged, code: &DeviceCode, sm: u32) -> String {
    let commands = judged.commands();
    match &judged.package {
        Some(package) if judged.kind == Kind::Framework && matches!(package.origin, Origin::Index | Origin::Conda) => {
            let wanted = || format!("install a build of {} that has code for sm_{sm}", package.name);
            fitting_build::command(judged).unwrap_or_else(wanted)
        }
        Some(package) if judged.kind != Kind::Library || !package.version.is_empty() => {
            let (name, value) = match judged.framework {
                Some(_) => ("TORCH_CUDA_ARCH_LIST", format!("{}.{}", sm / 10, sm % 10)),
                None => ("CUDAARCHS", sm.to_string()),
            };
            commands.rebuild_with(&format!("{name}={value} "), package)
        }
        _ => format!("build {} with nvcc {}", name_of(&code.path), GpuKind::gencode(&[sm])),
    }
}

fn damaged(judged: Judged) -> Option<Finding> {
    let file = judged.damaged_code.first()?;
    let summary =
        format!("The device code in {} of {} is damaged, so it was not checked", name_of(file), judged.title());
    let fix = judged
        .package
        .as_ref()
        .map_or(format!("build or copy {} again", file.display()), |one| judged.commands().reinstall(one));
    let evidence =
        judged.damaged_code.iter().map(|file| format!("the headers in .nv_fatbin of {} do not add up", file.display()));
    Some(judged.finding(Status::Warn, FindingId::LoaderDamaged, summary).evidence_lines(evidence).fix(fix))
}

/// The matrix's rule for the CUDA that a build links with. The `python` check judges the environment's own runtime.
fn driver_too_old(judged: Judged) -> Option<Finding> {
    let cx = judged.cx;
    let of_ptx = || Some(cuda_of_ptx(judged.device_code.first()?.ptx.as_ref()?));
    let cuda =
        judged.cuda.clone().or_else(of_ptx).filter(|_| judged.weight() == Status::Fail && judged.faults.is_empty())?;
    let is_judged = cx.software.python.cuda().is_some_and(|runtime| runtime.major() == cuda.major());
    let mut stack = cx.stack.clone();
    stack.set(Key::CUDA, Version::from_fields(&[cuda.major(), 0]));
    let rule = cx.violations(&stack, FindingId::CudaDriverTooOld).into_iter().next().filter(|_| !is_judged)?;
    let summary = format!("{} is built for CUDA {}: {}", judged.title(), cuda.major(), rule.summary);
    let older = driver_cuda(cx).map_or(cuda.major().saturating_sub(1), Version::major);
    let finding = judged
        .finding(rule.status, rule.id, summary)
        .fix(format!("Upgrade the driver, or use a build for CUDA {older}"));
    let finding = finding.fixes(fitting_build::command(judged));
    // If the node's own toolkit is too new as well, the driver is one cause of both.
    Some(Finding { rule: rule.rule, cite: rule.cite, ..finding }.may_follow_from([FindingId::CudaDriverTooOld]))
}
