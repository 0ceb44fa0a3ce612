//! Names the cause of one load error, the package at fault, and the change that cures it.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::installer::{exactly, index_of};
use super::libraries::put_first;
use super::loadable::{Judged, name_of};
use crate::host::binaries::{Fault, Kind, Origin, Package, Pin};
use crate::host::loader::{LoadError, Provider, number_in_version};
use crate::process::quote;
use crate::stack::libraries::{self, KnownLibrary};
use crate::stack::{Component, FindingId, Version};

pub struct Diagnosis {
    pub id: FindingId,
    /// It completes a sentence such as "PyTorch cannot be imported: ".
    pub cause: String,
    pub cure: Cure,
}

pub enum Cure {
    /// Install these wheels afresh. The wheels of several faults go into one command.
    Wheels(Vec<String>),
    /// Put this directory on the library path. The directories of several faults go into one command.
    Directory(PathBuf),
    /// The first line is the fix, and the others are alternatives.
    Lines(Vec<String>),
}

pub fn diagnose(judged: Judged, fault: &Fault) -> Diagnosis {
    match &fault.error {
        LoadError::NotFound { name, .. } => not_found(judged, fault, name),
        LoadError::Version { version, provider, .. } if version.starts_with("GLIBC_") => {
            old_glibc(judged, fault, version, provider)
        }
        LoadError::Version { version, provider, .. } => lacking(judged, fault, &format!("version {version}"), provider),
        LoadError::Symbols { example, provider, .. } => {
            let is_frameworks =
                |provider: &Provider| judged.definition().is_some_and(|one| one.has_library(&name_of(&provider.path)));
            match (provider, judged.extended()) {
                (Some(provider), _) if !is_frameworks(provider) => lacking(judged, fault, example, provider),
                (_, Some(framework)) => {
                    let cause = format!("it was built for another release or C++ ABI of {}", framework.title());
                    Diagnosis { id: FindingId::LoaderVersion, cause, cure: Cure::Lines(other_build(judged, framework)) }
                }
                _ => {
                    let package = fault.requester.as_ref().or(judged.package.as_ref());
                    let fix = package
                        .map_or("build it again, against the libraries that are installed here".into(), |one| {
                            judged.commands().reinstall(one)
                        });
                    let cause = format!("no loaded library defines {example}");
                    Diagnosis { id: FindingId::LoaderVersion, cause, cure: Cure::Lines(vec![fix]) }
                }
            }
        }
        _ => unusable(judged, fault),
    }
}

/// A file is damaged, gone, unreadable, or for another machine or Python.
fn unusable(judged: Judged, fault: &Fault) -> Diagnosis {
    let file = fault.error.unusable_file().unwrap_or(&judged.path);
    let of_owner =
        fault.owner.as_ref().map(|owner| format!(" of {} {}", owner.name, owner.version)).unwrap_or_default();
    let state = fault.error.to_string().replacen(&file.display().to_string(), "", 1);
    let fix = match (&fault.error, &fault.owner) {
        (LoadError::OtherPython { .. }, _) if let Some(removal) = off_python_path(judged, file) => removal,
        (LoadError::Unreadable { .. }, _) => {
            format!("let this user read it; `namei -l {}` shows the permissions", quote(&file.to_string_lossy()))
        }
        (_, Some(owner)) => judged.commands().reinstall(owner),
        _ if judged.binaries.installer.as_ref().is_some_and(|installer| installer.python == file) => {
            "install the Python that this link points to, or make the environment again".to_owned()
        }
        (_, None) => format!("install or build {} again", file.display()),
    };
    Diagnosis {
        id: FindingId::LoaderDamaged,
        cause: format!("{}{of_owner}{state}", name_of(file)),
        cure: Cure::Lines(vec![fix]),
    }
}

