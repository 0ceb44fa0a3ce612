//! What can be chosen for one part: what the node has, and each release of each way.

use std::cmp::Reverse;

use super::SystemPlanner;
use super::choose::Chosen;
use crate::host::node::Flavour;
use crate::recipe::Source;
use crate::recipe::system::{Part, Repository, Signing, Way};
use crate::stack::{Component, CudaHeader, Error, ErrorCode, Key, Requirement, Stack, Version};

#[derive(Clone, Debug)]
pub struct Offer<'a> {
    pub part: Part,
    /// `None` where the node has it already.
    pub way: Option<&'a Way>,
    /// `None` where it has no releases, or the distribution decides.
    pub version: Option<Version>,
    pub flavour: Option<Flavour>,
    pub built_for: Option<Version>,
    pub maths_header: Option<CudaHeader>,
}

impl<'a> Offer<'a> {
    pub fn new(part: Part, way: Option<&'a Way>, version: Option<Version>) -> Self {
        Self { part, way, version, flavour: None, built_for: None, maths_header: Some(CudaHeader::Stock) }
    }

    pub fn applied(&self, stack: &Stack) -> Stack {
        let mut stack = stack.clone();
        self.part.component().into_iter().for_each(|component| stack.set(component, self.version.clone()));
        match self.part {
            Part::Driver => stack.set_word(Key::Module, self.flavour.map_or("", Into::into)),
            Part::Cuda => stack.set_cuda_header(self.maths_header),
            Part::Nccl => stack.set(Key::BuiltFor(Component::NCCL), self.built_for.clone()),
            _ => {}
        }
        stack
    }
}

