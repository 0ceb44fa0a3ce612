//! The store's planner and its candidates for the solver: the host's compilers, and each component's copies and builds.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;

use super::model::Pick;
use super::request::{Request, describe};
use super::solver::{Candidate, Cost, Penalty, SolverTask};
use super::target::Target;
use crate::host::software::Install;
use crate::matrix::Matrix;
use crate::recipe::{Build, Recipe, Recipes, Source};
use crate::stack::{Component, Error, ErrorCode, GpuKind, Key, Requirement, Result, Stack, Version};
use crate::store::HostCompiler;

pub type StoreTask<'a> = SolverTask<'a, StoreCandidate<'a>>;

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Compiler(&'a HostCompiler),
    Host(&'a Recipe, &'a Install),
    Build(&'a Recipe, &'a Build),
}

#[derive(Clone, Copy, Debug)]
pub struct StoreCandidate<'a> {
    pub origin: Origin<'a>,
    pub version: &'a Version,
    pub cost: Cost,
}

impl<'a> StoreCandidate<'a> {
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
        if let Origin::Build(_, build) = self.origin { Some(build) } else { None }
    }

    pub fn host_copy(&self) -> Option<&'a Install> {
        if let Origin::Host(_, install) = self.origin { Some(install) } else { None }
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

    /// `None` unless this is an MPI or UCX. A source build is CUDA-aware only if the plan has a toolkit.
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
        let this = (self.component(), self.version, self.build().map(|build| &build.name));
        picks.iter().any(|pick| (Some(pick.component), &pick.version, pick.build.as_ref()) == this)
    }

    /// A file that this candidate needs from `other`, and that `other` lacks. A host copy is assumed to be complete.
    pub fn lacks_in(&self, other: &Self) -> Option<&'a String> {
        let Origin::Build(recipe, build) = other.origin else { return None };
        let mut needed = self.build()?.need_provided.get(&recipe.component)?.iter();
        needed.find(|file| !recipe.provides.contains(file) && !build.provides.contains(file))
    }
}

impl<'a> Candidate for StoreCandidate<'a> {
    const CONFLICT: Penalty = Penalty::Violation;

    fn cost(&self) -> Cost {
        self.cost
    }

    fn keys(&self) -> Vec<Key> {
        let Some(component) = self.component() else { return vec![Key::Gcc, Key::Clang] };
        let header = (component == Component::CUDA).then_some(Key::CudaHeader);
        let mpi = component.is_mpi().then_some(Key::Mpi);
        [Some(component.into()), Key::built_for(component), mpi, header].into_iter().flatten().collect()
    }

    fn apply(&self, stack: &mut Stack) {
        let component = match self.origin {
            Origin::Compiler(compiler) => return compiler.describe(stack),
            Origin::Host(recipe, _) | Origin::Build(recipe, _) => recipe.component,
        };
        stack.set(component, self.version.clone());
        Key::built_for(component).into_iter().for_each(|key| stack.set(key, self.built_for().cloned()));
        if component == Component::CUDA {
            // The recipe patches the header of a toolkit that gpuenv installs, so only a host copy's header counts.
            stack.set_cuda_header(self.host_copy().and_then(|install| install.maths_header));
        }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.lacks_in(other).is_some()
    }

    fn demands_id(&self) -> usize {
        match self.origin {
            Origin::Compiler(compiler) => std::ptr::from_ref(compiler).addr(),
            Origin::Host(_, install) => std::ptr::from_ref(install).addr(),
            Origin::Build(_, build) => std::ptr::from_ref(build).addr(),
        }
    }

    fn unmet<'s>(&'s self, stack: &'s Stack) -> impl Iterator<Item = Key> + 's {
        let other_major = match (self.origin, self.built_for(), stack.version(Key::CUDA)) {
            (Origin::Host(..), Some(built_for), Some(cuda)) => built_for.major() != cuda.major(),
            _ => false,
        };
        self.build().into_iter().flat_map(move |build| build.need.missed(stack)).chain(other_major.then_some(Key::CUDA))
    }

    fn demanded_keys(&self) -> impl Iterator<Item = Key> {
        let keys = |build: &'a Build| build.need.keys().chain(build.need_provided.keys().map(|one| Key::from(*one)));
        self.build().into_iter().flat_map(keys).chain(self.host_copy().map(|_| Key::CUDA))
    }
}