fn not_found(judged: Judged, fault: &Fault, name: &str) -> Diagnosis {
    let diagnosis = |cause, cure| Diagnosis { id: FindingId::LoaderNotFound, cause, cure };
    let own_cuda = libraries::cuda_of(name).or(judged.cuda.as_ref().map(Version::major));
    // A package with one file for each CUDA is no extension, but it uses the CUDA of the framework that it requires.
    let required = || {
        Judged::all(judged.cx).find(|one| {
            one.kind == Kind::Framework && one.package.as_ref().is_some_and(|one| judged.pin(&one.name).is_some())
        })
    };
    if let Some(framework) = judged.extended().or_else(required).filter(|_| judged.kind != Kind::Framework) {
        let is_frameworks = framework.definition().is_some_and(|one| one.has_library(name));
        let other = framework
            .cuda
            .as_ref()
            .map(Version::major)
            .filter(|cuda| libraries::cuda_of(name).is_some_and(|own| own != *cuda));
        let for_cuda = own_cuda.map(|own| format!("is built for CUDA {own} and ")).unwrap_or_default();
        match other {
            Some(cuda) => {
                let cause = format!("it {for_cuda}needs {name}, but {} is built for CUDA {cuda}", framework.title());
                return diagnosis(cause, Cure::Lines(other_build(judged, framework)));
            }
            None if is_frameworks || (framework.cuda.is_none() && libraries::is_nvidias(name)) => {
                let cause =
                    format!("it {for_cuda}needs {name}, which this build of {} does not have", framework.title());
                return diagnosis(cause, Cure::Lines(other_build(judged, framework)));
            }
            None => {}
        }
    }
    let known = KnownLibrary::of(name);
    if let Some(required) = fault.missing_requirement.as_ref().filter(|_| known.is_none()) {
        let cause =
            format!("{} needs {name}, and its requirement {required} is not installed", requester(judged, fault));
        return diagnosis(cause, Cure::Wheels(vec![required.clone()]));
    }
    let cause = match (known, &fault.other_copy, &fault.other_release) {
        (_, Some(_), _) => format!("{name} is installed, but not where the loader searches"),
        (Some(known), _, Some(other)) => {
            format!("it needs {name}, and {} is here only as {}", known.title, name_of(other))
        }
        (Some(known), ..) => format!("it needs {name}, and {} is not installed", known.title),
        (None, _, Some(other)) => format!("it needs {name}, and only {} is installed", name_of(other)),
        (None, ..) => format!("it needs {name}, which is not installed"),
    };
    diagnosis(cause, get_library(judged, fault, name, own_cuda))
}

fn get_library(judged: Judged, fault: &Fault, name: &str, cuda: Option<u32>) -> Cure {
    let (commands, known) = (judged.commands(), KnownLibrary::of(name));
    let line = |line| Cure::Lines(vec![line]);
    let wheel = known.zip(cuda).map(|(known, cuda)| known.wheel(cuda));
    let framework =
        Component::frameworks().find(|(_, one)| one.has_library(name)).and_then(|(_, one)| one.distributions.first());
    let pin = wheel.as_ref().or(framework).and_then(|wheel| judged.pin(wheel));
    let is_conda = judged.package.as_ref().is_some_and(|package| package.origin == Origin::Conda);
    let finds_wheels = judged.kind == Kind::Framework
        && judged
            .definition()
            .zip(judged.package.as_ref())
            .is_some_and(|(one, package)| one.finds_wheels(package.release.as_ref()));
    let by_gpuenv = || {
        let component =
            Component::installable().find(|one| *one != Component::CUDA && one.definition().sonames().contains(name));
        match (component, cuda.filter(|_| known.is_some())) {
            (Some(component), cuda) => Some(format!(
                "gpuenv install --{component} latest{}",
                cuda.map(|cuda| format!(" --cuda {cuda}")).unwrap_or_default()
            )),
            (None, Some(cuda)) => Some(format!(
                "gpuenv install --cuda {cuda}{}",
                if libraries::stem(name) == "libcudart" { "" } else { " --with math" }
            )),
            (None, None) => None,
        }
    };
    match (pin.filter(|pin| !pin.is_met && !is_conda), &fault.other_copy, known) {
        (Some(pin), ..) if framework.is_some() => line(commands.install(&[requirement(pin)])),
        (Some(pin), ..) => Cure::Wheels(vec![requirement(pin)]),
        (_, None, Some(known)) if is_conda => line(commands.conda(
            &[known.conda.clone()].into_iter().chain(cuda.map(|cuda| format!("cuda-version={cuda}"))).collect_vec(),
        )),
        _ if let Some(wheel) = wheel.filter(|_| finds_wheels && !pin.is_some_and(|pin| pin.is_met) && !is_conda) => {
            Cure::Wheels(vec![match cuda.filter(|cuda| libraries::ending(name) == Some(&cuda.to_string())) {
                Some(cuda) => format!("{wheel}=={cuda}.*"),
                None => wheel,
            }])
        }
        (_, Some(copy), _) => Cure::Directory(copy.parent().unwrap_or(copy).to_owned()),
        _ if let Some(command) = by_gpuenv() => {
            Cure::Lines(vec![format!("{command}, and start the job with `gpuenv run`")])
        }
        _ => line(format!("install {name} with the system's package manager, or put its directory on LD_LIBRARY_PATH")),
    }
}

