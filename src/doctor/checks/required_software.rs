//! Judges `--require mpi`, `--require nccl` and `--require nccl>=2.19`: the copy in use must have that version, and
//! must load.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{broken_file, put_first};
use crate::host::Topic;
use crate::host::loader::LoadError;
use crate::process::quote;
use crate::stack::{Component, Demand, Finding, FindingId, Remedy, Requirement, Status, Version};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let findings = cx.demands.iter().filter_map(|demand| judge(cx, demand));
    findings.map(|finding| finding.required().pass_rests_on(cx.unread(Topic::Variables))).collect()
}

fn judge(cx: &CheckContext, demand: &Demand) -> Option<Finding> {
    let summary = |state: String| format!("{demand} is required, {state}");
    let finding = |status, state| Finding::new(status, FindingId::SoftwareRequired, demand.to_string(), summary(state));
    let (component, wanted) = match demand {
        Demand::Version(component, wanted) => (*component, wanted.clone()),
        Demand::Mpi if cx.software.active(Component::MPICH).is_some() => (Component::MPICH, Requirement::default()),
        Demand::Mpi => (Component::OPENMPI, Requirement::default()),
        _ => return None,
    };
    if component.definition().python.is_some() {
        let (status, state) = framework(cx, component, &wanted);
        let failure = cx.followed(component).and_then(|one| one.faults.first()).map(|fault| fault.error.to_string());
        return Some(finding(status, state).evidence_lines(failure));
    }
    let title = if *demand == Demand::Mpi { "MPI" } else { component.title() };
    let is_any = wanted.bounds().next().is_none();
    let version = if component == Component::DRIVER { cx.node.driver.as_ref() } else { cx.stack.version(component) };
    let unversioned = cx.software.unversioned.iter().find(|(one, _)| *one == component);
    let launcher = cx.software.mpi.launcher.as_ref().filter(|_| *demand == Demand::Mpi);
    let is_too_vague = |version: &Version| {
        wanted.bounds().any(|bound| {
            bound.starts_with(version) && bound.fields().iter().skip(version.fields().len()).any(|field| *field > 0)
        })
    };
    let place = unversioned.map(|(_, prefix)| prefix).or(launcher.map(|launcher| &launcher.path));
    let is_met = match version {
        Some(version) => !is_too_vague(version) && wanted.matches(version),
        None => is_any && place.is_some(),
    };
    // The launcher's own library must load too, even if another MPI is in use.
    let mut in_use = [component].into_iter().chain(launcher.map(|launcher| launcher.family)).filter(|_| is_met);
    if let Some(error) = in_use.find_map(|component| cx.software.load_error(component)) {
        let failure = finding(Status::Fail, format!("but {title} would not load")).evidence(error.to_string());
        let is_lost = matches!(error, LoadError::NotFound { needed_by: None, .. } | LoadError::Lost { .. });
        let unread = cx.facts.unread_cause(&error).or(cx.facts.unread_copy(component).filter(|_| is_lost));
        let failure = Finding { broken_file: broken_file(&error).map(Into::into), ..failure };
        return Some(with_repair(failure, &error, component, &wanted).rests_on(unread));
    }
    let state = match (version, place) {
        (Some(version), _) if is_too_vague(version) => format!("and {title} is known here only as {version}"),
        (Some(version), _) if wanted.matches(version) => {
            let torch = cx.software.python.torch.as_ref().filter(|_| component == Component::NCCL);
            let in_torch = torch.and_then(|torch| torch.nccl.as_ref()?.version.as_ref());
            return Some(match in_torch.filter(|own| !wanted.matches(own)) {
                Some(own) => finding(Status::Warn, format!("and {title} {version} is in use, but PyTorch loads {own}")),
                None => finding(Status::Ok, format!("and {} {version} is in use", component.title())),
            });
        }
        (Some(version), _) => format!("but {title} {version} is in use"),
        (None, Some(place)) if is_any => return Some(finding(Status::Ok, format!("and is at {}", place.display()))),
        (None, Some(place)) => format!("and {title} at {} does not tell its version", place.display()),
        (None, None) if component == Component::CMAKE => "but doctor does not inspect CMake".into(),
        (None, None) => format!("but no {title} is in use"),
    };
    let copies = cx.software.all(component).map(|one| format!("{} in {}", one.version, one.prefix.display()));
    let installed = copies.map(|copy| format!("installed: {} {copy}", component.title()));
    let failure = finding(Status::Fail, state).evidence_lines(installed);
    let unread = match component {
        Component::DRIVER => cx.unread(Topic::Driver),
        Component::OFED | Component::DOCA_OFED => cx.facts.unread(&[Topic::Setup, Topic::Packages]),
        Component::CMAKE => None,
        _ => cx.facts.unread_copy(component),
    };
    Some(with_install(failure, component, &wanted).rests_on(unread.filter(|_| version.is_none_or(is_too_vague))))
}

/// A framework must be installed in the active Python, and must load, also on the GPU.
fn framework(cx: &CheckContext, component: Component, wanted: &Requirement) -> (Status, String) {
    let (title, found) =
        (component.title(), cx.facts.binaries.as_ref().and_then(|binaries| binaries.framework(component)));
    let Some((found, package)) = found.and_then(|found| Some((found, found.package.as_ref()?))) else {
        return (Status::Fail, format!("but no {title} was found in the active Python"));
    };
    let is_wanted =
        package.release.as_ref().map_or(wanted.bounds().next().is_none(), |release| wanted.matches(release));
    match (is_wanted, found.followed, found.faults.is_empty()) {
        (false, ..) => (Status::Fail, format!("but {title} {} is in use", package.version)),
        (_, 0, _) => (Status::Fail, format!("but the binaries of {title} were not found")),
        (.., false) => (Status::Fail, format!("but {title} would not load")),
        (.., true) => (Status::Ok, format!("and {title} {} is in use", package.version)),
    }
}

fn with_repair(failure: Finding, error: &LoadError, component: Component, wanted: &Requirement) -> Finding {
    let first = match error {
        LoadError::NotSearched { path } => {
            return failure.fixes(path.parent().map(|lib| put_first("LD_LIBRARY_PATH", lib)));
        }
        LoadError::NotFound { name, needed_by: Some(_) } => {
            let quoted = quote(name);
            format!("install {name}, or put its directory on LD_LIBRARY_PATH; `gpuenv why {quoted}` lists its copies")
        }
        LoadError::Stub { .. } => return failure.fix("take the stub's directory off the library path"),
        _ => "reinstall the package that owns that library".to_owned(),
    };
    with_install(failure.fix(first), component, wanted)
}

/// Says how to get a version that fits: from gpuenv's store where the component can go there, or else on the system.
fn with_install(mut failure: Finding, component: Component, wanted: &Requirement) -> Finding {
    let is_any = wanted.bounds().next().is_none();
    let or = if failure.fix.is_empty() { "" } else { "or: " };
    match component {
        Component::DRIVER | Component::OFED | Component::DOCA_OFED => {
            let versions = if is_any { String::new() } else { format!(" {wanted}") };
            failure.fix.push(format!("{or}install NVIDIA's {}{versions}", component.title()));
            failure.remedy(Remedy::Install(component, wanted.clone()))
        }
        _ if Component::installable().any(|installable| installable == component) => {
            let versions = if is_any { "latest".into() } else { quote(&wanted.to_string()) };
            failure.fix(format!("{or}gpuenv install --{component} {versions}"))
        }
        _ => failure,
    }
}
