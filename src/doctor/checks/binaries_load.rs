//! Whether each framework, package and named program finds every library and symbol that it needs.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{put_first, quoted};
use crate::doctor::load_fault::{Cure, Diagnosis, diagnose};
use crate::doctor::loadable::{Judged, name_of};
use crate::host::binaries::{Fault, Kind};
use crate::stack::{Finding, FindingId, Status, Version, count, libraries};

const VERSION: FindingId = FindingId::LoaderVersion;
/// How many errors are shown as evidence.
const SHOWN: usize = 4;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    if cx.facts.binaries.as_ref().is_some_and(|binaries| binaries.timed_out) {
        let warning = Finding::warn(VERSION, "", "not checked: the binaries could not be read in time");
        return vec![warning.fix("if the file system is only slow: gpuenv doctor --timeout 5m")];
    }
    let (main, others): (Vec<_>, Vec<_>) = Judged::all(cx).partition(|one| one.weight() == Status::Fail);
    let mut findings = merged(main.iter().chain(&others).filter_map(|one| failure(*one)));
    findings.extend(main.iter().filter(|one| one.faults.is_empty()).map(|one| pass(*one)));
    findings.extend(main.iter().filter_map(|one| without_driver(*one)));
    let (loading, unjudged) =
        (others.iter().filter(|one| one.imports()).count(), others.iter().filter(|one| one.followed == 0));
    findings.extend(unjudged.map(|one| pass(*one)));
    let summary = format!("The binaries of {} load", count(loading, "package"));
    findings.extend((loading > 0).then(|| Finding::ok(VERSION, "python", summary)));
    findings
}

fn pass(judged: Judged) -> Finding {
    let title = judged.title();
    match (judged.followed, judged.extended(), judged.imported_after) {
        (0, Some(framework), _) => {
            let skip = judged.finding(
                Status::Skip,
                VERSION,
                format!("not checked: {title} needs {} to load", framework.title()),
            );
            use FindingId::*;
            skip.may_follow_from(
                [LoaderNotFound, LoaderDamaged, VERSION, OsTooOld].into_iter().filter(|_| !framework.faults.is_empty()),
            )
        }
        (0, ..) if judged.kind == Kind::Package => {
            judged.finding(Status::Info, VERSION, format!("{title} has no binaries of its own"))
        }
        (0, ..) => judged.finding(
            Status::Skip,
            VERSION,
            format!("not checked: the binaries of {title} are not where gpuenv expects them"),
        ),
        (.., Some(first)) => {
            let status = if judged.is_target() { Status::Warn } else { Status::Info };
            let summary = format!("{title} finds its CUDA libraries only if {} is imported first", first.title());
            let module = first.definition().python.as_ref().map_or(first.name(), |framework| &framework.module);
            judged
                .finding(status, FindingId::LoaderNotFound, summary)
                .fix(format!("start the program with `import {module}`"))
        }
        _ if let Some(first) = judged.optional_files.first() => {
            let names = judged.optional_files.iter().take(SHOWN).map(|file| name_of(file)).join(", ");
            let files = count(judged.optional_files.len(), "file");
            let summary = format!(
                "{title} can be imported, but has {files} that it may do without and that would not load: {names}"
            );
            judged
                .finding(Status::Info, VERSION, summary)
                .fix(format!("to see why: gpuenv doctor --for {}", quoted(first)))
        }
        _ => judged.finding(Status::Ok, VERSION, format!("{title} finds every library and symbol that it needs")),
    }
}

/// On a login node or in an image, the driver's libraries come from the node that the job will run on.
fn without_driver(judged: Judged) -> Option<Finding> {
    let names = Some(judged.absent_driver_libraries.join(" and ")).filter(|names| !names.is_empty())?;
    let summary = format!("{} needs the driver's {names}, which is not here", judged.title());
    let is_expected = judged.cx.software.libraries.contains_key("libcuda.so.1") && judged.kind != Kind::Framework;
    use FindingId::*;
    Some(if is_expected {
        let fix = "install the driver's other libraries; in a container, set NVIDIA_DRIVER_CAPABILITIES=all";
        judged.finding(Status::Warn, LoaderNotFound, summary).fix(fix).may_follow_from([DriverNvml])
    } else {
        let skip = judged.finding(Status::Skip, LoaderNotFound, format!("not checked: {summary}"));
        skip.may_follow_from([GpuNone, DriverMissing].into_iter().filter(|_| !judged.is_target()))
    })
}