impl<'a> SystemPlanner<'a> {
    /// Best first.
    pub(super) fn offers(&self, part: Part, wanted: &Requirement, before: &Chosen) -> Vec<Offer<'a>> {
        let mut offers: Vec<Offer> =
            self.ways(part).into_iter().flat_map(|way| self.releases(way, wanted, &before.stack)).collect();
        offers.retain(|offer| offer.way.is_some_and(|way| way.when.holds(&offer.applied(&before.stack))));
        self.rank(&mut offers, wanted, &before.stack);
        let newest = offers.first().and_then(|offer| offer.version.clone());
        let serves = |version: &Version| match &newest {
            Some(newest) if wanted.is_latest() => version >= newest || version.agrees_with(newest),
            _ => wanted.matches(version) || wanted.as_series().is_some_and(|series| series.agrees_with(version)),
        };
        let mut present = self.present(part, before);
        present.retain(|offer| offer.version.as_ref().is_some_and(serves));
        present.into_iter().chain(offers).collect()
    }

    /// The ways that the user's flags leave. A list of sources that names none of a part's says nothing of it.
    pub(super) fn ways(&self, part: Part) -> Vec<&'a Way> {
        let mut ways: Vec<&Way> = self.recipes.ways(part).collect();
        let asked = self.sources(part);
        if !asked.is_empty() {
            ways.retain(|way| asked.contains(&way.from));
            ways.sort_by_key(|way| asked.iter().position(|source| *source == way.from));
        } else if let Some(origin) = self.driver_origin().filter(|_| part == Part::Driver) {
            ways.sort_by_key(|way| (way.from != origin, way.repository != self.driver_repository()));
        }
        match self.wishes.repository.filter(|asked| ways.iter().any(|way| way.repository == Some(*asked))) {
            Some(asked) => ways.retain(|way| way.repository == Some(asked)),
            None => ways.retain(|way| way.repository != Some(Repository::Local)),
        }
        if part == Part::Driver {
            ways.retain(|way| (way.modules == Some(Signing::Distribution)) == self.wishes.signed);
            ways.retain(|way| self.wishes.patches.is_empty() || way.from == Source::Tarball);
            ways.retain(|way| !self.wants_fabric_manager() || self.fabric_manager_way(way.repository).is_some());
        }
        ways
    }

    /// The sources in `--from` that can install this part as root.
    fn sources(&self, part: Part) -> Vec<Source> {
        let named = part.component().and_then(|component| self.wishes.from.named(component)).unwrap_or_default();
        named.iter().copied().filter(|source| self.recipes.ways(part).any(|way| way.from == *source)).collect()
    }

    fn releases(&self, way: &'a Way, wanted: &Requirement, stack: &Stack) -> Vec<Offer<'a>> {
        let offer = |version: &Version| Offer::new(way.part, Some(way), Some(version.clone()));
        let versions = self.versions(way, wanted);
        match way.part {
            _ if way.versions.is_empty() => vec![Offer::new(way.part, Some(way), wanted.as_series().cloned())],
            Part::Driver => {
                let flavours = |version| {
                    self.flavours(version, stack)
                        .into_iter()
                        .map(move |one| Offer { flavour: Some(one), ..offer(version) })
                };
                versions.iter().flat_map(flavours).collect()
            }
            Part::Nccl => {
                let cuda = stack.version(Key::CUDA).map(|cuda| cuda.truncated(2));
                let built = |version| {
                    Some(Offer { built_for: Some(toolkit_for(way, version, cuda.as_ref()?)?), ..offer(version) })
                };
                versions.iter().filter_map(built).collect()
            }
            _ => versions.iter().map(offer).collect(),
        }
    }

    /// Newest first.
    fn versions(&self, way: &Way, wanted: &Requirement) -> Vec<Version> {
        let typed = wanted.as_series();
        let of_branch =
            |listed: &Version| typed.filter(|typed| listed.fields().len() == 1 && typed.starts_with(listed)).cloned();
        // A build lists releases, where a packaged way may list series.
        let matches = if way.build.is_some() { Requirement::matches_release } else { Requirement::matches };
        let taken = |listed: &Version| of_branch(listed).or_else(|| matches(wanted, listed).then(|| listed.clone()));
        let listed: Vec<Version> = way.versions.iter().rev().filter_map(taken).collect();
        if !listed.is_empty() || !way.unlisted {
            return listed;
        }
        let known = way.part.released_with().and_then(|component| self.matrix.newest_taken(component, wanted).ok());
        // Some driver releases have two fields; any other release has as many as the listed ones.
        let fields =
            if way.part == Part::Driver { 2 } else { way.versions.first().map_or(0, |one| one.fields().len()) };
        known.filter(|version| version.fields().len() >= fields).into_iter().collect()
    }

    /// The usual one first. The matrix then rules out what the GPUs cannot use.
    fn flavours(&self, driver: &Version, stack: &Stack) -> Vec<Flavour> {
        let mut stack = stack.clone();
        stack.set(Key::DRIVER, driver.clone());
        let usual = self.current_flavour().or_else(|| self.machine_words(&stack).get("flavour")?.parse().ok());
        let mut flavours =
            self.wishes.flavour.map_or(<Flavour as strum::VariantArray>::VARIANTS.to_vec(), |asked| vec![asked]);
        flavours.sort_by_key(|flavour| Some(*flavour) != usual);
        flavours
    }

    fn rank(&self, offers: &mut [Offer], wanted: &Requirement, stack: &Stack) {
        let branch = stack.version(Key::DRIVER).map(Version::major);
        let is_exact = wanted.as_series().is_some_and(|series| series.fields().len() > 1);
        let cuda = stack.version(Key::CUDA).map_or(0, Version::minor);
        let origin = self.driver_origin();
        offers.sort_by_cached_key(|offer| {
            let is_other = |origin| offer.way.is_some_and(|way| way.from != origin);
            let leaves_origin = offer.part == Part::Driver && origin.is_some_and(is_other);
            let toolkit = offer.built_for.as_ref().map(|built| (built.minor() > cuda, built.minor().abs_diff(cuda)));
            // Within a branch of the driver, packages still come before the runfile.
            let release = offer
                .version
                .as_ref()
                .map(|one| if offer.part == Part::Driver { one.truncated(1) } else { one.clone() });
            let newest = Reverse(release.filter(|_| wanted.is_latest()));
            let leaves_branch = offer.part == Part::Driver && offer.version.as_ref().map(Version::major) != branch;
            (leaves_origin, toolkit, newest, leaves_branch, is_exact && offer.way.is_some_and(|way| way.newest_only))
        });
    }

    /// The copies on the node that are what the flags ask for.
    fn present(&self, part: Part, before: &Chosen) -> Vec<Offer<'a>> {
        let found = |version: Version| Offer::new(part, None, Some(version));
        let installed = self.installed(part).into_iter();
        match part {
            _ if self.is_unfinished(part) => Vec::new(),
            Part::Driver if !self.may_keep_driver(before) => Vec::new(),
            Part::Driver => {
                installed.map(|version| Offer { flavour: self.current_flavour(), ..found(version) }).collect()
            }
            Part::RdmaCore => {
                let words = self.machine_words(&before.stack);
                let is_whole = words.list("rdma-packages").iter().all(|name| self.facts.node.package(name).is_some());
                installed.filter(|_| is_whole).map(found).collect()
            }
            Part::Nccl => {
                let major = before.stack.version(Key::CUDA).map(Version::major);
                let copies = self.system_copies(part).filter(|one| one.built_for.as_ref().map(Version::major) == major);
                copies
                    .map(|one| Offer {
                        built_for: one.built_for.clone(),
                        maths_header: one.maths_header,
                        ..found(one.version.clone())
                    })
                    .collect()
            }
            _ => installed.map(found).collect(),
        }
    }

    fn may_keep_driver(&self, before: &Chosen) -> bool {
        let (wishes, sources, has_dkms) = (self.wishes, self.sources(Part::Driver), self.dkms_build().is_some());
        let origin = self.driver_origin();
        let is_patched_alike =
            || self.source_mark().is_some_and(|mark| mark.ends_with(&format!(": {}", self.patch_digests())));
        let asks_for_source = !wishes.patches.is_empty() || sources == [Source::Tarball];
        // Without DKMS, only a new install builds nvidia-peermem against the new OFED.
        let outdated_by_ofed = !has_dkms && origin != Some(Source::Distro) && before.changes(Part::is_ofed);
        (sources.is_empty() || origin.is_none_or(|origin| sources.contains(&origin)))
            && (!asks_for_source || is_patched_alike())
            && wishes.flavour.is_none_or(|asked| self.current_flavour() == Some(asked))
            && !(wishes.signed && has_dkms)
            && !outdated_by_ofed
    }

    /// Why nothing is on offer, and what would be.
    pub(super) fn no_offer(&self, part: Part, wanted: &Requirement, before: &Chosen) -> Error {
        let name = format!("{} {wanted}", part.title()).replace(" *", "");
        let system = self.facts.node.os.name.as_deref().unwrap_or("this system");
        let others = self.offers(part, &Requirement::default(), before);
        let mut others: Vec<&Version> = others.iter().filter_map(|offer| offer.version.as_ref()).collect();
        others.sort();
        others.dedup();
        let in_store = part.component().filter(|component| *component > Component::DRIVER);
        let hint = match (others.is_empty(), in_store) {
            (false, _) => format!("the nearest that can be had so are {}", wanted.nearest_of(&others)),
            (true, Some(component)) => format!("put it in the store instead: --from {component}=pip,conda"),
            (true, None) => {
                "leave out --from, --repository, --modules or --signed, or add a way under /etc/gpuenv/recipes/system"
                    .to_owned()
            }
        };
        Error::new(ErrorCode::NoRecipe, format!("there is no system recipe for {name} on {system} with these flags"))
            .hint(hint)
    }
}

/// The packaged build for this toolkit, or else for the nearest earlier one of its major, or else a later one.
fn toolkit_for(way: &Way, release: &Version, cuda: &Version) -> Option<Version> {
    let Some(toolkits) = way.built_for.get(release) else { return Some(cuda.clone()) };
    let of_major = toolkits.iter().filter(|toolkit| toolkit.major() == cuda.major());
    of_major.min_by_key(|toolkit| (*toolkit > cuda, toolkit.minor().abs_diff(cuda.minor()))).cloned()
}
