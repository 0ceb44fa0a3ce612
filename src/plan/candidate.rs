//! What the solver chooses among: for each component its (release, build) pairs, and the host compilers.

use std::collections::BTreeSet;

use super::cost::{Cost, Penalty};
use super::{Pick, Planner};
use crate::host::software::Install;
use crate::recipe::{Build, Recipe, Source};
use crate::stack::{Component, Error, ErrorCode, Key, Requirement, Result, Stack, Version};
use crate::store::HostCompiler;

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Compiler(&'a HostCompiler),
    Host(&'a Recipe, &'a Install),
    Build(&'a Recipe, &'a Build),
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub origin: Origin<'a>,
    pub version: &'a Version,
    /// What it costs whatever else is chosen.
    pub cost: Cost,
}

impl<'a> Candidate<'a> {
    pub fn recipe(&self) -> Option<&'a Recipe> {
        match self.origin {
            Origin::Host(recipe, _) | Origin::Build(recipe, _) => Some(recipe),
            Origin::Compiler(_) => None,
        }
    }

    pub fn component(&self) -> Option<Component> {
        self.recipe().map(|recipe| recipe.component)
    }

    pub fn build(&self) -> Option<&'a Build> {
        match self.origin {
            Origin::Build(_, build) => Some(build),
            _ => None,
        }
    }

    pub fn source(&self) -> Source {
        self.build().map_or(Source::Host, |build| build.from)
    }

    pub fn built_for(&self) -> Option<&'a Version> {
        match self.origin {
            Origin::Host(_, install) => install.built_for.as_ref(),
            _ => self.build()?.built_for.as_ref(),
        }
    }

    /// `None` for what is no MPI or UCX. A source build is CUDA-aware only where it has a toolkit to build with.
    pub fn cuda_aware(&self, with_cuda: bool) -> Option<bool> {
        match self.origin {
            Origin::Host(_, install) => install.cuda_aware,
            Origin::Build(recipe, build) if recipe.component.is_mpi() || recipe.component == Component::UCX => {
                Some(build.cuda_aware && (with_cuda || build.from != Source::Tarball))
            }
            _ => None,
        }
    }

    fn is_among(&self, picks: &[Pick]) -> bool {
        let build = self.build().map(|build| &build.name);
        picks.iter().any(|pick| {
            Some(pick.component) == self.component() && pick.version == *self.version && pick.build.as_ref() == build
        })
    }

    /// The keys that choosing it sets.
    pub fn keys(&self) -> Vec<Key> {
        let Some(component) = self.component() else { return vec![Key::Gcc, Key::Clang] };
        let header = (component == Component::CUDA).then_some(Key::CudaHeader);
        [Some(component.into()), Key::built_for(component), component.is_mpi().then_some(Key::Mpi), header]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn apply(&self, stack: &mut Stack) {
        match self.origin {
            Origin::Compiler(compiler) => compiler.describe(stack),
            Origin::Host(recipe, _) | Origin::Build(recipe, _) => {
                stack.set(recipe.component, self.version.clone());
                if let Some(key) = Key::built_for(recipe.component) {
                    stack.set(key, self.built_for().cloned());
                }
                if recipe.component == Component::CUDA {
                    // The recipe patches those that gpuenv installs.
                    stack.set_cuda_header(if let Origin::Host(_, install) = self.origin {
                        install.maths_header
                    } else {
                        None
                    });
                }
            }
        }
    }

    /// The keys of `stack` that it cannot be installed with.
    pub fn unmet<'s>(&'s self, stack: &'s Stack) -> impl Iterator<Item = Key> + 's {
        let other_major = match (self.origin, self.built_for(), stack.version(Key::CUDA)) {
            (Origin::Host(..), Some(built_for), Some(cuda)) => built_for.major() != cuda.major(),
            _ => false,
        };
        self.build().into_iter().flat_map(|build| build.need.missed(stack)).chain(other_major.then_some(Key::CUDA))
    }

    /// The keys that [`Self::unmet`] and [`Self::lacks_in`] can turn on.
    pub fn asks_of(&self) -> impl Iterator<Item = Key> {
        let of_build = self
            .build()
            .into_iter()
            .flat_map(|build| build.need.keys().chain(build.need_provided.keys().map(|one| Key::from(*one))));
        of_build.chain(matches!(self.origin, Origin::Host(..)).then_some(Key::CUDA))
    }

    /// Equal for the releases of one build, which all ask the same of the others.
    pub fn origin_id(&self) -> usize {
        match self.origin {
            Origin::Compiler(compiler) => std::ptr::from_ref(compiler).addr(),
            Origin::Host(_, install) => std::ptr::from_ref(install).addr(),
            Origin::Build(_, build) => std::ptr::from_ref(build).addr(),
        }
    }

    /// A file that it needs of `other`, which `other` lacks. A copy on the host is taken to be whole.
    pub fn lacks_in(&self, other: &Self) -> Option<&'a String> {
        let Origin::Build(recipe, build) = other.origin else { return None };
        let mut needed = self.build()?.need_provided.get(&recipe.component)?.iter();
        needed.find(|file| !recipe.provides.contains(file) && !build.provides.contains(file))
    }
}