/// The faults that the finding is about, the most telling first.
fn main_faults<'a>(judged: &'a Judged) -> Vec<&'a Fault> {
    let rank = |fault: &&Fault| {
        (fault.error.unusable_file().is_none(), fault.unmet_requirement.is_none(), fault.error.provider().is_none())
    };
    let faults = judged.faults.iter().sorted_by_key(rank);
    match judged.kind {
        // A package's errors come from one mismatch, as a rule, and some of them are only those of optional files.
        Kind::Package => {
            let faults = faults.collect_vec();
            let is_like_the_first = |(at, fault): &(usize, &Fault)| {
                let is_of_system = |fault: &Fault| {
                    fault.error.missing_name().is_some_and(|name| !libraries::is_nvidias(name))
                        && judged.framework.is_none()
                };
                *at == 0
                    || (is_of_system(faults[0])
                        && is_of_system(fault)
                        && fault.error.needed_by() == faults[0].error.needed_by())
            };
            faults.iter().copied().enumerate().filter(is_like_the_first).map(|(_, fault)| fault).collect()
        }
        // mpi4py needs only one of its MPIs, and one that is installed is the easiest to get.
        Kind::Framework if judged.definition().is_some_and(|one| one.loads.iter().any(|step| step.one_of)) => {
            faults.min_by_key(|fault| fault.other_copy.is_none()).into_iter().collect()
        }
        _ => faults.collect(),
    }
}

fn failure(judged: Judged) -> Option<Finding> {
    let faults = main_faults(&judged);
    let (first, title) = (*faults.first()?, judged.title());
    let diagnoses = faults.iter().map(|fault| diagnose(judged, fault)).collect_vec();
    let cause = match faults.iter().map(|fault| fault.error.missing_name()).collect::<Option<Vec<_>>>() {
        Some(names) if names.len() > SHOWN => {
            format!("the loader does not find {} and {} more", names[..SHOWN].join(", "), names.len() - SHOWN)
        }
        Some(names) if names.len() > 1 => format!("the loader does not find {}", names.join(", ")),
        _ => diagnoses.iter().map(|one| &one.cause).unique().take(2).join("; "),
    };
    let status = status(judged, first);
    let summary = match judged.kind {
        _ if status == Status::Skip => format!("not checked: whether {title} can use a GPU, since here {cause}"),
        _ if first.on_gpu_use => format!("{title} cannot use the GPU: {cause}"),
        Kind::Framework | Kind::Package => format!("{title} cannot be imported: {cause}"),
        Kind::Program => format!("{title} cannot run: {cause}"),
        Kind::Library => format!("{title} cannot be loaded: {cause}"),
    };
    let finding = judged.finding(status, diagnoses[0].id, summary).fixes(fixes(judged, diagnoses));
    let finding = finding.evidence_lines(faults.iter().take(SHOWN).flat_map(|fault| evidence(fault)));
    let broken_file = first.error.unusable_file().map(Into::into);
    Some(Finding { broken_file, ..finding }.may_follow_from(possible_causes(judged, &faults)))
}

/// The checks that may name the same cause more exactly.
fn possible_causes(judged: Judged, faults: &[&Fault]) -> Vec<FindingId> {
    let name = |fault: &Fault| fault.error.missing_name().map(str::to_owned).or(fault.error.faulty_file().map(name_of));
    let is_of = |stem: &str| faults.iter().all(|fault| name(fault).is_some_and(|name| libraries::stem(&name) == stem));
    let causes = [
        (FindingId::NcclWheels, is_of("libnccl")),
        (FindingId::NcclShadowed, is_of("libnccl")),
        (FindingId::DriverCompat, is_of("libcuda")),
        (FindingId::PythonWheels, !judged.shared_files.is_empty()),
        (FindingId::PythonPin, judged.pins.iter().any(|pin| pin.is_enforced && !pin.is_met)),
    ];
    causes.into_iter().filter(|(_, applies)| *applies).map(|(id, _)| id).collect()
}