fn old_glibc(judged: Judged, fault: &Fault, version: &str, provider: &Provider) -> Diagnosis {
    let needed = number_in_version(version).map_or(version.to_owned(), |number| format!("glibc {number}"));
    let here = judged.cx.software.glibc.as_ref().map_or("an older one".to_owned(), Version::to_string);
    let who = requester(judged, fault);
    let rebuild = match fault.requester.as_ref() {
        Some(package) if package.origin == Origin::Conda || package.name.starts_with("nvidia-") => {
            format!("install a build of {} for glibc {here}", package.name)
        }
        Some(package) => judged.commands().rebuild(package),
        None => format!(
            "build {} on this system, or on one with an older glibc",
            fault.error.needed_by().map_or(String::new(), name_of)
        ),
    };
    let fix = judged.removal(&provider.path, provider.rule).filter(|_| fault.other_copy.is_some()).unwrap_or(rebuild);
    let cure = Cure::Lines(vec![fix, format!("or run the job in a container that has {needed} or later")]);
    Diagnosis { id: FindingId::OsTooOld, cause: format!("{who} needs {needed}, and this system has {here}"), cure }
}

/// A library that was found lacks a symbol or a symbol version.
fn lacking(judged: Judged, fault: &Fault, what: &str, provider: &Provider) -> Diagnosis {
    let (name, commands) = (name_of(&provider.path), judged.commands());
    let library = match &fault.owner {
        Some(owner) => format!("the {name} of {} {}", owner.name, owner.version),
        None => provider.path.display().to_string(),
    };
    let cause = format!("{} needs {what}, which {library} lacks", requester(judged, fault));
    let involved =
        [&fault.owner, &fault.requester].into_iter().flatten().filter(|package| package.origin != Origin::Conda);
    let wheel = KnownLibrary::of(&name).zip(judged.cuda.as_ref()).map(|(known, cuda)| known.wheel(cuda.major()));
    // Another framework's pin counts too, so that the fixes for two of them agree.
    let broken_pin = |name: &String| {
        let mut all = [judged].into_iter().chain(Judged::all(judged.cx).filter(|one| one.kind == Kind::Framework));
        all.find_map(|one| one.pin(name).filter(|pin| !pin.is_met).map(requirement))
    };
    let broken = involved.map(|package| &package.name).chain(&wheel).unique().filter_map(broken_pin).collect_vec();
    let gcc = if let LoadError::Version { version, .. } = &fault.error { libraries::gcc_with(version) } else { None };
    let removal = judged.removal(&provider.path, provider.rule).filter(|_| fault.other_copy.is_some());
    let fix = match (removal, &fault.owner, &fault.other_copy, gcc) {
        (Some(removal), ..) => removal,
        _ if !broken.is_empty() => {
            return Diagnosis { id: FindingId::LoaderVersion, cause, cure: Cure::Wheels(broken) };
        }
        _ if libraries::is_drivers(&name) => {
            let cure = Cure::Lines(vec!["upgrade the driver".to_owned()]);
            return Diagnosis { id: FindingId::CudaDriverTooOld, cause, cure };
        }
        (_, Some(Package { origin: Origin::Conda, name, .. }), _, Some(gcc)) => {
            commands.conda(&[format!("{name}>={gcc}")])
        }
        (_, Some(Package { origin: Origin::Conda, name, version, .. }), ..) => {
            commands.conda(&[format!("{name}>{version}")])
        }
        (_, Some(owner), ..) if Some(owner) == fault.requester.as_ref() => commands.reinstall(owner),
        (_, Some(owner), ..) => commands.upgrade(&owner.name, &[]),
        // A file's own search path comes before LD_LIBRARY_PATH, but not before a preloaded library.
        (_, None, Some(copy), _) if provider.rule == crate::host::loader::SearchRule::Rpath || gcc.is_some() => {
            put_first("LD_PRELOAD", copy)
        }
        (_, None, Some(copy), _) => put_first("LD_LIBRARY_PATH", copy.parent().unwrap_or(copy)),
        (.., Some(gcc)) if commands.has_conda() => commands.conda(&[format!("libstdcxx-ng>={gcc}")]),
        (.., Some(gcc)) => match &fault.requester {
            Some(package) if judged.kind != Kind::Framework => commands.rebuild(package),
            _ => format!(
                "put the libstdc++ of GCC {gcc} or later on LD_LIBRARY_PATH, as loading that compiler's module does"
            ),
        },
        _ => match Component::installable().find(|one| one.definition().sonames().contains(name.as_str())) {
            Some(component) => format!("gpuenv install --{component} latest, and start the job with `gpuenv run`"),
            None => format!("install a newer {name}, or build {} again with this one", judged.title()),
        },
    };
    Diagnosis { id: FindingId::LoaderVersion, cause, cure: Cure::Lines(vec![fix]) }
}

