//! Which copy of each component would be used.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::installs::MARKS;
use super::survey::{Survey, dir_of};
use super::{Install, Library, Software, mpi};
use crate::host::loader::Rule;
use crate::stack::Component;

pub fn mark(survey: &Survey, software: &mut Software) {
    let choice = Choice { survey, software };
    let others = MARKS.iter().filter(|marks| marks.component != Component::CUDA && !marks.component.is_mpi());
    let others = others.map(|marks| choice.other(marks.component, marks.libraries, marks.programs));
    let chosen: Vec<Install> = [choice.cuda(), choice.mpi()].into_iter().chain(others).flatten().cloned().collect();
    for install in &mut software.installs {
        install.active = chosen.contains(install);
    }
}

/// The copy of `component` that a program or library belongs to.
/// A store package that links to the host's files owns the links, and the host's copy owns the files.
pub fn owner<'a>(survey: &Survey, software: &'a Software, component: Component, file: &Path) -> Option<&'a Install> {
    let holding = |dir: PathBuf| {
        let holds = |install: &&Install| install.bin.iter().chain(&install.lib).any(|own| survey.real(own) == dir);
        software.all(component).find(holds)
    };
    let real = survey.real(file);
    let above = || software.all(component).find(|install| !install.shared && real.starts_with(&install.prefix));
    holding(survey.real(dir_of(file))).or_else(|| holding(dir_of(&real).to_owned())).or_else(above)
}

struct Choice<'a> {
    survey: &'a Survey<'a>,
    software: &'a Software,
}

impl<'a> Choice<'a> {
    fn cuda(&self) -> Option<&'a Install> {
        let cuda = Component::CUDA;
        let runtime = |is_rule: fn(Rule) -> bool| {
            let runtimes = self.software.libraries.iter().rev().filter(|(name, _)| name.starts_with("libcudart."));
            let mut runtimes = runtimes.filter(|(_, library)| library.rule.is_some_and(is_rule));
            runtimes.find_map(|(_, library)| self.owner(cuda, &library.path))
        };
        let default = || self.survey.root.resolve(super::DEFAULT_LINK);
        runtime(|rule| rule == Rule::Mapped)
            .or_else(|| self.owner(cuda, &self.survey.which("nvcc")?))
            .or_else(|| self.software.named(cuda))
            .or_else(|| runtime(|rule| !matches!(rule, Rule::Cache | Rule::Default)))
            .or_else(|| default().and_then(|default| self.software.all(cuda).find(|install| install.prefix == default)))
            .or_else(|| self.in_wheel(cuda))
            .or_else(|| self.software.in_conda(cuda))
            .or_else(|| runtime(|_| true))
    }

    fn mpi(&self) -> Option<&'a Install> {
        let of_program = |name| {
            let path = self.survey.which(name)?;
            self.owner(mpi::family_within(self.survey, self.software, &path)?, &path)
        };
        let of_library = |is_wanted: fn(&Library) -> bool| {
            mpi::SONAMES.iter().find_map(|(name, family)| {
                self.owner(*family, &self.software.libraries.get(*name).filter(|library| is_wanted(library))?.path)
            })
        };
        of_library(|library| library.rule == Some(Rule::Mapped))
            .or_else(|| ["mpicc", "mpirun", "mpiexec"].into_iter().find_map(of_program))
            .or_else(|| self.software.named(Component::OPENMPI).or(self.software.named(Component::MPICH)))
            .or_else(|| of_library(|_| true))
    }

    fn other(&self, component: Component, libraries: &[&str], programs: &[&str]) -> Option<&'a Install> {
        let mut loaded: Vec<&Library> =
            libraries.iter().filter_map(|name| self.software.libraries.get(*name)).collect();
        loaded.sort_by_key(|library| library.rule.map(|rule| rule as u8));
        let by_library = loaded.iter().find_map(|library| self.owner(component, &library.path));
        by_library
            .or_else(|| programs.iter().find_map(|name| self.owner(component, &self.survey.which(name)?)))
            .or_else(|| self.software.named(component))
            .or_else(|| self.in_wheel(component))
            .or_else(|| self.software.in_conda(component))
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
        owner(self.survey, self.software, component, file)
    }
}