/// A fault that shows only when the GPU is used weighs less where there is no GPU, or where none may be wanted.
fn status(judged: Judged, fault: &Fault) -> Status {
    let has_gpu = !judged.cx.gpus.is_empty();
    let own = judged.cuda.as_ref().map(Version::major);
    let has_no_cuda = judged.faults.iter().all(|fault| fault.error.missing_name().is_some())
        && !judged.libraries.iter().any(|copy| libraries::cuda_of(&copy.soname) == own);
    let has_other_cuda = judged.faults.iter().any(|fault| fault.other_copy.is_some() || fault.other_release.is_some());
    let is_only_framework = Judged::frameworks(judged.cx).filter(|one| one.cuda.is_some()).count() < 2;
    match judged.definition().is_some_and(|framework| framework.gpu_is_optional) {
        _ if !fault.on_gpu_use => judged.weight(),
        true if has_no_cuda && !judged.is_target() && !(has_gpu && is_only_framework) => Status::Info,
        true => Status::Warn,
        false if has_gpu || judged.is_target() => judged.weight(),
        // It may get all of CUDA from a module or a container on the node that it runs on.
        false if has_no_cuda && !has_other_cuda => Status::Skip,
        false => Status::Warn,
    }
}

fn evidence(fault: &Fault) -> impl Iterator<Item = String> {
    let rule = fault.error.provider().map(|provider| format!("; it is found by {}", provider.rule.source()));
    let other = fault.other_copy.as_ref().map(|path| format!("the loader does not choose {}", path.display()));
    let release =
        fault.other_release.as_ref().filter(|_| other.is_none()).map(|path| format!("there is {}", path.display()));
    [format!("{}{}", fault.error, rule.unwrap_or_default())].into_iter().chain(other).chain(release)
}

/// The changes that are all needed, and then their alternatives.
fn fixes(judged: Judged, diagnoses: Vec<Diagnosis>) -> Vec<String> {
    let (mut wheels, mut dirs, mut lines, mut alternatives) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for diagnosis in diagnoses {
        match diagnosis.cure {
            Cure::Wheels(own) => wheels.extend(own),
            Cure::Directory(dir) => dirs.push(dir.display().to_string()),
            Cure::Lines(own) => {
                lines.extend(own.first().cloned());
                alternatives.extend(own.into_iter().skip(1));
            }
        }
    }
    let install = (!wheels.is_empty()).then(|| judged.commands().install(&wheels.into_iter().unique().collect_vec()));
    let search = (!dirs.is_empty()).then(|| put_first("LD_LIBRARY_PATH", dirs.iter().unique().join(":").as_ref()));
    let mut needed = install.into_iter().chain(search).chain(lines).unique();
    let first = needed.next();
    first.into_iter().chain(needed.map(|line| format!("and: {line}"))).chain(alternatives).unique().collect()
}

/// Leaves one finding for the packages that one change cures, as when an old libstdc++ comes first.
fn merged(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut groups: Vec<(Finding, Vec<String>)> = Vec::new();
    for finding in findings.sorted_by_key(|finding| std::cmp::Reverse(finding.status)) {
        match groups.iter_mut().find(|(first, _)| first.id == finding.id && first.fix == finding.fix) {
            Some((_, others)) => others.push(finding.subject),
            None => groups.push((finding, Vec::new())),
        }
    }
    let with_others = |(first, others): (Finding, Vec<String>)| {
        first.evidence_lines((!others.is_empty()).then(|| format!("the same stops {}", others.join(", "))))
    };
    groups.into_iter().map(with_others).collect()
}
