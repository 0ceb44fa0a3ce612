//! Follows a framework's import, and then its first use of the GPU, by the steps in its component's entry.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::distribution::Distribution;
use super::follower::{Follower, cuda_of_names};
use super::model::{Kind, Loadable, Pin};
use crate::host::loader::{LoadError, Loaded, Process, Visibility};
use crate::host::software::file_name;
use crate::stack::libraries::KnownLibrary;
use crate::stack::normalised;
use crate::stack::{Component, Framework, LoadStep, Place, Version};

/// A framework that has been followed.
pub struct Imported<'a> {
    pub loadable: Loadable,
    /// Python after the import, if that succeeds.
    pub process: Option<Process<'a>>,
}

pub struct Import<'a> {
    follower: &'a Follower<'a>,
    component: Component,
    definition: &'static Framework,
    parts: Vec<&'a Distribution>,
    /// The steps that this release takes, each with its files.
    steps: Vec<(&'static LoadStep, Vec<PathBuf>)>,
    pins: Vec<Pin>,
    cuda: Option<Version>,
}

impl<'a> Import<'a> {
    /// `None` if the framework is not installed.
    pub fn new(follower: &'a Follower<'a>, component: Component, definition: &'static Framework) -> Option<Self> {
        let parts = follower.installed.parts_of(definition);
        let release = parts.first()?.release();
        let steps = definition.steps(release.as_ref());
        let files = |step: &LoadStep| step.files.iter().flat_map(|pattern| files(follower, &parts, pattern)).collect();
        let steps = steps.map(|step| (step, files(step))).collect();
        let pins = [follower.installed.pins(&parts), same_versions(definition, &parts)].concat();
        let import = Self { follower, component, definition, parts, steps, pins, cuda: None };
        Some(Self { cuda: import.find_cuda(), ..import })
    }