impl<'a> Planner<'a> {
    pub(super) fn compilers(&self) -> Vec<Candidate<'a>> {
        let mut compilers: Vec<&HostCompiler> = self.target.compilers.iter().collect();
        compilers.sort_by(|a, b| b.version.cmp(&a.version));
        let candidate = |(position, compiler): (usize, &'a HostCompiler)| {
            let is_other = Some(compiler) != self.target.default_compiler.as_ref();
            let cost = Cost::of(Penalty::OtherCompiler, is_other) + Cost::tie_break(position);
            Candidate { origin: Origin::Compiler(compiler), version: &compiler.version, cost }
        };
        compilers.into_iter().enumerate().map(candidate).collect()
    }

    /// Never empty: the error says which part of the request left nothing.
    pub(super) fn candidates(&self, recipe: &'a Recipe, with_cuda: bool) -> Result<Vec<Candidate<'a>>> {
        let (component, any) = (recipe.component, Requirement::default());
        let wanted = self.request.versions.get(&component).unwrap_or(&any);
        let mut candidates = self.offers(recipe);
        candidates.retain(|candidate| match candidate.origin {
            Origin::Build(..) => wanted.matches_release(candidate.version),
            _ => wanted.matches(candidate.version),
        });
        if candidates.is_empty() {
            return Err(self.no_recipe(recipe, wanted));
        }
        let offered: BTreeSet<&str> = candidates.iter().map(|candidate| candidate.source().into_str()).collect();
        candidates.retain(|candidate| self.request.from.order(component).contains(&candidate.source()));
        let name = format!("{} {wanted}", component.title()).replace(" *", "");
        if candidates.is_empty() {
            let asked: Vec<&str> = self.request.from.order(component).iter().map(|source| source.into_str()).collect();
            return Err(Error::new(ErrorCode::NoRecipe, format!("{name} cannot be had from {}", asked.join(" or ")))
                .hint(format!(
                    "it can come from {}; see --from",
                    offered.into_iter().collect::<Vec<_>>().join(" or ")
                )));
        }
        candidates.retain(|candidate| self.has_asked_options(recipe, candidate));
        if candidates.is_empty() {
            return Err(Error::new(
                ErrorCode::NoRecipe,
                format!("no build of {name} from these sources has the options that were asked for"),
            )
            .hint("allow more sources with --from, or leave the option out"));
        }
        candidates.retain(|candidate| self.is_available(candidate));
        if candidates.is_empty() {
            return Err(Error::new(
                ErrorCode::Unavailable,
                format!("{name} cannot be had from any source that is open"),
            ));
        }
        self.price(recipe, &mut candidates, with_cuda);
        Ok(candidates)
    }

    /// The copies on the host, the active one first, and then every release of every build.
    pub(super) fn offers(&self, recipe: &'a Recipe) -> Vec<Candidate<'a>> {
        let mut installs: Vec<&Install> =
            self.target.installs.iter().filter(|install| install.component == recipe.component).collect();
        installs.sort_by_key(|install| !install.active);
        let on_host = installs.into_iter().map(|install| (Origin::Host(recipe, install), &install.version));
        let built = recipe
            .builds
            .iter()
            .flat_map(|build| build.versions.iter().map(move |version| (Origin::Build(recipe, build), version)));
        on_host.chain(built).map(|(origin, version)| Candidate { origin, version, cost: Cost::ZERO }).collect()
    }

    fn no_recipe(&self, recipe: &'a Recipe, wanted: &Requirement) -> Error {
        let component = recipe.component;
        if !self.matrix.releases(component).any(|release| wanted.matches_release(&release.version)) {
            return self.matrix.unknown_version(component, wanted);
        }
        let offered: Vec<&Version> =
            self.offers(recipe).iter().map(|offer| offer.version).collect::<BTreeSet<_>>().into_iter().collect();
        Error::new(ErrorCode::NoRecipe, format!("there is no recipe for {} {wanted}", component.title()))
            .hint(format!("the nearest with a recipe are {}", wanted.nearest_of(&offered)))
    }

    /// What a copy on the host was built with is not known, so it cannot serve an option.
    fn has_asked_options(&self, recipe: &Recipe, candidate: &Candidate) -> bool {
        let mut asked =
            recipe.options.keys().filter(|option| self.request.stance(recipe.component, option) == Some(true));
        asked.all(|option| candidate.build().is_some_and(|build| build.options.contains(option)))
    }

    pub(super) fn options_of(&self, candidate: &Candidate) -> Vec<String> {
        let Origin::Build(recipe, build) = candidate.origin else { return Vec::new() };
        self.request.options(recipe).filter(|option| build.options.contains(option)).cloned().collect()
    }

    pub(super) fn is_available(&self, candidate: &Candidate) -> bool {
        let history = self.history;
        let is_open = !history.closed.contains(&candidate.source()) || candidate.is_among(&history.stored);
        is_open && !candidate.is_among(&history.unavailable) && (!history.frozen || candidate.is_among(&history.kept))
    }

    pub(super) fn price(&self, recipe: &Recipe, candidates: &mut [Candidate<'a>], with_cuda: bool) {
        let (component, wanted) = (recipe.component, self.request.versions.get(&recipe.component));
        let versions: Vec<&Version> =
            candidates.iter().map(|candidate| candidate.version).collect::<BTreeSet<_>>().into_iter().collect();
        let order =
            if self.request.from.named(component).is_some() { Penalty::AskedOrder } else { Penalty::DefaultOrder };
        for (position, candidate) in candidates.iter_mut().enumerate() {
            let age = versions.len() - versions.partition_point(|version| *version <= candidate.version);
            let (source, options) = (candidate.source(), self.options_of(candidate));
            let is_installed = source == Source::Host || candidate.is_among(&self.history.stored);
            let mut downloads =
                candidate.build().into_iter().flat_map(|build| build.downloads_for(candidate.version, &options));
            let lacks_checksum = downloads.any(|download| !download.sha256.contains_key(candidate.version));
            let mut tools = candidate.build().into_iter().flat_map(|build| &build.tools);
            let lacks_tool = !is_installed && tools.any(|tool| self.history.missing_tools.contains(tool));
            let rank = self.request.from.order(component).iter().position(|one| *one == source).unwrap_or(0);
            candidate.cost = Cost::of(Penalty::Changed, !candidate.is_among(&self.history.kept))
                + Cost::of(Penalty::NotLatest, if wanted.is_some_and(Requirement::is_latest) { age } else { 0 })
                + Cost::of(Penalty::NotInstalled, !is_installed)
                + Cost::of(Penalty::Compiled, source == Source::Tarball)
                + Cost::of(Penalty::NoChecksum, lacks_checksum)
                + Cost::of(Penalty::MissingTool, lacks_tool)
                + Cost::of(Penalty::NotCudaAware, with_cuda && candidate.cuda_aware(with_cuda) == Some(false))
                + Cost::of(order, rank)
                + Cost::of(
                    Penalty::DefaultOrder,
                    matches!(candidate.origin, Origin::Host(_, install) if !install.active),
                )
                + Cost::of_age(component, wanted.is_some(), age)
                + Cost::tie_break(position);
        }
    }
}