/// How to get the build of an extension that suits the installed framework.
pub fn other_build(judged: Judged, framework: Judged) -> Vec<String> {
    let commands = judged.commands();
    let (Some(package), Some(base)) = (&judged.package, &framework.package) else { return Vec::new() };
    if let Some(removal) = off_python_path(judged, &framework.path).filter(|_| judged.path != framework.path) {
        return vec![removal, format!("or, to keep the {} there: {}", framework.title(), commands.rebuild(package))];
    }
    let companion = framework.definition().zip(base.release.as_ref());
    let companion = companion.and_then(|(definition, release)| definition.companion_version(&package.name, release));
    match (companion, judged.pin(&base.name).filter(|pin| !pin.is_met)) {
        (Some(version), _) if base.origin == Origin::Conda => {
            vec![commands.conda(&[format!("{}={version}", package.name)])]
        }
        (Some(version), _) => {
            vec![commands.replace(&[vec![format!("{}=={version}", package.name)], index_of(base)].concat())]
        }
        (None, _) if package.origin == Origin::Conda => vec![commands.reinstall(base)],
        (None, Some(pin)) if package.origin == Origin::Index => {
            let keeping = commands.upgrade(&package.name, &[exactly(base)]);
            let pinned = commands.install(&[requirement(pin)]);
            // Of the two, the older one is upgraded first.
            match pin.least < base.release {
                true => vec![keeping, format!("or, to keep {}: {pinned}", judged.title())],
                false => vec![pinned, format!("or, to keep {}: {keeping}", framework.title())],
            }
        }
        (None, _) if judged.kind == Kind::Library && package.version.is_empty() => {
            vec![format!("build it again with {}", framework.title())]
        }
        (None, _) if package.origin == Origin::Index => {
            let other = format!("or, if the index has no source of it, install its release for {}", framework.title());
            vec![commands.rebuild(package), other]
        }
        (None, _) => vec![commands.rebuild(package)],
    }
}

/// The command that takes a file's directory off `PYTHONPATH`, if that is why Python finds it.
fn off_python_path(judged: Judged, file: &Path) -> Option<String> {
    let dirs = judged.cx.variable("PYTHONPATH")?.split(':').map(Path::new);
    let dir = dirs.filter(|dir| dir.is_absolute()).find(|dir| file.starts_with(dir))?;
    Some(judged.cx.without("PYTHONPATH", &[':'], dir))
}

/// "it", or the library that it loads and whose request failed.
fn requester(judged: Judged, fault: &Fault) -> String {
    match (&fault.requester, fault.error.needed_by()) {
        (Some(package), _) if judged.is_called(&package.name) => "it".to_owned(),
        (Some(package), _) => format!("{} {}", package.name, package.version),
        (None, Some(file)) if file.file_name() != judged.path.file_name() => name_of(file),
        _ => "it".to_owned(),
    }
}

pub fn requirement(pin: &Pin) -> String {
    format!("{}{}", pin.name, pin.specifier)
}