impl fmt::Display for StoreCandidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Compiler(compiler) => write!(f, "{} {}", compiler.family.title(), self.version),
            Origin::Host(recipe, _) | Origin::Build(recipe, _) => {
                write!(f, "{} {} from {}", recipe.component.title(), self.version, self.source())
            }
        }
    }
}

/// The candidates' distinct releases, oldest first.
pub fn releases<'a>(candidates: &[StoreCandidate<'a>]) -> Vec<&'a Version> {
    Vec::from_iter(candidates.iter().map(|candidate| candidate.version).collect::<BTreeSet<_>>())
}

/// What earlier runs and this machine's tools add to a request.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The environment's or the lock's earlier picks, which are kept while they fit.
    pub kept: Vec<Pick>,
    /// Only the kept picks may be chosen.
    pub frozen: bool,
    /// What the store has, which costs nothing to use.
    pub stored: Vec<Pick>,
    /// Sources whose client is missing or can't reach its index.
    pub closed: Vec<Source>,
    /// Picks whose files can't be had.
    pub unavailable: Vec<Pick>,
    /// The programs among the builds' `tools` that this machine lacks.
    pub missing_tools: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub matrix: &'a Matrix,
    pub recipes: &'a Recipes,
    pub target: &'a Target,
    pub request: &'a Request,
    pub history: &'a History,
}

