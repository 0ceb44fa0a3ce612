//! `--require mpi`, `--require nccl` and `--require nccl>=2.19`: the copy in use must be of that version, and load.

use super::{Scene, put_first};
use crate::doctor::unread::rests_on;
use crate::host::Topic;
use crate::host::loader::LoadError;
use crate::process::quote;
use crate::stack::{Component, Demand, Finding, FindingId, Requirement, Status, Version};

const ID: FindingId = FindingId::SoftwareRequired;

pub(super) fn finding(scene: &Scene, demand: &Demand) -> Option<Finding> {
    let finding =
        |status, state: String| Finding::new(status, ID, demand.to_string(), format!("{demand} is required, {state}"));
    let (component, wanted) = match demand {
        Demand::Version(component, wanted) => (*component, wanted.clone()),
        Demand::Mpi if scene.software.active(Component::MPICH).is_some() => (Component::MPICH, Requirement::default()),
        Demand::Mpi => (Component::OPENMPI, Requirement::default()),
        _ => return None,
    };
    let (title, is_any) =
        (if *demand == Demand::Mpi { "MPI" } else { component.title() }, wanted.bounds().next().is_none());
    let version =
        if component == Component::DRIVER { scene.facts.node.driver.as_ref() } else { scene.stack.version(component) };
    let unversioned = scene.software.unversioned.iter().find(|(one, _)| *one == component);
    let launcher = scene.software.mpi.launcher.as_ref().filter(|_| *demand == Demand::Mpi);
    let is_open = |version: &Version| {
        wanted.bounds().any(|bound| {
            bound.starts_with(version) && bound.fields().iter().skip(version.fields().len()).any(|field| *field > 0)
        })
    };
    let place = unversioned.map(|(_, prefix)| prefix).or(launcher.map(|launcher| &launcher.path));
    let is_met = match version {
        Some(version) => !is_open(version) && wanted.matches(version),
        None => is_any && place.is_some(),
    };
    // Without its own library, a launcher is of no use beside another MPI.
    let mut in_use = [component].into_iter().chain(launcher.map(|launcher| launcher.family)).filter(|_| is_met);
    if let Some(error) = in_use.find_map(|component| scene.software.load_error(component)) {
        let failure = finding(Status::Fail, format!("but {title} would not load")).evidence(error.to_string());
        let unread = scene.facts.unread_cause(&error);
        let is_lost = matches!(error, LoadError::NotFound { needed_by: None, .. } | LoadError::Lost { .. });
        let unread = unread.or(scene.facts.unread_copy(component).filter(|_| is_lost));
        return Some(rests_on(Finding { fix: repair(&error, component, &wanted), ..failure }, unread));
    }
    let state = match (version, place) {
        (Some(version), _) if is_open(version) => format!("and {title} is known here only as {version}"),
        (Some(version), _) if wanted.matches(version) => {
            return Some(match torchs_copy(scene, component).filter(|own| !wanted.matches(own)) {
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
    let mut failure = finding(Status::Fail, state);
    let installed = scene.software.all(component);
    failure.evidence = installed
        .map(|one| format!("installed: {} {} in {}", component.title(), one.version, one.prefix.display()))
        .collect();
    failure.fix = cure(component, &wanted).into_iter().collect();
    let unread = match component {
        Component::DRIVER => scene.facts.unread(&[Topic::Driver]),
        Component::OFED | Component::DOCA_OFED => scene.facts.unread(&[Topic::Setup, Topic::Packages]),
        Component::CMAKE => None,
        _ => scene.facts.unread_copy(component),
    };
    Some(rests_on(failure, unread.filter(|_| version.is_none_or(is_open))))
}

fn repair(error: &LoadError, component: Component, wanted: &Requirement) -> Vec<String> {
    let first = match error {
        LoadError::NotSearched { path } => {
            return Vec::from_iter(path.parent().map(|lib| put_first("LD_LIBRARY_PATH", lib)));
        }
        LoadError::NotFound { name, needed_by: Some(_) } => {
            format!(
                "install {name}, or put its directory on LD_LIBRARY_PATH; `gpuenv why {}` lists its copies",
                quote(name)
            )
        }
        LoadError::Stub { .. } => return vec!["take the stub's directory off the library path".to_owned()],
        _ => "reinstall the package that owns that library".to_owned(),
    };
    [first].into_iter().chain(cure(component, wanted).map(|command| format!("or: {command}"))).collect()
}

fn torchs_copy<'a>(scene: &'a Scene, component: Component) -> Option<&'a Version> {
    scene.software.python.torch.as_ref().filter(|_| component == Component::NCCL)?.nccl.as_ref()?.version.as_ref()
}

fn cure(component: Component, wanted: &Requirement) -> Option<String> {
    let versions = if wanted.bounds().next().is_none() { "latest".into() } else { quote(&wanted.to_string()) };
    match component {
        Component::DRIVER => Some(format!("sudo gpuenv install --system --install-driver {versions}")),
        Component::OFED | Component::DOCA_OFED => {
            Some(format!("sudo gpuenv install --system --install-ofed {versions}"))
        }
        _ => Component::installable()
            .any(|installable| installable == component)
            .then(|| format!("gpuenv install --{component} {versions}")),
    }
}
