//! A library that is found, but lacks a symbol or a symbol version.

use itertools::Itertools;

use super::{Cure, Diagnosis, by_gpuenv, component_with, other_build, requester};
use crate::doctor::libraries::put_first;
use crate::doctor::loadable::{Judged, name_of};
use crate::host::binaries::{Fault, Kind, Origin};
use crate::host::loader::{Provider, SearchRule, number_in_version};
use crate::stack::libraries::{self, KnownLibrary};
use crate::stack::{FindingId, Version};

const ID: FindingId = FindingId::LoaderVersion;
/// A longer symbol is cut short in a summary. The evidence has all of it.
const SYMBOL_WIDTH: usize = 48;

pub fn version(judged: Judged, fault: &Fault, version: &str, provider: &Provider) -> Diagnosis {
    match number_in_version(version).filter(|_| version.starts_with("GLIBC_")) {
        Some(needed) => old_glibc(judged, fault, &needed, provider),
        None => old_library(judged, fault, &format!("version {version}"), provider, libraries::gcc_with(version)),
    }
}

pub fn symbol(judged: Judged, fault: &Fault, symbol: &str, provider: Option<&Provider>) -> Diagnosis {
    let symbol =
        symbol.char_indices().nth(SYMBOL_WIDTH).map_or(symbol.to_owned(), |(at, _)| format!("{}...", &symbol[..at]));
    let is_frameworks =
        |provider: &&Provider| judged.definition().is_some_and(|one| one.has_library(&name_of(&provider.path)));
    if let Some(provider) = provider.filter(|provider| !is_frameworks(provider)) {
        return old_library(judged, fault, &symbol, provider, None);
    }
    if let Some(framework) = judged.extended() {
        let cause = format!("it was built for another release or C++ ABI of {}", framework.title());
        return Diagnosis { id: ID, cause, cure: Cure::Lines(other_build(judged, framework)) };
    }
    let cure = match (&fault.unmet_requirement, fault.requester.as_ref().or(judged.package.as_ref())) {
        (Some(required), _) => Cure::Wheels(vec![required.clone()]),
        (None, Some(package)) => judged.commands().reinstall(package).into(),
        (None, None) => "build it again, against the libraries that are installed here".to_owned().into(),
    };
    Diagnosis { id: ID, cause: format!("no loaded library defines {symbol}"), cure }
}

/// The change to the library path that lets a better copy load.
fn removal(judged: Judged, fault: &Fault, provider: &Provider) -> Option<String> {
    judged.removal(&provider.path, provider.rule).filter(|_| fault.other_copy.is_some())
}

fn old_glibc(judged: Judged, fault: &Fault, needed: &Version, provider: &Provider) -> Diagnosis {
    let here = judged.cx.software.glibc.as_ref().map_or("an older one".to_owned(), Version::to_string);
    let file = fault.error.needed_by().map(name_of).unwrap_or_default();
    let fix = removal(judged, fault, provider).unwrap_or_else(|| match &fault.requester {
        // These come with no source.
        Some(package) if package.origin == Origin::Conda || package.name.starts_with("nvidia-") => {
            format!("install a build of {} for this system's glibc", package.name)
        }
        Some(package) => judged.commands().rebuild(package),
        None => format!("build {file} on this system, or on one with an older glibc"),
    });
    let cause = format!("{} needs glibc {needed}, and this system has {here}", requester(judged, fault));
    let cure = Cure::Lines(vec![fix, format!("or run the job in a container that has glibc {needed} or later")]);
    Diagnosis { id: FindingId::OsTooOld, cause, cure }
}

/// `gcc` is the first GCC whose libstdc++ has what is needed, if that is the library.
fn old_library(judged: Judged, fault: &Fault, what: &str, provider: &Provider, gcc: Option<&Version>) -> Diagnosis {
    let name = name_of(&provider.path);
    let library = match &fault.owner {
        Some(owner) => format!("the {name} of {} {}", owner.name, owner.version),
        None => provider.path.display().to_string(),
    };
    let cause = format!("{} needs {what}, which {library} lacks", requester(judged, fault));
    let (id, cure) = match (removal(judged, fault, provider), broken_pins(judged, fault, &name)) {
        (Some(removal), _) => (ID, removal.into()),
        _ if libraries::is_drivers(&name) => (FindingId::CudaDriverTooOld, "upgrade the driver".to_owned().into()),
        (_, pins) if !pins.is_empty() => (ID, Cure::Wheels(pins)),
        _ => (ID, newer_library(judged, fault, provider, gcc)),
    };
    Diagnosis { id, cause, cure }
}

/// The unmet requirements that concern the two libraries. Every framework's count, so that the fixes for two agree.
fn broken_pins(judged: Judged, fault: &Fault, library: &str) -> Vec<String> {
    let packages = [&fault.owner, &fault.requester].into_iter().flatten().filter(|one| one.origin != Origin::Conda);
    let wheel = KnownLibrary::of(library).zip(judged.cuda.as_ref()).map(|(known, cuda)| known.wheel(cuda.major()));
    let broken = |name: &String| {
        let mut all = [judged].into_iter().chain(Judged::frameworks(judged.cx));
        all.find_map(|one| one.pin(name).filter(|pin| !pin.is_met).map(ToString::to_string))
    };
    let pins = packages.map(|package| &package.name).chain(&wheel).unique().filter_map(broken).collect_vec();
    if pins.is_empty() { Vec::from_iter(fault.unmet_requirement.clone()) } else { pins }
}

fn newer_library(judged: Judged, fault: &Fault, provider: &Provider, gcc: Option<&Version>) -> Cure {
    let (commands, name) = (judged.commands(), name_of(&provider.path));
    let is_pinned = |name: &str| judged.pin(name).is_some_and(|pin| pin.specifier.starts_with("=="));
    match (&fault.owner, &fault.other_copy, gcc) {
        (Some(owner), ..) if owner.origin == Origin::Conda => {
            let least = gcc.map_or(format!(">{}", owner.version), |gcc| format!(">={gcc}"));
            commands.conda(&[format!("{}{least}", owner.name)]).into()
        }
        // The right release is installed, so its file has been replaced.
        (Some(owner), ..) if Some(owner) == fault.requester.as_ref() || is_pinned(&owner.name) => {
            commands.reinstall(owner).into()
        }
        (Some(owner), ..) => commands.upgrade(&owner.name, &[]).into(),
        // A DT_RPATH comes before LD_LIBRARY_PATH, and the directory of a libstdc++ holds many other libraries.
        (None, Some(copy), _) if provider.rule == SearchRule::Rpath || gcc.is_some() => {
            put_first("LD_PRELOAD", copy).into()
        }
        (None, Some(copy), _) => Cure::Directory(copy.parent().unwrap_or(copy).to_owned()),
        (.., Some(gcc)) if commands.has_conda() => commands.conda(&[format!("libstdcxx-ng>={gcc}")]).into(),
        (.., Some(gcc)) => match fault.requester.as_ref().filter(|_| judged.kind != Kind::Framework) {
            Some(package) => commands.rebuild(package).into(),
            None => {
                format!("put the libstdc++ of GCC {gcc} or later on LD_LIBRARY_PATH, as that compiler's module does")
                    .into()
            }
        },
        _ => match component_with(&name) {
            Some(component) => by_gpuenv(&format!("--{component} latest")),
            None => format!("install a newer {name}, or build {} again with this one", judged.title()).into(),
        },
    }
}