impl<'a> Planner<'a> {
    /// The solver's input: a level for the compiler, and one for each component of the request.
    pub(super) fn task(&self) -> Result<StoreTask<'a>> {
        let mut recipes = self.request.recipes(self.recipes)?;
        let with_cuda = recipes.iter().any(|recipe| recipe.component == Component::CUDA);
        let mut levels = Vec::from_iter((!self.target.compilers.is_empty()).then(|| self.compilers()));
        // The toolkit and the components with the most needs go first. The other levels then hardly constrain each
        // other, which keeps the search's lower bound tight.
        recipes.sort_by_key(|recipe| (recipe.component != Component::CUDA, Reverse(recipe.needs.len())));
        for recipe in recipes {
            levels.push(self.candidates(recipe, with_cuda)?);
        }
        Ok(SolverTask::new(self.matrix.rules(), GpuKind::each_in(&self.target.gpus, &self.target.machine), levels))
    }

    fn compilers(&self) -> Vec<StoreCandidate<'a>> {
        let compilers = self.target.compilers.iter().sorted_by_key(|compiler| Reverse(&compiler.version));
        let candidate = |(position, compiler): (usize, &'a HostCompiler)| {
            let is_other = Some(compiler) != self.target.default_compiler.as_ref();
            let cost = Cost::of(Penalty::OtherCompiler, is_other) + Cost::tie_break(position);
            StoreCandidate { origin: Origin::Compiler(compiler), version: &compiler.version, cost }
        };
        compilers.enumerate().map(candidate).collect()
    }

    /// The candidates that the request allows. If there are none, the error names the cause.
    fn candidates(&self, recipe: &'a Recipe, with_cuda: bool) -> Result<Vec<StoreCandidate<'a>>> {
        let (component, any) = (recipe.component, Requirement::default());
        let wanted = self.request.versions.get(&component).unwrap_or(&any);
        let mut candidates = self.all_candidates(recipe);
        candidates.retain(|candidate| match candidate.origin {
            Origin::Build(..) => wanted.matches_release(candidate.version),
            _ => wanted.matches(candidate.version),
        });
        if candidates.is_empty() {
            return Err(self.no_recipe(recipe, wanted));
        }
        let (name, sources) = (describe(component.title(), wanted), self.request.from.order(component));
        let offered: BTreeSet<&str> = candidates.iter().map(|candidate| candidate.source().into_str()).collect();
        candidates.retain(|candidate| sources.contains(&candidate.source()));
        if candidates.is_empty() {
            let message = format!("{name} cannot be had from {}", sources.iter().join(" or "));
            let hint = format!("it can come from {}; see --from", offered.iter().join(" or "));
            return Err(ErrorCode::NoRecipe.error(message).hint(hint));
        }
        candidates.retain(|candidate| self.has_asked_options(recipe, candidate));
        if candidates.is_empty() {
            let message = format!("no build of {name} from these sources has the options that were asked for");
            let hint = "allow more sources with --from, or leave the option out";
            return Err(ErrorCode::NoRecipe.error(message).hint(hint));
        }
        candidates.retain(|candidate| self.is_available(candidate));
        if candidates.is_empty() {
            return Err(ErrorCode::Unavailable.error(format!("{name} cannot be had from any source within reach")));
        }
        self.price(recipe, &mut candidates, with_cuda);
        Ok(candidates)
    }

    /// The copies on the host, the active one first, and then every release of every build.
    pub(super) fn all_candidates(&self, recipe: &'a Recipe) -> Vec<StoreCandidate<'a>> {
        let installs = self.target.installs.iter().filter(|install| install.component == recipe.component);
        let installs = installs.sorted_by_key(|install| !install.active);
        let on_host = installs.map(|install| (Origin::Host(recipe, install), &install.version));
        let of_build = |build: &'a Build| build.versions.iter().map(move |one| (Origin::Build(recipe, build), one));
        let built = recipe.builds.iter().flat_map(of_build);
        on_host.chain(built).map(|(origin, version)| StoreCandidate { origin, version, cost: Cost::ZERO }).collect()
    }

    fn no_recipe(&self, recipe: &'a Recipe, wanted: &Requirement) -> Error {
        let component = recipe.component;
        if !self.matrix.releases(component).any(|release| wanted.matches_release(&release.version)) {
            return self.matrix.unknown_version(component, wanted);
        }
        let offered = releases(&self.all_candidates(recipe));
        let hint = format!("the nearest with a recipe are {}", wanted.nearest_of(&offered));
        ErrorCode::NoRecipe.error(format!("there is no recipe for {} {wanted}", component.title())).hint(hint)
    }

    /// A host copy's build options are not known. It never satisfies an option that the user asked for, and is assumed
    /// to have those that another recipe implies.
    fn has_asked_options(&self, recipe: &Recipe, candidate: &StoreCandidate) -> bool {
        let is_asked = |option: &&String| self.request.option_choice(recipe.component, option) == Some(true);
        let mut asked = recipe.options.keys().filter(is_asked);
        let Some(build) = candidate.build() else { return asked.next().is_none() };
        asked.chain(self.request.implied_options(recipe, self.recipes)).all(|option| build.options.contains(option))
    }

    pub(super) fn options_of(&self, candidate: &StoreCandidate) -> Vec<String> {
        let Origin::Build(recipe, build) = candidate.origin else { return Vec::new() };
        let wanted = self.request.options(recipe).chain(self.request.implied_options(recipe, self.recipes));
        wanted.filter(|option| build.options.contains(option)).sorted().dedup().cloned().collect()
    }

    pub(super) fn is_available(&self, candidate: &StoreCandidate) -> bool {
        let history = self.history;
        let is_open = !history.closed.contains(&candidate.source()) || candidate.is_among(&history.stored);
        is_open && !candidate.is_among(&history.unavailable) && (!history.frozen || candidate.is_among(&history.kept))
    }

    pub(super) fn price(&self, recipe: &Recipe, candidates: &mut [StoreCandidate<'a>], with_cuda: bool) {
        let (component, wanted) = (recipe.component, self.request.versions.get(&recipe.component));
        let versions = releases(candidates);
        let order =
            if self.request.from.named(component).is_some() { Penalty::AskedOrder } else { Penalty::DefaultOrder };
        for (position, candidate) in candidates.iter_mut().enumerate() {
            let age = versions.len() - versions.partition_point(|version| *version <= candidate.version);
            let (source, options) = (candidate.source(), self.options_of(candidate));
            let is_installed = source == Source::Host || candidate.is_among(&self.history.stored);
            let builds = || candidate.build().into_iter();
            let mut downloads = builds().flat_map(|build| build.downloads_for(candidate.version, &options));
            let lacks_checksum = downloads.any(|download| !download.sha256.contains_key(candidate.version));
            let mut tools = builds().flat_map(|build| &build.tools);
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
                + Cost::of(Penalty::DefaultOrder, candidate.host_copy().is_some_and(|install| !install.active))
                + Cost::of_rank(component.index(), wanted.is_some(), age)
                + Cost::tie_break(position);
        }
    }
}
