//! A library that the loader does not find.

use super::{Cure, Diagnosis, by_gpuenv, component_with, other_build, requester};
use crate::doctor::loadable::{Judged, name_of};
use crate::host::binaries::{Fault, Kind, Origin};
use crate::stack::libraries::{self, KnownLibrary};
use crate::stack::{Component, FindingId, Version};

pub fn library(judged: Judged, fault: &Fault, name: &str) -> Diagnosis {
    let cuda = libraries::cuda_of(name).or(judged.cuda.as_ref().map(Version::major));
    let (cause, cure) = for_another_build(judged, name, cuda)
        .unwrap_or_else(|| (cause(judged, fault, name), cure(judged, fault, name, cuda)));
    Diagnosis { id: FindingId::LoaderNotFound, cause, cure }
}

/// A package needs a library that another build of its framework would have brought.
fn for_another_build(judged: Judged, name: &str, cuda: Option<u32>) -> Option<(String, Cure)> {
    // A package with one file for each CUDA is no extension, but it uses the CUDA of the framework that it requires.
    let is_required = |one: &Judged| one.package.as_ref().is_some_and(|package| judged.pin(&package.name).is_some());
    let required = || Judged::frameworks(judged.cx).find(is_required);
    let framework = judged.extended().or_else(required).filter(|_| judged.kind != Kind::Framework)?;
    let state = match framework.cuda.as_ref().map(Version::major) {
        Some(other) if libraries::cuda_of(name).is_some_and(|own| own != other) => {
            format!("but {} is built for CUDA {other}", framework.title())
        }
        other if framework.definition()?.has_library(name) || (other.is_none() && libraries::is_nvidias(name)) => {
            format!("which this build of {} does not have", framework.title())
        }
        _ => return None,
    };
    let built = cuda.map(|cuda| format!("is built for CUDA {cuda} and ")).unwrap_or_default();
    Some((format!("it {built}needs {name}, {state}"), Cure::Lines(other_build(judged, framework))))
}

fn cause(judged: Judged, fault: &Fault, name: &str) -> String {
    let state = match (KnownLibrary::of(name), &fault.unmet_requirement, &fault.other_copy, &fault.other_release) {
        (None, Some(required), ..) => format!("and its requirement {required} is not installed"),
        (_, None, Some(_), _) => return format!("{name} is installed, but not where the loader searches"),
        (Some(known), .., Some(other)) => format!("and {} is here only as {}", known.title, name_of(other)),
        (Some(known), ..) => format!("and {} is not installed", known.title),
        (None, .., Some(other)) => format!("and only {} is installed", name_of(other)),
        (None, ..) => "which is not installed".to_owned(),
    };
    format!("{} needs {name}, {state}", requester(judged, fault))
}

/// In order of preference: what the packages ask for, the environment's own installer, a copy that is here, and gpuenv.
fn cure(judged: Judged, fault: &Fault, name: &str, cuda: Option<u32>) -> Cure {
    let (commands, known) = (judged.commands(), KnownLibrary::of(name));
    let is_conda = judged.package.as_ref().is_some_and(|package| package.origin == Origin::Conda);
    let wheel = known.zip(cuda).map(|(known, cuda)| known.wheel(cuda)).filter(|_| !is_conda);
    let pin = wheel.as_ref().and_then(|wheel| judged.pin(wheel));
    let framework =
        Component::frameworks().find(|(_, one)| one.has_library(name)).and_then(|(_, one)| one.distributions.first());
    let unmet = pin.filter(|pin| !pin.is_met).map(ToString::to_string).or(fault.unmet_requirement.clone());
    if let Some(required) = unmet.filter(|_| !is_conda).or(framework.cloned()) {
        return Cure::Wheels(vec![required]);
    }
    let in_conda = known.map(|known| known.conda.as_str()).or(component_with(name).map(Component::name));
    if let Some(package) = in_conda.filter(|_| is_conda) {
        let for_cuda = cuda.filter(|_| known.is_some()).map(|cuda| format!("cuda-version={cuda}"));
        return commands.conda(&Vec::from_iter([package.to_owned()].into_iter().chain(for_cuda))).into();
    }
    let release = judged.package.as_ref().and_then(|package| package.release.as_ref());
    let finds_wheels =
        judged.kind == Kind::Framework && judged.definition().is_some_and(|one| one.finds_wheels(release));
    match (wheel.filter(|_| finds_wheels && pin.is_none()), &fault.other_copy, component_with(name), cuda) {
        (Some(wheel), .., Some(cuda)) if libraries::ending(name) == Some(&cuda.to_string()) => {
            Cure::Wheels(vec![format!("{wheel}=={cuda}.*")])
        }
        (Some(wheel), ..) => Cure::Wheels(vec![wheel]),
        (_, Some(copy), ..) => Cure::Directory(copy.parent().unwrap_or(copy).to_owned()),
        (_, _, Some(component), Some(cuda)) => by_gpuenv(&format!("--{component} latest --cuda {cuda}")),
        (_, _, Some(component), None) => by_gpuenv(&format!("--{component} latest")),
        (.., Some(cuda)) if libraries::stem(name) == "libcudart" => by_gpuenv(&format!("--cuda {cuda}")),
        (.., Some(cuda)) if known.is_some() => by_gpuenv(&format!("--cuda {cuda} --with math")),
        _ => format!("install the package that has {name}, or put its directory on LD_LIBRARY_PATH").into(),
    }
}