    /// Follows the framework in a process that starts as `start`.
    pub fn follow(&self, start: &Result<Process<'a>, Vec<LoadError>>) -> Imported<'a> {
        let (follower, main) = (self.follower, self.parts[0]);
        let mut loadable = Loadable {
            kind: Kind::Framework,
            path: main.roots.last().cloned().unwrap_or_default(),
            package: Some(main.package(follower.root)),
            modules: self
                .parts
                .iter()
                .map(|part| part.name.clone())
                .chain([normalised(&self.definition.module)])
                .unique()
                .skip(1)
                .collect(),
            framework: Some(self.component),
            cuda: self.cuda.clone(),
            followed: self.steps.iter().filter(|(step, _)| !step.gpu).map(|(_, files)| files.len()).sum(),
            pins: self.pins.clone(),
            ..Loadable::default()
        };
        if loadable.followed == 0 {
            return Imported { loadable, process: None };
        }
        let places = Cell::new(&[][..]);
        let imported = start.clone().and_then(|mut process| {
            let mut steps = self.steps.iter().filter(|(step, _)| !step.gpu);
            steps.try_for_each(|(step, files)| self.take(&mut process, step, files, &places)).map(|()| process)
        });
        let mut process = match imported {
            Ok(process) => process,
            Err(errors) => {
                let files = errors
                    .iter()
                    .filter_map(LoadError::needed_by)
                    .chain(errors.iter().filter_map(|one| Some(&*one.provider()?.path)));
                loadable.shared_files = files.filter_map(|file| follower.installed.shared_file(file)).take(1).collect();
                loadable.faults = follower.faults(errors, false);
                return Imported { loadable, process: None };
            }
        };
        let for_gpu = self.steps.iter().filter(|(step, _)| step.gpu);
        let errors = for_gpu.filter_map(|(step, files)| self.take(&mut process, step, files, &places).err());
        let mut errors = errors.flatten().collect_vec();
        errors.extend(follower.open_parts(&mut process));
        loadable.faults = follower.faults(errors, true);
        follower.describe(&mut loadable, &process, start.as_ref().map_or(0, |start| start.objects().len()));
        // conda's PyTorch also loads MAGMA, which is built for more GPUs than PyTorch itself.
        let is_own = |object: &&Loaded| self.definition.has_library(file_name(&object.path));
        loadable.device_code =
            follower.main_code(process.objects().filter(is_own)).map_or(loadable.device_code, |own| vec![own]);
        loadable.libraries = follower.copies(&process);
        Imported { loadable, process: Some(process) }
    }

    fn take(
        &self,
        process: &mut Process,
        step: &'static LoadStep,
        files: &[PathBuf],
        places: &Cell<&'static [Place]>,
    ) -> Result<(), Vec<LoadError>> {
        for path in step.wheels.iter().filter_map(|stem| self.sonames(stem).iter().find_map(|name| self.in_wheel(name)))
        {
            process.open(&path, Visibility::Local, &|_| None).ok();
        }
        let fallback = |name: &str| {
            let found = step.or.iter().find_map(|place| self.look_in(*place, name)).inspect(|_| places.set(&step.or));
            found.or_else(|| places.get().iter().find_map(|place| self.look_in(*place, name)))
        };
        let visibility = if step.global { Visibility::Global } else { Visibility::Local };
        let open = |file: &PathBuf| match () {
            () if !self.follower.suits_python(file) => Err(vec![LoadError::OtherPython { path: file.clone() }]),
            () if !self.follower.root.exists(file) => Err(vec![self.follower.gone(file.clone())]),
            () => process.open(file, visibility, &fallback),
        };
        let (loaded, mut errors): (Vec<()>, Vec<_>) = files.iter().map(open).partition_result();
        if step.one_of && !loaded.is_empty() {
            errors.clear();
        }
        // A build without the step's files has no GPU support.
        for stem in step.opens.iter().filter(|_| step.files.is_empty() || !files.is_empty()) {
            let requester = files.first().map_or(Path::new(""), PathBuf::as_path);
            let endings =
                KnownLibrary::of(stem).filter(|_| step.any_cuda).into_iter().flat_map(KnownLibrary::all_endings);
            let names = self.sonames(stem).into_iter().chain(endings.map(|ending| format!("{stem}.so.{ending}")));
            let tries = names.map(|name| process.open_by_name(&name, requester, &fallback));
            let tries = tries.take_while_inclusive(Result::is_err).collect_vec();
            errors.extend(
                tries.first().filter(|_| tries.iter().all(Result::is_err)).and_then(|first| first.clone().err()),
            );
        }
        if errors.is_empty() { Ok(()) } else { Err(errors.concat()) }
    }

    /// The names that a library may have for this build. Where several could be meant, the build's pin decides.
    fn sonames(&self, stem: &str) -> Vec<String> {
        let Some((library, cuda)) = KnownLibrary::of(stem).zip(self.cuda.as_ref()) else { return Vec::new() };
        let pin = self.pins.iter().find(|pin| pin.name == library.wheel(cuda.major()));
        let pinned = pin.and_then(|pin| pin.least.as_ref()).map(|least| least.major().to_string());
        let endings = library.endings(cuda.major()).collect_vec();
        let only = endings.iter().copied().find(|ending| Some(*ending) == pinned.as_deref());
        only.map_or(endings, |only| vec![only]).iter().map(|ending| format!("{stem}.so.{ending}")).collect()
    }

    /// A library's copy in the wheel for this build's CUDA, or else in any wheel of NVIDIA's.
    fn in_wheel(&self, name: &str) -> Option<PathBuf> {
        let own = KnownLibrary::of(name).zip(self.cuda.as_ref()).map(|(library, cuda)| library.wheel(cuda.major()));
        let copies = self.follower.installed.named(name);
        let copies = copies
            .filter(|(owner, binary)| owner.name.starts_with("nvidia-") && self.follower.root.exists(&binary.path));
        copies.min_by_key(|(owner, _)| Some(&owner.name) != own.as_ref()).map(|(_, binary)| binary.path.clone())
    }

    fn look_in(&self, place: Place, name: &str) -> Option<PathBuf> {
        let Follower { scanner, environment, .. } = self.follower;
        let dirs = match place {
            Place::Wheels => return self.in_wheel(name),
            Place::Prefix => environment.prefixes.iter().take(1).map(|prefix| prefix.join("lib")).collect_vec(),
            Place::CudaHome => {
                let homes = Component::CUDA.definition().home.iter().filter_map(|name| scanner.variable(name));
                homes.flat_map(|home| ["lib64", "lib"].map(|lib| Path::new(home).join(lib))).collect()
            }
        };
        scanner.first_in(&dirs, name)
    }

    /// The CUDA that the build states, that is in its name, that its files link with, or that its wheels are for.
    fn find_cuda(&self) -> Option<Version> {
        if self.component == Component::TORCH {
            return self
                .follower
                .software
                .python
                .torch
                .as_ref()
                .and_then(|torch| torch.cuda.clone())
                .or_else(|| self.linked_cuda());
        }
        let major = |name: &String| {
            let after = name.split(['-', '+']).skip(1).find_map(|word| word.strip_prefix("cu"))?;
            after.trim_start_matches("da").get(..2)?.parse().ok()
        };
        let named = self.parts.iter().flat_map(|part| [&part.name, &part.version]).find_map(major);
        let mut wheels = self.pins.iter().map(|pin| &pin.name).filter(|name| name.starts_with("nvidia-"));
        // A build with no files for the GPU may still list those wheels, under an extra.
        let has_gpu_files = self.steps.iter().any(|(step, files)| step.gpu && !files.is_empty());
        named.or_else(|| self.linked_cuda()).or_else(|| wheels.find_map(major).filter(|_| has_gpu_files))
    }

    fn linked_cuda(&self) -> Option<Version> {
        let modules =
            self.steps.iter().flat_map(|(_, files)| files).filter_map(|file| self.follower.linker.module(file).ok());
        modules.into_iter().find_map(|module| cuda_of_names(&module.dynamic.needed))
    }
}

/// The files that match a glob, or else those that should. Modules for other Pythons count only if there are no others.
fn files(follower: &Follower, parts: &[&Distribution], pattern: &str) -> Vec<PathBuf> {
    let roots = parts.iter().flat_map(|part| &part.roots).unique();
    let mut files =
        roots.map(|dir| follower.root.glob(dir, pattern)).find(|files| !files.is_empty()).unwrap_or_default();
    if let Some(pattern) = glob::Pattern::new(pattern).ok().filter(|_| files.is_empty()) {
        let listed = parts.iter().flat_map(|part| &part.binaries).filter(|binary| pattern.matches(&binary.relative));
        files.extend(listed.map(|binary| binary.path.clone()).filter(|path| follower.is_really_gone(path)));
    }
    if files.iter().any(|file| follower.suits_python(file)) {
        files.retain(|file| follower.suits_python(file));
    }
    files
}

/// A pin for each part that must have the version of another, which no metadata says.
fn same_versions(definition: &Framework, parts: &[&Distribution]) -> Vec<Pin> {
    let mut parts = parts.iter().filter(|part| definition.shares_its_version(&part.name));
    let Some((first, release)) = parts.next().and_then(|first| Some((first, first.release()?))) else {
        return Vec::new();
    };
    let pin = |part: &&Distribution| Pin {
        name: part.name.clone(),
        specifier: format!("=={release}"),
        least: Some(release.clone()),
        by: first.name.clone(),
        installed: Some(part.version.clone()),
        is_met: part.release().as_ref() == Some(&release),
        is_enforced: true,
    };
    parts.map(pin).collect()
}
