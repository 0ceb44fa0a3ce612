//! Lists the candidates for one part, best first: the copies that the node has, and each release of each method.

use std::cmp::Reverse;

use itertools::Itertools;
use strum::VariantArray;

use super::planner::SystemPlanner;
use super::selection::{Selection, SystemCandidate};
use crate::host::node::Flavour;
use crate::plan::request::describe;
use crate::recipe::Source;
use crate::recipe::system::SystemPart::{self, *};
use crate::recipe::system::{Method, Repository, Signing};
use crate::stack::{Component, Error, ErrorCode, Key, Requirement, Stack, Version};

type Candidates<'a> = Vec<SystemCandidate<'a>>;

impl<'a> SystemPlanner<'a> {
    /// The installed copies that satisfy `wanted`, then the new ones, best first. `before` has the earlier parts' picks.
    pub(super) fn candidates(&self, part: SystemPart, wanted: &Requirement, before: &Selection) -> Candidates<'a> {
        let releases = |method| self.releases(method, wanted, &before.stack);
        let mut candidates = self.methods(part).into_iter().flat_map(releases).collect_vec();
        candidates.retain(|one| one.method.is_some_and(|method| method.when.holds(&one.applied(&before.stack))));
        self.rank(&mut candidates, wanted, &before.stack);
        let newest = candidates.first().and_then(|candidate| candidate.version.clone());
        let serves = |version: &Version| match &newest {
            Some(newest) if wanted.is_latest() => version >= newest || version.agrees_with(newest),
            _ => wanted.matches(version) || wanted.as_series().is_some_and(|series| series.agrees_with(version)),
        };
        let mut present = self.keepable(part, before);
        present.retain(|candidate| candidate.version.as_ref().is_some_and(serves));
        present.into_iter().chain(candidates).collect()
    }

    /// The methods that the flags allow. `--from` is ignored for a part that has none of the listed sources.
    fn methods(&self, part: SystemPart) -> Vec<&'a Method> {
        let mut methods: Vec<&Method> = self.recipes.methods(part).collect();
        let asked = self.sources(part);
        if !asked.is_empty() {
            methods.retain(|method| asked.contains(&method.from));
            methods.sort_by_key(|method| asked.iter().position(|source| *source == method.from));
        } else if part == Driver
            && let Some(origin) = self.driver_origin()
        {
            let repository = self.driver_repository();
            methods.sort_by_key(|method| (method.from != origin, method.repository != repository));
        }
        let options = &self.request.system;
        match options.repository.filter(|asked| methods.iter().any(|method| method.repository == Some(*asked))) {
            Some(asked) => methods.retain(|method| method.repository == Some(asked)),
            None => methods.retain(|method| method.repository != Some(Repository::Local)),
        }
        if part == Driver {
            methods.retain(|method| (method.modules == Some(Signing::Signed)) == options.signed);
            methods.retain(|method| options.patches.is_empty() || method.from == Source::Tarball);
            methods.retain(|one| !self.wants_fabric_manager() || self.fabric_manager_method(one.repository).is_some());
        }
        methods
    }

    /// The sources in `--from` that can install this part as root.
    fn sources(&self, part: SystemPart) -> Vec<Source> {
        let named = part.component().and_then(|component| self.request.from.named(component)).unwrap_or_default();
        named.iter().copied().filter(|source| self.recipes.methods(part).any(|method| method.from == *source)).collect()
    }

    fn releases(&self, method: &'a Method, wanted: &Requirement, stack: &Stack) -> Candidates<'a> {
        let candidate = |version: &Version| SystemCandidate::new(method.part, Some(method), Some(version.clone()));
        let versions = self.versions(method, wanted);
        match method.part {
            _ if method.versions.is_empty() => {
                vec![SystemCandidate::new(method.part, Some(method), wanted.as_series().cloned())]
            }
            Driver => {
                let flavoured = |version| move |one| SystemCandidate { flavour: Some(one), ..candidate(version) };
                versions.iter().flat_map(|one| self.flavours(one, stack).into_iter().map(flavoured(one))).collect()
            }
            Nccl => {
                let cuda = stack.version(Key::CUDA).map(|cuda| cuda.truncated(2));
                let built = |version| Some((version, Some(toolkit_for(method, version, cuda.as_ref()?)?)));
                let packaged = versions.iter().filter_map(built);
                packaged.map(|(version, built_for)| SystemCandidate { built_for, ..candidate(version) }).collect()
            }
            _ => versions.iter().map(candidate).collect(),
        }
    }

    /// Newest first.
    fn versions(&self, method: &Method, wanted: &Requirement) -> Vec<Version> {
        let typed = wanted.as_series();
        let of_branch =
            |listed: &Version| typed.filter(|typed| listed.fields().len() == 1 && typed.starts_with(listed)).cloned();
        // A store build lists exact releases, whereas a method with packages may list series.
        let matches = if method.build.is_some() { Requirement::matches_release } else { Requirement::matches };
        let taken = |listed: &Version| of_branch(listed).or_else(|| matches(wanted, listed).then(|| listed.clone()));
        let listed: Vec<Version> = method.versions.iter().rev().filter_map(taken).collect();
        if !listed.is_empty() || !method.unlisted {
            return listed;
        }
        let known = method.part.released_with().and_then(|component| self.matrix.newest_taken(component, wanted).ok());
        // Some driver releases have two fields; any other release has as many as the listed ones.
        let listed_fields = method.versions.first().map_or(0, |one| one.fields().len());
        let fields = if method.part == Driver { 2 } else { listed_fields };
        known.filter(|version| version.fields().len() >= fields).into_iter().collect()
    }

    /// The default flavour first. The solver rules out a flavour that the GPUs cannot use.
    fn flavours(&self, driver: &Version, stack: &Stack) -> Vec<Flavour> {
        let mut stack = stack.clone();
        stack.set(Key::DRIVER, driver.clone());
        let usual = self.current_flavour().or_else(|| self.machine_placeholders(&stack).get("flavour")?.parse().ok());
        let flavours = self.request.system.flavour.map_or(Flavour::VARIANTS.to_vec(), |asked| vec![asked]);
        flavours.into_iter().sorted_by_key(|flavour| Some(*flavour) != usual).collect()
    }

    fn rank(&self, candidates: &mut [SystemCandidate], wanted: &Requirement, stack: &Stack) {
        let branch = stack.version(Key::DRIVER).map(Version::major);
        let is_exact = wanted.as_series().is_some_and(|series| series.fields().len() > 1);
        let cuda = stack.version(Key::CUDA).map_or(0, Version::minor);
        let is_driver = candidates.first().is_some_and(|candidate| candidate.part == Driver);
        let origin = is_driver.then(|| self.driver_origin()).flatten();
        candidates.sort_by_cached_key(|candidate| {
            let leaves_origin = origin.zip(candidate.method).is_some_and(|(origin, method)| method.from != origin);
            let toolkit = candidate.built_for.as_ref().map(|one| (one.minor() > cuda, one.minor().abs_diff(cuda)));
            // Within a branch of the driver, packages still come before the runfile.
            let release = candidate.version.as_ref().map(|one| if is_driver { one.truncated(1) } else { one.clone() });
            let newest = Reverse(release.filter(|_| wanted.is_latest()));
            let leaves_branch = is_driver && candidate.version.as_ref().map(Version::major) != branch;
            let may_be_dropped = is_exact && candidate.method.is_some_and(|method| method.newest_only);
            (leaves_origin, toolkit, newest, leaves_branch, may_be_dropped)
        });
    }

    /// The copies on the node that the flags allow the plan to keep.
    fn keepable(&self, part: SystemPart, before: &Selection) -> Candidates<'a> {
        let found = |version: Version| SystemCandidate::new(part, None, Some(version));
        let installed = self.installed(part).into_iter();
        match part {
            _ if self.is_unfinished(part) => Vec::new(),
            Driver if !self.may_keep_driver(before) => Vec::new(),
            Driver => installed.map(|one| SystemCandidate { flavour: self.current_flavour(), ..found(one) }).collect(),
            RdmaCore => {
                let values = self.machine_placeholders(&before.stack);
                let is_complete = values.list("rdma-packages").iter().all(|one| self.facts.node.package(one).is_some());
                installed.filter(|_| is_complete).map(found).collect()
            }
            Nccl => {
                let major = before.stack.version(Key::CUDA).map(Version::major);
                let copies = self.system_copies(part).filter(|one| one.built_for.as_ref().map(Version::major) == major);
                copies
                    .map(|one| SystemCandidate { built_for: one.built_for.clone(), ..found(one.version.clone()) })
                    .collect()
            }
            _ => installed.map(found).collect(),
        }
    }

    fn may_keep_driver(&self, before: &Selection) -> bool {
        let (options, sources, has_dkms) = (&self.request.system, self.sources(Driver), self.dkms_build().is_some());
        let origin = self.driver_origin();
        let is_patched_alike =
            || self.source_mark().is_some_and(|mark| mark.ends_with(&format!(": {}", self.patch_digests())));
        let asks_for_source = !options.patches.is_empty() || sources == [Source::Tarball];
        // Without DKMS, only a new install builds nvidia-peermem against the new OFED.
        let outdated_by_ofed = !has_dkms && origin != Some(Source::Distro) && before.changes_ofed();
        (sources.is_empty() || origin.is_none_or(|origin| sources.contains(&origin)))
            && (!asks_for_source || is_patched_alike())
            && options.flavour.is_none_or(|asked| self.current_flavour() == Some(asked))
            && !(options.signed && has_dkms)
            && !outdated_by_ofed
    }

    /// The error for a part with no candidate, with the nearest releases that do have a method.
    pub(super) fn no_recipe(&self, part: SystemPart, wanted: &Requirement, before: &Selection) -> Error {
        let name = describe(part.title(), wanted);
        let system = self.facts.node.os.name.as_deref().unwrap_or("this system");
        let others = self.candidates(part, &Requirement::default(), before);
        let others = others.iter().filter_map(|candidate| candidate.version.as_ref()).sorted().dedup().collect_vec();
        let in_store = Component::installable().find(|component| part.component() == Some(*component));
        let hint = match in_store {
            _ if !others.is_empty() => format!("the nearest that these flags allow are {}", wanted.nearest_of(&others)),
            Some(component) => format!("put it in the store instead: --from {component}=pip,conda"),
            None => {
                "leave out --from, --repository, --modules or --signed, or add a [[way]] under /etc/gpuenv/recipes/system"
                    .into()
            }
        };
        let message = format!("there is no system recipe for {name} on {system} with these flags");
        ErrorCode::NoRecipe.error(message).hint(hint)
    }
}

/// The toolkit to take NCCL's packages for: `cuda` itself, else the nearest earlier one of its major, else a later one.
fn toolkit_for(method: &Method, release: &Version, cuda: &Version) -> Option<Version> {
    let Some(toolkits) = method.built_for.get(release) else { return Some(cuda.clone()) };
    let of_major = toolkits.iter().filter(|toolkit| toolkit.major() == cuda.major());
    of_major.min_by_key(|toolkit| (*toolkit > cuda, toolkit.minor().abs_diff(cuda.minor()))).cloned()
}
