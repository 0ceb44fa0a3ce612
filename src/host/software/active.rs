//! Decides which copy of each component a program would use.

use std::cmp::Reverse;
use std::path::Path;

use super::model::{DEFAULT_LINK, Install, Library, Software};
use super::mpi;
use super::scanner::{Scanner, owner};
use crate::host::loader::SearchRule;
use crate::stack::{Component, Definition};

pub fn mark(scanner: &Scanner, software: &mut Software) {
    let selector = Selector { scanner, software };
    let others = Component::all().filter(|component| *component != Component::CUDA && !component.is_mpi());
    let others = others.map(|component| selector.other(component));
    let chosen: Vec<Install> = [selector.cuda(), selector.mpi()].into_iter().chain(others).flatten().cloned().collect();
    for install in &mut software.installs {
        install.active = chosen.contains(install);
    }
    for Install { component, prefix, .. } in &chosen {
        tracing::debug!("the {component} in use is the one in {}", prefix.display());
    }
}

struct Selector<'a> {
    scanner: &'a Scanner<'a>,
    software: &'a Software,
}

impl<'a> Selector<'a> {
    fn cuda(&self) -> Option<&'a Install> {
        let cuda = Component::CUDA;
        let runtime = |is_rule: fn(SearchRule) -> bool| {
            let runtimes = self.software.libraries.iter().rev().filter(|(name, _)| name.starts_with("libcudart."));
            let mut runtimes = runtimes.filter(|(_, library)| library.rule.is_some_and(is_rule));
            runtimes.find_map(|(_, library)| self.owner(cuda, &library.path))
        };
        let default = || self.scanner.root.resolve(DEFAULT_LINK);
        runtime(|rule| rule == SearchRule::Mapped)
            .or_else(|| self.owner(cuda, &self.scanner.which("nvcc")?))
            .or_else(|| self.software.named(cuda))
            .or_else(|| runtime(|rule| !matches!(rule, SearchRule::Cache | SearchRule::Default)))
            .or_else(|| default().and_then(|default| self.software.all(cuda).find(|install| install.prefix == default)))
            .or_else(|| self.in_wheel(cuda))
            .or_else(|| self.software.in_conda(cuda))
            .or_else(|| runtime(|_| true))
    }

    fn mpi(&self) -> Option<&'a Install> {
        let of_program = |name| {
            let path = self.scanner.which(name)?;
            self.owner(mpi::family_within(self.scanner, self.software, &path)?, &path)
        };
        let of_library = |is_wanted: fn(&Library) -> bool| {
            mpi::SONAMES.iter().find_map(|(name, family)| {
                self.owner(*family, &self.software.libraries.get(*name).filter(|library| is_wanted(library))?.path)
            })
        };
        of_library(|library| library.rule == Some(SearchRule::Mapped))
            .or_else(|| ["mpicc", "mpirun", "mpiexec"].into_iter().find_map(of_program))
            .or_else(|| self.software.named(Component::OPENMPI).or(self.software.named(Component::MPICH)))
            .or_else(|| of_library(|_| true))
    }

    fn other(&self, component: Component) -> Option<&'a Install> {
        let Definition { libraries, programs, .. } = component.definition();
        let mut loaded: Vec<&Library> = libraries.iter().filter_map(|name| self.software.libraries.get(name)).collect();
        loaded.sort_by_key(|library| library.rule.map(|rule| rule as u8));
        let by_library = loaded.iter().find_map(|library| self.owner(component, &library.path));
        by_library
            .or_else(|| programs.iter().find_map(|name| self.owner(component, &self.scanner.which(name)?)))
            .or_else(|| self.software.named(component))
            .or_else(|| self.in_wheel(component))
            .or_else(|| self.software.in_conda(component))
            // Nothing loads or runs a component that has only headers, so the first copy that was found counts.
            .or_else(|| self.software.all(component).find(|_| libraries.is_empty() && programs.is_empty()))
    }

    /// Python programs find their wheels without a search path.
    fn in_wheel(&self, component: Component) -> Option<&'a Install> {
        let python = &self.software.python;
        let is_left_over = |install: &Install| {
            component == Component::CUDA && python.cuda().is_some_and(|cuda| cuda.major() != install.version.major())
        };
        let wheels = self.software.all(component).filter(|install| !is_left_over(install));
        let ranked = wheels.filter_map(|install| Some((python.rank_of(&install.prefix)?, install)));
        ranked.max_by_key(|(rank, install)| (Reverse(*rank), &install.version)).map(|(_, install)| install)
    }

    fn owner(&self, component: Component, file: &Path) -> Option<&'a Install> {
        owner(self.scanner, self.software, component, file)
    }
}
